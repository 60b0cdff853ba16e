import shutil

import numpy as np
import pytest

from fedward.config.study import SplitConfig
from fedward.intake.check import check_site
from fedward.intake.cohort.splits import SPLITS
from fedward.intake.site_data import SiteData, open_site_data
from fedward.site import training_record
from fedward.site.cohort_counts import image_flow
from support.exports import CLASSES, class_folders, prepare, save, speckle

PATTERN = r"(p\d+)_"


def opened(site, *, with_normals=True, fold=0):
    return open_site_data(site, classes=CLASSES, split=SplitConfig(fold=fold), with_normals=with_normals)


def groups(data, split):
    return {*data.images(split, size=16).groups, *data.normal_images(split, size=16).groups}


@pytest.fixture
def export(tmp_path):
    """Patients 0 to 11 have a lesion. Patients 6 to 35 have a normal scan."""
    root = class_folders(tmp_path / "export")
    for number in range(6, 36):
        save(root / "Normal" / f"p{number:02}_b.png", speckle(100 + number))
    return root


@pytest.mark.parametrize("classes", [CLASSES, ("normal", *CLASSES)])
def test_normal_scans_are_split_with_their_patients_and_each_is_tested_in_one_fold(tmp_path, export, classes):
    prepare(tmp_path / "site", export, classes=classes, patient_pattern=PATTERN)
    data = opened(tmp_path / "site")

    assert sum(len(groups(data, split)) for split in SPLITS) == 36  # so nobody is in two splits
    assert sum(map(data.normal_count, SPLITS)) == 30
    assert sum(opened(tmp_path / "site", fold=fold).normal_count("test") for fold in range(3)) == 30
    normals = data.normal_images("train", size=16)
    assert normals.has_mask.all() and not normals.masks.any() and normals.images.any()
    flow = image_flow(tmp_path / "site", data, dict.fromkeys(SPLITS, data), min_cell=5)
    assert (flow.normal_scans, flow.excluded) == (30 - data.normal_count("validation"), {})


def test_normal_scans_move_nobody_and_change_only_the_studies_that_use_them(tmp_path, export):
    prepare(tmp_path / "with", export, patient_pattern=PATTERN)
    shutil.rmtree(export / "Normal")
    prepare(tmp_path / "without", export, patient_pattern=PATTERN)
    with_them, without = opened(tmp_path / "with"), opened(tmp_path / "without")

    assert [with_them.pictures(split) for split in SPLITS] == [without.pictures(split) for split in SPLITS]
    assert with_them.fingerprint != opened(tmp_path / "with", with_normals=False).fingerprint
    assert without.fingerprint == opened(tmp_path / "without", with_normals=False).fingerprint


def test_copies_of_lesions_outlined_scans_and_withdrawn_patients_are_left_out(tmp_path, export):
    prepare(tmp_path / "site", export, patient_pattern=PATTERN)
    save(export / "Normal" / "p40_b.png", speckle(0))
    save(export / "Normal" / "p20_b_mask.png", np.pad(np.full((40, 60), 255, np.uint8), ((28, 28), (34, 34))))
    (export / "Normal" / "p30_b.png").unlink()
    check_site(tmp_path / "site")

    assert sum(map(opened(tmp_path / "site").normal_count, SPLITS)) == 28


def test_whoever_trained_with_a_normal_scan_is_not_tested_once_they_have_a_lesion(tmp_path, export):
    site = tmp_path / "site"
    prepare(site, export, patient_pattern=PATTERN)
    before = opened(site)
    training_record.keep(site, before.fingerprint, before)
    for number in range(12, 36):
        save(export / "benign" / f"p{number}_c.png", speckle(200 + number))
    check_site(site)

    now = opened(site, with_normals=False).all_for_testing()
    seen = training_record.seen_by(site, now, [before.fingerprint])
    assert now.without(seen, "test").patient_count("test") == len(groups(before, "test")) < 36


def test_a_share_of_the_labels_and_a_joined_site_take_in_the_normal_scans(tmp_path, export):
    prepare(tmp_path / "site", export, patient_pattern=PATTERN)
    data = opened(tmp_path / "site")

    half = data.with_labels(0.5, seed=0)
    assert half.patients_with_normals("train") == pytest.approx(len(groups(data, "train")) / 2, abs=1.5)
    assert half.pictures("train") == opened(tmp_path / "site", with_normals=False).with_labels(
        0.5, seed=0
    ).pictures("train")
    assert len(SiteData.join([data, half]).normal_images("train", size=16)) == sum(
        it.normal_count("train") for it in (data, half)
    )
