"""Whole checks of exports as hospitals have them."""

import csv
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageDraw
from pydicom import uid

from fedward.config.site_settings import load_site_config
from fedward.config.study import SplitConfig
from fedward.intake.cohort.splits import SPLITS
from fedward.intake.images.cache import Cache
from fedward.intake.images.reader import network_input
from fedward.intake.images.scan import Reading
from fedward.intake.site_data import open_site_data
from support.exports import (
    CLASSES,
    capture,
    class_folders,
    cohort,
    prepare,
    reasons,
    region,
    save,
    save_dicom,
    save_workbook,
    speckle,
    with_flow,
)

US = {"SOPClassUID": uid.UltrasoundImageStorage, "Modality": "US"}


@pytest.fixture
def site(tmp_path):
    return tmp_path / "site"


def test_a_pacs_dump_and_a_pathology_list_need_only_options(cli, site, tmp_path):
    rows = [["Biopsias"], [], ["NHC", "Nº de acceso", "Lado", "Tipo", "Diagnóstico"]]
    for number in range(8):
        patient, side = f"{number // 2:04}", "LR"[number % 2]
        tags = {"PatientID": patient, "AccessionNumber": f"ACC{number // 2}", "ImageLaterality": side}
        save_dicom(
            tmp_path / f"pacs/PA{number // 2}/IM{number}", speckle(number), PatientAge="045Y", **tags, **US
        )
        kind = "PAAF" if number == 7 else "BAG"
        rows.append(
            [
                number // 2,
                f"ACC{number // 2}",
                ["Izq", "Der"][number % 2],
                kind,
                ["Benigno", "Maligno"][number % 2],
            ]
        )
    save_workbook(tmp_path / "pacs/biopsias.xlsx", rows)
    words = [
        "--label-map",
        "Benigno=benign",
        "--label-map",
        "Maligno=malignant",
        "--where",
        "Tipo=BAG",
        "--subgroup",
        "PatientAge",
    ]
    words += [
        "--exam-column",
        "Nº de acceso",
        "--side-column",
        "Lado",
        "--crop",
        "0,0,120,90",
        "--masks",
        "none",
    ]
    status, said = cli(
        "site", "init", site, "--from", tmp_path / "pacs", "--classes", "benign,malignant", *words
    )
    assert status == 0 and "by exam, from column 'Nº de acceso' to DICOM headers; narrowed by side" in said
    row = cohort(site)["PA1/IM3"]
    assert [row[it] for it in ("label", "patient", "exam", "side", "PatientAge")] == [
        "malignant",
        "0001",
        "ACC1",
        "right",
        "45",
    ]
    assert reasons(site) == {"PA3/IM7": "left out by a filter: its Tipo is 'PAAF'"}
    config = load_site_config(site)
    assert (config.where, config.crop, config.masks) == ({"Tipo": ("BAG",)}, (0, 0, 120, 90), "none")


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--where", "view", "--where view is incomplete"),
        ("--crop", "9,9,1,1", "crop: give auto, header or none"),
    ],
)
def test_a_malformed_option_is_explained(cli, site, tmp_path, option, value, message):
    status, said = cli(
        "site",
        "init",
        site,
        "--from",
        class_folders(tmp_path / "data", [0]),
        "--classes",
        "a,b",
        option,
        value,
    )
    assert status == 2 and message in said


def test_only_scans_are_used_and_every_other_file_is_counted(site, tmp_path):
    data, page = tmp_path / "data/benign", Image.new("L", (400, 300), 255)
    ImageDraw.Draw(page).text((10, 10), "Findings: an oval mass at two o'clock.\n" * 14, 0, font_size=14)
    save_dicom(data / "disc/DICOM/IM1", speckle(0), **US)
    save_dicom(data / "loose/IM2", speckle(1), **US)
    (data / "disc/DICOMDIR").touch()
    (data / "more.zip").touch()
    spectrum = [region(0, 0, 127, 95, spatial_format=3)]
    others = {
        save_dicom(
            data / "raw", speckle(2), PresentationIntentType="FOR PROCESSING"
        ): "a raw image FOR PROCESSING",
        save_dicom(
            data / "spectrum", speckle(3), SequenceOfUltrasoundRegions=spectrum
        ): "a spectrum or trace with no 2D scan",
        save_dicom(data / "ct", speckle(4), Modality="CT"): "a slice of modality CT",
        save_dicom(data / "report", np.asarray(page), **US): "a mask, a drawing or a page of text",
        save(
            data / "drawn by Eva/IM2.jpg", np.pad(np.full((40, 50), 255, np.uint8), 30)
        ): "a mask, a drawing or a page of text",
        save(data / "flow.png", with_flow(speckle(5))): "colour Doppler or a coloured overlay",
        save(data / "IM9_overlay.png", speckle(6)): "an overlay",
        save(data / "disc/IHE_PDI/1.jpg", speckle(0)): "a copy of a DICOM image",
        save(data / "for the talk.jpg", speckle(1)): "a copy of a DICOM image",
        save(data / "disc/bin/splash.bmp", speckle(7)): "a disc's copy or artwork, beside its DICOM files",
    }
    summary = prepare(site, data.parent)
    assert reasons(site) == {
        it.relative_to(data.parent).as_posix(): f"not a plain scan: {what}" for it, what in others.items()
    }
    assert (summary.files, summary.used, summary.flow["not read: an archive"]) == (14, 2, 1)
    assert any("1 archive was not opened" in it for it in summary.warnings)


def test_without_patient_ids_an_exam_stays_in_one_split(site, tmp_path):
    for number in range(12):
        save_dicom(
            tmp_path / f"data/{CLASSES[number % 2]}/{number}",
            speckle(number),
            StudyInstanceUID=f"1.2.{number // 3}",
        )
    prepare(site, tmp_path / "data")
    assert len({(row["exam"], row["group"], row["split"]) for row in cohort(site).values()}) == 4
    assert not open_site_data(site, classes=CLASSES, split=SplitConfig()).has_patient_ids


def test_the_cache_keeps_proportions_and_spacing_and_a_study_may_pad(site, tmp_path):
    units = {
        "PhysicalUnitsXDirection": 3,
        "PhysicalUnitsYDirection": 3,
        "PhysicalDeltaX": 0.01,
        "PhysicalDeltaY": 0.01,
    }
    save_dicom(
        tmp_path / "data/benign/a", speckle(0), SequenceOfUltrasoundRegions=[region(0, 0, 47, 95, **units)]
    )
    save(tmp_path / "data/benign/a_mask.png", np.ones((96, 128), np.uint8))
    prepare(site, tmp_path / "data")
    decoded = Cache(site).update(tmp_path / "data", ["benign/a"], Reading(), lambda done, total: None)[
        "benign/a"
    ]
    assert (list(decoded.shape), decoded.spacing) == ([96, 48], pytest.approx(0.1))
    data = open_site_data(site, classes=CLASSES, split=SplitConfig(), keep_proportions=True)
    images = data.all_for_testing().images("test", size=32)
    np.testing.assert_array_equal(images.images[0], network_input(speckle(0)[:, :48], 32, shape=(96, 48)))
    assert images.masks[0].tolist() == [[0] * 8 + [255] * 16 + [0] * 8] * 32


def test_preview_shows_the_crop(cli, tmp_path):
    scan = speckle(0, (300, 330))
    status, said = cli(
        "site", "preview", save(tmp_path / "a.png", capture(scan)), "--out", tmp_path / "p.png"
    )
    assert status == 0 and "Cropped from 560x420 to [100, 70, 430, 370]" in said
    np.testing.assert_array_equal(Image.open(tmp_path / "p.png"), scan)


def test_the_shared_cases_give_their_right_results(shared_data, tmp_path):
    subprocess.run(
        [sys.executable, shared_data.parent / "cases/make_exports.py", tmp_path],
        check=True,
        capture_output=True,
    )
    cases = sorted(path.parent for path in tmp_path.glob("*/expected.csv"))
    for case in cases:
        settings = load_site_config(case).model_dump(include={"classes", "label_map", "patient_pattern"})
        where = (
            {"view": "PA"}
            if "only the rows whose view is PA" in (case / "expected.txt").read_text()
            else None
        )
        prepare(case / "site", case / "export", where=where, **settings)
        used = [row for row in cohort(case / "site").values() if row["split"] in SPLITS]
        with (case / "expected.csv").open() as file:
            assert (
                sorted([row["image"], row["label"], row["patient"]] for row in used)
                == list(csv.reader(file))[1:]
            )
    assert len(cases) == 15
