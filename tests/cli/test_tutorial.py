import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from support.environments import shell_blocks
from support.exports import save_dicom, save_workbook
from support.studies import PHANTOMS, results_of, rows_of, set_options


def write_pacs(export, phantoms):
    """DICOM with meaningless names, and a list with a row for each accession, as the tutorial shows them."""
    rows = [["MRN", "Accession", "Side", "Pathology"]]
    for number, row in enumerate(rows_of(phantoms / "labels.csv")):
        tags = {"PatientID": f"{number:05}", "AccessionNumber": f"A{number:04}", "ImageLaterality": "L"}
        pixels = np.asarray(Image.open(phantoms / "images" / Path(row["image"]).name))
        save_dicom(export / f"DICOM/PA{number:06}/ST000000/SE000000/IM000000", pixels, Modality="US", **tags)
        word = {"benign": ["Fibroadenoma", "Benign"], "malignant": ["IDC", "DCIS"]}[row["label"]][number % 2]
        rows.append([tags["PatientID"], tags["AccessionNumber"], "Left", word])
    save_workbook(export / "pathology.xlsx", rows)


@pytest.mark.slow
def test_the_tutorials_commands_lead_to_a_report_and_predictions(cli, exports, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_pacs(tmp_path / "exports/north", exports["site-2"])
    shutil.copytree(exports["site-3"], tmp_path / "exports/south")
    for line in "".join(shell_blocks("docs/tutorial.md")).replace("\\\n", "").splitlines():
        _, *words = shlex.split(line)
        small = [*set_options(*PHANTOMS, "rounds=1"), "--via", "local"]
        status, said = cli(*words, *{"run": small, "compare": [*small, "--folds", "1"]}.get(words[0], []))
        assert not status, said
    assert tuple(results_of(tmp_path / "run")["test"]["sites"]) == ("north", "south")
    assert [row["reason"] for row in rows_of(tmp_path / "sites/north/cohort.csv")] == [""] * 36
    assert len(rows_of(tmp_path / "predictions.csv")) == 42
    for page in ("run/report.html", "comparison/report.html", "sites/north/ledger.html"):
        assert (tmp_path / page).exists()
