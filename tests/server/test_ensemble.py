import csv
import shutil

import numpy as np
import pytest

from fedward.classifier.network import in_stage
from fedward.inference import load_model
from fedward.protocol.progress import StudyStopped
from fedward.server.workflow import run_study
from fedward.storage.model_folder import open_study
from support.ensembles import ENSEMBLE
from support.federations import Tapped, run, run_until
from support.studies import TINY, change_site, results_of, tiny_study

STUDY = tiny_study(*ENSEMBLE)


@pytest.fixture(scope="module")
def trained(tmp_path_factory, _checked_sites):
    folder = tmp_path_factory.mktemp("ensemble")
    shutil.copytree(_checked_sites, folder / "sites")
    federation = Tapped({site.name: site for site in (folder / "sites").iterdir()})
    run_study(
        STUDY, federation, folder / "out", id, write_report=lambda out: (out / "report.html").write_text("")
    )
    return folder, federation


def test_each_stage_moves_and_sends_only_its_own_weights(trained):
    _, federation = trained
    sent = [request.arrays for request in federation.sent("train")]
    updates = [it["site-1"].arrays for it in federation.replies if it["site-1"].kind == "update"]
    assert [bool(in_stage(it, second=True)) for it in sent] == [False, False, True, True]
    assert [bool(in_stage(it, second=False)) for it in updates] == [True, True, False, False]
    assert all(
        np.array_equal(value, sent[3][name]) for name, value in in_stage(sent[2], second=False).items()
    )
    moved = {name for name, value in updates[2].items() if not np.array_equal(value, sent[2][name])}
    assert {f"members.{at}.head.classify.weight" for at in range(3)} | {"presence.score.weight"} <= moved
    assert {name.split(".")[1] for name in moved if ".backbone." in name} == {"2"}


def test_the_server_steps_on_phantoms_before_every_round(trained):
    results = results_of(trained[0] / "out")
    assert all(it["step"]["steps"] for it in results["rounds"]) and results["best_round"] > 2


def test_predict_gives_what_the_site_was_tested_on(trained, exports):
    with (trained[0] / "sites/site-1/studies" / STUDY.name / "predictions.csv").open(
        encoding="utf-8"
    ) as file:
        rows = list(csv.DictReader(file))
    found = load_model(trained[0] / "out").predict(*(exports["site-1"] / row["image"] for row in rows))
    np.testing.assert_allclose(
        [it.probability for it in found], [float(row["probability"]) for row in rows], atol=1e-4
    )


def test_a_study_killed_in_the_second_stage_resumes_to_the_same_model(trained, sites, tmp_path):
    last = max(at for at, request in enumerate(trained[1].requests) if request.kind == "train")
    run_until(last + 1, STUDY, sites, tmp_path / "out")
    resumed = run(STUDY, Tapped(sites), tmp_path / "out")
    assert resumed["weights_digest"] == results_of(trained[0] / "out")["weights_digest"]


def test_a_site_with_a_budget_trains_no_ensemble(sites, tmp_path):
    change_site(sites["site-1"], privacy={"epsilon": 8})
    study = tiny_study("network.finds_lesions=true", "synthetic.source=none", "federation.quorum=all")
    with pytest.raises(StudyStopped, match=r"(?s)check before round one.*site-1 has a privacy budget"):
        run(study, Tapped(sites), tmp_path / "out")


def test_an_ensemble_can_be_continued(trained, tmp_path):
    folder, first = trained
    sites = {it.name: it for it in shutil.copytree(folder / "sites", tmp_path / "sites").iterdir()}
    federation = Tapped(sites)
    study = open_study(
        "breast-ultrasound",
        [*TINY, *ENSEMBLE, "synthetic.source=none", "rounds=2", f"start_from={folder / 'out'}"],
    )
    assert run(study, federation, tmp_path / "out")["study"]["lineage"][0]["name"] == STUDY.name
    name, before = "members.1.head.classify.weight", first.sent("evaluate")[0].arrays
    assert before[name].any() and np.array_equal(federation.sent("train")[1].arrays[name], before[name])
