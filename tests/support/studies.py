import csv
import json
import subprocess
import sys

import safetensors.numpy
import yaml

from fedward.config.presets import load_study
from fedward.config.site_policy import ReleasePolicy
from fedward.intake.check import check_site, init_site
from fedward.storage.packing import digest
from fedward.synthetic.phantom.exports import write_phantom_hospital

SITES = ("site-1", "site-2", "site-3")
# A study with a generator at each site, with a network and generators that train in moments and need no download.
TINY_IN_ANY_RELEASE = (
    "rounds=3",
    "network.backbone=test_resnet",
    "network.pretrained=false",
    "network.image_size=64",
    "network.head=margin",
    "network.train_blocks=3",
    "training.epochs=1",
    "training.choose_from_last=1",
    "training.batch_size=8",
    "training.learning_rate=0.001",
    "training.head_rate_factor=5",
    "synthetic.source=sites",
    "synthetic.per_class=12",
    "synthetic.amount=fixed",
    "synthetic.step_images=16",
    "synthetic.step_rate=0.0001",
    "synthetic.generator.image_size=32",
    "synthetic.generator.width=4",
    "synthetic.generator.max_steps=2",
    "synthetic.generator.dit.width=32",
    "synthetic.generator.dit.depth=1",
    "synthetic.generator.dit.sampling_steps=1",
    "synthetic.screen.backbone=test_resnet",
    "synthetic.screen.image_size=32",
    "synthetic.screen.max_distance=1000",
    "harmonisation.translator.max_steps=2",
)
TINY = (
    *TINY_IN_ANY_RELEASE,
    "training.min_steps=0",
    "strategy.max_counted_images=null",
    "network.members=[]",
    "network.finds_lesions=false",
    "training.views=6",
)
# The same with the default's phantoms, and the private recipe.
PHANTOMS = (
    "synthetic.source=phantom",
    "network.head=mass",
    "synthetic.phantom.count=32",
    "synthetic.phantom.steps=3",
)
PRIVATE = (*PHANTOMS, "network.head=probe", "network.train_blocks=0", "privacy.epsilon=8")


def tiny_study(*changes):
    return load_study("breast-ultrasound", [*TINY, *changes])


def set_options(*changes):
    return [word for change in (*TINY, *changes) for word in ("--set", change)]


def site_options(folders):
    return [word for name, folder in folders.items() for word in ("--site", f"{name}={folder}")]


def make_exports(folder, names=SITES):
    return {n: write_phantom_hospital(folder / n, i, patients=30 + 6 * (i % 3)) for i, n in enumerate(names)}


def make_site(folder, export, **policy):
    release = ReleasePolicy(**{"min_patients": 3, "review_images": False, "review_studies": False, **policy})
    init_site(folder, export, classes=["benign", "malignant"], release=release)
    check_site(folder)
    return folder


def change_site(folder, **sections):
    content = yaml.safe_load((folder / "site.yaml").read_text())
    for name, values in sections.items():
        content[name] = {**content.get(name, {}), **values}
    (folder / "site.yaml").write_text(yaml.safe_dump(content))
    return folder


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def command(*words):
    return [sys.executable, "-m", "fedward", *map(str, words)]


def fedward(*words, timeout=600, **options):
    return subprocess.run(command(*words), capture_output=True, text=True, timeout=timeout, **options)


def results_of(out):
    return json.loads((out / "results.json").read_text())


def weights_digest(out):
    return digest(safetensors.numpy.load_file(out / "model" / "weights.safetensors"))


def outcome_of(out):
    """The chosen weights, and every round's losses and scores, which depend on all the other weights."""
    results = results_of(out)
    return weights_digest(out), results["rounds"], results["test"]


def figures_at(site, results):
    """A site's test figures. A study that only tests has no other split to count."""
    return {key: value for key, value in results["test"]["sites"][site].items() if key != "splits"}
