"""CCVA-FL beside FedAvg, centralised training and centring, cut to suit 2 cores. It resumes.

python benchmarks/harmonisation.py DATA OUT [SETTING...] [--folds N]
"""

import argparse
import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from centring import centred_fedavg
from tabulate import tabulate

from fedward.config.presets import load_study
from fedward.experiments.sites import prepare_sites
from fedward.intake.cohort.splits import SPLITS
from fedward.intake.site_data import open_study_data
from fedward.report.comparison_report import format_estimate
from fedward.runtime import keep_freed_memory
from fedward.storage.files import write_csv

IMAGES = 800
ARMS = ("centralised", "fedavg", "histogram", "harmonised")
SMALL_GENERATORS = ("synthetic.generator.max_steps=300", "synthetic.screen.backbone=resnet18.a1_in1k")
FROZEN = ("network.image_size=112", "label_fraction=0.05")
# FedAvg validates alike at this rate and at three times it, and worse at a third. On a CPU, this network is slower in bfloat16.
FINE_TUNED = (
    "network={backbone: mobilenetv3_small_100.lamb_in1k, image_size: 64, head: pooled, train_blocks: all}",
    "network.mixed_precision=false",
    "training={epochs: 1, learning_rate: 0.001, head_rate_factor: 1, choose_from_last: 0.25}",
    "training={min_steps: 0, max_steps: null}",
    "strategy.max_counted_images=null",
    "rounds=12",
)
# How many sites are simulated from Kermany, where 0 stands for Kermany and NIH as they are; and the recipe.
SETTINGS = {
    "simulated-fine-tuned": (4, FINE_TUNED),
    "real-fine-tuned": (0, FINE_TUNED),
    "simulated-frozen": (4, FROZEN),
}


def fedward(*words):
    subprocess.run([sys.executable, "-m", "fedward", *map(str, words)], check=True, stdout=sys.stderr)


def subsample(export, out, count):
    """Whole patients of a real set, with their images as they are."""
    if (out / "labels.csv").exists():
        return out
    with (export / "labels.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    patients = np.random.default_rng(0).permutation(sorted({row["patient_id"] for row in rows})).tolist()
    place = {patient: at for at, patient in enumerate(patients)}
    rows = sorted(rows, key=lambda row: place[row["patient_id"]])[:count]
    files = {path.name: path for path in export.rglob("*.jp*g")}
    for row in rows:
        name = Path(next(iter(row.values()))).name
        (out / files[name].relative_to(export)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(files[name], out / files[name].relative_to(export))
    write_csv(out / "labels.csv", [rows[0].keys(), *(row.values() for row in rows)])
    return out


def sites_of(xray, out, count):
    """Checked site folders. The settings share them, and so their generators, translators and features."""
    folder = out / f"divided-{count}"
    if not count:
        exports = [subsample(xray / name, out / "real" / name, IMAGES // 2) for name in ("kermany", "nih")]
    elif not (exports := sorted(folder.glob("simulated-*"))):
        options = ["--classes", "normal,pneumonia", "--sites", count, "--images", IMAGES]
        fedward("divide", xray / "kermany", *options, "--out", folder)
        exports = sorted(folder.glob("simulated-*"))
    given, study = {export.name: export for export in exports}, load_study("pneumonia-ccva")
    return prepare_sites(given, study, out / f"checked-{count}", id, id)


def compare(sites, changes, arms, folds, folder):
    words = [word for name, site in sites.items() for word in ("--site", f"{name}={site}")]
    words += [word for change in changes for word in ("--set", change)]
    fedward("compare", "pneumonia-ccva", *words, "--arms", ",".join(arms), "--folds", folds, "--out", folder)
    results = json.loads((folder / "results.json").read_text())
    gains = {row["arm"]: row["auc"] for row in results["differences"] if row["reference"] == "fedavg"}
    return {row["arm"]: row["auc"]["value"] for row in results["arms"]}, gains


def centred_auc(sites, changes, fold, folder):
    path = folder / f"centred-{fold}.json"
    if not path.exists():
        study = load_study("pneumonia-ccva", [*changes, f"split.fold={fold}"])
        data, size = (
            {name: open_study_data(site, study) for name, site in sites.items()},
            study.network.image_size,
        )
        images = {name: {split: it.images(split, size=size) for split in SPLITS} for name, it in data.items()}
        path.write_text(json.dumps(centred_fedavg(images, study)))
    return np.mean(list(json.loads(path.read_text()).values()))


def measure(name, xray, out, folds):
    count, recipe = SETTINGS[name]
    sites, folder, changes = sites_of(xray, out, count), out / name, (*SMALL_GENERATORS, *recipe)
    aucs, gains = compare(sites, changes, ARMS, folds, folder)
    rows = {
        arm: [auc, format_estimate(gains[arm], signed=True) if arm in gains else ""]
        for arm, auc in aucs.items()
    }
    for arm in ARMS[2:]:
        runs = [json.loads(path.read_text()) for path in sorted(folder.glob(f"runs/*/{arm}/results.json"))]
        found = [run["harmonisation"] for run in runs]
        translated = (sum(site["translated"] for site in it["sites"].values()) for it in found)
        rows[arm] += [", ".join(map(str, translated)), ", ".join(it["target_site"] for it in found)]
    # As in the paper, no AUC decides whether a site translates.
    unchecked = (*changes, "harmonisation.max_auc_drop=1")
    aucs, _ = compare(sites, unchecked, ARMS[2:], folds, out / f"{name}-unchecked")
    rows |= {f"{arm}, unchecked": [auc] for arm, auc in aucs.items()}
    if recipe is FINE_TUNED:
        rows["centred"] = [np.mean([centred_auc(sites, changes, fold, folder) for fold in range(folds)])]
    heads = [name, "Mean test AUC", "Gain over FedAvg", "Sites translated, by fold", "Target, by fold"]
    print(tabulate([[arm, *row] for arm, row in rows.items()], heads, "github", floatfmt=".3f"), end="\n\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("settings", nargs="*", default=list(SETTINGS), help=", ".join(SETTINGS))
    parser.add_argument("--folds", type=int, default=3)
    given = parser.parse_args()
    keep_freed_memory()
    xray, out = given.data.resolve() / "xray", given.out.resolve()
    for name in given.settings:
        measure(name, xray, out, given.folds)
