"""What the picture readers share: the size limit, the way to 8-bit grey, and their result."""

import hashlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

MAX_PIXELS = 50_000_000

Grey = NDArray[np.uint8]
Box = tuple[int, int, int, int]  # left, top, right, bottom; right and bottom lie just outside


class BadPicture(Exception):
    """Why a file gives no picture. The message does not name the file."""


@dataclass(frozen=True)
class Picture:
    frame: Grey  # (H, W), before cropping
    scan_region: Box | None = None
    patient: str = ""
    suspect: bool = False  # the header admits to burned-in text, or its scan region could not be used

    @property
    def cropped(self) -> Grey:
        return crop(self.frame, self.scan_region)


def crop(frame: Grey, box: Box | None) -> Grey:
    return frame if box is None else frame[box[1] : box[3], box[0] : box[2]]


def plane_digest(plane: bytes) -> str:
    return hashlib.sha256(plane).hexdigest()[:32]


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise BadPicture(f"{width} x {height} pixels is past the limit of {MAX_PIXELS:,} pixels")


def resize(image: Grey, width: int, height: int) -> Grey:
    """One side at a time, in a fixed order. Each pass rounds, and Pillow's own order depends on its release."""
    rows, columns = image.shape
    halfway = (columns, height) if rows - height > max(2 * (columns - width), 0) else (width, rows)
    bilinear = Image.Resampling.BILINEAR
    return np.asarray(Image.fromarray(image).resize(halfway, bilinear).resize((width, height), bilinear))


def luminance(rgb: NDArray[np.uint8]) -> Grey:
    return np.asarray(Image.fromarray(np.ascontiguousarray(rgb)).convert("L"))


def to_8_bits(values: NDArray) -> Grey:
    """Bring intensities of unstated range to 0..255.

    Whole numbers keep the top 8 bits of the smallest usual depth that holds them, since 10- and 12-bit
    detectors are saved in 16-bit files. Negative or fractional values are stretched over their range.
    """
    if values.dtype.kind == "f" or values.min() < 0:
        values = np.nan_to_num(values.astype(np.float32), nan=0, posinf=0, neginf=0)
        low, high = float(values.min()), float(values.max())
        return np.rint((values - low) * (255 / (high - low or 1))).astype(np.uint8)
    depth = max(8, int(values.max()).bit_length())
    depth += depth % 2
    if 8 < depth < 16 and (not (values % 257).any() or not (values % 256).any()):
        depth = 16  # a dark 8-bit picture, widened
    return (values >> (depth - 8)).astype(np.uint8)
