"""One grey frame from a DICOM file, as a viewer shows it (DICOM PS3.3 C.7.6.3 and C.11)."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import gdcm
import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.encaps import get_frame
from pydicom.multival import MultiValue
from pydicom.pixels import apply_color_lut, apply_windowing, convert_color_space, pixel_array

from fedward.intake.images.dicom_fields import frame_count, read_header, scan_boxes
from fedward.intake.images.header import WRONG_COLOURS, WRONG_WINDOW
from fedward.intake.images.pixels import (
    BadPicture,
    Box,
    Grey,
    NotAPicture,
    Picture,
    check_size,
    luminance,
    to_8_bits,
)

_PIXEL_ELEMENTS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_JPEG = frozenset(uid.JPEGTransferSyntaxes)


def read_dicom(path: Path, *, mend: bool, fields: Sequence[str] = ()) -> Picture:
    """`mend` overrules a header that is plainly wrong about its own pixels."""
    header = open_dicom(path)
    facts = read_header(header, fields)
    if not any(name in header for name in _PIXEL_ELEMENTS):
        raise NotAPicture("this DICOM file holds no picture (it is a report, or was cut short)", facts)
    if not (header.get("Rows") and header.get("Columns")):
        raise BadPicture("its header does not give the picture's size")
    check_size(header.Columns, header.Rows)
    if mend and facts.not_a_scan:
        raise NotAPicture(facts.not_a_scan, facts)
    index = facts.frame
    stored, colour, mended = _decode(path, header, index), None, ""
    if header.SamplesPerPixel > 1:  # pydicom has already turned YBR into RGB
        colour = _scale(stored[..., :3], header.BitsStored)
        if mend and _is_ybr_called_rgb(colour, header):
            colour, mended = convert_color_space(colour, "YBR_FULL", "RGB"), WRONG_COLOURS
        frame = luminance(colour)
    elif header.PhotometricInterpretation == "PALETTE COLOR":
        frame, colour = _through_palette(stored, header)
    else:
        frame = _through_grey_tables(stored, header, index)
        if mend and facts.modality != "CT" and _window_misses(stored, frame):
            frame, mended = _through_grey_tables(stored, header, index, windowed=False), WRONG_WINDOW
    region = _scan_region(header)
    # A region past both far edges describes the picture before it was shrunk: cropping would cut anatomy.
    misfit = region is not None and region[2] > 1.02 * header.Columns and region[3] > 1.02 * header.Rows
    return Picture(
        frame=frame,
        colour=colour,
        header=replace(facts, spacing=None) if misfit else facts,
        scan_region=None if misfit else region,
        suspect=misfit or header.get("BurnedInAnnotation") == "YES",
        mended=mended,
    )


def open_dicom(path: Path) -> Dataset:
    return pydicom.dcmread(path, force=True, defer_size="4 MB")


def _is_ybr_called_rgb(colour: NDArray[np.uint8], header: Dataset) -> bool:
    """A mostly grey picture in YBR has its last two channels at 128, whatever the first does."""
    if header.PhotometricInterpretation != "RGB" or header.file_meta.TransferSyntaxUID not in _JPEG:
        return False
    sample = colour[::4, ::4].astype(np.int16)
    at_middle = (np.abs(sample[..., 1:] - 128) < 24).all(axis=2)
    return bool(at_middle.mean() > 0.7 and (np.abs(sample[..., 0] - sample[..., 1]) > 8).mean() > 0.5)


def _window_misses(stored: NDArray, shown: Grey) -> bool:
    """Whether nearly all of the picture, apart from its flat background, came out black or white."""
    stored, shown = stored[::2, ::2], shown[::2, ::2]
    levels = shown[(stored > stored.min()) & (stored < stored.max())]
    return stored.itemsize > 1 and len(levels) > 100 and ((levels > 0) & (levels < 255)).mean() < 0.15


def _decode(path: Path, header: Dataset, index: int) -> NDArray:
    syntax = header.file_meta.get("TransferSyntaxUID")
    if not syntax:  # no file header: the encoding is the one that the data set was read in
        implicit, little = header.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        header.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    elif syntax in uid.MPEGTransferSyntaxes:
        raise BadPicture("this DICOM file holds an MPEG video, which is not read")
    elif syntax in _JPEG:
        _check_jpeg(header, index)
        if syntax == uid.JPEGExtended12Bit and header.BitsStored > 8 and header.SamplesPerPixel == 1:
            return _decode_12_bit_jpeg(path, header, index)
    # Given a path, pydicom reads only the wanted frame of a long uncompressed clip.
    is_long_clip = index > 0 and syntax and not syntax.is_deflated and header.preamble is not None
    try:
        return pixel_array(path if is_long_clip else header, index=index)
    except RuntimeError, NotImplementedError:
        name = header.file_meta.TransferSyntaxUID.name
        raise BadPicture(f"its pixel data is damaged, or in a form of '{name}' that is not read") from None


def _check_jpeg(header: Dataset, index: int) -> None:
    """GDCM guesses its way through a broken stream, and gives no sign of it."""
    stream = get_frame(header.PixelData, index, number_of_frames=frame_count(header))
    scan = stream.rfind(b"\xff\xda")  # the scan header, ITU-T T.81 B.2.3
    if scan < 0 or stream.rfind(b"\xff\xd9") < scan:
        raise BadPicture("its JPEG data is cut short")
    end = scan + 2 + int.from_bytes(stream[scan + 2 : scan + 4])
    if (
        header.file_meta.TransferSyntaxUID == uid.JPEGExtended12Bit
        and stream[end - 3 : end - 1] != b"\x00\x3f"
    ):
        raise BadPicture("its JPEG data is damaged: the scan header is invalid")


def _decode_12_bit_jpeg(path: Path, header: Dataset, index: int) -> NDArray:
    """GDCM reads these from a file, though not in the way that pydicom calls it."""
    check_size(header.Columns, header.Rows * frame_count(header))  # it decodes every frame
    reader = gdcm.ImageReader()
    reader.SetFileName(str(path))
    buffer = reader.GetImage().GetBuffer() if reader.Read() else None
    if not buffer:
        raise BadPicture("its JPEG data is damaged")
    values = np.frombuffer(
        buffer.encode("utf-8", "surrogateescape"), "i2" if header.PixelRepresentation else "u2"
    )
    return values.reshape(-1, header.Rows, header.Columns)[index]


def _scale(values: NDArray, bits: int) -> Grey:
    if bits >= 8:
        return np.clip(values >> (bits - 8), 0, 255).astype(np.uint8)
    return (np.clip(values, 0, 2**bits - 1).astype(np.uint16) * 255 // (2**bits - 1)).astype(np.uint8)


def _through_palette(indices: NDArray, header: Dataset) -> tuple[Grey, NDArray[np.uint8] | None]:
    """The greys, and the colours unless the picture uses none."""
    entries, first, _ = header.RedPaletteColorLookupTableDescriptor
    header.pop("PixelPresentation", None)  # pydicom takes it to mean a supplemental palette
    palette = apply_color_lut(np.arange(first, first + (entries or 2**16)), header)[:, :3]
    # pydicom reads a plain palette in this machine's byte order, whatever the file's.
    if "RedPaletteColorLookupTableData" in header and not header.original_encoding[1]:
        palette = palette.byteswap()
    # Some scanners keep 8-bit entries in 16-bit words.
    colours = _scale(palette, 16 if palette.max() > 255 else 8)
    positions = indices.astype(np.int32) - first
    is_coloured = np.take(np.ptp(colours, axis=1) > 0, positions[::2, ::2], mode="clip").any()
    return (
        np.take(luminance(colours[None])[0], positions, mode="clip"),
        np.take(colours, positions, axis=0, mode="clip") if is_coloured else None,
    )


def _through_grey_tables(stored: NDArray, header: Dataset, index: int, *, windowed: bool = True) -> Grey:
    """Stored values, then the modality table, then the window, then one inversion at most."""
    values = _modality_values(stored, _frame_group(header, "PixelValueTransformationSequence", index), header)
    window = _frame_group(header, "FrameVOILUTSequence", index)
    tables = [table for table in window.get("VOILUTSequence") or [] if table.get("LUTData")]
    padding = _padding(stored, header)
    if not windowed:
        grey = to_8_bits(values.astype(np.float32), None if padding is None else ~padding)
    elif tables:
        entries = _table_entries(tables[0], header)
        bits = max(tables[0].LUTDescriptor[2], int(entries.max()).bit_length())
        grey = _look_up(values, _scale(entries, bits), tables[0])
    elif _first(window.get("WindowCenter")) is not None and (_first(window.get("WindowWidth")) or 0) > 0:
        grey = _windowed(values, window)
    elif values is stored and stored.dtype.kind == "u" and header.BitsStored <= 8:
        grey = _scale(stored, header.BitsStored)
    else:
        grey = to_8_bits(values, None if padding is None else ~padding)
    # MONOCHROME1 files usually say INVERSE too: both describe the same inversion.
    inverse = (
        header.PhotometricInterpretation == "MONOCHROME1" or header.get("PresentationLUTShape") == "INVERSE"
    )
    grey = 255 - grey if inverse else grey
    return grey if padding is None else np.where(padding, np.uint8(0), grey)


def _padding(stored: NDArray, header: Dataset) -> NDArray[np.bool_] | None:
    """The pixels that only fill the frame, and are no part of the picture (PS3.3 C.7.5.1.1.2)."""
    ends = [header.get(name) for name in ("PixelPaddingValue", "PixelPaddingRangeLimit")]
    if not isinstance(ends[0], int):
        return None
    # Some scanners write a negative value as an unsigned one.
    limits = np.array([end for end in ends if isinstance(end, int)]).astype(stored.dtype)
    return (stored >= limits.min()) & (stored <= limits.max())


def _frame_group(header: Dataset, name: str, index: int) -> Dataset:
    """Enhanced files keep their tables for each frame or for all frames; others keep them at the top."""
    per_frame = list(header.get("PerFrameFunctionalGroupsSequence") or [])[index : index + 1]
    for groups in [*per_frame, *(header.get("SharedFunctionalGroupsSequence") or [])]:
        if groups.get(name):
            return groups.get(name)[0]
    return header


def _modality_values(stored: NDArray, source: Dataset, header: Dataset) -> NDArray:
    if source.get("ModalityLUTSequence"):
        table = source.ModalityLUTSequence[0]
        return _look_up(stored, _table_entries(table, header), table)
    slope, intercept = _first(source.get("RescaleSlope")) or 1, _first(source.get("RescaleIntercept")) or 0
    return stored if (slope, intercept) == (1, 0) else stored.astype(np.float32) * slope + intercept


def _table_entries(table: Dataset, header: Dataset) -> NDArray:
    if not isinstance(table.LUTData, bytes):
        return np.atleast_1d(np.asarray(table.LUTData, dtype=np.uint16))
    if len(table.LUTData) == (table.LUTDescriptor[0] or 2**16):
        return np.frombuffer(table.LUTData, np.uint8)
    return np.frombuffer(table.LUTData, "<u2" if header.original_encoding[1] else ">u2")


def _look_up(values: NDArray, entries: NDArray, table: Dataset) -> NDArray:
    # pydicom's own lookup holds the positions in the entries' type, which wraps in long 8-bit tables.
    return np.take(entries, values.astype(np.int32) - table.LUTDescriptor[1], mode="clip")


def _windowed(values: NDArray, source: Dataset) -> Grey:
    window = Dataset()  # pydicom maps the window onto the range that these three extract: 0..255
    window.PhotometricInterpretation, window.BitsStored, window.PixelRepresentation = "MONOCHROME2", 8, 0
    window.WindowCenter, window.WindowWidth = _first(source.WindowCenter), _first(source.WindowWidth)
    window.VOILUTFunction = source.get("VOILUTFunction") or "LINEAR"
    if window.VOILUTFunction == "LINEAR" and window.WindowWidth <= 1 and values.dtype.kind == "f":
        window.VOILUTFunction = "LINEAR_EXACT"
    return np.rint(apply_windowing(values, window)).astype(np.uint8)


def _first(value: Any) -> float | None:
    if isinstance(value, MultiValue):
        value = value[0] if value else None
    return None if value in (None, "") else float(value)


def _scan_region(header: Dataset) -> Box | None:
    """The box around the 2D regions of the Sequence of Ultrasound Regions. It may overrun the frame."""
    boxes = [box for box, _ in scan_boxes(header)]
    if not boxes:
        return None
    lefts, tops, rights, bottoms = zip(*boxes, strict=True)
    left, top = max(min(lefts), 0), max(min(tops), 0)
    right, bottom = max(rights) + 1, max(bottoms) + 1
    visible = min(min(right, header.Columns) - left, min(bottom, header.Rows) - top)
    return (left, top, right, bottom) if visible >= 16 else None
