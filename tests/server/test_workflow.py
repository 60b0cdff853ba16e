import errno
import shutil

import numpy as np
import pytest
import safetensors.numpy
from sklearn.metrics import roc_auc_score
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fedward.protocol.faults import Fault
from fedward.protocol.messages import failure
from fedward.protocol.progress import StudyStopped
from fedward.server import synthetic_step
from fedward.server.aggregate import aggregate
from fedward.storage import packing
from fedward.storage.packing import digest
from support.federations import Tapped, run, run_until
from support.studies import SITES, make_exports, make_site, outcome_of, results_of, rows_of, tiny_study


def test_sites_receive_the_weights_as_they_are_after_the_servers_step(sites, tmp_path, monkeypatch):
    steps, step = [], synthetic_step.train_on_pool

    def watched(state, *rest):
        after, count = step(state, *rest)
        steps.append((digest(state.weights), digest(after)))
        return after, count

    monkeypatch.setattr(synthetic_step, "train_on_pool", watched)
    study, federation = tiny_study(), Tapped(sites)
    results = run(study, federation, tmp_path / "out")

    assert [digest(request.arrays) for request in federation.sent("train")] == [after for _, after in steps]
    assert all(before != after for before, after in steps)
    updates = [list(replies.values()) for replies in federation.replies if replies["site-1"].kind == "update"]
    assert [digest(aggregate(u, study.strategy)) for u in updates[:-1]] == [before for before, _ in steps[1:]]
    assert results["synthetic"]["server_steps"] == 6  # 16 images in batches of 8, before each of 3 rounds


def test_frozen_weights_travel_once_and_the_pool_stays_at_the_server(sites, tmp_path):
    federation = Tapped(sites)
    run(tiny_study(), federation, tmp_path / "out")
    _, frozen = federation.sent("store")  # the first is the screening network
    assert frozen.arrays and all(not frozen.arrays.keys() & r.arrays.keys() for r in federation.sent("train"))
    assert "images" not in frozen.arrays


def test_an_early_round_cannot_become_the_model_by_luck(sites, tmp_path):
    federation, aucs = Tapped(sites), [0.99, 0.6, 0.8, 0.7]

    def meddle(site, request, reply):
        auc = aucs[len(federation.sent("train")) - 1]
        return reply.model_copy(update={"auc": auc}) if reply.kind == "scores" else reply

    federation.meddle = meddle
    study = tiny_study("rounds=4", "training.choose_from_last=0.75")
    assert run(study, federation, tmp_path)["best_round"] == 3


def test_the_best_validated_round_is_tested_and_saved_even_if_it_is_the_last(sites, tmp_path):
    for best in (2, 3):
        federation = Tapped(sites)

        def meddle(site, request, reply, federation=federation, best=best):
            good = len(federation.sent("train")) == best
            return reply.model_copy(update={"auc": 0.9 if good else 0.6}) if reply.kind == "scores" else reply

        federation.meddle = meddle
        assert run(tiny_study(), federation, tmp_path / str(best))["best_round"] == best
        validated, (tested,) = federation.sent("validate"), federation.sent("evaluate")
        saved = safetensors.numpy.load_file(tmp_path / str(best) / "model" / "weights.safetensors")
        assert digest(tested.arrays) == digest(validated[best - 1].arrays)
        assert digest(tested.arrays) == digest({name: saved[name] for name in tested.arrays})


def test_metrics_reach_tensorboard(unbroken):
    events = EventAccumulator(str(unbroken / "tensorboard")).Reload()
    recorded = [record["validation"]["site-1"]["auc"] for record in results_of(unbroken)["rounds"]]
    assert [event.value for event in events.Scalars("validation_auc/site-1")] == pytest.approx(recorded)


@pytest.mark.parametrize(
    "changes",
    [
        ["strategy.algorithm=fedprox", "strategy.mu=10"],
        ["synthetic.site_share=0.3"],
        ["synthetic.source=none"],
        ["synthetic.generator.conditioning=none"],
        ["synthetic.generator.kind=dcgan", "synthetic.screen.min_variety=0"],
        ["label_fraction={site-1: 0.5}"],
        ["strategy.aggregate=median"],
        ["strategy.server_optimiser=fedadam"],
        ["network.backbone=test_vit", "network.head=pooled", "network.train_blocks=all"],
    ],
    ids=lambda changes: changes[0],
)
@pytest.mark.slow
def test_each_option_trains_with_all_sites_and_changes_the_weights(sites, tmp_path, unbroken, changes):
    results = run(tiny_study(*changes), Tapped(sites), tmp_path / "out")
    assert [tuple(record["trained"]) for record in results["rounds"]] == [SITES] * 3
    assert outcome_of(tmp_path / "out")[0] != outcome_of(unbroken)[0]


# The default recipe's own path: features of fixed views under a frozen backbone, and the validated step.
FROZEN = ("network.train_blocks=0", "training.epochs=2", "training.views=2", "synthetic.amount=validated")


@pytest.mark.parametrize("change", ["synthetic.site_share=0.3", "training.views=1", "training.mask_weight=0"])
def test_each_option_changes_the_weights_under_a_frozen_backbone_too(sites, tmp_path, change):
    for name, changes in {"plain": [], "changed": [change]}.items():
        run(
            tiny_study(*FROZEN, *changes, "rounds=2", "training.choose_from_last=0.1"),
            Tapped(sites),
            tmp_path / name,
        )
    assert outcome_of(tmp_path / "changed")[0] != outcome_of(tmp_path / "plain")[0]


def test_the_default_recipes_path_resumes_to_the_same_weights(sites, tmp_path):
    study, whole = tiny_study(*FROZEN), Tapped(sites)
    run(study, whole, tmp_path / "whole")
    second_round = [at for at, request in enumerate(whole.requests) if request.kind == "train"][1]
    for kill_at in (second_round, second_round + 1):  # in a trial of the server's step, and in training
        run_until(kill_at, study, sites, tmp_path / str(kill_at))
        for folder in sites.values():
            shutil.rmtree(folder / "cache" / "derived")
        run(study, Tapped(sites), tmp_path / str(kill_at))
        assert outcome_of(tmp_path / str(kill_at)) == outcome_of(tmp_path / "whole")


def test_a_site_that_missed_the_frozen_weights_gets_them_again(sites, tmp_path, unbroken):
    def meddle(site, request, reply):
        if (site, len(federation.requests)) != ("site-2", 4):
            return reply
        shutil.rmtree(sites[site] / "received")
        return failure(Fault.LATE)

    run(tiny_study(), federation := Tapped(sites, meddle), tmp_path / "out")
    assert outcome_of(tmp_path / "out") == outcome_of(unbroken)


def with_head(change):
    def meddle(reply):
        arrays = dict(reply.arrays)
        change(arrays, "head.classify.weight")
        return reply.model_copy(update={"arrays": arrays})

    return meddle


BAD_UPDATES = {
    "not finite": with_head(lambda a, k: a.update({k: a[k] * np.nan})),
    "wrong shape": with_head(lambda a, k: a.update({k: a[k][0]})),  # it would broadcast
    "wrong type": with_head(lambda a, k: a.update({k: a[k].astype(np.float64)})),
    "other keys": with_head(lambda a, k: a.update(renamed=a.pop(k))),
    "more than training can": with_head(lambda a, k: a.update({k: a[k] + 1})),
    "claimed 1000000000": lambda reply: reply.model_copy(update={"image_count": 10**9}),
    "changed its cohort": lambda reply: reply.model_copy(update={"cohort": "0" * 64}),
}


@pytest.mark.slow
def test_a_bad_update_counts_for_as_little_as_none(sites, tmp_path):
    def run_with(spoil, name):
        def meddle(site, request, reply):
            return spoil(reply) if (site, reply.kind) == ("site-1", "update") else reply

        return run(tiny_study("rounds=1"), Tapped(sites, meddle), tmp_path / name)

    run_with(lambda reply: failure(Fault.LATE), "late")
    for reason, spoil in BAD_UPDATES.items():
        (record,) = run_with(spoil, reason)["rounds"]
        assert list(record["trained"]) == ["site-2", "site-3"]
        assert reason in record["missed_training"]["site-1"]
        assert outcome_of(tmp_path / reason)[0] == outcome_of(tmp_path / "late")[0]


def test_without_a_quorum_the_study_fails_and_leaves_no_model(sites, tmp_path):
    def meddle(site, request, reply):
        return BAD_UPDATES["not finite"](reply) if site != "site-3" and reply.kind == "update" else reply

    with pytest.raises(StudyStopped, match=r"(?s)Round 1 needs 2 sites.*site-1.*not finite.*site-2"):
        run(tiny_study(), Tapped(sites, meddle), tmp_path / "out")
    assert results_of(tmp_path / "out")["status"] == "failed"
    assert not (tmp_path / "out" / "model").exists()


def test_a_site_that_missed_the_test_is_named_and_added_when_it_is_back(sites, tmp_path, unbroken):
    def meddle(site, request, reply):
        return failure(Fault.ABSENT) if (site, request.kind) == ("site-2", "evaluate") else reply

    assert list(run(tiny_study(), Tapped(sites, meddle), tmp_path / "out")["test"]["missed"]) == ["site-2"]
    run(tiny_study(), Tapped(sites), tmp_path / "out")
    assert outcome_of(tmp_path / "out") == outcome_of(unbroken)


def test_a_bad_synthetic_step_never_reaches_the_sites(sites, tmp_path, monkeypatch):
    monkeypatch.setattr(synthetic_step, "train", lambda m, *a, **k: m.head.classify.bias.data.fill_(np.nan))
    federation = Tapped(sites)
    with pytest.raises(StudyStopped, match=r"synthetic step in round 1 .* not finite"):
        run(tiny_study(), federation, tmp_path / "out")
    assert not federation.sent("train")


def test_an_absurd_size_is_refused_before_round_one(sites, tmp_path):
    def meddle(site, request, reply):
        return reply.model_copy(update={"image_count": 10**9}) if site == "site-2" else reply

    with pytest.raises(StudyStopped, match="site-2 claims 1000000000 training images"):
        run(tiny_study(), Tapped(sites, meddle), tmp_path / "out")


# Twelve requests: check, store, generate, store, three rounds of two, calibration and the test.
@pytest.mark.parametrize("kill_at", range(1, 13))
@pytest.mark.slow
def test_killed_at_any_request_a_study_resumes_to_the_same_weights(sites, tmp_path, unbroken, kill_at):
    run_until(kill_at, tiny_study(), sites, tmp_path / "out")
    resumed = Tapped(sites)
    run(tiny_study(), resumed, tmp_path / "out")
    assert outcome_of(tmp_path / "out") == outcome_of(unbroken)
    assert len(resumed.sent("train")) == 3 - max(0, (kill_at - 5) // 2)


def test_the_server_optimiser_and_cached_features_resume_too(sites, tmp_path):
    study = tiny_study("strategy.server_optimiser=fedadam", "network.train_blocks=0", "training.augment=none")
    run(study, Tapped(sites), tmp_path / "whole")
    run_until(8, study, sites, tmp_path / "out")
    run(study, Tapped(sites), tmp_path / "out")
    assert outcome_of(tmp_path / "out") == outcome_of(tmp_path / "whole")


@pytest.mark.parametrize(("pattern", "rounds_left"), [("checkpoints/round-*2.*", 2), ("stages/*", 1)])
def test_a_half_written_checkpoint_costs_at_most_a_round(sites, tmp_path, unbroken, pattern, rounds_left):
    run_until(9, tiny_study(), sites, tmp_path / "out")
    for path in (tmp_path / "out").glob(pattern):
        path.write_bytes(path.read_bytes()[:5000])
    resumed = Tapped(sites)
    run(tiny_study(), resumed, tmp_path / "out")
    assert len(resumed.sent("train")) == rounds_left
    assert outcome_of(tmp_path / "out") == outcome_of(unbroken)


def test_a_full_disk_is_named_and_the_study_resumes_after_it(sites, tmp_path, unbroken, monkeypatch):
    save = packing.save

    def full(path, record):
        if path.name.startswith("round-000002"):
            raise OSError(errno.ENOSPC, "No space left on device")
        save(path, record)

    with monkeypatch.context() as patch, pytest.raises(StudyStopped, match="No space left"):
        patch.setattr(packing, "save", full)
        run(tiny_study(), Tapped(sites), tmp_path / "out")
    assert results_of(tmp_path / "out")["rounds_completed"] == 1
    run(tiny_study(), Tapped(sites), tmp_path / "out")
    assert outcome_of(tmp_path / "out") == outcome_of(unbroken)


def test_a_changed_study_or_cohort_is_refused_with_what_differs(sites, tmp_path, unbroken):
    out = shutil.copytree(unbroken, tmp_path / "out")
    with pytest.raises(StudyStopped, match="seed was 0, now 1"):
        run(tiny_study("seed=1"), Tapped(sites), out)
    with pytest.raises(StudyStopped, match="the sites were site-1, site-2, site-3, now site-1, site-2"):
        run(tiny_study(), Tapped({name: sites[name] for name in SITES[:2]}), out)
    with pytest.raises(StudyStopped, match="the cohort at site-3 differs"):
        run(tiny_study(), Tapped({**sites, "site-3": sites["site-1"]}), out)
    assert outcome_of(out) == outcome_of(unbroken)


def test_every_sites_problems_are_told_at_once(exports, tmp_path):
    sites = {
        "fine": make_site(tmp_path / "fine", exports["site-1"]),
        "strict": make_site(tmp_path / "strict", exports["site-2"], allow=["metrics"], min_patients=99),
        "unchecked": make_site(tmp_path / "unchecked", exports["site-3"]),
        "unset": tmp_path,
    }
    shutil.rmtree(sites["unchecked"] / "cache")
    with pytest.raises(StudyStopped) as stop:
        run(tiny_study(), Tapped(sites), tmp_path / "out")
    _, strict, unchecked, unset = str(stop.value).splitlines()
    assert all(word in strict for word in ("classifier_weights", "min_patients"))
    assert "fedward site check" in unchecked
    assert "fedward site init" in unset


def test_three_classes_train_report_and_predict(cli, tmp_path):
    from fedward.config.site_policy import ReleasePolicy
    from fedward.intake.check import check_site, init_site

    (export,) = make_exports(tmp_path, ["a"]).values()
    table = export / "labels.csv"
    table.write_text(table.read_text().replace("benign,phantom-000", "normal,phantom-000"))
    init_site(
        tmp_path / "site",
        export,
        classes=["normal", "benign", "malignant"],
        release=ReleasePolicy(min_patients=1),
    )
    check_site(tmp_path / "site")
    results = run(
        tiny_study("classes=normal,benign,malignant"), Tapped({"a": tmp_path / "site"}), tmp_path / "out"
    )
    weights = safetensors.numpy.load_file(tmp_path / "out" / "model" / "weights.safetensors")
    assert len(weights["head.classify.bias"]) == 3
    assert cli("report", tmp_path / "out")[0] == 0
    assert cli("predict", tmp_path / "out", export, "--out", tmp_path / "p.csv")[0] == 0
    for row in rows_of(tmp_path / "p.csv"):
        assert row["probability"] == row[f"probability {row['prediction']}"]
    tested = {
        row["image"]: row["label"] for row in rows_of(tmp_path / "site/cohort.csv") if row["split"] == "test"
    }
    rows, classes = (
        [row for row in rows_of(tmp_path / "p.csv") if row["image"] in tested],
        results["study"]["classes"],
    )
    expected = roc_auc_score(
        [classes.index(tested[row["image"]]) for row in rows],
        [[float(row[f"probability {name}"]) for name in classes] for row in rows],
        multi_class="ovr",
    )
    low, high = results["test"]["mean_auc_interval"]
    assert low < results["test"]["mean_auc"] == pytest.approx(expected) and expected <= high
