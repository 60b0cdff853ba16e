"""From a DICOM data set: whose picture it is, of which exam and side, and whether it is a scan at all."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import combinations
from typing import Any

from pydicom import Dataset, uid
from pydicom.multival import MultiValue
from pydicom.tag import Tag

from fedward.intake.images.header import SEGMENTATION, Header
from fedward.intake.images.pixels import Box
from fedward.normalise import patient_id, strip_invisible
from fedward.sides import side_in, side_of

# The Sequence of Ultrasound Regions, PS3.3 C.8.5.5.
_REGION_2D, _REGION_TRACES = (
    1,
    (2, 3, 4),
)  # Region Spatial Format: the traces are M-mode, spectra and waveforms
_REGION_SCANS, _REGION_FLOW = (0, 1, 2), 2  # Region Data Type: unspecified, tissue, colour flow; not bars
_CENTIMETRES = 3
_NO_SCANS = {
    "SEG": SEGMENTATION,
    "RTSTRUCT": "a structure set",
    "SR": "a report",
    "DOC": "a document",
    "PR": "a presentation state",
    "KO": "a selection of key images",
    "ECG": "a waveform",
}
# By the words in the standard's names for SOP classes.
_NO_SCAN_CLASSES = {
    "Segmentation": SEGMENTATION,
    "SR Storage": "a report",
    "Encapsulated": "a document",
    "Presentation State": "a presentation state",
    "Directory": "a disc's index",
    "For Processing": "a raw image FOR PROCESSING",
}
_tag = cache(Tag)  # a keyword is slow to look up
_YEARS = {"Y": 1, "M": 12, "W": 52, "D": 365}


def read_header(data: Dataset, fields: Sequence[str]) -> Header:
    kind = uid.UID(_text(data, "SOPClassUID")).name
    boxes = scan_boxes(data)
    spacing, not_a_scan = _spacing(data, boxes), _not_a_scan(data, kind)
    accession = _text(data, "AccessionNumber")
    tall, wide = spacing or _pair(data, "PixelAspectRatio") or (1, 1)
    tissue = [box for box, region in boxes if region.get("RegionDataType") != _REGION_FLOW]
    return Header(
        modality=_text(data, "Modality").upper(),
        patient=patient_id(_text(data, "PatientID")),
        issuer=patient_id(_text(data, "IssuerOfPatientID")),
        accession=patient_id(accession) if accession.strip("0") else "",
        study=_text(data, "StudyInstanceUID"),
        series=_text(data, "SeriesInstanceUID"),
        instance=_text(data, "SOPInstanceUID"),
        frame=(frame_count(data) - 1) // 2,
        side=_side(data),
        date=_text(data, "StudyDate") or _text(data, "AcquisitionDate") or _text(data, "ContentDate"),
        spacing=spacing,
        pixel_ratio=tall / wide,
        not_a_scan=not_a_scan,
        from_scanner="Image Storage" in kind and "Secondary Capture" not in kind,
        colour_flow=len(tissue) < len(boxes),
        dual=any(_side_by_side(*pair) for pair in combinations(tissue, 2)),
        sources=_sources(data) if not_a_scan == SEGMENTATION else [],
        fields={name: _field(data, name) for name in fields},
    )


def frame_count(data: Dataset) -> int:
    return max(int(data.get("NumberOfFrames") or 1), 1)


def scan_boxes(data: Dataset) -> list[tuple[Box, Dataset]]:
    """The 2D regions. Their last corner is a pixel of the region."""
    found = []
    for region in data.get("SequenceOfUltrasoundRegions") or []:
        box = tuple(region.get(f"RegionLocation{it}") for it in ("MinX0", "MinY0", "MaxX1", "MaxY1"))
        is_scan = (region.get("RegionDataType") or 0) in _REGION_SCANS
        if region.get("RegionSpatialFormat") == _REGION_2D and is_scan and None not in box:
            found.append((box, region))
    return [(box, region) for box, region in found if box[0] < box[2] and box[1] < box[3]]


def _text(data: Dataset, keyword: str) -> str:
    """A value that is malformed is as good as none: the picture may be sound."""
    try:
        value = data[tag].value if (tag := _tag(keyword)) in data else None
    except Exception:  # pydicom raises every kind of error as it converts a value
        value = None
    if value is None:
        return ""
    return strip_invisible("\\".join(map(str, value)) if isinstance(value, MultiValue) else str(value))


def _field(data: Dataset, keyword: str) -> str:
    """An age such as 045Y is given in years."""
    text = _text(data, keyword)
    if keyword == "PatientAge" and text[:-1].isdecimal() and text[-1] in _YEARS:
        return str(int(text[:-1]) // _YEARS[text[-1]])
    return text


def _side(data: Dataset) -> str:
    """A study's description may name one side although both were scanned, so it does not count."""
    stated = _text(data, "ImageLaterality") or _text(data, "Laterality")
    return side_of(stated) or side_in(_text(data, "SeriesDescription"))


def _not_a_scan(data: Dataset, kind: str) -> str:
    if what := _NO_SCANS.get(_text(data, "Modality").upper()):
        return what
    if _text(data, "PresentationIntentType") == "FOR PROCESSING":
        return _NO_SCAN_CLASSES["For Processing"]
    if _text(data, "ConversionType") == "SD":
        return "a scanned document"
    formats = {region.get("RegionSpatialFormat") for region in data.get("SequenceOfUltrasoundRegions") or []}
    if formats & set(_REGION_TRACES) and _REGION_2D not in formats:
        return "a spectrum or trace with no 2D scan"
    return next((what for words, what in _NO_SCAN_CLASSES.items() if words in kind), "")


def _pair(data: Dataset, keyword: str) -> tuple[float, float] | None:
    return _sizes(*_text(data, keyword).split("\\"))


def _sizes(*values: Any, scale: float = 1) -> tuple[float, float] | None:
    """Two sizes, unless they are missing or could be no pixel's."""
    with suppress(TypeError, ValueError):
        tall, wide = (abs(float(value)) * scale for value in values)
        if 0 < tall < math.inf and wide / 4 <= tall <= wide * 4:
            return tall, wide
    return None


def _spacing(data: Dataset, boxes: Sequence[tuple[Box, Dataset]]) -> tuple[float, float] | None:
    for _, region in boxes:
        if region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == _CENTIMETRES:
            return _sizes(region.get("PhysicalDeltaY"), region.get("PhysicalDeltaX"), scale=10)
    return _pair(data, "PixelSpacing") or _pair(data, "ImagerPixelSpacing")


def _side_by_side(one: Box, other: Box) -> bool:
    """Two regions of like size, neither of which lies over the other."""
    left, right = sorted((one, other))
    narrow, wide = sorted(box[2] - box[0] for box in (one, other))
    return left[2] - right[0] < narrow / 10 and narrow > wide / 2


def _sources(data: Dataset) -> list[str]:
    return sorted({str(it.value) for it in data.iterall() if it.keyword == "ReferencedSOPInstanceUID"})
