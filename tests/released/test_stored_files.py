"""What release 0.1 stored opens whole. tests/flare/test_guard.py does the same for its kits."""

import shutil
from pathlib import Path

import pytest

from fedward.config.presets import load_study
from support.federations import Tapped, run
from support.studies import TINY, TINY_IN_ANY_RELEASE, results_of, rows_of, set_options, weights_digest

SITES = ["--site", "north=sites/north", "--site", "south=sites/south"]
PLAIN = [*set_options("synthetic.source=none"), "--via", "local"]


@pytest.fixture(scope="session")
def _stored(released, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    released(Path(__file__).with_name("store_with_0_1.py"), *TINY_IN_ANY_RELEASE, cwd=folder)
    assert results_of(folder / "run")["fedward"] == "0.1.0"
    return folder


@pytest.fixture(autouse=True)
def stored(_stored, tmp_path, monkeypatch):
    """A copy, as the current folder."""
    monkeypatch.chdir(shutil.copytree(_stored, tmp_path / "stored"))


@pytest.mark.parametrize("model", ["run", "harmonised"])
def test_its_models_give_the_same_answers(cli, model):
    assert cli("site", "check", "sites/south")[0] == 0
    assert (
        cli("predict", model, "scans", "exports/south", "--site", "sites/south", "--out", "now.csv")[0] == 0
    )
    before, now = rows_of(Path(f"{model}.csv")), rows_of(Path("now.csv"))
    assert len(before) == 46
    for one, other in zip(before, now, strict=True):
        assert float(one.pop("probability")) == pytest.approx(float(other.pop("probability")), abs=1e-6)
        assert one == other


def test_its_bundles_still_run():
    from monai import bundle

    row = rows_of(Path("run.csv"))[0]
    workflow = bundle.create_workflow(
        config_file="bundle/configs/inference.json", bundle_root="bundle", images=[row["image"]]
    )
    assert workflow.parser.get_parsed_content("probabilities")[0][1] == pytest.approx(
        float(row["probability"]), abs=1e-5
    )


def test_its_sites_keep_their_splits_their_ledgers_and_what_they_spent(cli):
    before = rows_of(Path("sites/north/cohort.csv"))
    assert cli("site", "check", "sites/north")[0] == 0
    assert [{key: row[key] for key in before[0]} for row in rows_of(Path("sites/north/cohort.csv"))] == before
    assert "epsilon 1.00 of 4" in cli("site", "ledger", "sites/private")[1].replace("0.99", "1.00")
    words = ["--site", "private=sites/private", *PLAIN, "--set", "privacy.epsilon=1", "--set", "rounds=1"]
    assert cli("run", "breast-ultrasound", *words, "--out", "second")[0] == 0
    assert results_of(Path("second"))["sites"]["private"]["privacy"]["epsilon"] > 1.2
    assert "intact" in cli("site", "ledger", "sites/private")[1]


def test_its_finished_runs_are_found_done_and_reported_without_new_claims(cli):
    before = Path("run/results.json").read_bytes()
    status, said = cli("run", "breast-ultrasound", *SITES, *PLAIN, "--out", "run")
    assert (status, "Training" in said, "from release 0.1" in said) == (0, False, True)
    assert cli("report", "run")[0] == cli("report", "harmonised")[0] == 0
    assert "recorded no such check" in Path("run/report.html").read_text()
    assert Path("run/results.json").read_bytes() == before


def test_its_unfinished_run_resumes_on_sites_that_were_not_checked_again():
    federation = Tapped({name: Path("sites", name) for name in ("north", "south")})
    results = run(
        load_study("breast-ultrasound", [*TINY, "synthetic.source=none"]), federation, Path("unfinished")
    )
    assert len(federation.sent("train")) == 1
    assert weights_digest(Path("unfinished")) == weights_digest(Path("run"))
    assert results["test"]["sites"]["north"]["patient_ids"]


def test_its_comparison_can_be_widened(cli):
    before = results_of(Path("comparison"))["arms"]
    arms = ["--arms", "alone,fedavg,fedprox", "--folds", "1", "--set", "rounds=1"]
    assert cli("compare", "breast-ultrasound", *SITES, *PLAIN, *arms, "--out", "comparison")[0] == 0
    values = [row["auc"]["value"] for row in results_of(Path("comparison"))["arms"]]
    assert len(values) == 3 and values[:2] == pytest.approx([row["auc"]["value"] for row in before])


def test_its_model_is_tested_at_a_site_that_trained_it_on_the_test_split_alone(cli):
    shutil.copytree("exports/north", "grown")
    Path("grown/images/phantom-0000.png").unlink()
    settings = Path("sites/north/site.yaml")
    settings.write_text(settings.read_text().replace("data: /", "data: ../../grown  # /"))
    assert cli("run", "run/model", *SITES, "--via", "local", "--out", "tested")[0] == 0
    north, south = results_of(Path("tested"))["test"]["sites"].values()
    assert (south["images"], south["held_out"]) == (14, True)
    assert south["auc"] == results_of(Path("run"))["test"]["sites"]["south"]["auc"]
    assert north["images"] <= 14 and not north["held_out"]  # its cohort has changed, and it kept no record
