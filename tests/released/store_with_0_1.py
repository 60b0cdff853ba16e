"""Run by release 0.1: leaves in the current folder what its users would have stored. The arguments are study keys."""

import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pydicom
from fedward.core.presets import load_study
from fedward.study.local import LocalFederation
from fedward.study.phantoms import write_phantom_hospital
from PIL import Image

from fedward.cli.main import main
from fedward.server.workflow import run_study

KEYS = [word for change in sys.argv[1:] for word in ("--set", change)]
SITES = ["--site", "north=sites/north", "--site", "south=sites/south"]
STUDY = load_study("breast-ultrasound", [*sys.argv[1:], "synthetic.source=none"])


def fedward(*words):
    sys.argv = ["fedward", *words]
    try:
        main()
    except SystemExit as end:
        assert not end.code, words


def stop_after_round_two(progress):
    if progress.done == 2:
        raise KeyboardInterrupt


def write_scans(folder):
    picture = np.asarray(Image.open("exports/north/images/phantom-0000.png"))
    folder.mkdir()
    Image.fromarray(picture[:120]).save(folder / "wide.jpg")
    Image.fromarray(picture.astype(np.uint16) * 257).save(folder / "deep.png")
    for name, tags in {"plain": {}, "windowed": {"WindowCenter": 1500, "WindowWidth": 3000}}.items():
        scan = pydicom.Dataset()
        scan.update(
            {"SOPClassUID": pydicom.uid.SecondaryCaptureImageStorage, "SOPInstanceUID": "1.2.3", **tags}
        )
        scan.set_pixel_data(picture.astype(np.uint16) * 16 + 3, "MONOCHROME2", 12)
        scan.save_as(folder / f"{name}.dcm", enforce_file_format=True)


if __name__ == "__main__":
    for index, name in enumerate(("north", "south", "private")):
        write_phantom_hospital(Path("exports", name), index, patients=42)
        fedward("site", "init", f"sites/{name}", "--from", f"exports/{name}", "--classes", "benign,malignant")
    with Path("sites/private/site.yaml").open("a") as settings:
        settings.write("privacy: {epsilon: 4}\n")
    write_scans(Path("scans"))
    plain = [*KEYS, "--via", "local", "--set", "synthetic.source=none"]
    fedward("run", "breast-ultrasound", *SITES, *plain, "--out", "run")
    harmonised = [
        "--set",
        "harmonisation={method: histogram, target: north, max_auc_drop: 1}",
        "--set",
        "rounds=1",
    ]
    fedward("run", "breast-ultrasound", *SITES, *plain, *harmonised, "--out", "harmonised")
    private = ["--site", "private=sites/private", "--set", "privacy.epsilon=1", "--set", "rounds=1"]
    fedward("run", "breast-ultrasound", *plain, *private, "--out", "private")
    arms = ["--arms", "alone,fedavg", "--folds", "1", "--set", "rounds=1"]
    fedward("compare", "breast-ultrasound", *SITES, *plain, *arms, "--out", "comparison")
    with suppress(KeyboardInterrupt):
        federation = LocalFederation({name: Path("sites", name) for name in ("north", "south")})
        run_study(STUDY, federation, Path("unfinished"), stop_after_round_two)
    for model in ("run", "harmonised"):
        fedward("predict", model, "scans", "exports/south", "--site", "sites/south", "--out", f"{model}.csv")
    fedward("export", "run", "--format", "monai-bundle", "--out", "bundle")
