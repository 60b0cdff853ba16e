"""The one way from an image file to a network's input, for training and for prediction."""

import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from fedward.config.reader_versions import FIRST_READER
from fedward.errors import InputError
from fedward.intake.images.header import Header
from fedward.intake.images.pixels import (
    MAX_PIXELS,
    BadPicture,
    Grey,
    NotAPicture,
    Picture,
    check_size,
    resize,
    to_8_bits,
)
from fedward.intake.images.scan import Reading, Scan, cut_scan

CACHE_SIZE = 256
_FORMATS = ("PNG", "JPEG", "BMP", "TIFF")
_SIGNATURES = (b"\x89PNG", b"\xff\xd8\xff", b"II*\x00", b"MM\x00*")
DEEP_MODES = ("I", "F", "I;16", "I;16L", "I;16B", "I;16N")


class UnreadableImage(InputError):
    def __init__(self, path: Path, cause: str, header: Header | None = None) -> None:
        self.cause, self.header = cause, header or Header()
        remedy = (
            "Give a scan" if self.header.not_a_scan else "Export it again as PNG, JPEG, BMP, TIFF or DICOM"
        )
        super().__init__(f"Cannot read {path}: {cause}. {remedy}.")


def read_image(path: Path, reading: Reading = Reading()) -> Grey:  # noqa: B008 (frozen)
    """The grey picture, (H, W), decoded, upright and cropped to its scan."""
    return read_scan(path, reading).image


def read_scan(path: Path, reading: Reading) -> Scan:
    picture = read_picture(path, reading)
    with one_error(path):
        return cut_scan(picture, reading)


def network_input(image: Grey, size: int, *, shape: Sequence[int] | None = None) -> Grey:
    """(size, size). It goes by way of the cache's size, so that training and prediction agree exactly.

    The picture is stretched to a square, unless the `shape` that it should keep is given. Then it is centred
    across with its top at the top, and the rest is black.
    """
    plane = resize(image, CACHE_SIZE, CACHE_SIZE)
    if shape is None:
        return resize(plane, size, size)
    height, width = fitted(shape, size)
    left = (size - width) // 2
    return np.pad(resize(plane, width, height), ((0, size - height), (left, size - width - left)))


def fitted(shape: Sequence[int], size: int) -> tuple[int, int]:
    """The height and width of a picture whose longer side is brought to `size`. Halves round up."""
    height, width = (max(1, (2 * side * size + max(shape)) // (2 * max(shape))) for side in shape)
    return height, width


def read_picture(path: Path, reading: Reading = Reading()) -> Picture:  # noqa: B008 (frozen)
    with one_error(path):
        if is_dicom(path):
            from fedward.intake.images.dicom import read_dicom

            return read_dicom(path, mend=reading.version > FIRST_READER, fields=reading.fields)
        image = open_upright(path)
        if image.mode in DEEP_MODES:
            return Picture(to_8_bits(np.asarray(image)))
        image = on_black(image)
        is_grey = image.mode in ("L", "1")
        return Picture(np.asarray(image.convert("L")), None if is_grey else np.asarray(image.convert("RGB")))


def is_dicom(path: Path) -> bool:
    return _is_dicom(_head(path))


def shows_a_scan(path: Path) -> bool:
    """Whether a file has too many grey levels to be a mask. False if it cannot be read."""
    try:
        if is_dicom(path):
            return is_textured(read_picture(path).frame)
        image = open_upright(path)
        return is_textured(np.asarray(image if image.mode in DEEP_MODES else image.convert("L")))
    except Exception:  # decoders raise every kind of error on damaged files
        return False


def is_textured(values: np.ndarray) -> bool:
    """A few levels cover nearly all of a mask, even one that was smoothed or saved as JPEG."""
    counts = np.unique(values[::2, ::2], return_counts=True)[1]
    return bool(np.sort(counts)[-8:].sum() < 0.75 * counts.sum())


def looks_like_image(path: Path | str) -> bool:
    """Go by the first bytes, for files whose names do not tell."""
    head = _head(path)
    return _is_dicom(head) or head.startswith(_SIGNATURES) or (head[:2] == b"BM" and head[6:10] == bytes(4))


def _head(path: Path | str) -> bytes:
    with io.FileIO(path) as file:  # unbuffered, which counts over a whole PACS dump
        return file.read(132)


def _is_dicom(head: bytes) -> bool:
    # Files from old archives have no preamble, and start with an element of group 2 or 8.
    return head[128:] == b"DICM" or head.startswith((b"\x02\x00\x00\x00", b"\x08\x00", b"\x00\x08\x00"))


def open_upright(path: Path) -> Image.Image:
    # Given a path, Pillow maps a plain TIFF into memory, and scrambles it if a tag says that it is turned.
    with path.open("rb") as file, Image.open(file, formats=_FORMATS) as image:
        check_size(*image.size)
        return ImageOps.exif_transpose(image)


def on_black(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))


@contextmanager
def one_error(path: Path) -> Iterator[None]:
    """Turn any decoder's failure into one error, and keep its remarks, which quote headers, out of logs."""
    logger = logging.getLogger("pydicom")
    propagate, logger.propagate = logger.propagate, False
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except NotAPicture as error:
        raise UnreadableImage(path, str(error), error.header) from None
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
