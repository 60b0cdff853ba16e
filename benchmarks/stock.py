"""Runs the baseline on fedward's splits, once: a finished run is read back."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from measure import measure
from PIL import Image

from fedward.config.study import StudyConfig
from fedward.intake.cohort.splits import SPLITS
from fedward.intake.site_data import open_site_data


def run_baseline(sites: Mapping[str, Path], study: StudyConfig, rounds: int, folder: Path) -> dict[str, Any]:
    """`sites` are checked site folders. The baseline gets their cleaned, shrunk images for free."""
    if not (folder / "cost.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
        for name, site in sites.items():
            data = open_site_data(site, classes=study.classes, split=study.split)
            for split in SPLITS:
                found = data.images(split, size=224)
                for at, (image, label) in enumerate(zip(found.images, found.labels, strict=True)):
                    (into := folder / name / split / str(label)).mkdir(parents=True, exist_ok=True)
                    Image.fromarray(image).save(into / f"{at}.png")
        job = [sys.executable, Path(__file__).parent / "baseline" / "job.py", folder, rounds]
        with (folder / "flare.log").open("w") as log:
            # Its sites train at once, and threads that spin would starve each other.
            kind = {**os.environ, "GOMP_SPINCOUNT": "0"}
            cost = measure(job, stdout=log, stderr=subprocess.STDOUT, env=kind)
        (folder / "cost.json").write_text(json.dumps(cost._asdict()))
    return json.loads((folder / "baseline.json").read_text()) | json.loads((folder / "cost.json").read_text())
