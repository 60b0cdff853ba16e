"""Seconds for each command and interface, on a small input and on one ten times larger.

python benchmarks/stages.py DATA OUT [--sizes 80,800] [--all]

DATA holds ultrasound/busi and ultrasound/uclm, from which a PACS dump is drawn. The studies run on two hospitals of
phantoms. They have two rounds at 56 px, so that the network does not hide what surrounds it. CPU seconds include the
processes that a command starts, and for `submit` those of the server and the hospitals.
"""

import argparse
import resource
import subprocess
import sys
import time
from collections import defaultdict
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
from tabulate import tabulate

from intake import write_pacs

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from drills.deployment import ADMIN, Deployment
from fedward.flare.processes import marked
from support.studies import make_site

SHORT = ("rounds=2", "network.image_size=56", "synthetic.phantom={count: 64, steps: 10}")
GENERATORS = (
    "synthetic={source: sites, per_class: 40, generator: {max_steps: 100}, screen: {max_distance: 1000}}",
    "harmonisation={method: cyclegan, translator: {max_steps: 50}}",
)
PRESET, CLASSES = "breast-ultrasound-quick", "--classes=benign,malignant"
TIMES: dict[str, dict[int, list[float]]] = defaultdict(dict)


def fedward(*words):
    done = subprocess.run([sys.executable, "-m", "fedward", *map(str, words)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)


def sets(*changes):
    return [f"--set={change}" for change in changes]


def cpu_seconds(marks):
    """Of this process and its finished children, and of the running kits that have these marks."""
    total = sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    for process in (process for mark in marks for process in marked(mark)):
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


@contextmanager
def timed(name, size, marks=()):
    began, cpu = time.monotonic(), cpu_seconds(marks)
    yield
    TIMES[name][size] = [time.monotonic() - began, cpu_seconds(marks) - cpu]
    print("{}, {}: {:.1f} s, {:.1f} s of CPU".format(name, size, *TIMES[name][size]), file=sys.stderr)


def time_commands(data, out, size, *, once, everything):
    """`once` adds the commands whose work does not depend on the input's size."""

    def command(name, *words):
        with timed(name, size):
            fedward(*words)

    pacs, screens, run, north = out / "pacs", out / "pacs-site", out / "run", out / "north"
    write_pacs(data, pacs, size // 2)
    command(
        "site init, a PACS dump of half as many files", "site", "init", screens, f"--from={pacs}", CLASSES
    )
    command("site check, again", "site", "check", screens)
    command("phantoms, half as many", "phantoms", f"--count={size // 2}", f"--out={out}/north-export")
    fedward("phantoms", f"--count={size // 2}", "--seed=1", f"--out={out}/south-export")
    sites = [f"--site={name}={make_site(out / name, out / f'{name}-export')}" for name in ("north", "south")]

    def study(name, which, *changes, into):
        command(name, "run", which, *sites, *sets(*changes), "--via=local", f"--out={out / into}")

    study("run, with phantoms", PRESET, *SHORT, into="run")
    study("run, from an earlier model", PRESET, *SHORT, f"start_from={run}/model", into="later")
    study("run, to test a model", run / "model", into="tested")
    study("run, private", "breast-ultrasound-private", *SHORT, into="private")
    if everything:
        study("run, with generators and translators", PRESET, *SHORT, *GENERATORS, into="harmonised")
    command("report", "report", run)
    command("site ledger", "site", "ledger", north)
    command("site calibrate", "site", "calibrate", north, run / "model")
    by_exam = ["--by=exam", f"--site={screens}", f"--saliency={out}/overlays", f"--out={out}/exams.csv"]
    command("predict the dump by exam, with overlays", "predict", run / "model", pacs, *by_exam)
    if once:
        screen = next(pacs.rglob("IM0"))
        command("--help", "--help")
        command("site preview", "site", "preview", screen, f"--out={out}/preview.png")
        command("predict one image", "predict", run / "model", screen, f"--out={out}/one.csv")
    if once and everything:
        command("export to ONNX", "export", run / "model", "--format=onnx", f"--out={out}/model.onnx")
        command("export to MONAI", "export", run / "model", "--format=monai-bundle", f"--out={out}/bundle")


def time_python(out, size):
    from fedward.inference import load_model

    model, files = load_model(out / "run" / "model"), sorted((out / "pacs").rglob("IM*"))
    with timed("Model.predict_files on the dump", size):
        list(model.predict_files(files))


def time_deployment(out, sizes):
    """One server serves the hospitals of all sizes, whose officers approve at once."""
    folders = {f"{name}-{size}": out / str(size) / name for size in sizes for name in ("north", "south")}
    with Deployment(out / "deployment", folders) as kits:
        marks, admin = [it.mark for it in kits.processes.values()], f"--admin-kit={kits.kits / ADMIN}"
        for size in sizes:
            options = [f"--site=north-{size}", f"--site=south-{size}", *sets(*SHORT, f"name=size-{size}")]
            with timed("submit, with consent and delivery", size, marks):
                fedward("submit", PRESET, admin, *options, f"--out={out}/{size}/submitted")
            with timed("site approve, to list", size):
                fedward("site", "approve", kits.site(f"north-{size}"))
        with timed("status", sizes[-1]):
            fedward("status", admin)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument("--sizes", default="80,800", help="the numbers of images in a study")
    parser.add_argument("--all", action="store_true", help="also a harmonised study, and both exports")
    given = parser.parse_args()
    sizes, out = [int(size) for size in given.sizes.split(",")], given.out.resolve()
    out.mkdir(parents=True)
    for size in sizes:
        time_commands(given.data, out / str(size), size, once=size == sizes[0], everything=given.all)
        time_python(out / str(size), size)
    time_deployment(out, sizes)
    rows = [
        [name, *(it for size in sizes for it in found.get(size, [None] * 2))] for name, found in TIMES.items()
    ]
    heads = [f"{size} images: {what}" for size in sizes for what in ("seconds", "CPU")]
    print(tabulate(rows, ["", *heads], "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
