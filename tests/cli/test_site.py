import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support.exports import class_folders, cohort, save, save_dicom, speckle

INIT = ("init", "site", "--from", "data", "--classes", "benign, malignant")


@pytest.fixture
def fedward_site(tmp_path):
    def run(*arguments, **environment):
        command = [Path(sys.executable).with_name("fedward"), "site", *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env=os.environ | environment, capture_output=True, text=True
        )

    return run


def test_init_checks_the_export_and_names_an_unreadable_file(fedward_site, tmp_path):
    (class_folders(tmp_path / "data") / "benign/[red]broken.png").touch()
    first = fedward_site(*INIT)
    assert (first.returncode, first.stderr) == (0, "")
    assert ["train", "3", "3", "6"] in [line.split() for line in first.stdout.splitlines()]
    assert "'benign/[red]broken.png': it is empty" in first.stdout and "Export it again" in first.stdout
    assert first.stdout.endswith(fedward_site("check", "site").stdout)


def test_a_table_outside_the_export_is_read_in_any_locale(fedward_site, tmp_path):
    for number in range(3):
        save(tmp_path / f"data/{number}.png", speckle(number))
    (tmp_path / "table.csv").write_text("a;b;c\n0;benign;01\n1;malignant;02\n2;乳腺;03\n", "utf-8")
    columns = ("--image-column", "a", "--label-column", "b", "--patient-column", "c")
    result = fedward_site(*INIT, "--labels", "table.csv", *columns, PYTHONIOENCODING="latin-1", LC_ALL="C")
    assert result.returncode == 0, result.stderr
    assert [row["patient"] for row in cohort(tmp_path / "site").values()] == ["01", "02", "03"]


@pytest.mark.parametrize(
    ("arguments", "numbers", "message"),
    [
        (INIT, [], "does not exist. Give the folder that holds the images"),
        (("preview", "data/benign/p00_a.png", "--out", "data/benign/p02_a.png"), [0, 2], "would be replaced"),
        ((*INIT, "--labels", "absent.csv"), [0, 1], "absent.csv does not exist"),
        (("check", "site"), [], "run 'fedward site init' first"),
        (("preview", "absent.png", "--out", "a.png"), [], "absent.png: no such file"),
        (("preview", "data/benign/p00_a.png", "--out", "data/benign/p00_a.png"), [0], "is the image itself"),
    ],
)
def test_a_mistake_gets_its_cause_and_remedy(fedward_site, tmp_path, arguments, numbers, message):
    class_folders(tmp_path / "data", numbers)
    result = fedward_site(*arguments)
    assert result.returncode == 2 and message in result.stderr and "Traceback" not in result.stderr


def test_preview_saves_the_decoded_picture(fedward_site, tmp_path):
    save_dicom(tmp_path / "IM0001", speckle(0), "MONOCHROME1")
    for _ in range(2):  # it replaces its own
        assert fedward_site("preview", "IM0001", "--out", "shown.png").returncode == 0
    np.testing.assert_array_equal(Image.open(tmp_path / "shown.png"), 255 - speckle(0))
