"""Progress bars, and a finished study's summary."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich import progress as bars
from rich.console import Console
from rich.table import Table

from fedward.protocol.progress import TRAINING, Progress, ProgressCallback
from fedward.storage.run_folder import REPORT, RESULTS, read_results

errors = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)


def tell(message: str) -> None:
    errors.print(message.encode(errors="backslashreplace").decode())


def warn(message: str) -> None:
    tell(f"Warning: {message}")


class _Bars:
    """A bar for each stage. Without a terminal, a line for each stage and round."""

    def __init__(self, display: bars.Progress) -> None:
        self._display = display
        self._task: bars.Task | None = None
        self._detail = ""
        self._printed: tuple[object, ...] | None = None

    def report(self, progress: Progress) -> None:
        task = self._task
        if task is None or task.description != progress.stage:
            if task and task.total is None:
                self._display.update(task.id, total=1, completed=1, detail="")
            elif task:  # it waits for nobody any more
                self._display.update(task.id, detail=self._detail)
            self._display.add_task(progress.stage, total=progress.total, completed=progress.done, detail="")
            task = self._task = self._display.tasks[-1]
        self._detail = progress.detail
        waiting = f"waiting for {', '.join(progress.waiting_for)}" if progress.waiting_for else ""
        detail = ", ".join(filter(None, [progress.detail, waiting]))
        self._display.update(task.id, completed=progress.done, total=progress.total, detail=detail)
        counted, needs_a_person = progress.stage == TRAINING, progress.needs_a_person
        line = (progress.stage, progress.done if counted else 0, needs_a_person and waiting)
        if not errors.is_terminal and line != self._printed:
            self._printed = line
            count = f" {progress.done}/{progress.total}" if counted else ""
            left = f", about {task.time_remaining / 60:.1f} min left" if task.time_remaining else ""
            errors.print(f"{progress.stage}{count}{left}" + (f" ({detail})" if detail else ""))


@contextmanager
def progress_bars() -> Iterator[ProgressCallback]:
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(bar_width=20),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
        bars.TimeRemainingColumn(),
        bars.TextColumn("{task.fields[detail]}", markup=False),
    )
    # Rounds can take an hour, so the estimate must look that far back.
    with bars.Progress(
        *columns,
        console=errors,
        disable=not errors.is_terminal,
        speed_estimate_period=86_400,
        refresh_per_second=2,
    ) as display:
        yield _Bars(display).report


def print_results(folder: Path) -> None:
    from fedward.report.claims import drifts, shortfalls
    from fedward.report.migration import load_results
    from fedward.storage.pages import format_interval

    results = load_results(folder)
    test, rounds, synthetic = results["test"], results["rounds_completed"], results["synthetic"]
    table = Table("Site", "Test AUC", "95% interval", "Sens.", "Spec.", "Images", "Patients", box=None)
    for site, scores in test["sites"].items():
        rates = map(_figure, (scores["sensitivity"], scores["specificity"]))
        counts = (
            str(scores["images"]),
            "no ids" if scores["patient_ids"] is False else str(scores["patients"]),
        )
        table.add_row(site, _figure(scores["auc"]), format_interval(scores["auc_interval"]), *rates, *counts)
    means = (
        {"Mean, trained": test, "Mean, outside": test["outside"]} if test.get("outside") else {"Mean": test}
    )
    for name, mean in means.items():
        table.add_row(name, _figure(mean["mean_auc"]), format_interval(mean["mean_auc_interval"]))
    _console().print(table)
    lines = [
        f"The model is that of round {results['best_round']} of {rounds}, chosen on validation data."
    ] * bool(rounds)
    if continued := results["continued"]:
        name = results["study"]["lineage"][-1]["name"]
        lines.append(
            f"It continues the model of {name}, whose validation AUC here was {_figure(continued['mean_auc'])}."
        )
    if results["drift"] and not drifts(results):
        lines.append(
            "No figure that could be compared has clearly fallen since the model's first test. The report has the intervals."
        )
    if phantoms := synthetic.get("phantoms"):
        lines.append(
            f"The server began from {phantoms['count']} phantoms, which alone gave a validation AUC of {_figure(phantoms['mean_auc'])}."
        )
    if synthetic["server_steps"] and synthetic["pool_size"] and synthetic["source"] != "phantom":
        lines.append(
            f"The server took {synthetic['server_steps']} steps on a pool of {synthetic['pool_size']} synthetic images, "
            f"and kept the result in {sum(map(bool, synthetic['images_by_round']))} of {rounds} rounds."
        )
    if results["harmonisation"]:
        lines.append(f"The target site of harmonisation is {results['harmonisation']['target_site']}.")
    lines += [f"Report: {folder / REPORT}", f"Results: {folder / RESULTS}", f"Model: {folder / 'model'}"]
    _console().print("\n".join(lines), soft_wrap=True)
    for note in (*shortfalls(results), *drifts(results), *results["notes"]):
        warn(note)
    for site, part in results["sites"].items():
        if part["training_images"] and part["rounds_trained"] < rounds:
            warn(
                f"{site} trained in only {part['rounds_trained']} of {rounds} rounds. results.json says why."
            )
    if not rounds and (
        unchecked := [site for site, scores in test["sites"].items() if not scores["held_out"]]
    ):
        warn(
            f"Whether any test patient trained this model is unchecked at {', '.join(unchecked)}, for lack of a record."
        )
    for site, reason in test["missed"].items():
        warn(f"{site} is missing from the test: it {reason} With every site back, the same command adds it.")
    _warn_if_simulated([site for site, part in results["sites"].items() if part["simulated"]])


def print_comparison(folder: Path) -> None:
    from fedward.report.comparison_report import TABLES, as_text

    results = read_results(folder)
    for rows in filter(None, (results["arms"], results["differences"])):
        header, *lines = as_text([{**row, "sites": {}} for row in rows], "auc")
        table = Table(*(name.replace("Mean", "Mean test AUC") for name in header), box=None)
        for line in lines:
            table.add_row(*(cell.replace("−", "-") for cell in line))
        _console().print(table, "")
    _console().print(f"Report: {folder / REPORT}\nTables: {folder / TABLES}", soft_wrap=True)
    _warn_if_simulated(results["simulated"])


def _warn_if_simulated(sites: list[str]) -> None:
    if sites:
        warn(f"These sites are simulated: {', '.join(sites)}.")


def _console() -> Console:
    return Console(markup=False, highlight=False)


def _figure(value: float | None) -> str:
    return "n/a" if value is None else f"{value:.3f}"
