"""fedward beside the baseline, stock FLARE with a plain script and the paper's recipe, on the same splits.

python benchmarks/versus.py OUT busi=DIR breast=DIR uclm=DIR [--folds 1] [--rounds 30] [--timed-rounds 3]

Every timed run goes through FLARE's simulator, and one that OUT already holds is not repeated. Run nothing beside it.
"""

import argparse
import json
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import mean, median
from typing import Any

import numpy as np
from measure import measure
from stock import run_baseline
from tabulate import tabulate
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from fedward.cli.options import parse_sites
from fedward.core.presets import load_study
from fedward.core.run_folder import is_completed, read_results
from fedward.site import ledger
from fedward.study.sites import prepare_sites

OURS, PAPER, NO_POOL = "breast-ultrasound", "breast-ultrasound-paper", "synthetic.source=none"
# The paper's 100 rounds send DenseNet-121 to each site and back.
PAPER_BYTES_PER_SITE = 100 * 2 * 28.2e6


def command(exports: list[str], folder: Path, study: str, *changes: str) -> list[str]:
    options = [*(f"--site={site}" for site in exports), *(f"--set={change}" for change in changes)]
    return [sys.executable, "-m", "fedward", "run", study, f"--out={folder}", *options]


def run_ours(exports: list[str], folder: Path, study: str, *changes: str) -> dict[str, Any]:
    """From the exports and a cold start, with the seconds at which each round was validated."""
    if not (folder / "cost.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        began = time.time()
        cost = measure(command(exports, folder, study, *changes), stdout=subprocess.DEVNULL)
        events = EventAccumulator(str(folder / "tensorboard")).Reload().Scalars("validation/mean_auc")
        rounds = [{"auc": event.value, "seconds": event.wall_time - began} for event in events]
        (folder / "cost.json").write_text(json.dumps({**cost._asdict(), "rounds": rounds}))
    return json.loads((folder / "cost.json").read_text()) | {"test": test_aucs(folder)}


def test_aucs(folder: Path) -> dict[str, float]:
    return {site: figures["auc"] for site, figures in read_results(folder)["test"]["sites"].items()}


def bytes_sent(folder: Path) -> float:
    """Each reply in the ledgers, what the sites stored, and at most one update's size for each other request."""
    total = 0
    for site in (folder / "sites").iterdir():
        entries = ledger.read(site).entries
        total += sum(entry.bytes for entry in entries)
        total += sum(path.stat().st_size for path in (site / "received").iterdir())
        total += len(entries) * max(entry.bytes for entry in entries if entry.kind == "update")
    return total


def seconds_to(auc: float, run: dict[str, Any]) -> float:
    return next((one["seconds"] for one in run["rounds"] if one["auc"] >= auc), np.inf)


def round_seconds(run: dict[str, Any]) -> float:
    return median(np.diff([one["seconds"] for one in run["rounds"]]))


class Race:
    """The runs that the table needs, each made once."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.out = args, args.out.resolve()
        self.sites = prepare_sites(parse_sites(args.exports), load_study(OURS), self.out, id, id)
        decay = 30 if args.rounds > 30 else 20
        self.recipe = [PAPER, NO_POOL, "training.augment=mirror", f"training.decay_every={decay}"]

    def stock(self, fold: int) -> dict[str, Any]:
        study, rounds = load_study(OURS, [f"split.fold={fold}"]), self.args.timed_rounds or self.args.rounds
        return run_baseline(self.sites, study, rounds, self.out / f"baseline-{fold}")

    def ours(self, name: str, fold: int, *study: str) -> dict[str, Any]:
        return run_ours(self.args.exports, self.out / f"{name}-{fold}", *study, f"split.fold={fold}")

    def paper(self, fold: int) -> dict[str, Any]:
        if not self.args.timed_rounds:
            return self.stock(fold)
        curve, changes = self.out / f"curve-{fold}", [f"split.fold={fold}", f"rounds={self.args.rounds}"]
        if not is_completed(curve):
            run = [*command(self.args.exports, curve, *self.recipe, *changes), "--via=local"]
            subprocess.run(run, check=True)
        return at_the_pace_of(self.stock(0), curve)

    def rows(self) -> Iterator[tuple[str, float, float]]:
        """Each measure, for the baseline and for fedward."""
        errors = []
        for fold in range(self.args.folds):
            paper, default = self.paper(fold), self.ours("default", fold, OURS)
            ours = {"with generators": default, "without": self.ours("plain", fold, OURS, NO_POOL)}
            errors.append([1 - mean(run["test"].values()) for run in (paper, default)])
            yield f"Fold {fold}: 1 - mean test AUC", *errors[-1]
            for theirs in [paper, self.stock(0)] if self.args.timed_rounds and not fold else [paper]:
                best = max(one["auc"] for one in theirs["rounds"])
                for what, run in ours.items():
                    goal = f"validation AUC {best:.3f}, the best of {len(theirs['rounds'])} rounds, {what}"
                    yield f"Fold {fold}: seconds to {goal}", seconds_to(best, theirs), seconds_to(best, run)
            for what, run in ours.items():
                yield f"Fold {fold}: seconds in all, {what}", paper["rounds"][-1]["seconds"], run["seconds"]
        yield "All folds: 1 - mean test AUC", *np.mean(errors, axis=0)
        stock, same = self.stock(0), self.ours("same-work", 0, *self.recipe, "rounds=3")
        yield "Seconds for a DenseNet-121 round", round_seconds(stock), round_seconds(same)
        yield "Its peak memory (PSS), GB", stock["pss_gb"], same["pss_gb"]
        paper_bytes, our_bytes = len(self.sites) * PAPER_BYTES_PER_SITE, bytes_sent(self.out / "default-0")
        yield "MB sent, against the paper's 100 rounds", paper_bytes / 1e6, our_bytes / 1e6


def at_the_pace_of(stock: dict[str, Any], curve: Path) -> dict[str, Any]:
    """The scores of fedward's run of the recipe, at the times when the baseline would have finished those rounds."""
    first, pace = stock["rounds"][0]["seconds"], round_seconds(stock)
    rounds = [
        {"auc": mean(site["auc"] for site in record["validation"].values()), "seconds": first + at * pace}
        for at, record in enumerate(read_results(curve)["rounds"])
    ]
    return {"rounds": rounds, "test": test_aucs(curve)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("exports", nargs="+", metavar="NAME=DIR")
    parser.add_argument("--folds", type=int, choices=[1, 2, 3], default=1)
    parser.add_argument("--rounds", type=int, default=30, help="the baseline's; the paper has 100")
    parser.add_argument(
        "--timed-rounds",
        type=int,
        help="time only so many of the baseline's, on fold 0, and take its scores from fedward's run of the recipe",
    )
    table = [(name, theirs, ours, theirs / ours) for name, theirs, ours in Race(parser.parse_args()).rows()]
    print(tabulate(table, ["", "Baseline", "fedward", "Ratio"], "github", floatfmt=".4g"))


if __name__ == "__main__":
    main()
