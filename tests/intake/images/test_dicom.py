import io
import logging
from pathlib import Path

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom.encaps import encapsulate, get_frame
from pydicom.pixels import convert_color_space

from fedward.errors import InputError
from fedward.intake.images.reader import looks_like_image, read_image, read_picture
from fedward.intake.images.scan import Reading
from support.exports import item, region, save_dicom, speckle

RAMP = np.array([[0, 100], [200, 255]], np.uint8)
BUNDLED = Path(pydicom.__file__).parent / "data/test_files"


@pytest.fixture
def read(tmp_path):
    return lambda *arguments, **tags: read_image(save_dicom(tmp_path / "IM0001", *arguments, **tags)).tolist()


@pytest.mark.parametrize("tags", [{}, {"PresentationLUTShape": "INVERSE"}])
def test_monochrome1_is_inverted_once(read, tags):
    assert read(RAMP, "MONOCHROME1", **tags) == [[255, 155], [55, 0]]


def test_the_window_applies_after_the_rescale(read):
    stored = np.array([[0, 500], [525, 2000]], np.uint16)  # -1000, 0, 50 and 3000 after the rescale
    tags = {"RescaleSlope": 2, "RescaleIntercept": -1000, "WindowCenter": [0.5, 9], "WindowWidth": [201, 9]}
    assert read(stored, **tags) == [[0, 128], [191, 255]]


def test_an_enhanced_file_has_its_window_in_a_functional_group(read):
    groups = [item(FrameVOILUTSequence=[item(WindowCenter=100.5, WindowWidth=201)])]
    assert read(RAMP, SharedFunctionalGroupsSequence=groups) == [[0, 128], [255, 255]]


@pytest.mark.parametrize(
    "tags", [{"WindowCenter": "", "WindowWidth": ""}, {"WindowCenter": 0, "WindowWidth": 0}]
)
def test_an_empty_window_is_no_window(read, tags):
    assert read(RAMP, **tags) == RAMP.tolist()


@pytest.mark.parametrize("stray", [1024, 4095])
def test_a_stray_pixel_does_not_darken_a_picture_without_a_window(read, stray):
    stored = speckle(0).astype(np.uint16) * 4 + 1
    before = np.mean(read(stored, bits=12))
    stored[0, 0] = stray
    assert np.mean(read(stored, bits=12)) == pytest.approx(before, abs=0.1) == speckle(0).mean()


@pytest.mark.parametrize(("padding", "kind"), [(4095, np.uint16), (-2000, np.int16)])
@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
def test_padding_is_black_and_leaves_the_rest_as_it_is(read, tmp_path, padding, kind, photometric):
    stored = speckle(0).astype(kind) * 4 + 1
    framed = np.pad(stored, 20, constant_values=padding)
    padded = read_picture(save_dicom(tmp_path / "a", framed, photometric, PixelPaddingValue=padding)).frame
    assert padded[20:-20, 20:-20].tolist() == read(stored, photometric) and not padded[:20].any()


def test_modality_and_window_tables_are_chained(read):
    def table(first, bits, entries):
        dataset = item()
        dataset.add_new("LUTDescriptor", "US", [len(entries), first, bits])
        dataset.add_new("LUTData", "OW", np.array(entries, "<u2").tobytes())
        return [dataset]

    stored = np.array([[0, 10], [11, 99]], np.uint16)
    modality, window = table(10, 16, [400, 300, 0]), table(0, 8, [level // 4 for level in range(1024)])
    assert read(stored, ModalityLUTSequence=modality, VOILUTSequence=window) == [[100, 100], [75, 0]]


@pytest.mark.parametrize("scale", [1, 257])
def test_a_palette_gives_intensities_not_indices(read, scale):
    entries = (np.arange(255, -1, -1) * scale).astype("<u2").tobytes()
    tags = {}
    for colour in ("Red", "Green", "Blue"):
        tags[f"{colour}PaletteColorLookupTableDescriptor"] = [256, 0, 16]
        tags[f"{colour}PaletteColorLookupTableData"] = entries
    assert read(RAMP, "PALETTE COLOR", **tags) == [[255, 155], [55, 0]]


def test_ybr_is_converted_once(read):
    rgb = np.array([[[200, 0, 0], [0, 200, 0]], [[0, 0, 200], [90, 90, 90]]], np.uint8)
    ybr = convert_color_space(rgb, "RGB", "YBR_FULL")
    np.testing.assert_allclose(read(ybr, "YBR_FULL"), [[60, 117], [23, 90]], atol=1)


def test_a_clip_gives_its_middle_frame_whatever_its_shape(read):
    frames = np.arange(27, dtype=np.uint8).reshape(3, 3, 3)  # as easily one RGB picture
    assert read(frames) == frames[1].tolist()
    assert read(np.repeat(frames[..., None], 3, axis=3), "RGB") == frames[1].tolist()


def test_ultrasound_is_cropped_to_its_2d_regions(read):
    frame = speckle(0)
    regions = [region(10, 20, 59, 69), region(60, 20, 500, 69), region(0, 80, 127, 95, spatial_format=4)]
    assert read(frame, SequenceOfUltrasoundRegions=regions) == frame[20:70, 10:].tolist()


def test_a_region_for_a_larger_frame_is_not_trusted_and_the_image_is_flagged(tmp_path):
    path = save_dicom(tmp_path / "a", speckle(0), SequenceOfUltrasoundRegions=[region(40, 20, 240, 180)])
    assert read_image(path).shape == (96, 128) and read_picture(path).suspect


def test_a_file_with_no_preamble_is_read(tmp_path):
    dataset = pydicom.dcmread(save_dicom(tmp_path / "a", RAMP))
    dataset.preamble, dataset.file_meta = None, pydicom.FileMetaDataset()
    dataset.save_as(tmp_path / "bare", implicit_vr=True, little_endian=True)
    assert looks_like_image(tmp_path / "bare") and read_image(tmp_path / "bare").tolist() == RAMP.tolist()


def test_a_header_past_the_pixel_limit_is_refused(read):
    with pytest.raises(InputError, match="30000 x 30000 pixels is past the limit"):
        read(RAMP, Rows=30000, Columns=30000)


def test_a_faulty_patient_id_stays_out_of_logs_and_warnings(tmp_path, caplog, recwarn):
    path = save_dicom(tmp_path / "a", RAMP, PatientID="x" * 70)
    caplog.clear()
    recwarn.clear()
    with caplog.at_level(logging.DEBUG):
        assert read_picture(path).header.patient == "x" * 70
    assert "xxx" not in caplog.text and not recwarn


@pytest.mark.parametrize("encoding", ["RLE", "bigendian", "implicit", "jp2klossless", "jpeg_ls_lossless"])
def test_lossless_encodings_agree(encoding):
    np.testing.assert_array_equal(
        *(read_image(BUNDLED / f"MR_small{end}.dcm") for end in ("", f"_{encoding}"))
    )


def test_12_bit_jpeg_agrees_with_the_same_scan_in_jpeg_2000():
    first, second = (read_image(BUNDLED / name).ravel() for name in ("JPGExtended.dcm", "JPEG2000.dcm"))
    assert np.corrcoef(first, second)[0, 1] > 0.9


def test_a_jpeg_stream_that_was_cut_is_refused(tmp_path):
    dataset = pydicom.dcmread(BUNDLED / "SC_rgb_jpeg_dcmtk.dcm")
    dataset.PixelData = encapsulate([get_frame(dataset.PixelData, 0)[:-400]])
    dataset.save_as(tmp_path / "cut.dcm")
    with pytest.raises(InputError, match="cut short"):
        read_image(tmp_path / "cut.dcm")


@pytest.mark.parametrize(
    "twins",
    [
        ("OBXXXX1A", "OBXXXX1A_expb"),
        ("OBXXXX1A", "OBXXXX1A_rle_2frame"),
        ("US1_UNCR", "US1_J2KR"),
        ("color-pl", "color-px"),
    ],
)
def test_public_twins_agree(shared_data, twins):
    np.testing.assert_array_equal(*(read_image(shared_data / f"dicom/ultrasound/{it}.dcm") for it in twins))


def test_the_burned_in_name_is_cropped_away(shared_data):
    picture = read_picture(path := shared_data / "dicom/ultrasound/GREYSCALE_IMAGE.dcm")
    assert picture.frame[:38].max() > 200
    np.testing.assert_array_equal(read_image(path), picture.frame[38:759, 14:1011])


def test_public_monochrome1_shows_bone_bright_and_air_dark(shared_data):
    chest = read_image(shared_data / "dicom/xray/dx_image.dcm")
    assert chest[:4, 170:].mean() < 40 < 100 < chest[50:60, 20:60].mean()


@pytest.mark.parametrize("centre", [3000, 11_700])
def test_a_window_that_misses_the_pixels_is_not_used_except_by_the_first_reader(tmp_path, centre):
    path = save_dicom(
        tmp_path / "a", speckle(0).astype(np.uint16) * 16 + 12_000, WindowCenter=centre, WindowWidth=2400
    )
    assert (
        np.corrcoef(read_image(path).ravel(), speckle(0).ravel())[0, 1] > 0.999
        and np.ptp(read_image(path)) == 255
    )
    assert read_image(path, Reading(version=1)).mean() > 250


@pytest.mark.parametrize("is_rgb", [False, True])
def test_a_jpeg_stream_that_is_called_rgb_is_read_as_what_it_is(tmp_path, is_rgb):
    colour, stream = np.dstack([speckle(0)] * 3), io.BytesIO()
    Image.fromarray(colour).save(stream, "JPEG", quality=95, subsampling=0 if is_rgb else 1, keep_rgb=is_rgb)
    jpeg = stream.getvalue()
    jpeg = jpeg if is_rgb else jpeg[:2] + jpeg[4 + int.from_bytes(jpeg[4:6]) :]  # without the JFIF segment
    dataset = pydicom.dcmread(save_dicom(tmp_path / "a", colour, "RGB"))
    dataset.file_meta.TransferSyntaxUID, dataset.PixelData = pydicom.uid.JPEGBaseline8Bit, encapsulate([jpeg])
    dataset["PixelData"].is_undefined_length = True
    dataset.save_as(tmp_path / "a")
    assert np.abs(read_image(tmp_path / "a").astype(int) - speckle(0)).mean() < 2
