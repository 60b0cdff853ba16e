import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedward.classifier.accounting import epsilon_of
from fedward.config.site_policy import Budget
from fedward.config.study import StudyConfig
from fedward.protocol.faults import Fault
from fedward.protocol.messages import Check, Train, failure
from fedward.protocol.progress import StudyStopped
from fedward.site import budget, ledger
from fedward.site.site import Site
from support.federations import Tapped, ask, deciding, reviewing, run, run_until
from support.studies import PRIVATE, SITES, change_site, make_site, tiny_study

HEAD = ("network.train_blocks=0", "training.augment=none")
EPSILONS = st.floats(0.1, 1000)


def spent(folder):
    return epsilon_of(ledger.read(folder).spends, 1e-5)


def test_a_budget_applies_unasked_and_covers_all_that_the_site_trains(cli, sites, tmp_path):
    folder = change_site(sites["site-1"], privacy={"epsilon": 16})
    results = run(tiny_study(*HEAD, "harmonisation.method=histogram"), Tapped(sites), tmp_path / "out")
    assert results["sites"]["site-1"]["privacy"] == {
        "epsilon": pytest.approx(4, abs=0.02),
        "delta": 1e-5,
        "uncovered": False,
    }
    assert results["sites"]["site-2"]["privacy"] is None
    assert results["harmonisation"]["complexity"]["site-1"] is None
    assert results["harmonisation"]["sites"]["site-1"]["reason"] == "private"
    assert all(record["trained"]["site-1"] is None for record in results["rounds"])  # no training loss
    assert all(entry.spend or entry.releases == ("metrics",) for entry in ledger.read(folder).entries)
    assert "of 16." in cli("site", "ledger", folder)[1]


def test_a_site_with_a_budget_gives_no_image_and_no_generator(sites, tmp_path):
    for folder in sites.values():
        change_site(
            folder,
            release={"allow": ["classifier_weights", "generator_weights", "synthetic_images", "metrics"]},
        )
    change_site(sites["site-1"], privacy={"epsilon": 4})
    with pytest.raises(
        StudyStopped, match="site-1 trains with differential privacy, which covers no generator"
    ):
        run(tiny_study("synthetic.source=federated"), Tapped(sites), tmp_path / "federated")
    results = run(tiny_study(*HEAD, "rounds=1"), Tapped(sites), tmp_path / "out")
    assert [results["synthetic"]["sites"][site]["released"] > 0 for site in SITES] == [False, True, True]
    assert any("site-1 released no synthetic" in note for note in results["notes"])


def test_the_budget_holds_across_restarts_and_studies_and_training_stops_when_it_is_spent(sites, tmp_path):
    folder = change_site(sites["site-1"], privacy={"epsilon": 4})
    study = tiny_study(*HEAD, "synthetic.source=none", "federation.quorum=all", "privacy.epsilon=100")
    run_until(5, study, sites, tmp_path / "out")  # the second round's updates are sent, and lost
    run_until(6, study, sites, tmp_path / "out")  # and so are the last round's
    first, lost, again, last = (spend.noise for spend in ledger.read(folder).spends)
    assert first == lost < again <= 2 * first and last == pytest.approx(again, rel=0.03)
    results = run(study, Tapped(sites), tmp_path / "out")
    assert (results["status"], results["rounds_completed"]) == ("completed", 2)
    assert "Training stopped after round 2 of 3: the privacy budget is spent at site-1." in results["notes"]
    with pytest.raises(StudyStopped, match="site-1 has spent its privacy budget"):
        run(study, Tapped(sites), tmp_path / "next")
    assert 3.9 < spent(folder) <= 4
    guest = tiny_study(*HEAD, "rounds=1", "synthetic.source=none", "evaluation.only=site-1")
    assert "site-1" in run(guest, Tapped(sites), tmp_path / "guest")["test"]["sites"]


@given(whole=EPSILONS, cap=st.none() | EPSILONS, asked=st.none() | EPSILONS)
def test_a_grant_is_within_every_limit_and_never_the_whole_budget_unasked(whole, cap, asked):
    study = StudyConfig(privacy={"epsilon": asked})
    grant = budget.allowance(study, Budget(epsilon=whole, per_study=cap)).epsilon
    assert 0 < grant <= min(filter(None, (whole, cap, asked)))
    assert grant == min(filter(None, (whole, cap, asked))) if asked else grant < whole


def test_a_smoke_test_leaves_enough_for_the_real_study(sites, tmp_path):
    alone = {"site-1": change_site(sites["site-1"], privacy={"epsilon": 8})}
    run(tiny_study(*HEAD, "rounds=1", "synthetic.source=none"), Tapped(alone), tmp_path / "smoke")
    assert spent(alone["site-1"]) == pytest.approx(2, abs=0.02)
    assert run(tiny_study(*PRIVATE), Tapped(alone), tmp_path / "real")["rounds_completed"] == 3
    assert 7.85 < spent(alone["site-1"]) <= 8


def test_a_study_spends_what_its_page_says_and_cannot_spend_it_twice(sites, tmp_path, browse):
    folder = change_site(sites["site-1"], privacy={"epsilon": 8, "per_study": 3})
    study, alone = tiny_study(*PRIVATE), {"site-1": folder}
    run(study, reviewing(alone), tmp_path / "first", deciding(alone))
    said = browse(next(folder.glob("requests/*.html"))).inner_text("#budget")
    assert "ε = 3.0" in said and f"{spent(folder):.2f} of its budget of 8" in said
    with pytest.raises(StudyStopped, match="site-1 has spent its privacy budget, or all that it granted"):
        run(study, reviewing(alone), tmp_path / "again")
    assert 2.98 < spent(folder) <= 3


def test_a_budget_needs_patient_ids_even_if_the_server_skips_the_check(exports, tmp_path):
    export = shutil.copytree(exports["site-1"], tmp_path / "export")
    rows = (export / "labels.csv").read_text().splitlines()
    (export / "labels.csv").write_text("\n".join(",".join(row.split(",")[:2]) for row in rows))
    site = Site("a", change_site(make_site(tmp_path / "site", export), privacy={"epsilon": 8}))
    study = tiny_study(*HEAD, "privacy.epsilon=1")
    for request in (Check(study=study), Train(study=study, frozen="0" * 64, round=0)):
        assert ask(site, request) == failure(Fault.NO_PATIENT_IDS)


def test_a_smaller_study_epsilon_leaves_the_rest_and_a_cut_ledger_does_not_refill_it(sites, tmp_path):
    alone = {"site-1": change_site(sites["site-1"], privacy={"epsilon": 4})}
    study = tiny_study(*HEAD, "rounds=1", "privacy.epsilon=1")
    run(study, Tapped(alone), tmp_path / "first")
    assert spent(alone["site-1"]) == pytest.approx(1, abs=0.02)
    (alone["site-1"] / ledger.FILE).write_text("")
    with pytest.raises(StudyStopped, match="cannot tell what is left"):
        run(study, Tapped(alone), tmp_path / "second")


def test_under_a_budget_no_figure_is_about_a_patient_who_has_trained(sites, tmp_path):
    folder, plain = (
        change_site(sites["site-1"], privacy={"epsilon": 1}),
        (*HEAD, "rounds=1", "synthetic.source=none"),
    )
    tested = run(tiny_study(*plain), first := Tapped({"site-1": folder}), tmp_path / "out")["test"]["sites"][
        "site-1"
    ]
    (evaluate,), (validate,) = first.sent("evaluate"), first.sent("validate")

    def asked(request, *changes):
        update = {
            "study": tiny_study(*plain, *changes),
            **({"trained_on": {}} if request is evaluate else {}),
        }
        return ask(Site("site-1", folder), request.model_copy(update=update))

    assert asked(evaluate, "evaluation.only=site-1").metrics.images == tested["images"]
    assert asked(evaluate, "split.fold=1") == asked(validate, "split.seed=1") == failure(Fault.SPLIT_PINNED)
    # Nor if the hospital lets the split change. Fold 2 tests only those whom fold 0 trained on.
    (folder / "pinned-split.json").unlink()
    assert asked(evaluate, "split.fold=2") == failure(Fault.TOO_FEW_PATIENTS)


def test_under_a_budget_a_study_gets_only_so_many_figures(sites, tmp_path):
    folder = change_site(sites["site-1"], privacy={"epsilon": 1})
    run(
        tiny_study(*HEAD, "rounds=1", "synthetic.source=none"),
        first := Tapped({"site-1": folder}),
        tmp_path / "out",
    )
    site = Site("site-1", folder)
    for kind, more in {"validate": 7, "calibrate": 4, "evaluate": 4}.items():
        replies = [ask(site, first.sent(kind)[0]) for _ in range(more + 1)]
        assert replies[-2].kind != "failure" and replies[-1] == failure(Fault.TOO_MANY_ANSWERS)


def test_epsilon_is_not_reported_as_if_it_covered_earlier_releases(sites, tmp_path):
    alone, study = {"site-1": sites["site-1"]}, tiny_study(*HEAD, "rounds=1", "synthetic.source=none")
    run(study, Tapped(alone), tmp_path / "before")
    change_site(sites["site-1"], privacy={"epsilon": 1})
    assert any(
        "site-1's ε does not cover" in note for note in run(study, Tapped(alone), tmp_path / "after")["notes"]
    )
