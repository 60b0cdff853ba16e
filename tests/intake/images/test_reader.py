import logging
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra.numpy import arrays
from PIL import Image

from fedward.errors import InputError
from fedward.intake.images.outlines import read_mask
from fedward.intake.images.pixels import to_8_bits
from fedward.intake.images.reader import network_input, read_image
from support.exports import save, speckle

PICTURE = speckle(0)
WIDE = PICTURE.astype(np.uint16)


def reversed_palette():
    image = Image.fromarray(255 - PICTURE)
    image.putpalette([255 - level for level in range(256) for _ in "RGB"])
    return image


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("grey.png", PICTURE),
        ("grey.bmp", PICTURE),
        ("grey.tif", PICTURE),
        ("rgb.png", Image.fromarray(PICTURE).convert("RGB")),
        ("rgba.png", Image.fromarray(PICTURE).convert("RGBA")),
        ("grey-alpha.png", Image.fromarray(PICTURE).convert("LA")),
        ("palette.png", reversed_palette()),
        ("16-bit.png", WIDE * 257),
        ("16-bit.tif", WIDE * 256),
        ("big-endian.tif", (WIDE * 257).astype(">u2")),
        ("12-in-16.png", WIDE * 16),
    ],
)
def test_one_picture_gives_one_tensor_in_every_format(tmp_path, name, image):
    np.testing.assert_array_equal(read_image(save(tmp_path / name, image)), PICTURE)


@settings(derandomize=True, database=None, deadline=None)
@given(arrays(np.uint8, (4, 4)))
def test_widening_to_16_bits_is_undone_however_dark_the_picture(picture):
    np.testing.assert_array_equal(to_8_bits(picture.astype(np.uint16) * 257), picture)


def test_brightness_does_not_jump_between_pictures_that_are_nearly_alike():
    means = [to_8_bits((PICTURE * gain).astype(np.uint16)).mean() for gain in np.geomspace(3.9, 12.1, 200)]
    assert np.abs(np.diff(np.log(means))).max() < 0.05


@pytest.mark.parametrize("stray", [-30_000, 30_000])
def test_a_stray_pixel_does_not_flatten_a_picture_with_negative_values(stray):
    values = PICTURE.astype(np.int16) * 8 - 1000
    before, values[0, 0] = to_8_bits(values), stray
    np.testing.assert_array_equal(to_8_bits(values)[1:], before[1:])


def test_rows_stay_rows(tmp_path):
    picture = np.zeros((40, 100), np.uint8)
    picture[:10] = 200
    tensor = network_input(read_image(save(tmp_path / "band.png", picture)), 32)
    assert (tensor[:7] == 200).all() and (tensor[9:] == 0).all()


@pytest.mark.parametrize("name", ["turned.jpg", "turned.png", "turned.tif"])
def test_exif_rotation_is_applied_once(tmp_path, name):
    exif = Image.Exif()
    exif[0x0112] = 6  # turn clockwise to view
    image = read_image(save(tmp_path / name, np.rot90(PICTURE).copy(), exif=exif))
    assert np.abs(image.astype(int) - PICTURE).mean() < 3


def test_transparent_pixels_are_black(tmp_path):
    rgba = np.full((2, 2, 4), 200, np.uint8)
    rgba[..., 3] = [[255, 0], [255, 255]]
    assert read_image(save(tmp_path / "a.png", rgba)).tolist() == [[200, 0], [200, 200]]


@pytest.mark.parametrize("side", [7_100, 60_000])
def test_an_image_past_the_limit_is_refused_from_its_header(tmp_path, side):
    content = bytearray(save(tmp_path / "huge.png", PICTURE).read_bytes())
    content[16:24] = struct.pack(">II", side, side)  # decoding would find the data short instead
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "huge.png").write_bytes(content)
    with pytest.raises(InputError, match="past the limit of 50,000,000 pixels"):
        read_image(tmp_path / "huge.png")


@pytest.mark.parametrize(("name", "length"), [("a.png", 0), ("a.png", 300), ("a.jpg", 900), ("a.tif", 900)])
def test_a_cut_file_gives_the_cause_and_the_remedy_and_no_log(tmp_path, caplog, recwarn, name, length):
    path = save(tmp_path / name, PICTURE)
    path.write_bytes(path.read_bytes()[:length])
    with (
        caplog.at_level(logging.INFO),
        pytest.raises(InputError, match=f"{name}: .*damaged.*Export it again"),
    ):
        read_image(path)
    assert not caplog.records and not recwarn


@pytest.mark.parametrize("colour", [1, 255, (255, 0, 0), (0, 0, 128), (255, 255, 255, 255), (0, 0, 0, 255)])
def test_a_mask_of_any_colour_is_found(tmp_path, colour):
    mask = np.zeros((*PICTURE.shape, *np.shape(colour)), np.uint8)
    mask[10:20, 30:60] = colour
    read = read_mask(save(tmp_path / "mask.png", mask), PICTURE.shape)
    assert (read[10:20, 30:60] == 255).all() and np.count_nonzero(read) == 300


def test_published_originals_match_their_reduced_copies(shared_data):
    originals = sorted((shared_data / "as-published/images").iterdir())
    assert len(originals) == 5
    for original in originals:
        reduced = next(
            it for it in (shared_data / "ultrasound").rglob(original.name) if it.parent.name != "masks"
        )
        first, second = (network_input(read_image(path), 64).astype(int) for path in (original, reduced))
        assert np.abs(first - second).mean() < 2, original.name
