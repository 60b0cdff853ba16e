"""Intake on the public data sets, given nothing but their folders."""

import csv
from collections import Counter, defaultdict
from itertools import combinations
from pathlib import Path

from fedward.config.study import SplitConfig
from fedward.intake.cohort.splits import SPLITS
from fedward.intake.site_data import open_site_data
from support.exports import CLASSES, cohort, prepare


def gathered(site, key, value):
    sets = defaultdict(set)
    for row in cohort(site).values():
        sets[row[key]].add(row[value])
    return sets


def images_with_a_lesion_mask(site):
    data = open_site_data(site, classes=CLASSES, split=SplitConfig())
    return sum(data.images(split, size=32).masks.any(axis=(1, 2)).sum() for split in SPLITS)


def test_busi_published_duplicates_are_found(shared_data, tmp_path):
    data = shared_data / "ultrasound/busi"
    summary = prepare(tmp_path, data)
    with (data / "duplicates-pawlowska-2023.csv").open(encoding="utf-8-sig") as file:
        key = [sorted(row["Filename"].strip("{}").split("&")) for row in csv.DictReader(file, delimiter=";")]
    published = {pair for names in key for pair in combinations(names, 2)}
    groups = [
        sorted(Path(image).stem for image in it) for it in gathered(tmp_path, "group", "image").values()
    ]
    found = {pair for names in groups for pair in combinations(names, 2)}
    assert len(found & published) >= max(0.95 * len(published), 0.85 * len(found))
    conflicting = {name for names in key if len({it.split()[0] for it in names}) > 1 for name in names}
    assert conflicting == {
        Path(image).stem for image, row in cohort(tmp_path).items() if "conflict" in row["reason"]
    }
    assert images_with_a_lesion_mask(tmp_path) == 780 - summary.excluded


def test_uclm_joins_the_copied_patient_and_keeps_red_masks(shared_data, tmp_path):
    summary = prepare(tmp_path, shared_data / "ultrasound/uclm")
    assert [it for it in gathered(tmp_path, "group", "patient").values() if len(it) > 1] == [{"CHCO", "CHVI"}]
    assert summary.excluded == 419
    assert images_with_a_lesion_mask(tmp_path) == 174 + 90 - 4  # HESN's four do not fit their images


def test_breast_is_read_from_its_workbook(shared_data, tmp_path):
    prepare(tmp_path, shared_data / "ultrasound/breast")
    rows = cohort(tmp_path).values()
    assert Counter(row["label"] for row in rows) == {"benign": 154, "malignant": 98, "normal": 4}
    assert len({row["patient"] for row in rows}) == 256 and images_with_a_lesion_mask(tmp_path) == 252


def test_bus_bra_lists_the_rows_whose_images_are_absent(shared_data, tmp_path):
    summary = prepare(tmp_path, shared_data / "as-published/BUSBRA")
    assert [row["patient"] for row in cohort(tmp_path).values()] == ["147", "478"]
    assert "match no one image: 1,873" in summary.warnings[0]


def test_kermany_has_no_patient_in_two_splits_and_unrelated_films_stay_apart(shared_data, tmp_path):
    summary = prepare(tmp_path, shared_data / "xray/kermany", classes=["normal", "pneumonia"])
    patients = gathered(tmp_path, "patient", "split")
    assert len(patients) == 3118 and all(len(splits) == 1 for splits in patients.values())
    assert summary.excluded == 0 and sum(summary.groups.values()) >= 3110


def test_of_the_public_dicom_files_only_the_damaged_one_and_colour_doppler_are_excluded(
    shared_data, tmp_path
):
    summary = prepare(tmp_path, shared_data / "dicom", classes=["ultrasound", "xray"])
    rows = cohort(tmp_path)
    reasons = {Path(image).stem: row["reason"] for image, row in rows.items() if row["reason"]}
    assert len(rows) == 15 and reasons.pop("RG2_JPLY").startswith("unreadable")
    assert reasons == dict.fromkeys(
        ["US1_J2KR", "US1_UNCR", "color-pl", "color-px"],
        "not a plain scan: colour Doppler or a coloured overlay",
    )
    assert "'xray/RG2_JPLY.dcm': its JPEG data is damaged" in summary.warnings[0]
