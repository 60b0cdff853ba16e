"""An image's outlines, however they were drawn, as one mask of its frame."""

import json
from collections.abc import Sequence
from functools import reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from fedward.intake.images.pixels import BadPicture, Grey, check_size, resize
from fedward.intake.images.reader import DEEP_MODES, is_dicom, is_textured, on_black, one_error, open_upright

NIFTI_SUFFIXES = (".nii", ".nii.gz")
MAX_OUTLINE_BYTES = 200_000_000
Shape = Sequence[int]  # height and width


class Outline(NamedTuple):
    """A file that outlines an image. A COCO file outlines many, so this image's `part` of it comes along."""

    path: str
    part: str = ""  # as JSON


def read_mask(path: Path, frame: Shape, *, part: str = "", instance: str = "", index: int = 0) -> Grey:
    """255 inside the outline, at the size of the image's whole frame.

    A DICOM segmentation picks its own frames by the image's `instance` UID and the `index` of its frame.
    """
    name = path.name.lower()
    with one_error(path):
        if part:
            strength = _from_coco(json.loads(part))
        elif name.endswith(".json"):
            strength = _from_labelme(read_json_outlines(path), frame)
        elif name.endswith(".txt"):
            strength = _from_yolo(yolo_rows(path) or [], frame)
        elif name.endswith(NIFTI_SUFFIXES):
            strength = _from_nifti(path, frame)
        elif is_dicom(path):
            strength = _from_segmentation(path, instance, index)
        else:
            strength = _from_picture(path)
        if is_textured(strength):
            raise BadPicture("it is named like a mask, but shows a scan")
        if not _has_proportions(strength.shape, frame):
            raise BadPicture(
                f"it is {strength.shape[1]} x {strength.shape[0]} and its image is {frame[1]} x {frame[0]}"
            )
        # Relative to the peak, which keeps masks of 0 and 1 and drops JPEG's ringing.
        return resize((strength > strength.max() / 5).astype(np.uint8) * np.uint8(255), frame[1], frame[0])


def read_json_outlines(path: Path) -> dict[str, Any]:
    """Empty if the file is no JSON object, or is past the limit."""
    try:
        content = json.loads(path.read_bytes()) if path.stat().st_size <= MAX_OUTLINE_BYTES else {}
    except OSError, ValueError, RecursionError:
        return {}
    return content if isinstance(content, dict) else {}


def yolo_rows(path: Path) -> list[list[float]] | None:
    """Each line's numbers after its class. None if the file is other text."""
    try:
        with path.open("rb") as file:
            rows = [
                [float(word) for word in line.split()[1:]]
                for line in file.read(1_000_000).splitlines()
                if line.strip()
            ]
    except OSError, ValueError:
        return None
    return rows if all(len(row) >= 4 and all(-0.1 <= it <= 1.1 for it in row) for row in rows) else None


def _has_proportions(shape: Shape, frame: Shape) -> bool:
    return abs(shape[1] * frame[0] / (shape[0] * frame[1]) - 1) <= 0.02


def _from_picture(path: Path) -> NDArray:
    """Any colour counts."""
    image = open_upright(path)
    values = np.asarray(image) if image.mode in DEEP_MODES else np.asarray(on_black(image).convert("RGB"))
    # Plane by plane, since NumPy is slow to reduce along so short an axis.
    strength = reduce(np.maximum, np.moveaxis(values, 2, 0)) if values.ndim == 3 else values
    if not strength.any() and image.has_transparency_data:  # drawn in black on a clear sheet
        alpha = np.asarray(image.convert("RGBA"))[..., 3]
        return alpha if not alpha.all() else strength
    return strength


def _canvas(height: int, width: int) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    check_size(width, height)
    image = Image.new("L", (width, height))
    return image, ImageDraw.Draw(image)


def _from_labelme(content: dict[str, Any], frame: Shape) -> NDArray:
    """LabelMe's own package needs Qt. Points and open lines enclose nothing."""
    image, draw = _canvas(content.get("imageHeight") or frame[0], content.get("imageWidth") or frame[1])
    for shape in content["shapes"]:
        points, kind = np.array(shape["points"], float), shape.get("shape_type") or "polygon"
        if kind in ("polygon", "oriented_rectangle", "rotation"):
            draw.polygon(points.ravel().tolist(), fill=255)
        elif kind == "rectangle":
            draw.rectangle([*points.min(axis=0), *points.max(axis=0)], fill=255)
        elif kind == "circle":
            draw.circle(points[0].tolist(), float(np.hypot(*(points[1] - points[0]))), fill=255)
        elif kind == "mask":
            raise BadPicture("it holds a painted shape, which is not read")
    if content["shapes"] and not image.getbbox():
        raise BadPicture("its shapes enclose no part of the image")
    return np.asarray(image)


def _from_yolo(rows: list[list[float]], frame: Shape) -> NDArray:
    """A box is its centre and size, and perhaps a confidence. A longer line is a polygon."""
    image, draw = _canvas(*frame)
    for row in rows:
        points = np.reshape(row[: len(row) // 2 * 2], (-1, 2)) * (frame[1], frame[0])
        if len(points) == 2:
            first, last = np.rint(points[0] - points[1] / 2), np.rint(points[0] + points[1] / 2) - 1
            draw.rectangle([*first, *np.maximum(first, last)], fill=255)
        else:
            draw.polygon(points.ravel().tolist(), fill=255)
    return np.asarray(image)


def _from_coco(part: dict[str, Any]) -> NDArray:
    from pycocotools import mask as coco

    height, width = int(part["height"]), int(part["width"])
    check_size(width, height)
    merged = np.zeros((height, width), np.uint8)
    for annotation in part["annotations"]:
        drawn = annotation.get("segmentation") or np.array([annotation["bbox"]], float)
        if isinstance(drawn, dict):
            if list(drawn["size"]) != [height, width]:
                raise BadPicture("an annotation has another size than its image")
        elif max(np.abs(it).max() for it in drawn) > 2 * max(height, width):
            raise BadPicture("an annotation lies far outside its image")
        is_encoded = isinstance(drawn, dict) and isinstance(drawn["counts"], str)
        encoded = drawn if is_encoded else coco.frPyObjects(drawn, height, width)
        merged |= coco.decode(encoded).reshape(height, width, -1).max(axis=2)
    return merged


def _from_nifti(path: Path, frame: Shape) -> NDArray:
    """ITK-SNAP and 3D Slicer store columns first. An array that fits only the other way was saved rows first."""
    import nibabel

    volume: Any = nibabel.load(path)
    if len(sides := [side for side in volume.shape if side > 1]) != 2:
        raise BadPicture("it outlines a volume, and its image is one frame")
    check_size(*sides)
    values = np.asarray(volume.dataobj).reshape(sides)
    labels = values > 0 if not is_textured(values) else values
    return labels if _has_proportions(sides, frame) and not _has_proportions(sides[::-1], frame) else labels.T


def _from_segmentation(path: Path, instance: str, index: int) -> NDArray:
    """All segments together, from the frames that were derived from this image (PS3.3 C.8.20)."""
    from pydicom.pixels import pixel_array

    from fedward.intake.images.dicom import open_dicom

    data = open_dicom(path)
    check_size(data.Columns, data.Rows)

    if data.get("Modality") != "SEG":  # a mask that was merely saved as DICOM
        return pixel_array(data, index=0).reshape(data.Rows, data.Columns, -1).max(axis=2)

    def outlines_image(groups: Any) -> bool:
        derivations = groups.get("DerivationImageSequence") or []
        sources = [it for derivation in derivations for it in derivation.get("SourceImageSequence") or []]
        return not sources or any(
            it.get("ReferencedSOPInstanceUID") == instance
            and index + 1 in np.atleast_1d(it.get("ReferencedFrameNumber") or index + 1)
            for it in sources
        )

    per_frame = data.get("PerFrameFunctionalGroupsSequence") or [{}] * int(data.get("NumberOfFrames") or 1)
    if not (frames := [at for at, groups in enumerate(per_frame) if outlines_image(groups)]):
        raise BadPicture("it outlines other frames than the one that is used")
    cut = data.get("MaximumFractionalValue", 0) / 2 if data.get("SegmentationType") == "FRACTIONAL" else 0
    merged = np.zeros((data.Rows, data.Columns), np.bool_)
    for at in frames:
        merged |= pixel_array(data, index=at) > cut
    return merged
