"""A comparison's results.json, tables and report.html."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tabulate import tabulate

from fedward import __version__
from fedward.report import estimates, plots
from fedward.report.migration import load_results
from fedward.report.question_tables import direction
from fedward.report.run_report import describe_run, study_file
from fedward.storage.comparison_plan import ARM_TITLES, PHANTOM_YARDSTICKS, PLAN, Plan
from fedward.storage.files import CsvCell, read_json, write_csv, write_json, write_text
from fedward.storage.pages import write_page
from fedward.storage.run_folder import FORMAT_VERSION, REPORT, RESULTS

TABLES = "tables"
NO_DIFFERENCE = "no clear difference"
ResultRow = Mapping[str, Any]


def write_comparison(folder: Path) -> Path:
    plan = Plan.model_validate(read_json(folder / PLAN, format_version=1))
    names = list(dict.fromkeys(cell.arm for cell in plan.cells))
    # The arm that the page leads with is settled by the study, never by which did best on the test.
    main = next(name for name in (plan.own_arm, "fedavg", *reversed(names)) if name in names)
    arms, changes, outside = [], [], plan.study.evaluation.only
    for labels in dict.fromkeys(cell.labels for cell in plan.cells):
        cells = [cell for cell in plan.cells if cell.labels == labels]
        scores = {name: estimates.read_scores(folder, (c for c in cells if c.arm == name)) for name in names}
        arms += [
            {"arm": name, "labels": labels, **estimates.summarise(scores[name], outside=outside)}
            for name in names
        ]
        for name, reference in _pairs(names, main):
            summary = estimates.summarise(scores[name], scores[reference], outside=outside)
            changes.append({"arm": name, "reference": reference, "labels": labels, **summary})
    shown = next(cell for cell in reversed(plan.cells) if cell.arm == main)
    notes = [
        f"{cell.folder}: {note}"
        for cell in plan.cells
        for note in load_results(folder / cell.folder)["notes"]
    ]
    run = describe_run(folder / shown.folder)
    results = {
        "format_version": FORMAT_VERSION,
        "status": "completed",
        "fedward": __version__,
        "main_arm": main,
    }
    results |= {"arms": arms, "differences": changes, "notes": notes, "simulated": run["simulated"]}
    tables = {"auc": (arms, "auc"), "accuracy": (arms, "accuracy"), "auc-differences": (changes, "auc")}
    for name, (rows, figure) in tables.items():
        _write_table(folder / TABLES / name, rows, figure)
    last = {ARM_TITLES[row["arm"]]: row["auc"] for row in arms if row["labels"] == shown.labels}
    write_page(
        folder / REPORT,
        "fedward.report",
        "comparison.html.j2",
        **results,
        plan=plan,
        shown=shown,
        run=run,
        titles=ARM_TITLES,
        tables={name: as_text(rows, figure) for name, (rows, figure) in tables.items()},
        plots=plots.interval_plot("Mean test AUC over the sites, with 95% intervals.", "AUC", last),
        study_file=study_file(plan.study.model_dump(mode="json")),
        verdict=verdict,
        format_estimate=format_estimate,
    )
    write_json(folder / RESULTS, results)
    return folder / REPORT


def _pairs(names: Sequence[str], main: str) -> list[tuple[str, str]]:
    """Each arm against the one that differs from it in a single respect."""
    pairs = [(main, "alone"), ("fedprox+synthetic", "fedprox"), ("harmonised", "histogram")]
    alone, *yardsticks = PHANTOM_YARDSTICKS
    pairs += [("fedavg+synthetic", alone), *((name, "fedavg+synthetic") for name in yardsticks)]
    base = "fedavg" if "fedavg" in names else main
    pairs += [
        (name, base)
        for name in names
        if name not in ("alone", *PHANTOM_YARDSTICKS)
        and (name != "fedprox+synthetic" or "fedprox" not in names)
    ]
    found = {pair for pair in pairs if pair[0] != pair[1] and set(pair) <= set(names)}
    return sorted(found, key=lambda pair: (pair[1] != "alone", *map(names.index, pair)))


def verdict(difference: ResultRow) -> str:
    if difference["interval"] is None:
        return "not measured"
    return direction(difference["interval"], "better", "worse", NO_DIFFERENCE)


def format_estimate(estimate: ResultRow | None, signed: bool = False) -> str:
    if not estimate or estimate["value"] is None:
        return "–"
    value, low, high = (
        f"{round(x, 3) + 0:{'+' * signed}.3f}" for x in (estimate["value"], *estimate["interval"])
    )
    return f"{value} ({low} to {high})"


def _grid(
    rows: Sequence[ResultRow], figure: str
) -> tuple[list[str], list[str], list[tuple[list[str], list[ResultRow | None]]]]:
    """The heads of the naming columns and of the figures, and both for each row."""
    sites, by_labels = (
        sorted({site for row in rows for site in row["sites"]}),
        any(row["labels"] for row in rows),
    )
    body = []
    for row in rows:
        name = " − ".join(ARM_TITLES[row[key]] for key in ("arm", "reference") if key in row)
        found = [row["sites"].get(site, {}).get(figure) for site in sites]
        body.append(([f"{100 * row['labels']:g}%", name] if by_labels else [name], [*found, row[figure]]))
    return ["Labels"] * by_labels + ["Arm"], [*sites, "Mean" if figure == "auc" else "Overall"], body


def as_text(rows: Sequence[ResultRow], figure: str) -> list[list[str]]:
    """With its header first."""
    naming, columns, body = _grid(rows, figure)
    signed = any("reference" in row for row in rows)
    lines = [[*names, *(format_estimate(one, signed) for one in found)] for names, found in body]
    if signed:
        return [
            [*naming, *columns, "Verdict"],
            *([*line, verdict(row[figure])] for line, row in zip(lines, rows, strict=True)),
        ]
    return [[*naming, *columns], *lines]


def _write_table(stem: Path, rows: Sequence[ResultRow], figure: str) -> None:
    header, *lines = as_text(rows, figure)
    write_text(stem.with_suffix(".md"), tabulate(lines, header, "github", disable_numparse=True) + "\n")
    latex = tabulate(lines, header, "latex_booktabs", disable_numparse=True)
    write_text(stem.with_suffix(".tex"), latex.replace("−", "$-$").replace("–", "--") + "\n")
    naming, columns, body = _grid(rows, figure)
    table: list[list[CsvCell]] = [
        [*naming, *(f"{name}{end}" for name in columns for end in ("", " low", " high"))]
    ]
    for names, found in body:
        triples = [
            (one["value"], *one["interval"]) if one and one["interval"] else (None,) * 3 for one in found
        ]
        table.append([*names, *(x and round(x, 4) for triple in triples for x in triple)])
    write_csv(stem.with_suffix(".csv"), table)
