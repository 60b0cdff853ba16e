"""Planted copies and other hospitals' images through `site screen`: python benchmarks/screening.py DATA"""

import csv
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from alterations import KNOWN, OTHERS
from PIL import Image
from tabulate import tabulate

from fedward.intake.check import check_site, init_site
from fedward.intake.images.reader import read_image
from fedward.site.screen_folder import screen_folder

GROUPS = {
    "ultrasound": (["benign", "malignant"], ["busi", "breast", "uclm"]),
    "xray": (["normal", "pneumonia"], ["nih", "kermany"]),
}
COPIES, STRANGERS = 20, 100


def prepare(site, export, classes):
    init_site(site, export, classes=classes)
    check_site(site)
    with (site / "cohort.csv").open(newline="") as file:
        return [export / row["image"] for row in csv.DictReader(file) if row["split"] != "excluded"]


def main(data, scratch):
    random, table = np.random.default_rng(8), defaultdict(dict)
    for group, (classes, names) in GROUPS.items():
        images = {name: prepare(scratch / name, data / group / name, classes) for name in names}
        for name in names:
            folder, others = scratch / f"{name}-planted", [p for n in names if n != name for p in images[n]]
            kinds = {"another hospital's": (others, STRANGERS, lambda image, random: image)}
            kinds |= {kind: (images[name], COPIES, alter) for kind, alter in (KNOWN | OTHERS).items()}
            for kind, (paths, count, alter) in kinds.items():
                (folder / kind).mkdir(parents=True)
                for at in random.choice(len(paths), count, replace=False):
                    alter(Image.fromarray(read_image(paths[at])), random).save(folder / kind / f"{at}.png")
            began = time.process_time()
            rows = screen_folder(scratch / name, folder)
            for kind in kinds:
                table[kind][name] = (
                    f"{np.mean([row[1] == 'copy' for row in rows if row[0].startswith(kind)]):.0%}"
                )
            planted = [row[1] == "copy" for row in rows if not row[0].startswith("another")]
            table["all planted copies"][name] = f"{np.mean(planted):.1%}"
            table["core-seconds for 400"][name] = f"{time.process_time() - began:.0f}"
    print(tabulate([{"Called a copy": kind, **row} for kind, row in table.items()], "keys", "github"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(sys.argv[1]).resolve(), Path(folder))
