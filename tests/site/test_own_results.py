import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from fedward.protocol.faults import Fault
from fedward.protocol.messages import failure
from fedward.report.run_report import write_report
from fedward.server.workflow import run_study
from fedward.site import ledger
from fedward.site.membership import in_words, membership_test
from support.federations import SUBMITTER, Tapped, ask, deciding, reviewing
from support.simulation import predictions_of
from support.studies import SITES, change_site, make_site, results_of, rows_of, tiny_study, weights_digest

STUDY = tiny_study("rounds=1", "synthetic.source=none")
SCRIPTED = "<html><body><p>The report</p><script>document.body.remove()</script></body></html>"


def run_and_send(federation, out, study=STUDY):
    folders = {name: site.folder for name, site in federation.members.items()}
    run_study(
        study,
        federation,
        out,
        deciding(folders),
        write_report=lambda it: (it / "report.html").write_text(SCRIPTED),
    )
    return federation


def test_each_site_gets_the_model_the_report_and_the_predictions_behind_its_figures(
    sites, exports, cli, tmp_path
):
    two, out = {name: sites[name] for name in SITES[:2]}, tmp_path / "out"
    run_study(STUDY, Tapped(two), out, id, write_report=write_report)
    for name, site in two.items():
        home, figures = site / "studies" / "breast-ultrasound", results_of(out)["test"]["sites"][name]
        assert weights_digest(home) == weights_digest(out)
        assert "Study report: breast-ultrasound" in (home / "report.html").read_text()
        rows, cohort = rows_of(home / "predictions.csv"), rows_of(site / "cohort.csv")
        assert [(it["image"], it["patient"], it["label"]) for it in rows] == [
            (it["image"], it["patient"], it["label"]) for it in cohort if it["split"] == "test"
        ]
        truth, scores = [it["label"] == "malignant" for it in rows], [float(it["probability"]) for it in rows]
        assert roc_auc_score(truth, scores) == pytest.approx(figures["auc"])
        assert np.mean([it["outcome"] == "correct" for it in rows]) == pytest.approx(figures["accuracy"])
    assert cli("predict", home, exports[name], "--out", tmp_path / "p.csv")[0] == 0
    again = {it["image"].rpartition("/")[2]: float(it["probability"]) for it in rows_of(tmp_path / "p.csv")}
    assert [again[it["image"].rpartition("/")[2]] for it in rows] == pytest.approx(scores, abs=1e-4)


def test_the_pages_at_home_show_each_error_who_approved_and_every_name_that_left(
    exports, tmp_path, browse, cli
):
    export = shutil.copytree(exports["site-3"], tmp_path / "export")
    header, *lines = (export / "labels.csv").read_text().splitlines()
    (export / "labels.csv").write_text(
        "\n".join([f"{header},Scanner", *(f"{line},<i>Acme</i>" for line in lines)])
    )
    site = make_site(tmp_path / "site", export)
    settings = site / "site.yaml"
    settings.write_text(f"{settings.read_text()}subgroups: [Scanner]\n")
    assert cli("site", "check", site)[0] == 0
    federation = run_and_send(reviewing({"north": change_site(site)}), tmp_path / "out")
    home = site / "studies" / STUDY.name
    assert browse(home / "report.html").inner_text("body") == "The report"  # its script did not run

    for threshold, outcome, section in ((1, "missed", "#missed"), (0, "false alarm", "#false-alarm")):
        (request,) = federation.sent("deliver")
        card = request.card.model_copy(update={"decision": type(request.card.decision)(threshold=threshold)})
        assert ask(federation.members["north"], request.model_copy(update={"card": card})).kind == "receipt"
        wrong = {it["image"] for it in rows_of(home / "predictions.csv") if it["outcome"] == outcome}
        page = browse(home / "errors.html", width=390)
        assert wrong and set(page.locator(f"{section} figcaption b").all_inner_texts()) == wrong
        assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [256] * len(wrong)

    assert "Membership test of" in cli("site", "ledger", site)[1]
    page = browse(site / "ledger.html")
    (study,) = page.locator(".study").all_inner_texts()
    assert page.inner_text("h1").endswith("north") and "Chance is 50%" in study and "Nobody" not in study
    assert all(
        words in study for words in (SUBMITTER, "Approved by\tOfficer of north", "Scanner: <i>Acme</i>")
    )


def test_a_site_that_was_away_gets_its_results_later_and_an_earlier_model_is_kept(sites, tmp_path):
    two = {name: sites[name] for name in SITES[:2]}
    run_and_send(reviewing(two), tmp_path / "out")
    for folder in ("studies", "received"):
        shutil.rmtree(two["site-2"] / folder)
    again = run_and_send(reviewing(two), tmp_path / "out")
    assert {site: reply.kind for site, reply in again.replies[-1].items()} == {"site-2": "receipt"}
    assert not run_and_send(reviewing(two), tmp_path / "out").sent("deliver")

    run_and_send(reviewing(two), tmp_path / "other", STUDY.model_copy(update={"seed": 1}))
    held = [weights_digest(two["site-2"] / "studies" / f"{STUDY.name}{suffix}") for suffix in ("~1", "")]
    assert held == [weights_digest(tmp_path / name) for name in ("out", "other")]
    swapped = again.sent("deliver")[0].model_copy(update={"arrays": {}})
    assert ask(again.members["site-2"], swapped) == failure(Fault.ERROR)
    assert sum(bool(entry.membership) for entry in ledger.read(two["site-1"]).entries) == 2


def patients(random, first, count, *, share, boost):
    """The model is far surer of benign patients, and by `boost` surer of all of these."""
    labels = random.random(count) < share
    sureness = random.normal(size=count) + 3 * ~labels + boost
    return predictions_of(labels, np.where(labels, sureness, -sureness), first + np.arange(count))


@given(seed=st.integers(0, 1000), share=st.floats(0.2, 0.8))
def test_another_mix_of_classes_is_not_taken_for_membership(seed, share):
    random = np.random.default_rng(seed)
    found = membership_test(
        patients(random, 0, 1000, share=share, boost=0), patients(random, 1000, 1000, share=0.5, boost=0)
    )
    assert found.auc == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize(
    ("count", "boost", "auc", "words"),
    [
        (3000, 1, 0.76, "clearly reveals"),
        (3000, 0.2, 0.556, "slightly"),
        (20, 0, None, "could have missed"),
        (4, 1, None, "too few"),
    ],
)
def test_the_membership_test_finds_a_known_leak_and_says_so_in_words(count, boost, auc, words):
    random = np.random.default_rng(0)
    found = membership_test(
        patients(random, 0, count, share=0.4, boost=boost), patients(random, count, count, share=0.4, boost=0)
    )
    # Normal scores that differ by d have an AUC of Φ(d / √2).
    assert auc is None or found.auc == pytest.approx(auc, abs=0.02)
    assert words in in_words(found)
