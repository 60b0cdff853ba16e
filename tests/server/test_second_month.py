import csv
import json
import shutil

import pytest

from fedward.config.presets import load_study
from fedward.errors import InputError
from fedward.flare.job import build_job
from fedward.intake.check import check_site
from fedward.protocol.progress import StudyStopped
from fedward.report.run_report import write_report
from fedward.site import proposals
from fedward.site.lineage import open_in_lineage
from fedward.storage.model_folder import open_study, read_card
from support.exports import cohort, save, speckle
from support.federations import Tapped, deciding, reviewing, run
from support.studies import (
    PHANTOMS,
    TINY,
    make_site,
    results_of,
    rows_of,
    set_options,
    tiny_study,
    weights_digest,
)

QUICK = ("rounds=1", "synthetic.source=none")


def add_patients(export, name, numbers):
    """Each has one scan, on a day of the month of its number's tens. Odd numbers are malignant."""
    rows = [["image", "patient", "label", "Exam date"]]
    for number in numbers:
        save(export / f"{number}.png", speckle(number))
        label, day = (
            ("benign", "malignant")[number % 2],
            f"2025-{number % 100 // 10 + 1:02}-{number % 10 + 1:02}",
        )
        rows.append([f"{number}.png", f"P{number}", label, day])
    with (export / name).open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return export


def continuing(model, *changes):
    return open_study("breast-ultrasound", [*TINY, *QUICK, f"start_from={model}", *changes])


def patients(site, *splits):
    return {row["patient"] for row in cohort(site).values() if row["split"] in splits}


def in_the_test(site, study):
    return {row["patient"] for row in rows_of(site / "studies" / study / "predictions.csv")}


@pytest.fixture(scope="module")
def _first_month(tmp_path_factory):
    folder = tmp_path_factory.mktemp("months")
    for name, first in (("north", 100), ("south", 200)):
        make_site(
            folder / name, add_patients(folder / f"{name}-export", "first.csv", range(first, first + 40))
        )
    run(tiny_study(*QUICK), Tapped({name: folder / name for name in ("north", "south")}), folder / "first")
    add_patients(folder / "north-export", "second.csv", range(140, 160))
    for name in ("north", "south"):
        (folder / f"{name}-before.json").write_text(
            json.dumps(sorted(patients(folder / name, "train", "validation")))
        )
    check_site(folder / "north")
    return folder


@pytest.fixture
def months(_first_month, tmp_path):
    """A model in `first`, and twenty patients who came to north after it."""
    return shutil.copytree(_first_month, tmp_path / "months")


def both(months):
    return {name: months / name for name in ("north", "south")}


def test_a_model_is_tested_on_the_patients_who_came_after_it_beside_its_first_test(months):
    study = open_study(str(months / "first"), ["evaluation.images=new"])
    results = run(study, Tapped(both(months)), months / "later")

    assert {name: site["patients"] for name, site in results["test"]["sites"].items()} == {"north": 20}
    assert not results["test"]["missed"] and "south has too few later patients" in " ".join(results["notes"])
    first, now = (it["test"]["sites"]["north"]["auc"] for it in (results_of(months / "first"), results))
    change = results["drift"]["north"]["auc"]
    assert (change["first"], change["value"]) == pytest.approx((first, now - first))
    results["drift"]["north"]["auc"]["interval"] = [-0.4, -0.1]
    (months / "later" / "results.json").write_text(json.dumps(results))
    assert "At north, the AUC has clearly fallen" in write_report(months / "later").read_text()
    assert rows_of(months / "later" / "report-files" / "drift.csv")[0]["Verdict"] == "fell"
    assert "'" not in (months / "later" / "report-files" / "drift.csv").read_text()


def test_a_test_after_a_date_leaves_out_earlier_patients_and_those_who_trained(months):
    study = open_study(str(months / "first"), ["evaluation.after=2025-03-31"])
    results = run(study, Tapped({"north": months / "north"}), months / "later")

    seen = set(json.loads((months / "north-before.json").read_text()))
    assert (
        results["test"]["sites"]["north"]["patients"] == len({f"P{it}" for it in range(130, 160)} - seen) < 30
    )


def test_a_split_by_date_tests_the_later_patients_and_needs_dates(months, sites):
    study = tiny_study(*QUICK, "split.test_after=2025-05-05")
    save(months / "north-export" / "again.png", speckle(999))
    (months / "north-export" / "third.csv").write_text(
        "image,patient,label,Exam date\nagain.png,P100,benign,2025-12-01\n"
    )
    shutil.rmtree(months / "north")
    make_site(months / "north", months / "north-export")
    data = open_in_lineage(months / "north", study, "north")

    assert data.patient_count("test") == 15  # P145 to P159
    assert sum(data.counts("train")) + sum(data.counts("validation")) == 45  # P100's later scan is in neither
    with pytest.raises(StudyStopped, match="site-1 has no dates"):
        run(study, Tapped({"site-1": sites["site-1"]}), months / "out")


def test_nobody_who_made_an_ancestor_is_tested_whatever_the_split(cli, months):
    """The second study is given the exports afresh, and the third another seed."""
    seen = set(json.loads((months / "north-before.json").read_text()))
    exports = [word for name in ("north", "south") for word in ("--site", f"{name}={months}/{name}-export")]
    (months / "first" / "sites").mkdir()
    for name, folder in both(months).items():
        shutil.move(folder, months / "first" / "sites" / name)
    for out, earlier, seed in (("second", "first", 0), ("third", "second", 5)):
        changes = set_options(*QUICK, f"start_from={months / earlier}", f"split.seed={seed}")
        status, said = cli(
            "run", "breast-ultrasound", *exports, *changes, "--via", "local", "--out", months / out
        )
        assert status == 0, said

    second = in_the_test(months / "second" / "sites" / "north", "breast-ultrasound-2")
    assert not second & seen and {f"P{it}" for it in range(100, 140)} - seen < second
    assert in_the_test(months / "third" / "sites" / "north", "breast-ultrasound-3") == second
    lineage = read_card(months / "third" / "model").study.lineage
    assert [it.weights_digest for it in lineage] == [
        weights_digest(months / it) for it in ("first", "second")
    ]
    assert all(site["held_out"] for site in results_of(months / "third")["test"]["sites"].values())


def test_a_site_that_has_lost_its_record_refuses_to_continue(months):
    shutil.rmtree(months / "north" / "cohorts")
    with pytest.raises(StudyStopped, match="north has the name of a site that trained"):
        run(continuing(months / "first"), Tapped(both(months)), months / "second")


def test_phantoms_leave_the_continued_weights_alone_and_officers_are_told(months):
    folders = {"north": months / "north"}
    run(tiny_study(*PHANTOMS, "rounds=1", "name=drawn"), Tapped(folders), months / "drawn")
    study = continuing(months / "drawn", *PHANTOMS, "rounds=0")
    results = run(study, reviewing(folders), months / "second", deciding(folders))

    assert weights_digest(months / "second") == weights_digest(months / "drawn")
    assert results["continued"]["mean_auc"] == results_of(months / "drawn")["validation"]["mean_auc"]
    (proposal,) = proposals.proposals(months / "north")
    assert (
        "continues the model of the study drawn" in proposals.page_of(months / "north", proposal).read_text()
    )
    assert "No round was trained" in write_report(months / "second").read_text()


def test_a_job_brings_the_model_and_no_path(months):
    build_job(study := continuing(months / "first"), months / "job", sites=["north"])
    config = months / "job" / "app_server" / "config"

    assert weights_digest(config) == study.start_from and not list(months.glob("job/app_north/config/model"))
    assert load_study(str(config / "study.yaml")).key == study.key
    assert str(months) not in (config / "study.yaml").read_text()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("classes=malignant,benign", "same classes in the same order"),
        ("network.image_size=32", "network.image_size=64, which cannot change"),
        ("start_from=nowhere", "holds no model.json"),
        ("evaluation.images=new", "give its folder as the study"),
    ],
)
def test_what_cannot_continue_a_model_is_explained(_first_month, change, cause):
    with pytest.raises(InputError, match=cause):
        continuing(_first_month / "first", change)
