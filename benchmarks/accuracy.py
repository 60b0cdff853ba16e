"""The main job's mean test AUC over three folds and two seeds of the split, beside the other ways to train it.

python benchmarks/accuracy.py OUT busi=DIR breast=DIR uclm=DIR [--rows default,best] [--splits 0-0,0-1]

The same command resumes. Rows of uneven sites keep a tenth of the training patients at all sites but the first.
A centralised row validates on all sites' images together, so compare that column only among those rows.
"""

import argparse
import shutil
from pathlib import Path
from statistics import fmean

from recipes import FIRST_RECIPE, ONE_NETWORK
from tabulate import tabulate

from fedward.cli.options import parse_sites
from fedward.config.presets import load_study
from fedward.config.study import CENTRALISED
from fedward.experiments.arms import trials_of
from fedward.experiments.run import run_locally
from fedward.experiments.sites import prepare_sites
from fedward.runtime import keep_freed_memory
from fedward.storage.run_folder import is_completed, read_results

DEFAULT = "breast-ultrasound"
# Each row's preset, arm and changes.
ROWS = {
    "default": (DEFAULT, "fedavg+synthetic", []),
    "best": ("breast-ultrasound-best", "fedavg+synthetic", []),
    "centralised": (DEFAULT, "centralised+synthetic", []),
    "centralised-shorter": (DEFAULT, "centralised+synthetic", ["training.epochs=1"]),
    "centralised-longer": (DEFAULT, "centralised+synthetic", ["training.epochs=4"]),
    "alone": (DEFAULT, "alone+synthetic", []),
    "alone-as-in-0.1": (DEFAULT, "alone", FIRST_RECIPE),
    "left-out": (DEFAULT, "leave-one-out+synthetic", []),
    "one-network": (DEFAULT, "fedavg+synthetic", ONE_NETWORK),
    "one-network-left-out": (DEFAULT, "leave-one-out+synthetic", ONE_NETWORK),
    "uneven": (DEFAULT, "fedavg+synthetic", []),
    "uneven-centralised": (DEFAULT, "centralised+synthetic", []),
}


def figures_of(row, split, sites, out):
    """Each site's test figures, from the trial that counts for it, with that trial's mean validation AUC."""
    preset, arm, changes = ROWS[row]
    seed, fold = split.split("-")
    if row.startswith("uneven"):
        changes = [*changes, *(f"label_fraction.{name}=0.1" for name in list(sites)[1:])]
    study, found = load_study(preset, [*changes, f"split.seed={seed}", f"split.fold={fold}"]), {}
    for trial in trials_of(arm, study, list(sites)):
        folder = out / row / split / trial.name
        if not is_completed(folder):
            own = {name: sites[name] for name in trial.sites}
            joined = (trial.centralised, out / "sites" / CENTRALISED) if trial.centralised else None
            run_locally(
                trial.study, own, folder, id, cache=out / "cache", centralised=joined, send_home=False
            )
            shutil.rmtree(folder / "stages")
        results = read_results(folder)
        validation = {"validation": results["validation"]["mean_auc"]}
        found |= {name: results["test"]["sites"][name] | validation for name in trial.scored}
    return found


def dismissed(figures, kind):
    counts = [found for site in figures if (found := (site["lesions"] or {}).get(kind))]
    return f"{sum(it['dismissed'] for it in counts)} of {sum(it['images'] for it in counts)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("exports", nargs="+", metavar="NAME=DIR")
    parser.add_argument("--rows", default=",".join(ROWS))
    parser.add_argument("--splits", default="0-0,0-1,0-2,1-0,1-1,1-2", help="each a seed and a fold")
    args = parser.parse_args()
    keep_freed_memory()
    out, table, lesions = args.out.resolve(), [], []
    sites = prepare_sites(parse_sites(args.exports), load_study(DEFAULT), out, id, id)
    for row in args.rows.split(","):
        splits = [figures_of(row, split, sites, out) for split in args.splits.split(",")]
        means = [fmean(site["auc"] for site in split.values()) for split in splits]
        by_site = [fmean(it[name]["auc"] for it in splits) for name in sites]
        validation = fmean(site["validation"] for split in splits for site in split.values())
        table.append([row, *by_site, fmean(means), min(means), max(means), validation])
        for name in sites if row in ("default", "best", "left-out") else ():
            own = [split[name] for split in splits]
            dice = [found for site in own if (found := (site["lesions"] or {}).get("dice"))]
            counts = [dismissed(own, kind) for kind in ("normal", "benign", "malignant")]
            lesions.append([row, name, *counts, fmean(dice) if dice else None])
    print(tabulate(table, ["", *sites, "Mean", "Lowest", "Highest", "Validation"], "github", floatfmt=".3f"))
    print(tabulate(lesions, ["", "Site", "Normal", "Benign", "Malignant", "Dice"], "github", floatfmt=".2f"))


if __name__ == "__main__":
    main()
