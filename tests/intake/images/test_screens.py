"""Crops, and pictures that are no plain scan."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from pydicom import uid
from scipy import ndimage

from fedward.errors import InputError
from fedward.intake.images.reader import network_input, read_scan
from fedward.intake.images.scan import Reading
from fedward.intake.images.screens import Screen
from support.exports import capture, region, save, save_dicom, speckle, with_flow

SCAN = speckle(0, (300, 330))
BOX = (100, 70, 430, 370)


@given(
    left=st.integers(40, 150),
    top=st.integers(40, 100),
    shape=st.tuples(st.integers(150, 290), st.integers(150, 330)),
    ground=st.sampled_from([0, 16]),
    banner=st.sampled_from([0, 45, 110]),
)
def test_a_capture_is_cropped_to_its_scan_wherever_that_lies(left, top, shape, ground, banner):
    frame = capture(SCAN[: shape[0], : shape[1]], (left, top), ground=ground, banner=banner)
    assert Screen(frame).scan_box() == pytest.approx((left, top, left + shape[1], top + shape[0]), abs=1)


def test_a_large_jpeg_capture_is_cropped_too():
    stream = io.BytesIO()
    Image.fromarray(capture(SCAN)).resize((1400, 1050)).save(stream, "JPEG", quality=80)
    assert Screen(np.asarray(Image.open(stream))).scan_box() == pytest.approx(
        [2.5 * it for it in BOX], abs=10
    )


def test_a_deep_shadow_stays_in_the_crop():
    faded = (SCAN * np.interp(np.arange(300), [100, 180], [1, 0.02])[:, None]).astype(np.uint8)
    faded[60:, 120:200] = 0
    assert Screen(capture(faded)).scan_box() == BOX


def test_a_dark_scan_with_crisp_speckle_is_a_scan_and_is_found_in_a_capture():
    noise = np.random.default_rng(0).normal(np.linspace(120, -150, 300)[:, None], 45, (300, 330))
    dark = noise.clip(0, 255).astype(np.uint8)
    left, top, right, bottom = Screen(capture(dark)).scan_box()
    assert Screen(dark).shows_tissue() and (left, top, right) == BOX[:3] and bottom > 220


def lettered(pixels, text, corner):
    image = Image.fromarray(pixels)
    ImageDraw.Draw(image).text(corner, text, 255, font_size=14)
    return np.asarray(image)


def plain_pictures():
    rows, columns = np.ogrid[:300, :330]
    film = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(300, 300)), 14)
    film = (150 + 40 * film / film.std()).clip(40, 255).astype(np.uint8)
    return {
        "side bars": lettered(np.pad(SCAN, ((0, 40), (60, 60))), "LEFT BREAST 2:00", (90, 310)),
        "fan": lettered(SCAN * (np.abs(columns - 165) < 40 + rows / 2), "L12", (4, 4)),
        "film in a border": lettered(np.pad(film, 50), "PORTABLE AP", (10, 10)),
    }


@pytest.mark.parametrize("name", plain_pictures())
def test_a_plain_scan_or_a_film_stays_whole(name):
    screen = Screen(plain_pictures()[name])
    assert screen.scan_box() is None and screen.shows_tissue()


@pytest.mark.parametrize(
    ("reading", "box"),
    [
        (Reading(), BOX),
        (Reading(version=1), None),
        (Reading(crop="header"), None),
        (Reading(crop=(110, 80, 400, 300)), (110, 80, 400, 300)),
        (Reading(crop={"560x420": (110, 80, 400, 300)}), (110, 80, 400, 300)),
        (Reading(crop={"800x600": (110, 80, 400, 300)}), BOX),
    ],
)
def test_the_reader_and_the_sites_setting_decide_the_crop(tmp_path, reading, box):
    for path in (save(tmp_path / "a.png", capture(SCAN)), save_dicom(tmp_path / "a", capture(SCAN))):
        assert read_scan(path, reading).box == box


def test_a_box_that_does_not_fit_is_an_error(tmp_path):
    with pytest.raises(InputError, match="does not fit its 330 x 300 pixels"):
        read_scan(save(tmp_path / "a.png", SCAN), Reading(crop=BOX))


def test_a_radiograph_is_never_cropped_by_its_pixels(tmp_path):
    path = save_dicom(
        tmp_path / "a", capture(SCAN), SOPClassUID=uid.ComputedRadiographyImageStorage, Modality="CR"
    )
    assert read_scan(path, Reading()).box is None


def test_colour_flow_is_recognised_and_blacked_out_but_a_tint_or_a_caliper_is_not(tmp_path):
    tinted = (np.dstack([SCAN] * 3) * (1, 0.8, 0.55)).astype(np.uint8)
    measured = np.dstack([SCAN] * 3)
    measured[100:102, 50:250] = (255, 255, 0)
    for pixels in (tinted, measured):
        assert read_scan(save(tmp_path / "plain.png", pixels), Reading()).mode is None
    path = save(tmp_path / "flow.png", with_flow(SCAN))
    assert "Doppler" in read_scan(path, Reading()).not_a_scan
    kept = read_scan(path, Reading(keep=("doppler",)))
    assert not kept.not_a_scan and not kept.image[30:42, 40:60].any()
    np.testing.assert_array_equal(kept.image[60:], SCAN[60:])


@pytest.mark.parametrize("gap", [0, 8])
def test_two_scans_side_by_side_are_a_dual_screen(tmp_path, gap):
    halves = np.hstack([speckle(1, (300, 160)), np.zeros((300, gap), np.uint8), speckle(2, (300, 160))])
    assert read_scan(save(tmp_path / "a.png", capture(halves)), Reading()).not_a_scan == "a dual screen"


def test_a_calipers_line_down_the_middle_makes_no_dual_screen(tmp_path):
    measured = SCAN.copy()
    measured[:, 165] = 255
    assert read_scan(save(tmp_path / "a.png", measured), Reading()).mode is None


@pytest.mark.parametrize(
    ("regions", "mode"),
    [
        ([region(0, 0, 164, 299), region(165, 0, 329, 299)], "dual"),
        ([region(0, 0, 329, 299), region(50, 50, 150, 150, RegionDataType=2)], "doppler"),
        ([region(0, 0, 329, 149), region(0, 150, 329, 299, spatial_format=3)], None),
    ],
)
def test_the_headers_regions_tell_the_mode(tmp_path, regions, mode):
    assert (
        read_scan(save_dicom(tmp_path / "a", SCAN, SequenceOfUltrasoundRegions=regions), Reading()).mode
        == mode
    )


def test_pixels_are_made_square(tmp_path):
    scan = read_scan(save_dicom(tmp_path / "a", SCAN, PixelSpacing=[0.2, 0.1]), Reading())
    assert scan.image.shape == (600, 330)


def test_a_picture_keeps_its_proportions_centred_across_with_its_top_at_the_top():
    wide, tall = (
        network_input(np.full(shape, 200, np.uint8), 8, shape=shape) for shape in ((50, 100), (100, 50))
    )
    assert wide.tolist() == [[200] * 8] * 4 + [[0] * 8] * 4
    assert tall.tolist() == [[0, 0, 200, 200, 200, 200, 0, 0]] * 8
