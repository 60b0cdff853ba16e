"""report.html for one run."""

import re
from pathlib import Path
from typing import Any

import yaml

from fedward.errors import InputError
from fedward.metrics.intervals import Estimate, heterogeneity
from fedward.metrics.summaries import Decision
from fedward.report import claims, plots
from fedward.report.migration import load_results
from fedward.report.paper_tables import detail_tables, paper_tables
from fedward.report.question_tables import question_tables
from fedward.storage.comparison_plan import PLAN
from fedward.storage.files import CsvCell, read_json, write_bytes, write_csv
from fedward.storage.pages import data_url, write_page
from fedward.storage.run_folder import (
    COMPARED,
    PHANTOMS,
    REPORT,
    REPORT_FILES,
    RESULTS,
    SAMPLES,
    SEPARABILITY,
)


def write_report(folder: Path) -> Path:
    run = describe_run(folder)
    tables = {name: table.rows for name, table in (run["paper_tables"] | run["question_tables"]).items()}
    for name, rows in (tables | detail_tables(run)).items():
        write_csv(folder / REPORT_FILES / f"{name}.csv", (map(_for_spreadsheet, row) for row in rows))
    for name, picture in (
        run["test_plots"].files | run["forest_plot"].files | run["training_plots"].files
    ).items():
        write_bytes(folder / REPORT_FILES / name, picture)
    write_page(folder / REPORT, "fedward.report", "run.html.j2", run=run)
    return folder / REPORT


def _for_spreadsheet(cell: str) -> CsvCell:
    """A leading sign would be taken for a formula, and get an apostrophe."""
    if re.fullmatch(r"-\d+\.\d+", cell):
        return float(cell)
    return re.sub(r"^-(?=\d)", "−", re.sub(r"^\+(?=\d)", "", cell))


def describe_run(folder: Path) -> dict[str, Any]:
    """The results, with all that a page shows beside them."""
    if not (folder / RESULTS).is_file():
        raise InputError(
            f"{folder} holds no {RESULTS} or {PLAN}. Give the --out folder of a finished run or comparison."
        )
    results = load_results(folder)
    if results["status"] != "completed":
        raise InputError(
            f"The study in {folder} is not finished ({results['status']}). Run it again to resume."
        )
    decision = Decision.model_validate(results["decision"])
    separability = (
        read_json(folder / SEPARABILITY, format_version=1) if (folder / SEPARABILITY).exists() else None
    )
    main = claims.main_sites(results["test"])
    aucs = [Estimate(site["auc"], *site["auc_interval"]) for site in main.values() if site["auc_interval"]]
    return {
        **results,
        "main_sites": main,
        "tested_on": claims.tested_on(main),
        "positives": claims.positives(main),
        "shortfalls": claims.shortfalls(results),
        "paper_tables": paper_tables(results),
        "question_tables": question_tables(results),
        "rough_rates": claims.rates_from_bins(results),
        "dismissals": claims.dismissals(main),
        "drifts": claims.drifts(results),
        "later_patients": claims.later_patients(results["study"]),
        "heterogeneity": heterogeneity(aucs) if len(aucs) > 1 else None,
        "forest_plot": _forest_plot(results["test"], main),
        "independence": claims.independence(results, compared=(folder / COMPARED).exists()),
        "caution": decision.caution(
            results["study"]["classes"], results["study"]["evaluation"]["sensitivity"]
        ),
        "calibrated": decision.is_calibrated,
        "test_plots": plots.test_plots(results["test"]["sites"]),
        "training_plots": plots.training_plots(results["rounds"], results["best_round"]),
        "separability": separability,
        "separability_plots": plots.separability_plots(separability) if separability else {},
        "sheet": _picture(folder / SAMPLES),
        "phantom_sheet": _picture(folder / PHANTOMS),
        "simulated": [name for name, site in results["sites"].items() if site["simulated"]],
        "study_file": study_file(results["study"]),
    }


def _forest_plot(test: dict[str, Any], main: dict[str, Any]) -> plots.Plots:
    def row(site: dict[str, Any]) -> dict[str, Any]:
        return {"value": site["auc"], "interval": site["auc_interval"]}

    rows = {name: row(site) for name, site in main.items()}
    if len(rows) > 1:
        rows["Their mean"] = {"value": test["mean_auc"], "interval": test["mean_auc_interval"]}
    rows |= {f"{name} (outside)": row(site) for name, site in test["sites"].items() if name not in main}
    return plots.interval_plot("Each site's AUC, with its 95% interval.", "Test AUC", rows, name="forest")


def _picture(path: Path) -> str | None:
    return data_url("png", path.read_bytes()) if path.exists() else None


def study_file(study: dict[str, Any]) -> str:
    """Without the paths of a pool and of a model to continue, which belong to one machine."""
    if study.get("start_from"):
        study = {key: value for key, value in study.items() if key != "lineage"} | {
            "start_from": "MODEL_FOLDER"
        }
    synthetic = {**study["synthetic"], "folder": study["synthetic"]["folder"] and "POOL_FOLDER"}
    return yaml.safe_dump(
        {**study, "synthetic": synthetic},
        sort_keys=False,
        default_flow_style=None,
        allow_unicode=True,
        width=110,
    )
