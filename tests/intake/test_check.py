import shutil
import subprocess
import sys

import numpy as np
import pytest
from filelock import FileLock

from fedward.config.site_policy import ReleasePolicy
from fedward.config.site_settings import load_site_config
from fedward.config.study import SplitConfig
from fedward.errors import FedwardError, InputError
from fedward.intake.check import check_site, init_site
from fedward.intake.cohort.splits import SPLITS
from fedward.intake.images.reader import network_input, read_image
from fedward.intake.site_data import ClassMismatch, NotChecked, open_site_data
from support.exports import CLASSES, class_folders, cohort, prepare, region, save, save_dicom, speckle

BY_NAME = r"^(p\d+)_"


@pytest.fixture
def data(tmp_path):
    return class_folders(tmp_path / "data")


@pytest.fixture
def site(tmp_path):
    return tmp_path / "site"


def opened(site, classes=CLASSES, **split):
    return open_site_data(site, classes=classes, split=SplitConfig(**split))


def splits(site):
    return {image: row["split"] for image, row in cohort(site).items()}


def edit(site, old, new):
    text = (site / "site.yaml").read_text()
    assert old in text
    (site / "site.yaml").write_text(text.replace(old, new))


def test_a_check_splits_three_one_two_and_leaves_the_export_alone(site, data):
    before = {path: path.stat().st_ctime_ns for path in [data, *data.rglob("*")]}
    summary = prepare(site, data)
    assert [summary.counts[split] for split in SPLITS] == [
        dict.fromkeys(CLASSES, count) for count in (3, 1, 2)
    ]
    assert {path: path.stat().st_ctime_ns for path in [data, *data.rglob("*")]} == before
    assert "No patient id was given for 12 images" in summary.warnings[0]
    assert any("test split is too small" in warning for warning in summary.warnings)


@pytest.mark.parametrize("split", [{}, {"seed": 3, "fold": 2}])
def test_training_gets_the_cohorts_images_as_prediction_reads_them(site, data, split):
    init_site(site, data, classes=CLASSES)
    check_site(site, split=SplitConfig(**split))
    rows = [row for row in cohort(site).values() if row["split"] == "train"]
    expected = [network_input(read_image(data / row["image"]), 48) for row in rows]
    check_site(site)
    shutil.rmtree(data)
    train = opened(site, ["Malignant", "BENIGN"], **split).images("train", size=48)
    np.testing.assert_array_equal(train.images, expected)
    assert train.labels.tolist() == [1, 1, 1, 0, 0, 0] and train.masks is None
    assert train.groups.tolist() == [int(row["group"]) for row in rows]


def test_masks_are_merged_cropped_with_their_image_and_never_read_as_images(site, data):
    save_dicom(data / "benign/scan.dcm", speckle(50), SequenceOfUltrasoundRegions=[region(64, 0, 127, 95)])
    for name, rows in (("scan_mask.png", slice(0, 24)), ("scan_mask_1.png", slice(72, 96))):
        mask = np.zeros((96, 128), np.uint8)
        mask[rows, 64:96] = 255
        save(data / "benign" / name, mask)
    save(data / "benign/p00_a_mask.png", np.ones((50, 50), np.uint8))
    summary = prepare(site, data)
    images = opened(site).images(cohort(site)["benign/scan.dcm"]["split"], size=4)
    assert (images.masks[images.has_mask] > 127).tolist() == [[[1, 1, 0, 0], [0] * 4, [0] * 4, [1, 1, 0, 0]]]
    assert len(cohort(site)) == 13 and "p00_a_mask.png" in summary.warnings[0]


def test_one_picture_under_two_labels_is_set_aside_but_two_lesions_are_not(site, data):
    save(data / "malignant/p20_a.jpg", speckle(0))
    save(data / "malignant/p02_b.png", speckle(50))
    prepare(site, data, patient_pattern=BY_NAME)
    rows = cohort(site)
    assert {
        image: row["reason"] for image, row in rows.items() if row["split"] == "excluded"
    } == dict.fromkeys(
        ["benign/p00_a.png", "malignant/p20_a.jpg"],
        "conflicting labels: this picture is labelled benign and malignant",
    )
    assert rows["malignant/p02_b.png"]["group"] == rows["benign/p02_a.png"]["group"]


def test_dicom_headers_give_the_patient_unless_they_hold_a_placeholder(site, data):
    for number, patient in enumerate(["0042", "0042", "Anonymous", "Anonymous"]):
        save_dicom(data / f"benign/study/1.2.840.{number}", speckle(50 + number), PatientID=patient)
    prepare(site, data)
    rows = [row for image, row in cohort(site).items() if "study" in image]
    assert [row["patient"] for row in rows] == ["0042", "0042", "", ""]
    assert rows[0]["group"] == rows[1]["group"] and rows[2]["group"] != rows[3]["group"]


def test_added_images_and_a_deleted_cache_move_nobody(site, data):
    prepare(site, data)
    before = splits(site)
    class_folders(data, range(12, 19))
    check_site(site)
    grown, fingerprint = splits(site), opened(site, seed=5).fingerprint
    shutil.rmtree(site / "cache")
    with pytest.raises(NotChecked):
        opened(site)
    check_site(site)
    assert before.items() < grown.items() and splits(site) == grown
    assert opened(site, seed=5).fingerprint == fingerprint


def test_a_copy_that_ties_a_test_patient_to_a_training_one_sets_one_side_aside(site, data):
    prepare(site, data, patient_pattern=BY_NAME)
    before = splits(site)
    tested, trained = (next(it for it in before if before[it] == name) for name in ("test", "train"))
    shutil.copy(data / tested, data / trained.replace("_a", "_b"))
    summary = check_site(site)
    after = splits(site)
    assert {after[tested], after[trained]} in ({"test", "excluded"}, {"excluded", "train"})
    assert after[trained.replace("_a", "_b")] == after[trained]
    assert "ties them to a patient in another split" in summary.warnings[0]
    assert sum(sum(opened(site).counts(name)) for name in SPLITS) == 13 - summary.excluded


def test_ids_given_after_the_first_check_lose_no_image(site, data):
    prepare(site, data)
    summary = prepare(site, data, patient_pattern=r"(\d)_a")  # joins p00 with p10, and p01 with p11
    assert summary.excluded == 0 and "4 images had to be split anew" in summary.warnings[0]


def test_the_fingerprint_follows_the_data_not_the_folder(site, data, tmp_path):
    prepare(site, data)
    prepare(tmp_path / "other", shutil.copytree(data, tmp_path / "moved"))
    assert (
        opened(site).fingerprint == opened(tmp_path / "other").fingerprint != opened(site, fold=1).fingerprint
    )
    save(tmp_path / "moved/benign/p00_a.png", speckle(50))
    check_site(tmp_path / "other")
    assert opened(site).fingerprint != opened(tmp_path / "other").fingerprint


def test_only_changed_data_settings_call_for_a_new_check(site, data):
    init_site(site, data, classes=CLASSES)
    with pytest.raises(NotChecked):
        opened(site)
    check_site(site)
    edit(site, "min_patients: 5", "min_patients: 9")
    assert opened(site).patient_count("train") == 6
    edit(site, "# patient_pattern", "patient_pattern")
    with pytest.raises(NotChecked, match="have changed"):
        opened(site)


def test_a_study_may_take_some_of_the_sites_classes_but_no_other(site, data):
    save(data / "normal/a.png", speckle(50))
    prepare(site, data, classes=["normal", *CLASSES])
    assert np.sum([opened(site).counts(name) for name in SPLITS], axis=0).tolist() == [6, 6]
    with pytest.raises(ClassMismatch, match="'cyst'"):
        opened(site, ["benign", "cyst"])


def test_damaged_pixels_in_the_cache_never_reach_training(site, data):
    prepare(site, data)
    planes = next(site.glob("cache/*.u8"))
    planes.write_bytes(bytes(planes.stat().st_size))
    with pytest.raises(NotChecked, match="damaged"):
        opened(site).images("train", size=8)


def test_a_minimal_site_file_with_a_relative_path_is_enough(site, data):
    site.mkdir()
    (site / "site.yaml").write_text("format_version: 1\ndata: ../data\nclasses: [benign, malignant]\n")
    assert check_site(site).counts["test"] == {"benign": 2, "malignant": 2}


def test_awkward_words_survive_the_site_file(site, data):
    options = {"label_column": "yes: #1 {{ x }}", "patient_pattern": "^'(\\d+)\"", "classes": ["no", "1"]}
    config = init_site(site, data, release=ReleasePolicy(allow=(), min_patients=2), **options)
    assert load_site_config(site) == config


def test_init_keeps_an_edited_site_file(site, data):
    init_site(site, data, classes=["a", "b"])
    init_site(site, data, classes=CLASSES)
    edit(site, "min_patients: 5", "min_patients: 9")
    assert init_site(site, data, classes=CLASSES).release.min_patients == 9
    with pytest.raises(InputError, match="own settings, and differs in 'classes'"):
        init_site(site, data, classes=["a", "b"])
    assert load_site_config(site).classes == CLASSES


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("# sheet:", "shet:", "Did you mean 'sheet'"),
        ("format_version: 1", "format_version: 2", "format version 2"),
        ("# label_map:", "label_map: {B: cyst}", "not among the classes"),
        ("# sheet: Sheet1", "release: {allow: [metrics]}", "'release' is given twice"),
        ("  min_patients: 5", "  min_patients: 5\n  min_patients: 1", "'min_patients' is given twice"),
        ("# sheet: Sheet1", "patient_pattern: '('", "not a regular expression"),
    ],
)
def test_a_wrong_setting_is_explained(site, data, old, new, message):
    init_site(site, data, classes=CLASSES)
    edit(site, old, new)
    with pytest.raises(InputError, match=message):
        check_site(site)


def test_words_that_yaml_would_take_for_numbers_or_truth_values_stay_words(site, data):
    init_site(site, data, classes=CLASSES)
    edit(site, "# label_map:", "label_map: {no: benign, 010: malignant, 1.10: malignant}")
    assert list(load_site_config(site).label_map) == ["no", "010", "1.10"]


def test_a_site_of_one_class_may_test_and_one_of_none_is_refused(site, data):
    prepare(site, data)
    (data / "malignant").rename(data / "cancer")
    assert any("only one class, 'benign', so it can test" in it for it in check_site(site).warnings)
    (data / "benign").rename(data / "harmless")
    with pytest.raises(InputError, match=r"no usable image.*label_map"):
        check_site(site)
    with pytest.raises(NotChecked):
        opened(site)


def test_a_table_that_has_become_unclear_stops_training_on_the_old_reading(site, data):
    prepare(site, data)
    (data / "labels.csv").write_text("file,reader,biopsy\np00_a,benign,malignant\np01_a,benign,benign")
    with pytest.raises(InputError, match="--label-column"):
        check_site(site)
    with pytest.raises(NotChecked):
        opened(site)


def test_one_id_from_two_issuers_is_two_patients(site, data):
    for number, issuer in enumerate(["North", "South", "North"]):
        save_dicom(
            data / f"benign/study/{number}", speckle(50 + number), PatientID="7", IssuerOfPatientID=issuer
        )
    prepare(site, data)
    north, south, again = (row["group"] for image, row in cohort(site).items() if "study" in image)
    assert north == again != south


def test_a_scan_that_is_named_like_a_mask_is_never_used_as_one(site, data):
    for name, number in (("p00_a_tumor", 50), ("GT/p02_a", 51), ("p04_a_mask", 52)):
        save(data / f"benign/{name}.png", speckle(number))
    summary = prepare(site, data)
    assert {"benign/p00_a_tumor.png", "benign/GT/p02_a.png"} < cohort(site).keys()
    assert all(opened(site).images(split, size=8).masks is None for split in SPLITS)
    assert "p04_a_mask.png" in summary.warnings[0]


def test_init_replaces_no_file_of_another_program(site, data):
    site.mkdir()
    (site / "cohort.csv").write_text("the hospital's own list")
    with pytest.raises(InputError, match=r"cohort\.csv was not made by this command"):
        init_site(site, data, classes=CLASSES)


def test_a_site_folder_inside_the_export_is_refused(data):
    with pytest.raises(InputError, match="Choose a site folder outside it"):
        init_site(data / "site", data, classes=CLASSES)
    assert not (data / "site").exists()


def test_two_checks_do_not_run_at_once(site, data):
    init_site(site, data, classes=CLASSES)
    with FileLock(site / ".check.lock"), pytest.raises(FedwardError, match="Another check"):
        check_site(site)


def test_linked_folders_are_followed_but_not_in_circles(site, data, tmp_path):
    (data / "more").symlink_to(class_folders(tmp_path / "elsewhere", [20]))
    (data / "benign/up").symlink_to(data)
    prepare(site, data)
    assert len(cohort(site)) == 13


def test_cells_that_look_like_formulas_stay_text(site, data):
    save(data / "=cmd()/a.png", speckle(50))
    prepare(site, data)
    assert cohort(site)["'=cmd()/a.png"]["label"] == "'=cmd()"


def test_intake_does_not_import_torch():
    code = "import sys, fedward.intake.check, fedward.intake.images.dicom; print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
