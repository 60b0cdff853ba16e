import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from torch import nn

from fedward.harmonisation import fitting
from fedward.intake.site_data import SiteData, open_study_data
from fedward.metrics.predictions import Predictions
from fedward.protocol.faults import Fault
from fedward.protocol.messages import failure
from fedward.protocol.progress import StudyStopped
from fedward.server import translation_trial
from fedward.server.state import Validation
from fedward.site.site import Site
from support.federations import Tapped, ask, run, run_until
from support.studies import SITES, change_site, outcome_of, results_of, tiny_study

CCVA = ("harmonisation.method=cyclegan", "harmonisation.max_auc_drop=1", "rounds=1")


@pytest.mark.slow
def test_the_lowest_complexity_is_the_target_and_only_its_images_travel(sites, tmp_path, monkeypatch):
    federation, opened, images = Tapped(sites), set(), SiteData.images

    def watched(self, split, size):
        opened.add((federation.requests[-1].kind, split))
        return images(self, split, size=size)

    monkeypatch.setattr(SiteData, "images", watched)
    results = run(tiny_study(*CCVA), federation, tmp_path / "out")
    found = results["harmonisation"]
    assert found["target_site"] == min(SITES, key=found["complexity"].get)
    assert (
        list(results["synthetic"]["sites"]) == [found["target_site"]] and results["synthetic"]["server_steps"]
    )
    assert [site for site in SITES if not found["sites"][site]["translated"]] == [found["target_site"]]
    assert {kind for kind, split in opened if split == "test"} == {"evaluate"}
    assert not any(
        r.arrays for replies in federation.replies for r in replies.values() if r.kind == "harmonised"
    )

    # Requests: check, store, score complexity, generate, store, store, harmonise, train.
    for kill_at in (3, 4, 7, 8):
        run_until(kill_at, tiny_study(*CCVA), sites, tmp_path / str(kill_at))
        for folder in sites.values():
            for translator in folder.glob("translators/*.translator"):
                translator.unlink()
        resumed = Tapped(sites)
        run(tiny_study(*CCVA), resumed, tmp_path / str(kill_at))
        assert outcome_of(tmp_path / str(kill_at)) == outcome_of(tmp_path / "out")
        assert (bool(resumed.sent("score_complexity")), bool(resumed.sent("generate"))) == (
            kill_at <= 3,
            kill_at <= 4,
        )


def test_a_blurred_site_is_not_the_target_although_it_is_the_easiest_to_draw(sites, tmp_path, monkeypatch):
    images = SiteData.images

    def blurred_at_site_2(self, split, size):
        found = images(self, split, size=size)
        if self.fingerprint != blurred:
            return found
        return replace(found, images=gaussian_filter(found.images, (0, size / 100, size / 100)))

    def easiest(site, request, reply):
        lowest = (site, request.kind) == ("site-2", "score_complexity")
        return reply.model_copy(update={"score": 0.0}) if lowest else reply

    study = tiny_study(*CCVA, "harmonisation.method=histogram")
    blurred = open_study_data(sites["site-2"], study).fingerprint
    monkeypatch.setattr(SiteData, "images", blurred_at_site_2)
    results = run(study, Tapped(sites, easiest), tmp_path / "out")
    assert results["harmonisation"]["target_site"] != "site-2"
    assert "site-2 was passed over as the target" in " ".join(results["notes"])


@pytest.mark.parametrize(
    ("auc", "loss", "kept"), [(0.82, 0.4, True), (0.805, 0.4, False), (0.9, 0.6, False), (None, 0.4, False)]
)
def test_translation_must_raise_the_auc_and_lower_the_loss_at_the_same_sites(auc, loss, kept):
    plain = {"a": Validation(auc=0.8, loss=0.5), "away": Validation(auc=0.1, loss=9)}
    assert translation_trial.verdict({"a": Validation(auc=auc, loss=loss)}, plain)[0] == kept


@pytest.mark.slow
def test_a_study_ends_with_the_plain_model_unless_the_translated_one_validates_better(cli, sites, tmp_path):
    plain = ("synthetic.source=none", "rounds=1")
    study = tiny_study(*plain, "harmonisation={method: histogram, target: site-1, max_auc_drop: 0.99}")

    def favouring(translated):
        def meddle(site, request, reply):
            if request.kind != "validate":
                return reply
            better = bool(request.translator_id) == translated
            return reply.model_copy(update={"auc": 0.9 if better else 0.8, "loss": 0.4 if better else 0.5})

        return Tapped(sites, meddle)

    kept = run(study, favouring(True), tmp_path / "kept")
    assert kept["harmonisation"]["kept"] and kept["harmonisation"]["sites"]["site-2"]["translated"]
    dropped = run(study, favouring(False), tmp_path / "dropped")
    assert [one["reason"] for one in dropped["harmonisation"]["sites"].values()] == [
        "target",
        *["no_gain"] * 2,
    ]
    assert "0.800 with it and 0.900 without it" in " ".join(dropped["notes"])
    alone = run(tiny_study(*plain), Tapped(sites), tmp_path / "plain")
    assert kept["weights_digest"] != dropped["weights_digest"] == alone["weights_digest"]
    assert dropped["test"] == alone["test"]
    assert (
        "keeps its own images" in cli("site", "harmonise", sites["site-2"], tmp_path / "dropped" / "model")[1]
    )


def ranked(count, *, mistakes):
    """Predictions in which so many of the sick have the lowest score."""
    labels = np.arange(count) % 2
    scores = np.where((labels == 1) & (np.arange(count) < 2 * mistakes), 0, 0.2 + 0.6 * labels)
    return Predictions(labels, np.column_stack([1 - scores, scores]), np.arange(count))


def test_the_same_drop_in_auc_counts_among_many_patients_and_not_among_few():
    few, many = (
        fitting.certain_drop(ranked(20 * n, mistakes=0), ranked(20 * n, mistakes=n)) for n in (1, 20)
    )
    assert few == 0 and 0.05 < many < 0.1  # the AUC falls by 0.1 in both


class Scramble(nn.Module):
    def forward(self, images):
        return images.roll(9, dims=-1).flip(-2)


@pytest.mark.parametrize("reason", ["structure", "auc_drop"])
def test_a_site_whose_translator_does_harm_keeps_its_own_images(sites, tmp_path, monkeypatch, reason):
    if reason == "structure":
        monkeypatch.setattr(fitting, "fit_translator", lambda *a, **k: Scramble())
    else:
        scores = iter([ranked(40, mistakes=0), ranked(40, mistakes=12)] * 2)
        monkeypatch.setattr(fitting.TranslatorFitting, "_probe", lambda *a: next(scores))
    plain = ("synthetic.source=none", "rounds=1")
    study = tiny_study(*plain, "harmonisation.method=cyclegan", "harmonisation.target=site-1")
    results = run(study, Tapped(sites), tmp_path / "out")
    assert [one["reason"] for one in results["harmonisation"]["sites"].values()] == ["target", reason, reason]
    assert "site-2 keeps its own images" in " ".join(results["notes"])
    run(tiny_study(*plain), Tapped(sites), tmp_path / "plain")
    assert outcome_of(tmp_path / "out") == outcome_of(tmp_path / "plain")


def test_a_budget_that_comes_after_harmonising_never_trains_through_the_translator(sites, tmp_path):
    study = tiny_study(*CCVA, "harmonisation.target=site-1", "federation.quorum=all")
    run(study, first := Tapped(sites), tmp_path / "out")
    folder = change_site(sites["site-2"], privacy={"epsilon": 4})
    for request in (*first.sent("harmonise"), *first.sent("train")):
        assert ask(Site("site-2", folder), request) == failure(Fault.TRANSLATOR_NOT_PRIVATE)


def test_a_lost_translator_is_fitted_again(sites, tmp_path):
    def meddle(site, request, reply):
        if (site, request.kind, len(federation.sent("harmonise"))) == ("site-2", "harmonise", 1):
            shutil.rmtree(sites[site] / "translators")
        return reply

    federation = Tapped(sites, meddle)
    results = run(tiny_study(*CCVA, "harmonisation.target=site-1"), federation, tmp_path / "out")
    assert tuple(results["rounds"][0]["trained"]) == SITES


def test_without_a_site_that_releases_images_there_is_no_target(sites, tmp_path):
    for folder in sites.values():
        change_site(folder, release={"allow": ["classifier_weights", "metrics"]})
    with pytest.raises(StudyStopped, match="No site can supply the pool"):
        run(tiny_study(*CCVA), Tapped(sites), tmp_path / "out")


def test_pictures_of_translation_stay_at_the_site_and_the_report_has_the_tsne(harmonised, unbroken, browse):
    assert outcome_of(harmonised)[0] != outcome_of(unbroken)[0]
    assert results_of(harmonised)["harmonisation"]["target_site"] == "site-1"
    (path,) = harmonised.parent.glob("sites/site-2/translators/*.html")
    assert browse(path).locator(".pair").count() == 6
    looks = json.loads((harmonised / "looks.json").read_text())
    assert np.shape(looks["after"]["points"]) == (len(looks["site"]), 2)
    report = browse(harmonised / "report.html")
    assert report.locator("img[alt^=t-SNE]").count() == 2 and "names an image's site" in report.inner_text(
        "body"
    )
    assert report.locator("img[src^='data:image/png']").count() == 1  # the synthetic sheet
