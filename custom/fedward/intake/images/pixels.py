"""What the picture readers share: the size limit, the way to 8-bit grey, and their result."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fedward.intake.images.header import Header

MAX_PIXELS = 50_000_000
_EASED, _FEW_PIXELS = 1.25, 100

Grey = NDArray[np.uint8]
Box = tuple[int, int, int, int]  # left, top, right, bottom; right and bottom lie just outside


class BadPicture(Exception):
    """Why a file gives no picture. The message does not name the file."""


class NotAPicture(BadPicture):
    """A DICOM object whose header says that its pixels, if it has any, are not worth decoding."""

    def __init__(self, cause: str, header: Header) -> None:
        super().__init__(cause)
        self.header = header


@dataclass(frozen=True)
class Picture:
    """A whole frame, as its file holds it."""

    frame: Grey  # (H, W)
    colour: NDArray[np.uint8] | None = None  # (H, W, 3)
    header: Header = field(default_factory=Header)
    scan_region: Box | None = None  # by the header
    suspect: bool = False  # the header admits to burned-in text, or its scan region could not be used
    mended: str = ""  # a fault of the header that was overruled, which the first reader does not do


def crop(frame: NDArray, box: Sequence[int] | None) -> NDArray:
    return frame if box is None else frame[box[1] : box[3], box[0] : box[2]]


def plane_digest(plane: bytes) -> str:
    return hashlib.sha256(plane).hexdigest()[:32]


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise BadPicture(f"{width} x {height} pixels is past the limit of {MAX_PIXELS:,} pixels")


def resize(image: Grey, width: int, height: int) -> Grey:
    """One side at a time, in a fixed order. Each pass rounds, and Pillow's own order depends on its release."""
    rows, columns = image.shape
    if (rows, columns) == (height, width):
        return image
    halfway = (columns, height) if rows - height > max(2 * (columns - width), 0) else (width, rows)
    bilinear = Image.Resampling.BILINEAR
    return np.asarray(Image.fromarray(image).resize(halfway, bilinear).resize((width, height), bilinear))


def luminance(rgb: NDArray[np.uint8]) -> Grey:
    return np.asarray(Image.fromarray(np.ascontiguousarray(rgb)).convert("L"))


def to_8_bits(values: NDArray, inside: NDArray[np.bool_] | None = None) -> Grey:
    """Bring intensities of unstated range to 0..255, going by the pixels that are `inside` the picture.

    Whole numbers keep the top 8 bits of the smallest usual depth that holds them, since 10- and 12-bit
    detectors are saved in 16-bit files. Negative or fractional values are stretched over their range.
    Neither goes by a few stray pixels, nor by lettering at the highest level.
    """
    if values.dtype.kind == "f":
        values = np.nan_to_num(values, nan=0, posinf=0, neginf=0)
    seen = values[inside] if inside is not None and inside.any() else values.ravel()
    low, high = _bulk(seen)
    if values.dtype.kind == "f" or low < 0:
        margin = (high - low) / 2
        kept = seen[(seen >= low - margin) & (seen <= high + margin)]
        low, high = float(kept.min()), float(kept.max())
        stretched = (values.astype(np.float32) - low) * (255 / (high - low or 1))
        return np.rint(stretched.clip(0, 255)).astype(np.uint8)
    depth = max(8, int(high).bit_length())
    depth += depth % 2
    some = seen[seen <= high]
    if high > 255 and (not (some % 257).any() or not (some % 256).any()):
        depth = 16  # a dark 8-bit picture, widened
    elif depth > 8 and (over := high / 2 ** (depth - 2)) < _EASED:
        # Just past a depth, white moves to the next one by degrees, so that like images stay alike.
        white = 2 ** (depth - 2) * 4 ** ((over - 1) / (_EASED - 1))
        return (values * (256 / white)).clip(0, 255).astype(np.uint8)
    return (values >> (depth - 8)).clip(0, 255).astype(np.uint8)


def _bulk(values: NDArray) -> tuple[float, float]:
    """The range of all but the outer half percent, apart from flat background and lettering."""
    lowest, highest = values.min(), values.max()
    between = values[(values > lowest) & (values < highest)]
    if len(between) < _FEW_PIXELS:
        return float(lowest), float(highest)
    low, high = np.quantile(between, [0.005, 0.995], method="nearest").tolist()
    # The extremes count where they hold much of the picture, as the air around a patient may.
    share_low, share_high = ((values == end).mean() for end in (lowest, highest))
    return float(lowest) if share_low > 0.05 else low, float(highest) if share_high > 0.05 else high
