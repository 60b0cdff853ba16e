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
from fedward.core.run_folder import read_results
from fedward.site import ledger
from fedward.study.sites import prepare_sites

PAPER, NO_POOL = "breast-ultrasound-paper", "synthetic.source=none"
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


def compare_fold(
    args: argparse.Namespace, sites: dict[str, Path], fold: int
) -> list[tuple[str, float, float]]:
    out, split = args.out.resolve(), f"split.fold={fold}"
    timed = args.timed_rounds or args.rounds
    stock = run_baseline(sites, load_study("breast-ultrasound", [split]), timed, out / f"baseline-{fold}")
    recipe = [
        split,
        NO_POOL,
        "training.augment=mirror",
        f"training.decay_every={30 if args.rounds > 30 else 20}",
    ]
    same = run_ours(args.exports, out / f"same-work-{fold}", PAPER, *recipe, "rounds=3")
    default = run_ours(args.exports, out / f"default-{fold}", "breast-ultrasound", split)
    plain = run_ours(args.exports, out / f"plain-{fold}", "breast-ultrasound", split, NO_POOL)
    whole = stock
    if timed < args.rounds:
        curve = out / f"curve-{fold}"
        subprocess.run(
            [*command(args.exports, curve, PAPER, *recipe, f"rounds={args.rounds}"), "--via=local"],
            check=True,
        )
        whole = at_the_pace_of(stock, curve)
    races = []
    for theirs in [whole] if whole is stock else [whole, stock]:
        best = max(one["auc"] for one in theirs["rounds"])
        until = f"Seconds to validation AUC {best:.3f}, the best of {len(theirs['rounds'])} rounds"
        races += [
            (f"{until}, {what}", seconds_to(best, theirs), seconds_to(best, ours))
            for what, ours in (("no generators", plain), ("with fedward's generators", default))
        ]
    paper_bytes = len(sites) * PAPER_BYTES_PER_SITE
    return [
        ("1 - mean test AUC", 1 - mean(whole["test"].values()), 1 - mean(default["test"].values())),
        *races,
        ("Seconds for the whole study", whole["rounds"][-1]["seconds"], default["seconds"]),
        ("Seconds for a DenseNet-121 round", round_seconds(stock), round_seconds(same)),
        ("Its peak memory (PSS), GB", stock["pss_gb"], same["pss_gb"]),
        (
            "MB sent, against the paper's 100 rounds",
            paper_bytes / 1e6,
            bytes_sent(out / f"default-{fold}") / 1e6,
        ),
    ]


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
        help="run the baseline for only so many, and take its scores from fedward's faster run of the same recipe",
    )
    args = parser.parse_args()
    sites = prepare_sites(
        parse_sites(args.exports), load_study("breast-ultrasound"), args.out.resolve(), id, id
    )
    for fold in range(args.folds):
        table = [
            (name, theirs, ours, theirs / ours) for name, theirs, ours in compare_fold(args, sites, fold)
        ]
        print(tabulate(table, [f"Fold {fold}", "Baseline", "fedward", "Ratio"], "github", floatfmt=".4g"))


if __name__ == "__main__":
    main()
