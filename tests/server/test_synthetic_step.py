import numpy as np
import pytest

from fedward.server.aggregate import aggregate
from fedward.storage.packing import digest
from fedward.synthetic import synthesis
from support.federations import Tapped, run, run_until
from support.studies import SITES, change_site, outcome_of, tiny_study, weights_digest

FEDERATED = tiny_study("synthetic.source=federated", "synthetic.generator.rounds=2", "rounds=1")


@pytest.fixture
def open_sites(sites):
    allow = ["classifier_weights", "generator_weights", "synthetic_images", "metrics"]
    return {name: change_site(folder, release={"allow": allow}) for name, folder in sites.items()}


def test_a_federated_generator_is_the_sites_average_and_resumes(open_sites, tmp_path):
    federation = Tapped(open_sites)
    results = run(FEDERATED, federation, tmp_path / "whole")
    last = [list(r.values()) for r in federation.replies if r["site-1"].kind == "generator_update"][-1]
    assert digest(federation.sent("generate")[0].arrays) == digest(aggregate(last, FEDERATED.strategy))
    assert len({digest(update.arrays) for update in last}) == 3 and results["synthetic"]["pool_size"] > 0
    run_until(4, FEDERATED, open_sites, tmp_path / "out")
    resumed = Tapped(open_sites)
    run(FEDERATED, resumed, tmp_path / "out")
    assert [request.round for request in resumed.sent("train_generator")] == [1]
    assert outcome_of(tmp_path / "out") == outcome_of(tmp_path / "whole")


def scripted(sites, scores):
    """The nth validation gives the nth AUC and loss."""
    federation = Tapped(sites)

    def meddle(site, request, reply):
        if reply.kind != "scores":
            return reply
        auc, loss = scores[len(federation.sent("validate")) - 1]
        return reply.model_copy(update={"auc": auc, "loss": loss})

    federation.meddle = meddle
    return federation


@pytest.mark.parametrize(
    ("trials", "kept", "gain"),
    [
        ([(0.7, 1), (0.8, 1)], 16, 0.2),
        ([(0.7, 1), (0.65, 1)], 4, 0.1),
        ([(0.6, 1)], 0, 0),
        ([(0.9, 2)], 0, 0),
    ],
)
def test_the_amount_that_validates_best_goes_to_the_sites(sites, tmp_path, trials, kept, gain):
    federation = scripted(sites, [(0.6, 1), *trials, (0.5, 1)])
    results = run(tiny_study("synthetic.amount=validated", "rounds=1"), federation, tmp_path / "out")
    assert results["synthetic"]["images_by_round"] == [kept]
    assert results["rounds"][0]["step"]["auc_gain"] == pytest.approx(gain)
    chosen = federation.sent("validate")[[0, 4, 16].index(kept)]
    assert digest(federation.sent("train")[0].arrays) == digest(chosen.arrays)


def test_a_step_that_never_helps_leaves_the_model_as_it_is_without_one(sites, tmp_path):
    for name, change in {"with": "synthetic.amount=validated", "without": "synthetic.source=none"}.items():
        run(tiny_study(change, "rounds=2"), scripted(sites, [(0.6, 1)] * 9), tmp_path / name)
    assert weights_digest(tmp_path / "with") == weights_digest(tmp_path / "without")


def test_without_a_usable_pool_the_study_goes_on_and_says_why(sites, tmp_path, monkeypatch):
    monkeypatch.setattr(
        synthesis.ImageGenerator, "sample", lambda self, label, count: np.zeros((count, 32, 32), np.uint8)
    )
    results = run(tiny_study("seed=1", "rounds=1"), Tapped(sites), tmp_path / "out")
    assert (results["synthetic"]["pool_size"], results["synthetic"]["server_steps"]) == (0, 0)
    assert [note.split()[0] for note in results["notes"] if "collapsed" in note] == list(SITES)
