import shutil
import sys

import numpy as np
import pytest
from PIL import Image

from fedward.intake.images.reader import network_input
from fedward.synthetic.copies import CopyTest
from support.environments import ROOT
from support.phantoms import drawn
from support.studies import rows_of

sys.path.append(str(ROOT / "benchmarks"))
from alterations import KNOWN, OTHERS

RANDOM = np.random.default_rng(0)
IMAGES = drawn(120)[0]


@pytest.fixture(scope="module")
def test():
    return CopyTest(IMAGES[:60], np.arange(60))


@pytest.mark.parametrize("name", [*KNOWN, *OTHERS])
def test_altered_copies_are_caught_with_their_originals(test, name):
    random, alter = np.random.default_rng(1), (KNOWN | OTHERS)[name]
    found = test.compare(
        np.stack([network_input(np.asarray(alter(Image.fromarray(i), random)), 64) for i in IMAGES[:10]])
    )
    assert (found.is_copy & (found.nearest == np.arange(10))).sum() >= 9


def test_other_patients_images_mostly_pass(test):
    assert test.compare(IMAGES[60:]).is_copy.mean() <= 0.1


def test_patients_who_go_by_two_names_do_not_loosen_the_threshold():
    assert CopyTest(IMAGES[[*range(50), *range(10)]], np.arange(60)).threshold < 0.55  # those pairs score 1


def test_a_site_of_one_patient_still_catches_copies():
    found = CopyTest(IMAGES[:2], np.zeros(2, np.int64)).compare(np.stack([IMAGES[1, :, ::-1], 0 * IMAGES[0]]))
    assert found.is_copy.tolist() == [True, False]


def test_site_screen_judges_any_folder_against_every_split(cli, sites, exports, tmp_path):
    folder = tmp_path / "candidates"
    folder.mkdir()
    cohort = rows_of(sites["site-1"] / "cohort.csv")
    original = next(row["image"] for row in cohort if row["split"] == "test")
    Image.open(exports["site-1"] / original).rotate(12).crop((10, 5, 150, 150)).save(folder / "=1+1.jpg")
    shutil.copy(exports["site-2"] / "images" / "phantom-0001.png", folder / "other.png")
    (folder / "broken.png").write_text("no picture")
    assert cli("site", "screen", sites["site-1"], folder, "--out", tmp_path / "s.csv")[0] == 0
    copy, broken, other = rows_of(tmp_path / "s.csv")
    assert (copy["image"], copy["verdict"], copy["nearest"]) == ("'=1+1.jpg", "copy", original)
    assert (other["verdict"], broken["verdict"], "damaged" in broken["error"]) == ("pass", "", True)
    status, said = cli("site", "screen", sites["site-1"], folder, "--out", sites["site-1"] / "cohort.csv")
    assert (status, "another table" in said) == (2, True)
