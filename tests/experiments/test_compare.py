import shutil

import numpy as np
import pytest

from fedward.experiments.compare import Grid, compare_remotely
from fedward.experiments.local import LocalFederation
from fedward.flare.submit import Submission
from fedward.protocol.progress import StudyStopped
from fedward.report.run_report import write_report
from fedward.server.workflow import run_study
from fedward.site import ledger, training_record
from fedward.storage.comparison_plan import ARM_TITLES, PHANTOM_YARDSTICKS
from fedward.storage.packing import Stored, load
from fedward.synthetic.phantom.exports import write_phantom_hospital
from support.federations import deciding, reviewing
from support.studies import (
    SITES,
    change_site,
    make_site,
    results_of,
    rows_of,
    set_options,
    site_options,
    tiny_study,
)


@pytest.fixture
def compare(cli, sites, tmp_path):
    def call(*words, changes=()):
        options = set_options("rounds=1", *changes)
        return cli(
            "compare", "breast-ultrasound", *site_options(sites), "--out", tmp_path / "out", *words, *options
        )

    return call


def test_every_arm_runs_on_the_same_patients_and_fills_the_tables(compare, sites, tmp_path, browse):
    arms = [arm for arm in ARM_TITLES if arm not in PHANTOM_YARDSTICKS]  # the tutorial runs those
    status, said = compare("--folds", 1, "--arms", ",".join(arms))
    assert status == 0, said
    results, runs = results_of(tmp_path / "out"), tmp_path / "out" / "runs" / "fold0-seed0"
    assert [row["arm"] for row in results["arms"]] == list(arms)
    assert {
        (s, f["images"]) for run in runs.iterdir() for s, f in results_of(run)["test"]["sites"].items()
    } == set(zip(SITES, (10, 12, 14), strict=True))
    sizes = {site: part["training_images"] for site, part in results_of(runs / "fedavg")["sites"].items()}
    assert results_of(runs / "centralised")["sites"]["centralised"]["training_images"] == sum(sizes.values())
    assert any("centralised" in e.study and e.kind == "update" for e in ledger.read(sites["site-1"]).entries)
    assert results_of(runs / "without-site-2")["sites"]["site-2"]["rounds_trained"] == 0
    assert results_of(runs / "heavy-synthetic")["synthetic"]["images_by_round"] == [160]

    row = next(row for row in rows_of(tmp_path / "out/tables/auc.csv") if row["Arm"] == "Each site alone")
    assert float(row["site-2"]) == pytest.approx(
        results_of(runs / "alone-site-2")["test"]["mean_auc"], abs=1e-4
    )
    gain = results["differences"][0]
    assert (gain["arm"], gain["reference"]) == ("fedavg+synthetic", "alone")
    assert gain["auc"]["value"] == pytest.approx(
        results_of(runs / gain["arm"])["test"]["mean_auc"] - float(row["Mean"]), abs=1e-4
    )
    (centralised,) = results_of(runs / "centralised")["sites"].keys() - set(SITES)
    assert training_record.read(
        sites["site-1"], results_of(runs / "centralised")["sites"][centralised]["cohort"]
    )
    assert (tmp_path / "out/tables/accuracy.tex").read_text().isascii()
    assert "| CCVA-FL" in (tmp_path / "out/tables/auc.md").read_text()
    page = browse(tmp_path / "out" / "report.html", 390)
    assert page.locator("#answer li").count() == 3 and "no clear difference" in page.inner_text("#answer")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


@pytest.mark.slow
def test_it_resumes_widens_and_pairs_its_resamples(compare, sites, tmp_path):
    # With no proximal term, FedProx is FedAvg.
    same = {"changes": ["strategy.mu=0"]}
    assert compare("--folds", 2, "--arms", "fedavg", "--label-fractions", "80%", **same)[0] == 0
    entries = len(ledger.read(sites["site-1"]).entries)
    assert compare("--folds", 2, "--arms", "fedavg", "--label-fractions", "0.8", **same)[0] == 0
    assert len(ledger.read(sites["site-1"]).entries) == entries
    assert (
        compare("--folds", 2, "--arms", "fedavg", "--arms", "FedProx", "--label-fractions", "0.8", **same)[0]
        == 0
    )
    assert len(ledger.read(sites["site-1"]).entries) < 2 * entries
    results = results_of(tmp_path / "out")
    assert results["differences"][0]["auc"] == {"value": 0, "interval": [0, 0]}
    folds = sorted(tmp_path.glob("out/runs/*/fedavg"))
    assert results["arms"][0]["auc"]["value"] == pytest.approx(
        np.mean([results_of(f)["test"]["mean_auc"] for f in folds])
    )
    status, said = compare("--arms", "fedavg")
    assert (status, "strategy.mu was 0" in said) == (2, True)
    assert load(folds[0] / "resamples.arrays", Stored).arrays["site-1/auc"].shape == (1000,)


def test_wrong_arms_are_explained_and_centralising_respects_a_budget(compare, sites):
    status, said = compare("--arms", "fedavrg")
    assert (status, "The arms are: alone" in said) == (2, True)
    change_site(sites["site-2"], privacy={"epsilon": 1})
    status, said = compare("--arms", "centralised")
    assert (status, "bypass the policy in site-2" in said) == (2, True)


def test_a_runs_results_are_not_replaced(compare, unbroken, tmp_path):
    shutil.copytree(unbroken, tmp_path / "out")
    assert compare("--arms", "fedavg")[0] == 2
    assert results_of(tmp_path / "out") == results_of(unbroken)


def test_a_comparison_on_a_federation_asks_the_server_before_it_reuses_a_run(sites, tmp_path, monkeypatch):
    def run_at_server(self):
        folder = tmp_path / "server" / self.study.name
        run_study(self.study, LocalFederation(sites), folder, id)
        write_report(folder)
        shutil.copytree(folder, self.out, dirs_exist_ok=True)

    def compare():
        grid = Grid(["fedavg"], folds=1)
        compare_remotely(
            tiny_study("rounds=1"), SITES, grid, tmp_path / "out", admin_kit=tmp_path, wait=1, report=id
        )

    monkeypatch.setattr(Submission, "run", run_at_server)
    compare()
    sites["site-1"] = make_site(
        tmp_path / "grown", write_phantom_hospital(tmp_path / "export", 0, patients=33)
    )
    with pytest.raises(StudyStopped, match="the cohort at site-1 differs"):
        compare()


def test_one_approval_covers_a_deployed_comparison_and_a_site_that_declines_is_left_out(
    sites, tmp_path, monkeypatch
):
    def submit(self):
        federation = reviewing({name: sites[name] for name in self.sites})
        officers = deciding(sites, **{"site-3": {"approve": False}})
        run_study(self.study, federation, self.out, officers, plan=self.plan)

    monkeypatch.setattr("fedward.flare.submit.Submission.run", submit)
    study, grid = tiny_study("rounds=1", "synthetic.source=none"), Grid(["alone,fedavg,fedprox"], folds=1)
    compare_remotely(study, list(sites), grid, tmp_path / "out", admin_kit=tmp_path, wait=1, report=id)
    results = results_of(tmp_path / "out")
    assert [list(arm["sites"]) for arm in results["arms"]] == [["site-1", "site-2"]] * 3
    assert "site-3 declined the study" in " ".join(results["notes"])
    assert [len(list(folder.glob("requests/*.html"))) for folder in sites.values()] == [1, 1, 1]


def test_a_run_on_one_machine_leaves_each_site_its_results(unbroken):
    assert len(list(unbroken.parent.glob("sites/*/studies/breast-ultrasound/predictions.csv"))) == 3
