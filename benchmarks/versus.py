"""fedward beside the baseline, stock FLARE with a plain script and the paper's recipe, on the same splits.

python benchmarks/versus.py OUT busi=DIR breast=DIR uclm=DIR [--folds 1] [--rounds 30]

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
from fedward.config.presets import load_study
from fedward.experiments.sites import prepare_sites
from fedward.site import ledger
from fedward.storage.run_folder import read_results

OURS, PAPER, NO_POOL = "breast-ultrasound", "breast-ultrasound-paper", "synthetic.source=none"
# The paper's 100 rounds send DenseNet-121 to each site and back.
PAPER_BYTES_PER_SITE = 100 * 2 * 28.2e6


def run_ours(exports: list[str], folder: Path, study: str, *changes: str) -> dict[str, Any]:
    """From the exports and a cold start, with the seconds at which each round was validated."""
    if not (folder / "cost.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        began = time.time()
        options = [*(f"--site={site}" for site in exports), *(f"--set={change}" for change in changes)]
        command = [sys.executable, "-m", "fedward", "run", study, f"--out={folder}", *options]
        cost = measure(command, stdout=subprocess.DEVNULL)
        events = EventAccumulator(str(folder / "tensorboard")).Reload().Scalars("validation/mean_auc")
        rounds = [{"auc": event.value, "seconds": event.wall_time - began} for event in events]
        (folder / "cost.json").write_text(json.dumps({**cost._asdict(), "rounds": rounds}))
    aucs = {site: metrics["auc"] for site, metrics in read_results(folder)["test"]["sites"].items()}
    return json.loads((folder / "cost.json").read_text()) | {"test": aucs}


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


def rows(exports: list[str], out: Path, folds: int, rounds: int) -> Iterator[tuple[str, float, float]]:
    """Each measure, for the baseline and for fedward."""
    sites = prepare_sites(parse_sites(exports), load_study(OURS), out, id, id)
    baselines, errors = [], []
    for fold in range(folds):
        split = f"split.fold={fold}"
        stock = run_baseline(sites, load_study(OURS, [split]), rounds, out / f"baseline-{rounds}-{fold}")
        default = run_ours(exports, out / f"default-{fold}", OURS, split)
        plain = run_ours(exports, out / f"plain-{fold}", OURS, NO_POOL, split)
        baselines.append(stock)
        errors.append([1 - mean(run["test"].values()) for run in (stock, default)])
        yield f"Fold {fold}: 1 - mean test AUC", *errors[-1]
        best = max(one["auc"] for one in stock["rounds"])
        for what, run in {"with generators": default, "without": plain}.items():
            goal = f"validation AUC {best:.3f}, {what}"
            yield f"Fold {fold}: seconds to {goal}", seconds_to(best, stock), seconds_to(best, run)
            yield f"Fold {fold}: seconds in all, {what}", stock["seconds"], run["seconds"]
    yield "All folds: 1 - mean test AUC", *np.mean(errors, axis=0)
    same = run_ours(exports, out / "same-work-0", PAPER, NO_POOL, "training.augment=mirror", "rounds=3")
    yield "Fold 0: seconds for a DenseNet-121 round", round_seconds(baselines[0]), round_seconds(same)
    yield "Its peak memory (PSS), GB", baselines[0]["pss_gb"], same["pss_gb"]
    paper_bytes, our_bytes = len(sites) * PAPER_BYTES_PER_SITE, bytes_sent(out / "default-0")
    yield "MB sent, against the paper's 100 rounds", paper_bytes / 1e6, our_bytes / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("exports", nargs="+", metavar="NAME=DIR")
    parser.add_argument("--folds", type=int, choices=[1, 2, 3], default=1)
    parser.add_argument("--rounds", type=int, default=30, help="the baseline's; the paper has 100")
    args = parser.parse_args()
    found = rows(args.exports, args.out.resolve(), args.folds, args.rounds)
    table = [(name, theirs, ours, theirs / ours) for name, theirs, ours in found]
    print(tabulate(table, ["", "Baseline", "fedward", "Ratio"], "github", floatfmt=".4g"))


if __name__ == "__main__":
    main()
