import numpy as np
import pytest
import safetensors.numpy

from fedward.classifier import probe
from fedward.protocol.progress import StudyStopped
from fedward.report.run_report import write_report
from fedward.server import phantom_training
from fedward.server.phantom_training import PhantomTraining, head_weights
from fedward.site import ledger
from support.federations import Tapped, run, run_until
from support.studies import PHANTOMS, PRIVATE, SITES, change_site, outcome_of, tiny_study


def weights_of(out):
    return safetensors.numpy.load_file(out / "model" / "weights.safetensors")


def test_no_image_leaves_and_the_server_steps_before_every_round_without_asking(sites, tmp_path):
    for folder in sites.values():
        change_site(folder, release={"allow": ["classifier_weights", "metrics"], "review_images": True})
    federation = Tapped(sites)
    results = run(tiny_study(*PHANTOMS, "synthetic.amount=validated"), federation, tmp_path / "out")
    assert not federation.sent("generate") and results["synthetic"]["images_by_round"] == [16] * 3
    (start, *averages), sent = federation.sent("validate"), federation.sent("train")
    assert len(averages) == 3 and tuple(results["synthetic"]["phantoms"]["validation_auc"]) == SITES
    for before, after in zip([start, *averages], sent, strict=False):
        changed = {name for name, value in after.arrays.items() if (value != before.arrays[name]).any()}
        assert changed and all(name.startswith("head.") for name in changed)  # never the backbone
    page = write_report(tmp_path / "out").read_text()
    assert 'alt="phantoms"' in page and "Before it saw any real image" in page


def test_with_no_rounds_no_site_trains_and_the_model_is_the_same_for_any_hospitals(sites, tmp_path):
    study, federation = tiny_study(*PHANTOMS, "rounds=0"), Tapped(sites)
    results = run(study, federation, tmp_path / "all")
    assert not federation.sent("train") and (results["best_round"], tuple(results["test"]["sites"])) == (
        0,
        SITES,
    )
    assert (
        run(study, Tapped({"site-2": sites["site-2"]}), tmp_path / "one")["weights_digest"]
        == results["weights_digest"]
    )
    assert "learned from phantoms alone" in write_report(tmp_path / "all").read_text()


def test_a_later_study_draws_nothing_and_a_killed_one_resumes_to_the_same_model(sites, tmp_path, monkeypatch):
    study = tiny_study(*PHANTOMS)
    run(study, Tapped(sites), tmp_path / "whole")
    monkeypatch.setattr(phantom_training, "draw_pool", None)
    run_until(7, study, sites, tmp_path / "out")
    monkeypatch.setenv("FEDWARD_CACHE", str(tmp_path / "lost"))
    run(study, Tapped(sites), tmp_path / "out")
    assert outcome_of(tmp_path / "out") == outcome_of(tmp_path / "whole")


def test_a_cache_that_cannot_be_written_only_costs_time(sites, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("FEDWARD_CACHE", str(tmp_path / "file"))
    assert run(tiny_study(*PHANTOMS, "rounds=0"), Tapped(sites), tmp_path / "out")["status"] == "completed"


@pytest.mark.parametrize(
    ("classes", "rows"),
    [("benign,malignant", [2]), ("Malignant,Benign", [-2]), ("normal,malignant,benign", [0, 1, -1])],
)
def test_the_phantoms_classes_go_to_the_studys_by_name(classes, rows):
    arrays = {"head/head.classify.weight": np.float32([[2.0]]), "head/head.classify.bias": np.float32([2.0])}
    found = head_weights(
        PhantomTraining(count=1, steps=1, arrays=arrays), tiny_study(*PHANTOMS, f"classes={classes}")
    )
    assert found["head.classify.weight"][:, 0].tolist() == found["head.classify.bias"].tolist() == rows


def test_a_site_without_masks_keeps_the_phantoms_finder(sites, tmp_path):
    federation = Tapped(sites)
    run(tiny_study(*PHANTOMS, "rounds=1", "training.weight_decay=0"), federation, tmp_path / "out")
    (sent,), (updates,) = (
        federation.sent("train"),
        [it for it in federation.replies if it["site-1"].kind == "update"],
    )
    moved = {
        site: (it.arrays["head.score.weight"] != sent.arrays["head.score.weight"]).any()
        for site, it in updates.items()
    }
    assert moved == {"site-1": True, "site-2": True, "site-3": False}


def test_a_generators_images_join_the_phantoms(sites, tmp_path):
    study = tiny_study(*PHANTOMS, "synthetic.source=sites", "synthetic.with_phantoms=true", "rounds=1")
    synthetic = run(study, Tapped(sites), tmp_path / "out")["synthetic"]
    assert (
        synthetic["pool_size"] > 0 and synthetic["phantoms"]["count"] == 32 and synthetic["server_steps"] == 2
    )


def test_a_site_with_a_budget_stops_the_default_before_spending_and_names_the_preset(sites, tmp_path):
    folder = change_site(sites["site-1"], privacy={"epsilon": 8})
    with pytest.raises(StudyStopped, match=r"site-1 has a privacy budget.*breast-ultrasound-private"):
        run(tiny_study(*PHANTOMS), Tapped(sites), tmp_path / "out")
    assert not ledger.read(folder).spends


def test_the_private_recipe_sends_only_noisy_sums_and_spends_its_epsilon(sites, tmp_path):
    federation = Tapped(sites)
    results = run(tiny_study(*PRIVATE, "privacy.epsilon=3"), federation, tmp_path / "out")
    updates = [it for replies in federation.replies for it in replies.values() if it.kind == "update"]
    assert len(updates) == 9 and all(
        {n: a.shape for n, a in it.arrays.items()} == {probe.SUM: (130,)} for it in updates
    )
    assert all(2.98 < site["privacy"]["epsilon"] <= 3 for site in results["sites"].values())
    assert federation.sent("train")[0].arrays.keys() == {
        "head.centre",
        "head.classify.weight",
        "head.classify.bias",
    }


def test_a_huge_sum_moves_the_private_model_no_more_than_an_honest_one_can(sites, tmp_path):
    def meddle(site, request, reply):
        if (site, request.kind) == ("site-1", "train") and request.round:
            return reply.model_copy(update={"arrays": {probe.SUM: np.full(130, 1e30, np.float32)}})
        return reply

    run(tiny_study(*PRIVATE, "training.choose_from_last=0.01"), Tapped(sites, meddle), tmp_path / "out")
    assert np.abs(weights_of(tmp_path / "out")["head.classify.weight"]).max() < 10
