"""Each generator and source on the same sites: python benchmarks/generators.py OUT NAME=DIR ...

Prints a table, and leaves a sample sheet for each row in OUT. It resumes.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image
from recipes import ONE_NETWORK
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import normalize
from tabulate import tabulate

from fedward.classifier.devices import best_device
from fedward.classifier.features import feature_extractor
from fedward.cli.options import parse_sites
from fedward.config.presets import load_study
from fedward.config.recipe import NetworkConfig
from fedward.experiments.generate import generate_pool
from fedward.experiments.run import run_prepared
from fedward.experiments.sites import prepare_sites
from fedward.images import ImageSet
from fedward.intake.site_data import open_site_data
from fedward.metrics.feature_distances import feature_distance
from fedward.server.pool import Pool
from fedward.server.results import sample_sheet
from fedward.server.synthetic_step import first_weights
from fedward.site.outbox import ScreenedBatch
from fedward.storage import packing

STUDY = load_study("breast-ultrasound", ONE_NETWORK)
SIZE = STUDY.synthetic.generator.image_size
# The first is also the one that measures distance.
BACKBONES = [STUDY.screen_network, *(NetworkConfig(image_size=size, blocks="all") for size in (70, 112))]


def make_pool(kind, source, folders, out):
    """The pool, and how many images were generated and were copies."""
    changes = ["rounds=1", "network.train_blocks=0", "training.augment=none", "synthetic.step_images=0"]
    study = load_study("breast-ultrasound", [*ONE_NETWORK, *changes, f"synthetic.generator.kind={kind}"])
    if source == "pooled":
        generate_pool(study, folders, out, report=id, tell=id)
        batch = packing.load(next(out.glob("generators/*.samples")), ScreenedBatch)
        return ImageSet.synthetic(batch.arrays), batch.screening.generated, batch.screening.copies
    study = study.model_copy(update={"synthetic": study.synthetic.model_copy(update={"source": source})})
    run_prepared(study, folders, out, via="local", report=id)
    pool = packing.load(next(out.glob("stages/pool-*")), Pool)
    shares = pool.sites.values()
    return ImageSet.synthetic(pool.arrays), sum(s.generated for s in shares), sum(s.copies for s in shares)


class Judge:
    """Real images are shrunk to the generators' size, so that resolution alone counts for nothing."""

    def __init__(self, sites):
        self.describers = [
            feature_extractor(n, first_weights(n, 2, seed=0).arrays, best_device()) for n in BACKBONES
        ]
        self.real = {
            split: [
                (images.labels, self.extract(images))
                for images in (s.images(split, size=SIZE) for s in sites)
            ]
            for split in ("validation", "test")
        }

    def extract(self, images):
        return [extract(images.images) for extract in self.describers]

    def __call__(self, pool):
        """The distance to the test images, and the test AUC of the linear classifier that validates best."""
        features, scores = self.extract(pool), []
        labels = np.concatenate([labels for labels, _ in self.real["test"]])
        held_out = np.concatenate([found[0] for _, found in self.real["test"]])
        distance = np.mean(
            [feature_distance(features[0][pool.labels == k], held_out[labels == k]) for k in (0, 1)]
        )
        for at in range(len(BACKBONES)):
            for alpha in (10, 0.1):
                probe = LogisticRegression(alpha=alpha, max_iter=500)
                probe.fit(normalize(features[at]), pool.labels)
                scores.append(
                    [
                        np.mean(
                            [
                                roc_auc_score(y, probe.decision_function(normalize(x[at])))
                                for y, x in self.real[split]
                            ]
                        )
                        for split in ("validation", "test")
                    ]
                )
        return f"{distance:.2f}", f"{max(scores)[1]:.3f}"


def main(out, given):
    folders = prepare_sites(given, STUDY, out, id, id)
    sites = [open_site_data(folder, classes=STUDY.classes, split=STUDY.split) for folder in folders.values()]
    judge, real = Judge(sites), ImageSet.join([site.images("train", size=SIZE) for site in sites])
    noise = np.random.default_rng(0).integers(0, 256, (40, SIZE, SIZE), np.uint8)
    rows = [["Real training images", "", "", *judge(real)]]
    rows.append(["Noise", "", "", *judge(ImageSet.synthetic({"images": noise, "labels": np.arange(40) % 2}))])
    for kind in ("dit", "dcgan"):
        for source in ("sites", "federated", "pooled"):
            pool, generated, copies = make_pool(kind, source, folders, out / f"{kind}-{source}")
            Image.fromarray(sample_sheet(vars(pool))).save(out / f"{kind}-{source}.png")
            rows.append(
                [
                    f"{kind}, {source}",
                    f"{copies / generated:.1%}",
                    f"{1 - len(pool) / generated:.1%}",
                    *judge(pool),
                ]
            )
            print(rows[-1], file=sys.stderr)
    heads = ["Images", "Copies", "Screened out", "Distance", "AUC"]
    print(tabulate(rows, heads, "github", disable_numparse=True))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), parse_sites(sys.argv[2:]))
