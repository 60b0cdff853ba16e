"""report.html for one run."""

from pathlib import Path
from typing import Any

import yaml

from fedward.errors import InputError
from fedward.metrics.summaries import Decision
from fedward.report import claims, plots
from fedward.report.migration import load_results
from fedward.storage.comparison_plan import PLAN
from fedward.storage.files import read_json
from fedward.storage.pages import data_url, write_page
from fedward.storage.run_folder import COMPARED, PHANTOMS, REPORT, RESULTS, SAMPLES, SEPARABILITY


def write_report(folder: Path) -> Path:
    write_page(folder / REPORT, "fedward.report", "run.html.j2", run=describe_run(folder))
    return folder / REPORT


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
    return {
        **results,
        "tested_on": claims.tested_on(results["test"]["sites"]),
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


def _picture(path: Path) -> str | None:
    return data_url("png", path.read_bytes()) if path.exists() else None


def study_file(study: dict[str, Any]) -> str:
    """Without the path of a pool, which belongs to one machine."""
    synthetic = {**study["synthetic"], "folder": study["synthetic"]["folder"] and "POOL_FOLDER"}
    return yaml.safe_dump(
        {**study, "synthetic": synthetic},
        sort_keys=False,
        default_flow_style=None,
        allow_unicode=True,
        width=110,
    )
