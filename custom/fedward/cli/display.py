"""Progress bars, and a finished study's summary."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rich import progress as bars
from rich.console import Console
from rich.table import Table

from fedward.core.progress import Progress, Report
from fedward.server.results import read_results

errors = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)


def warn(message: str) -> None:
    errors.print(f"Warning: {message}")


class _Bars:
    """A bar for each stage. Without a terminal, a line for each stage and round."""

    def __init__(self, display: bars.Progress) -> None:
        self._display = display
        self._task: bars.Task | None = None
        self._printed: tuple[str, int] | None = None

    def report(self, progress: Progress) -> None:
        task = self._task
        if task is None or task.description != progress.stage:
            if task and task.total is None:
                self._display.update(task.id, total=1, completed=1, detail="")
            self._display.add_task(progress.stage, total=progress.total, completed=progress.done, detail="")
            task = self._task = self._display.tasks[-1]
        self._display.update(task.id, completed=progress.done, detail=progress.detail)
        counted = progress.stage == "Training"
        line = (progress.stage, progress.done if counted else 0)
        if not errors.is_terminal and line != self._printed:
            self._printed = line
            count = f" {progress.done}/{progress.total}" if counted else ""
            left = f", about {task.time_remaining / 60:.1f} min left" if task.time_remaining else ""
            errors.print(
                f"{progress.stage}{count}{left}" + (f" ({progress.detail})" if progress.detail else "")
            )


@contextmanager
def progress_bars() -> Iterator[Report]:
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
    results = read_results(folder)
    table = Table("Site", "Test AUC", "95% interval", "Accuracy", "Images", "Patients", box=None)
    for site, scores in results["test"]["sites"].items():
        interval = " to ".join(map(_figure, scores["auc_interval"] or ()))
        counts = (str(scores["images"]), str(scores["patients"]))
        table.add_row(site, _figure(scores["auc"]), interval, _figure(scores["accuracy"]), *counts)
    table.add_row("Mean", _figure(results["test"]["mean_auc"]))
    console = Console(markup=False, highlight=False)
    console.print(table)
    rounds, synthetic = results["rounds_completed"], results["synthetic"]
    console.print(
        f"The model is that of round {results['best_round']} of {rounds}, the best on validation data.\n"
        f"The server took {synthetic['server_steps']} steps on a pool of {synthetic['pool_size']} synthetic images.\n"
        f"Results: {folder / 'results.json'}\nModel: {folder / 'model'}",
        soft_wrap=True,
    )
    for site, part in results["sites"].items():
        if part["rounds_trained"] < rounds:
            warn(
                f"{site} trained in only {part['rounds_trained']} of {rounds} rounds. results.json says why."
            )
    for site, reason in results["test"]["missed"].items():
        warn(f"{site} is missing from the test: it {reason} With every site back, the same command adds it.")


def _figure(value: float | None) -> str:
    return "undefined" if value is None else f"{value:.3f}"
