import json
import shutil

import numpy as np
import pytest

from fedward.metrics.intervals import Estimate
from fedward.report import estimates
from fedward.report.comparison_report import verdict
from fedward.report.run_report import write_report
from support.federations import Tapped, run
from support.studies import results_of, rows_of, tiny_study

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


def test_the_headline_counts_the_cancers_and_names_a_site_that_falls_clearly_short(
    cli, unbroken, browse, tmp_path
):
    def change(sites):
        for site in sites.values():
            site |= {"positives": 5, "sensitivity": 0.8, "sensitivity_interval": [0.4, 0.96]}
        sites["site-2"] |= {"sensitivity": 0.58, "sensitivity_interval": [0.32, 0.81]}

    page = browse(changed_report(cli, unbroken, tmp_path, change))
    assert "Of those images, 15 were malignant" in page.inner_text("#answer")
    (said,) = page.locator("#answer .shortfall").all_inner_texts()
    assert said.startswith("site-2 falls clearly short of the 90% sensitivity") and "58%" in said


def test_the_papers_tables_agree_with_the_sites_own_list(unbroken):
    files, own = unbroken / "report-files", rows_of(unbroken.parent / "sites" / "site-3" / "cohort.csv")
    assert {"roc.svg", "calibration.svg", "decision-curve.svg", "forest.svg"} <= {
        path.name for path in files.iterdir()
    }
    rows = {row["Split"]: row for row in rows_of(files / "table-1.csv") if row["Site"] == "site-3"}
    for split, name in {"train": "Training", "test": "Test"}.items():
        labels = [row["label"] for row in own if row["split"] == split]
        assert (rows[name]["Patients"], rows[name]["Images, malignant"]) == (
            str(len(labels)),
            str(labels.count("malignant")),
        )
    assert rows["Validation"]["Images, malignant"] == "–"  # fewer than five
    flow = {row["Step"]: row["site-3"] for row in rows_of(files / "participant-flow.csv")}
    assert (flow["Files in the export"], flow["Images analysed"], flow["Patients analysed"]) == (
        "43",
        "42",
        "42",
    )


def test_an_outside_site_is_not_averaged_with_those_that_trained(sites, tmp_path):
    study = tiny_study("rounds=1", "synthetic.source=none", "evaluation.only=site-3")
    test = run(study, Tapped(sites), tmp_path / "out")["test"]
    assert test["mean_auc"] == pytest.approx(
        (test["sites"]["site-1"]["auc"] + test["sites"]["site-2"]["auc"]) / 2
    )
    assert (test["outside"]["sites"], test["outside"]["mean_auc"]) == (
        ["site-3"],
        test["sites"]["site-3"]["auc"],
    )
    assert list(test["sites"]["site-3"]["splits"]) == ["test"]
    assert "site-3 took no part in training" in write_report(tmp_path / "out").read_text()


def test_a_verdict_allows_for_the_luck_of_training_and_leaves_outside_sites_out_of_the_mean():
    noise = np.random.default_rng(0).normal(0, 0.05, 1000)

    def runs(*aucs):
        return {
            (0, seed): estimates.Score(
                Estimate(auc, auc - 0.1, auc + 0.08),
                auc,
                {"auc": auc + noise, "accuracy": auc + noise},
                60,
                60,
            )
            for seed, auc in enumerate(aucs)
        }

    def judged(*aucs):
        return verdict(estimates.summarise({"a": runs(*aucs)}, {"a": runs(0.8, 0.8, 0.8)})["auc"])

    assert (judged(0.82, 0.821, 0.819), judged(0.86, 0.79, 0.81)) == ("better", "no clear difference")
    found = estimates.summarise({"a": runs(0.8), "far": runs(0.6)}, outside=["far"])
    assert (found["auc"]["value"], found["sites"]["far"]["auc"]["value"]) == (0.8, 0.6)


def test_a_site_that_withholds_its_rates_cannot_hide_a_shortfall(cli, unbroken, tmp_path):
    def change(sites):
        bins = [{"logit": -20, "spread": 1, "negatives": 20 * it, "positives": 20 - 20 * it} for it in (0, 1)]
        sites["site-1"] |= {"sensitivity": None, "sensitivity_interval": None, "bins": bins}

    page = changed_report(cli, unbroken, tmp_path, change).read_text()
    assert "site-1 falls clearly short of the 90% sensitivity that was asked for. It got about 0%" in page
