"""CCVA-FL's grid, cut to suit 2 cores: python benchmarks/harmonisation.py DATA OUT. It resumes."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
from tabulate import tabulate

from fedward.report.comparison_report import format_estimate
from fedward.storage.files import write_csv

IMAGES = 800
ARMS = ("centralised", "fedavg", "histogram", "harmonised")
CUTS = ["--folds", "1", "--set", "network.image_size=112", "--set", "synthetic.generator.max_steps=400"]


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


def main(xray, out):
    settings = {
        "Kermany and NIH": [subsample(xray / n, out / "real" / n, IMAGES // 2) for n in ("kermany", "nih")]
    }
    for count in (2, 4, 8):
        if not any((out / f"divided-{count}").glob("simulated-*")):
            options = ["--classes", "normal,pneumonia", "--sites", count, "--images", IMAGES]
            fedward("divide", xray / "kermany", *options, "--out", out / f"divided-{count}")
        settings[f"{count} simulated"] = sorted((out / f"divided-{count}").glob("simulated-*"))
    rows, by_site = [], []
    for name, exports in settings.items():
        folder = out / name.lower().replace(" ", "-")
        sites = [word for export in exports for word in ("--site", f"{export.name}={export}")]
        grid = ["--arms", ",".join(ARMS), "--label-fractions", "0.05,0.2,0.8"]
        fedward("compare", "pneumonia-ccva", *sites, *grid, *CUTS, "--out", folder)
        results = json.loads((folder / "results.json").read_text())
        for labels in (0.05, 0.2, 0.8):
            arms = [row for row in results["arms"] if row["labels"] == labels]
            (gain,) = (
                row["auc"]
                for row in results["differences"]
                if (row["arm"], row["reference"], row["labels"]) == ("harmonised", "fedavg", labels)
            )
            aucs = (" ".join(f"{s['auc']['value']:.2f}" for s in row["sites"].values()) for row in arms)
            by_site.append([name, f"{labels:.0%}", *aucs])
            run = folder / "runs" / f"fold0-seed0-labels{labels}" / "harmonised"
            translated = [
                s["translated"]
                for s in json.loads((run / "results.json").read_text())["harmonisation"]["sites"].values()
            ]
            told = json.loads((run / "looks.json").read_text())
            rows.append(
                [
                    name,
                    f"{labels:.0%}",
                    *(f"{row['auc']['value']:.3f} / {row['accuracy']['value']:.0%}" for row in arms),
                    format_estimate(gain, signed=True),
                    f"{sum(translated)} of {len(translated) - 1}",
                    " to ".join(f"{told[when]['site_accuracy']:.0%}" for when in ("before", "after")),
                ]
            )
    heads = [
        "Sites",
        "Labels",
        "Centralised",
        "FedAvg",
        "Histogram",
        "CCVA-FL",
        "CCVA-FL − FedAvg",
        "Translated",
        "Site told",
    ]
    print(tabulate(rows, heads, "github"), tabulate(by_site, heads[:6], "github"), sep="\n\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve() / "xray", Path(sys.argv[2]).resolve())
