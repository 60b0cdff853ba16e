"""Release 0.1 trained on whole screen captures. Its models and its studies go on seeing them whole."""

import shutil
from pathlib import Path

import pytest

from fedward.inference import load_model
from fedward.intake.images.cache import Cache
from support.exports import CLASSES, capture, cohort, save, speckle, with_flow
from support.studies import TINY_IN_ANY_RELEASE, results_of, rows_of, set_options, weights_digest

CHANGES = ("synthetic.source=none", "rounds=2")
KEYS = [*set_options(*CHANGES), "--via", "local"]
STORE = """
import sys
from fedward.cli.main import main

def fedward(*words):
    sys.argv = ["fedward", *words]
    try:
        main()
    except SystemExit as end:
        assert not end.code, words

keys = sys.argv[1:]
fedward("site", "init", "site", "--from", "export", "--classes", "benign,malignant", "--patient-pattern", "^(p..)")
fedward("run", "breast-ultrasound", "--site", "north=site", *keys, "--out", "run")
fedward("predict", "run", "export", "--out", "before.csv")
"""


@pytest.fixture(scope="module")
def _stored(released, tmp_path_factory):
    folder = tmp_path_factory.mktemp("captures")
    for number in range(30):
        scan = speckle(number, (200, 220))
        save(folder / f"export/{CLASSES[number % 2]}/p{number:02}.png", capture(scan))
        save(
            folder / f"export/{CLASSES[number % 2]}/p{number:02}_mask.png",
            (capture(scan) == 110).astype("uint8"),
        )
    save(folder / "export/benign/p00 flow.png", with_flow(speckle(50)))
    keys = [word for change in (*TINY_IN_ANY_RELEASE, *CHANGES) for word in ("--set", change)]
    released("-c", STORE, *keys, "--via", "local", cwd=folder)
    return folder


@pytest.fixture(autouse=True)
def stored(_stored, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(_stored, tmp_path / "stored"))
    settings = Path("site/site.yaml")
    settings.write_text(settings.read_text().replace("release:\n", "release:\n  review_studies: false\n"))


def test_its_model_reads_files_as_it_did():
    model = load_model("run")
    before = [float(row["probability"]) for row in rows_of(Path("before.csv"))]
    assert model.card.reader == 1
    assert [it.probability for it in model.predict("export")] == pytest.approx(before, abs=1e-6)


def test_a_new_check_crops_and_moves_nobody_and_its_study_still_resumes(cli):
    before, finished = cohort(Path("site")), weights_digest(Path("run"))
    shutil.rmtree("run/model")
    Path("run/results.json").unlink()
    max(Path("run/checkpoints").glob("round-*")).unlink()
    status, said = cli("run", "breast-ultrasound", "--site", "north=site", *KEYS, "--out", "run")
    assert status == 0 and "30 found in a screen capture" in said
    assert (weights_digest(Path("run")), load_model("run").card.reader) == (finished, 1)
    moved = [image for image, row in cohort(Path("site")).items() if row["split"] != before[image]["split"]]
    assert moved == ["benign/p00 flow.png"]  # set aside


def test_its_model_is_tested_on_whole_captures_and_a_new_one_is_trained_on_crops(cli):
    assert cli("run", "run/model", "--site", "north=site", "--via", "local", "--out", "tested")[0] == 0
    then, now = (results_of(Path(it))["test"]["sites"]["north"] for it in ("run", "tested"))
    assert now["held_out"] and now["brier"] == pytest.approx(then["brier"], abs=1e-6)
    assert cli("run", "breast-ultrasound", "--site", "north=site", *KEYS, "--out", "new")[0] == 0
    assert load_model("new").card.reader == 2 and weights_digest(Path("new")) != weights_digest(Path("run"))


def test_a_withdrawn_picture_leaves_the_earlier_cohort_too(cli, _stored):
    picture, withdrawn = (
        Cache(Path("site")).pictures()["malignant/p01.png"],
        _stored / "export/malignant/p01.png",
    )
    assert cli("site", "check", "site")[0] == 0 and picture in Cache(Path("site")).rows
    withdrawn.unlink()
    try:
        assert cli("site", "check", "site")[0] == 0 and picture not in Cache(Path("site")).rows
    finally:
        shutil.copy("export/malignant/p01.png", withdrawn)
