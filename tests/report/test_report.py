import json
import shutil

import numpy as np
import pytest

from fedward.report import estimates
from fedward.report.comparison import spelled, verdict
from support.studies import results_of

MARKUP = "<script>document.title=1</script>"


@pytest.mark.parametrize("width", [1200, 390])
def test_the_report_opens_offline_leads_with_the_answer_and_fits(unbroken, browse, width):
    page = browse(unbroken / "report.html", width)
    assert f"{results_of(unbroken)['test']['mean_auc']:.3f}" in page.inner_text("#answer")
    assert page.locator("#answer").bounding_box()["y"] < 250
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth > 0).length") >= 3
    assert page.evaluate(
        "[...document.images].every(image => image.naturalWidth && image.src.startsWith('data:'))"
    )


def test_the_report_names_no_file_patient_or_path(unbroken):
    text = (unbroken / "report.html").read_text()
    assert "phantom-0" not in text and str(unbroken.parent) not in text


def test_a_site_named_script_stays_text(cli, unbroken, browse, tmp_path):
    shutil.copy(unbroken / "results.json", tmp_path)
    (tmp_path / "results.json").write_text(
        (tmp_path / "results.json").read_text().replace("site-1", f"{MARKUP}$x^$")
    )
    assert cli("report", tmp_path)[0] == 0
    page = browse(tmp_path / "report.html")
    assert page.locator("script").count() == 0 and page.title().startswith("Study report")
    assert MARKUP in page.locator("td").first.inner_text()


def test_a_perfect_auc_claims_no_certainty(cli, unbroken, browse, tmp_path):
    results = results_of(unbroken)
    results["test"] |= {"mean_auc": 1.0, "mean_auc_interval": [1.0, 1.0]}
    results["test"]["sites"]["site-1"] |= {"auc": 1.0, "auc_interval": [1.0, 1.0]}
    (tmp_path / "results.json").write_text(json.dumps(results))
    assert cli("report", tmp_path)[0] == 0
    page = browse(tmp_path / "report.html")
    assert "How sure? Unknown" in page.inner_text("#answer")
    assert page.locator("td").all_inner_texts()[:3] == ["site-1", "1.000", "unknown"]
    assert spelled({"value": 1.0, "interval": [1.0, 1.0]}) == "1.000 (interval unknown)"


def test_a_folder_without_results_is_explained(cli, tmp_path):
    status, said = cli("report", tmp_path)
    assert (status, "holds no results.json" in said) == (2, True)


def test_pairing_finds_a_small_difference_that_the_arms_own_intervals_hide():
    noise = np.append(0, np.random.default_rng(0).normal(0, 0.05, 1000))

    def arm(auc, noise=noise):
        return {"a": {(0, 0): estimates.Score(auc + noise, auc + noise, 10)}}

    def judged(one, other):
        return verdict(estimates.summarise(estimates.differences(one, other), signed=True)["auc"])

    assert (judged(arm(0.81), arm(0.8)), judged(arm(0.8), arm(0.81))) == ("better", "worse")
    assert (
        judged(arm(0.81, np.append(0, noise[:0:-1])), arm(0.8))
        == judged(arm(0.8), arm(0.8))
        == "no clear difference"
    )
