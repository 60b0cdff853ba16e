"""The one way from an image file to a network's input, for training and for prediction."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from fedward.errors import InputError
from fedward.intake.images.pixels import (
    MAX_PIXELS,
    BadPicture,
    Grey,
    Picture,
    check_size,
    crop,
    resize,
    to_8_bits,
)

CACHE_SIZE = 256
_FORMATS = ("PNG", "JPEG", "BMP", "TIFF")
_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"II*\x00", b"MM\x00*")
_DEEP_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")


class UnreadableImage(InputError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"Cannot read {path}: {cause}. Export it again as PNG, JPEG, BMP, TIFF or DICOM.")
        self.cause = cause


def read_image(path: Path) -> Grey:
    """The grey picture, (H, W), decoded, upright and cropped to its scan region."""
    return read_picture(path).cropped


def network_input(image: Grey, size: int) -> Grey:
    """(size, size). It goes by way of the cache's size, so that training and prediction agree exactly."""
    return resize(resize(image, CACHE_SIZE, CACHE_SIZE), size, size)


def read_picture(path: Path) -> Picture:
    with _reading(path):
        if _is_dicom(_head(path)):
            from fedward.intake.images.dicom import read_dicom

            return read_dicom(path)
        image = _open_upright(path)
        if image.mode in _DEEP_MODES:
            return Picture(to_8_bits(np.asarray(image)))
        return Picture(np.asarray(_on_black(image).convert("L")))


def read_mask(path: Path, picture: Picture) -> Grey:
    """255 wherever the mask has any colour, cropped as its picture is."""
    with _reading(path):
        image = _open_upright(path)
        values = (
            np.asarray(image) if image.mode in _DEEP_MODES else np.asarray(_on_black(image).convert("RGB"))
        )
        strength = values.max(axis=2) if values.ndim == 3 else values
        if _is_textured(strength):
            raise BadPicture("it is named like a mask, but shows a scan")
        if not strength.any() and image.has_transparency_data:  # drawn in black on a clear sheet
            alpha = np.asarray(image.convert("RGBA"))[..., 3]
            strength = alpha if not alpha.all() else strength
        # Relative to the peak, which keeps masks of 0 and 1 and drops JPEG's ringing.
        mask = (strength > strength.max() / 5).astype(np.uint8) * np.uint8(255)
        height, width = picture.frame.shape
        if abs(mask.shape[1] * height / (mask.shape[0] * width) - 1) > 0.02:
            raise BadPicture(f"it is {image.width} x {image.height} and its image is {width} x {height}")
        return crop(resize(mask, width, height), picture.scan_region)


def shows_a_scan(path: Path) -> bool:
    """Whether a file has too many grey levels to be a mask. False if it cannot be read."""
    try:
        if _is_dicom(_head(path)):
            return _is_textured(read_picture(path).frame)
        image = _open_upright(path)
        return _is_textured(np.asarray(image if image.mode in _DEEP_MODES else image.convert("L")))
    except Exception:  # decoders raise every kind of error on damaged files
        return False


def _is_textured(values: np.ndarray) -> bool:
    """A few levels cover nearly all of a mask, even one that was smoothed or saved as JPEG."""
    counts = np.unique(values[::2, ::2], return_counts=True)[1]
    return bool(np.sort(counts)[-8:].sum() < 0.75 * counts.sum())


def looks_like_image(path: Path) -> bool:
    """Go by the first bytes, for files whose names do not tell."""
    head = _head(path)
    return _is_dicom(head) or head.startswith(_SIGNATURES) or (head[:2] == b"BM" and head[6:10] == bytes(4))


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(132)


def _is_dicom(head: bytes) -> bool:
    # Files from old archives have no preamble, and start with an element of group 2 or 8.
    return head[128:] == b"DICM" or head.startswith((b"\x02\x00\x00\x00", b"\x08\x00", b"\x00\x08\x00"))


def _open_upright(path: Path) -> Image.Image:
    # Given a path, Pillow maps a plain TIFF into memory, and scrambles it if a tag says that it is turned.
    with path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
        check_size(*image.size)
        return ImageOps.exif_transpose(image)


def _on_black(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    """Turn any decoder's failure into one error, and keep its remarks, which quote headers, out of logs."""
    logger = logging.getLogger("pydicom")
    propagate, logger.propagate = logger.propagate, False
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except BadPicture as error:
        raise UnreadableImage(path, str(error)) from None
    except Image.DecompressionBombError:
        raise UnreadableImage(path, f"it is past the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise UnreadableImage(path, "it is empty, damaged or in a format that is not read") from None
    except Exception as error:  # decoders raise every kind of error on damaged files
        if isinstance(error, OSError) and error.strerror:
            raise UnreadableImage(path, error.strerror.lower()) from None
        detail = str(error).partition("\n")[0][:160].rstrip(". ")
        raise UnreadableImage(path, f"it is damaged ({detail or type(error).__name__})") from None
    finally:
        logger.propagate = propagate
