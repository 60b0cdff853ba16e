"""Seconds for every stage of a study and every other command, on X-rays, and on ten times as many.

python benchmarks/stages.py XRAY_DIR OUT [--via simulator,poc]

Three studies cover the stages. Each starts cold, with 100 generator steps, 50 translator steps, 3 rounds and 2 views.
"""

import argparse
import json
import re
import subprocess
import sys
import time
from collections import Counter, defaultdict
from pathlib import Path

import torch
from tabulate import tabulate

from fedward.classifier.features import INFERENCE_BATCH
from fedward.inference import load_model
from fedward.inference.model import images_under
from fedward.runtime import keep_freed_memory

SIZES = (80, 800)
SHORT = (
    "classes=normal,pneumonia",
    "rounds=3",
    "synthetic.source=sites",
    "training.views=2",
    "synthetic.per_class=40",
    "synthetic.generator.max_steps=100",
    "synthetic.screen.max_distance=1000",
    "harmonisation.translator.max_steps=50",
)
STUDIES = {
    "DiT": (),
    "DCGAN, CycleGAN": (
        "synthetic.generator.kind=dcgan",
        "synthetic.source=none",
        "harmonisation.method=cyclegan",
    ),
    "DP": ("synthetic.source=none", "privacy.epsilon=8"),
}


def stages(*words: object) -> Counter[str]:
    """A stage lasts from the line that announces it to the next."""
    command = [sys.executable, "-m", "fedward", *map(str, words)]
    spent: Counter[str] = Counter()
    stage, since, said = "Starting", time.monotonic(), ""
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as process:
        for line in process.stderr:
            said += line
            if not line.startswith("Warning"):
                spent[stage] += -since + (since := time.monotonic())
                stage = re.sub(r"( simulated.*| \d.*| \(.*)", "", line.strip())
    if process.returncode:
        sys.exit(said)
    spent[stage] += time.monotonic() - since
    return spent


@torch.no_grad()
def prediction_rates(run: Path, folder: Path) -> dict[str, float]:
    model, files = load_model(run), images_under(folder)
    began = time.monotonic()
    count = len(list(model.predict_files(files)))
    seconds, size = time.monotonic() - began, model.card.study.network.image_size
    began = time.monotonic()
    for batch in torch.rand(count, 1, size, size).split(INFERENCE_BATCH):
        model.network.classifier(batch), model.network.classifier(batch.flip(-1))
    return {"Model.predict, loaded": seconds, "The bare network, with the mirror": time.monotonic() - began}


def time_size(data: Path, out: Path, images: int, transports: list[str]) -> dict[str, float]:
    times: dict[str, float] = {}

    def command(name: str, *words: object) -> None:
        times[name] = stages(*words).total()

    exports, classes = out / "exports", "--classes=normal,pneumonia"
    stages("divide", data, classes, "--sites=2", f"--images={images}", f"--out={exports}")
    first, _ = folders = sorted(path for path in exports.iterdir() if path.name.startswith("simulated"))
    sites = [f"--site={folder.name}={folder}" for folder in folders]
    for via in transports:
        for number, (name, changes) in enumerate(STUDIES.items()):
            options = [f"--set={change}" for change in (*SHORT, *changes)]
            spent = stages(
                "run", "breast-ultrasound", *sites, *options, f"--via={via}", f"--out={out}/{via}{number}"
            )
            times |= {f"{via}, {name}: {stage}": seconds for stage, seconds in spent.items()}
            times[f"{via}, {name}: in all"] = spent.total()
    run, site, table = out / f"{transports[0]}0", out / "site", f"--out={out}/predictions.csv"
    command("--help", "--help")
    command("site init", "site", "init", site, f"--from={first}", classes)
    command("site check", "site", "check", site)
    command("site screen", "site", "screen", site, folders[1], f"--out={out}/screen.csv")
    command("site ledger", "site", "ledger", run / "sites" / first.name)
    command("report", "report", run)
    command("predict, one image", "predict", run, images_under(first)[0], table)
    command("predict, one site", "predict", run, first, table)
    command("export, ONNX", "export", run, "--format=onnx", f"--out={out}/model.onnx")
    command("export, MONAI", "export", run, "--format=monai-bundle", f"--out={out}/bundle")
    return times | prediction_rates(run, first)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--via", default="simulator,poc")
    args = parser.parse_args()
    keep_freed_memory()
    rows = defaultdict(dict)
    for images in SIZES:
        saved = args.out / f"{images}.json"
        if not saved.exists():
            saved.write_text(
                json.dumps(time_size(args.data, args.out / str(images), images, args.via.split(",")))
            )
        for name, seconds in json.loads(saved.read_text()).items():
            rows[name][images] = seconds
    table = [[name, *map(seconds.get, SIZES)] for name, seconds in rows.items()]
    print(tabulate(table, ["Seconds", *(f"{images} images" for images in SIZES)], "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
