"""From a whole frame to the scan that a network sees, or to the reason why it holds none."""

from dataclasses import dataclass
from pathlib import Path

from fedward.config.reader_versions import FIRST_READER, READER
from fedward.config.site_settings import Crop, Mode, load_site_config
from fedward.intake.images.modes import is_dual, shows_colour, without_colour
from fedward.intake.images.pixels import BadPicture, Box, Grey, Picture, check_size, crop, resize
from fedward.intake.images.screens import Screen

BY_HEADER, BY_PIXELS, BY_SETTING = "header", "pixels", "setting"
MODES = {"doppler": "colour Doppler or a coloured overlay", "dual": "a dual screen"}
DRAWING = "a mask, a drawing or a page of text"
_RADIOGRAPHS = ("CR", "DX", "MG", "CT", "MR")


@dataclass(frozen=True)
class Reading:
    """How files are read. Only `version` belongs to a model; the rest are a site's settings."""

    version: int = READER
    crop: Crop = "auto"
    keep: tuple[Mode, ...] = ()
    fields: tuple[str, ...] = ()  # DICOM keywords to read as well


def reading_at(site_dir: Path | None, version: int) -> Reading:
    """With a site's own settings, so that a file is read for prediction as it is for that site's tests."""
    if site_dir is None:
        return Reading(version)
    config = load_site_config(site_dir)
    return Reading(version, config.crop, config.keep)


@dataclass(frozen=True)
class Scan:
    picture: Picture
    image: Grey  # cropped, with square pixels
    box: Box | None = None
    cropped_by: str = ""
    mode: Mode | None = None
    not_a_scan: str = ""  # what it is instead


def cut_scan(picture: Picture, reading: Reading) -> Scan:
    screen, header = Screen(picture.frame), picture.header
    box, cropped_by = _box(picture, screen, reading)
    image = crop(picture.frame, box)
    if reading.version == FIRST_READER:
        return Scan(picture, image, box, cropped_by)
    mode: Mode | None = None
    if picture.colour is not None and shows_colour(crop(picture.colour, box)):
        mode, image = "doppler", without_colour(image, crop(picture.colour, box))
    elif header.colour_flow:
        mode = "doppler"
    is_radiograph = header.modality in _RADIOGRAPHS
    if (mode is None or mode in reading.keep) and (header.dual or (not is_radiograph and is_dual(image))):
        mode = "dual"
    not_a_scan = MODES[mode] if mode and mode not in reading.keep else ""
    # A scanner saves its report and measurement pages as images too, but with no scan region.
    is_stated_scan = picture.scan_region or (header.from_scanner and header.modality != "US")
    if not (is_stated_scan or "drawings" in reading.keep or screen.shows_tissue()):
        mode, not_a_scan = None, DRAWING
    return Scan(picture, _with_square_pixels(image, header.pixel_ratio), box, cropped_by, mode, not_a_scan)


def _box(picture: Picture, screen: Screen, reading: Reading) -> tuple[Box | None, str]:
    height, width = picture.frame.shape
    setting = (
        reading.crop.get(f"{width}x{height}", "auto") if isinstance(reading.crop, dict) else reading.crop
    )
    if isinstance(setting, tuple):
        if setting[2] > width or setting[3] > height:
            raise BadPicture(f"the box under 'crop' does not fit its {width} x {height} pixels")
        return setting, BY_SETTING
    if setting == "none":
        return None, ""
    if picture.scan_region:
        return picture.scan_region, BY_HEADER
    is_radiograph = picture.header.from_scanner and picture.header.modality in _RADIOGRAPHS
    if setting == "header" or reading.version == FIRST_READER or is_radiograph:
        return None, ""
    box = screen.scan_box()
    return box, BY_PIXELS if box else ""


def _with_square_pixels(image: Grey, ratio: float) -> Grey:
    """Or a round mass would look taller than wide."""
    if abs(ratio - 1) < 0.02:
        return image
    height, width = round(image.shape[0] * max(ratio, 1)), round(image.shape[1] / min(ratio, 1))
    check_size(width, height)
    return resize(image, width, height)
