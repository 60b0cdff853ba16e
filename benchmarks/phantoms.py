"""What phantoms add, and what the private recipe gives: the mean test AUC over three folds and two seeds of the split.

python benchmarks/phantoms.py OUT busi=DIR breast=DIR uclm=DIR

It trains the default's lead network by itself. The same command resumes. The baseline makes more passes when labels are few. Without masks it has the head that validated
best of three.
"""

import shutil
import sys
from itertools import product
from pathlib import Path
from statistics import fmean

import yaml
from recipes import ONE_NETWORK
from tabulate import tabulate

from fedward.cli.options import parse_sites
from fedward.config.presets import load_study
from fedward.experiments.local import LocalFederation
from fedward.experiments.sites import prepare_sites
from fedward.intake.check import check_site
from fedward.server.workflow import run_study
from fedward.storage.run_folder import RESULTS, read_results

SPLITS = list(product((0, 1), range(3)))
NONE = "synthetic.source=none"
ARMS = {
    "phantoms alone": ["rounds=0"],
    **{f"epsilon {epsilon}": [f"privacy.epsilon={epsilon}"] for epsilon in (1, 3, 8)},
    "all labels, with": [],
    "all labels, without": [NONE],
    "5% of the labels, with": ["label_fraction=0.05"],
    "5% of the labels, without": ["label_fraction=0.05", NONE, "training.epochs=16", "training.min_steps=0"],
    "20% of the labels, with": ["label_fraction=0.2"],
    "20% of the labels, without": ["label_fraction=0.2", NONE, "training.epochs=8", "training.min_steps=0"],
    "no masks, with": [],
    "no masks, without": [NONE, "network.head=lesion"],
}


def without_masks(sites, out):
    copies = {name: out / "sites-without-masks" / name for name in sites}
    for name, copy in copies.items():
        if not copy.exists():
            copy.mkdir(parents=True)
            settings = yaml.safe_load((sites[name] / "site.yaml").read_text())
            (copy / "site.yaml").write_text(yaml.safe_dump(settings | {"masks": "none"}))
        check_site(copy)
    return copies


def results_of(arm, seed, fold, sites, out):
    folder = out / f"{arm} {seed}-{fold}"
    if not (folder / RESULTS).exists() or read_results(folder)["status"] != "completed":
        preset = "breast-ultrasound-private" if arm.startswith("epsilon") else "breast-ultrasound"
        recipe = [] if arm.startswith("epsilon") else ONE_NETWORK
        study = load_study(preset, [*recipe, *ARMS[arm], f"split.seed={seed}", f"split.fold={fold}"])
        run_study(study, LocalFederation(sites), folder, id, cache=out / "cache")
        shutil.rmtree(folder / "stages")
    return read_results(folder)


if __name__ == "__main__":
    out = Path(sys.argv[1]).resolve()
    sites, rows = prepare_sites(parse_sites(sys.argv[2:]), load_study("breast-ultrasound"), out, id, id), []
    for arm in ARMS:
        folders = without_masks(sites, out) if arm.startswith("no masks") else sites
        runs = [results_of(arm, seed, fold, folders, out) for seed, fold in SPLITS]
        means = [run["test"]["mean_auc"] for run in runs]
        by_site = [fmean(run["test"]["sites"][name]["auc"] for run in runs) for name in sites]
        validation = fmean(run["validation"]["mean_auc"] for run in runs)
        rows.append([arm, *by_site, fmean(means), min(means), max(means), validation])
        print(*(f"{cell:.3f}" if isinstance(cell, float) else cell for cell in rows[-1]), flush=True)
    print(
        tabulate(rows, ["Arm", *sites, "Mean", "Lowest", "Highest", "Validation"], "github", floatfmt=".3f")
    )
