import json
import shutil

import numpy as np
import pytest

from fedward.metrics.intervals import Estimate
from fedward.report import estimates
from fedward.report.comparison_report import verdict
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


def changed_report(cli, unbroken, folder, change):
    results = results_of(unbroken)
    change(results["test"]["sites"])
    (folder / "results.json").write_text(json.dumps(results))
    assert cli("report", folder)[0] == 0
    return folder / "report.html"


def test_the_headline_claims_only_what_was_checked(cli, unbroken, browse, tmp_path):
    said = browse(unbroken / "report.html").inner_text("#answer")
    assert "36 images of 36 patients" in said and "No picture was found at two sites" in said
    assert "At site-1, site-2, site-3, the site's own record shows that no test patient trained" in said

    def change(sites):
        sites["site-1"] |= {"patient_ids": False}
        sites["site-2"] |= {"auc": None, "auc_interval": None}

    page = browse(changed_report(cli, unbroken, tmp_path, change))
    said = page.inner_text("#answer")
    assert "On a test of 24 images, " in said and "Patient ids are missing at site-1" in said
    assert "Whether two sites hold the same patients or pictures is unchecked" in said
    assert page.locator("tr", has_text="site-1").first.inner_text().endswith("no ids")


def test_the_report_says_which_column_held_the_truth(unbroken, browse):
    assert browse(unbroken / "report.html").locator("td", has_text="column 'label'").count() == 3


def test_a_folder_without_results_is_explained(cli, tmp_path):
    status, said = cli("report", tmp_path)
    assert (status, "holds no results.json" in said) == (2, True)


def test_pairing_finds_a_small_difference_that_the_arms_own_intervals_hide():
    noise = np.random.default_rng(0).normal(0, 0.05, 1000)

    def arm(auc, noise=noise):
        resamples = {"auc": auc + noise, "accuracy": auc + noise}
        return {"a": {(0, 0): estimates.Score(Estimate(auc, auc - 0.1, auc + 0.08), auc, resamples, 60, 60)}}

    def judged(one, other):
        return verdict(estimates.summarise(one, other)["auc"])

    assert (judged(arm(0.81), arm(0.8)), judged(arm(0.8), arm(0.81))) == ("better", "worse")
    assert judged(arm(0.81, noise[::-1]), arm(0.8)) == judged(arm(0.8), arm(0.8)) == "no clear difference"
