import json
import shutil

import numpy as np
import pytest
from torch import nn

from fedward.harmonisation import fitting
from fedward.intake.site_data import SiteData
from fedward.protocol.faults import Fault
from fedward.protocol.messages import failure
from fedward.protocol.progress import StudyStopped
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


class Scramble(nn.Module):
    def forward(self, images):
        return images.roll(9, dims=-1).flip(-2)


@pytest.mark.parametrize("reason", ["structure", "auc_drop"])
def test_a_site_whose_translator_does_harm_keeps_its_own_images(sites, tmp_path, monkeypatch, reason):
    if reason == "structure":
        monkeypatch.setattr(fitting, "fit_translator", lambda *a, **k: Scramble())
    else:
        scores = iter([0.9, 0.8] * 2)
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
