"""From a site's real images to screened synthetic ones."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from fedward.config.study import Split, StudyConfig
from fedward.images import ImageSet
from fedward.intake.site_data import SiteData
from fedward.metrics.feature_distances import complexity_score
from fedward.protocol.faults import Reason
from fedward.protocol.messages import Screening
from fedward.sampling import derive_seed, subsample
from fedward.storage import packing
from fedward.storage.packing import Arrays, digest
from fedward.synthetic.copies import CopyTest
from fedward.synthetic.generators import ImageGenerator
from fedward.synthetic.screened_batch import ScreenedBatch
from fedward.synthetic.screening import FeatureExtractor, screen

# With fewer, a generator can only portray individuals, whatever the site's policy allows.
MIN_PATIENTS = 3
MAX_SCORED_IMAGES = 1000


def generator_images(data: SiteData, study: StudyConfig, *, min_patients: int) -> ImageSet:
    """What a generator may learn from: no test image, none that seems to carry text, no class of few patients."""
    config = study.synthetic.generator
    splits: list[Split] = ["train", "validation"] if config.use_validation else ["train"]
    real = ImageSet.join(
        [
            data.images(split, size=config.image_size).select(~data.seems_to_carry_text(split))
            for split in splits
        ]
    )
    fewest = max(min_patients, MIN_PATIENTS)
    taught = [
        label for label in np.unique(real.labels) if real.select(real.labels == label).patient_count >= fewest
    ]
    return real.select(np.isin(real.labels, taught))


@dataclass
class Synthesis:
    """Generators and their screened samples are kept in `folder`, so studies with the same ones share them."""

    real: ImageSet
    study: StudyConfig
    folder: Path
    device: torch.device

    @cached_property
    def _seed(self) -> int:
        return derive_seed(self.study.seed, "generator", self.real.digest)

    def _path(self, *parts: object, suffix: str) -> Path:
        name = repr(
            (
                self._seed,
                self.study.classes,
                self.study.synthetic.generator.model_dump_json(),
                self.study.network.mirror_test,
                *parts,
            )
        )
        return self.folder / f"{hashlib.sha256(name.encode()).hexdigest()[:24]}.{suffix}"

    def _generator(self, weights: Arrays) -> ImageGenerator:
        """With the given federated weights, or else trained here."""
        config, class_count = self.study.synthetic.generator, len(self.study.classes)
        generator = ImageGenerator(
            self.real,
            config,
            class_count=class_count,
            seed=self._seed,
            device=self.device,
            mirrored=self.study.network.mirror_test,
        )
        if weights:
            generator.load(weights)
        else:
            generator.fit(self._path(suffix="checkpoint"))
        return generator

    def federated_round(self, weights: Arrays, round_index: int) -> Arrays:
        generator = self._generator(weights)
        generator.fit_round(round_index)
        return generator.weights()

    def complexity(self, extract: FeatureExtractor, *, features: str) -> float | None:
        """From as many samples of each class as there are real images."""
        if not len(self.real):
            return None

        def score() -> packing.Stored:
            generator = self._generator({})
            real = self.real.select(subsample(MAX_SCORED_IMAGES, of=len(self.real)))
            counts = enumerate(np.bincount(real.labels).tolist())
            samples = np.concatenate([generator.sample(label, count) for label, count in counts if count])
            return packing.Stored(
                arrays={"score": np.array(complexity_score(extract(samples), extract(real.images)))}
            )

        path = self._path(features, self.study.synthetic.screen.image_size, suffix="score")
        return round(float(packing.load_or_make(path, packing.Stored, score).arrays["score"]), 4)

    def screened(
        self, per_class: int, weights: Arrays, extract: FeatureExtractor, *, features: str
    ) -> ScreenedBatch:
        """`features` names the weights behind `describe`."""
        if not len(self.real):
            return self.nothing(Reason.FEW_PATIENTS)
        path = self._path(
            per_class,
            digest(weights),
            features,
            self.study.synthetic.screen.model_dump_json(),
            suffix="samples",
        )
        return packing.load_or_make(
            path, ScreenedBatch, lambda: self._screen(self._generator(weights), per_class, extract)
        )

    def nothing(self, reason: Reason) -> ScreenedBatch:
        withheld = dict.fromkeys(range(len(self.study.classes)), reason)
        arrays = {"images": self.real.images[:0], "labels": self.real.labels[:0]}
        return ScreenedBatch(screening=Screening(withheld=withheld), threshold=0, arrays=arrays)

    def _screen(self, generator: ImageGenerator, per_class: int, extract: FeatureExtractor) -> ScreenedBatch:
        real, test = self.real, CopyTest(self.real.images, self.real.groups)
        withheld = {
            label: Reason.FEW_PATIENTS for label in range(len(self.study.classes)) if label not in real.labels
        }
        parts: list[dict[str, NDArray]] = []
        copies, distances = 0, []
        for label in np.unique(real.labels).tolist():
            samples = generator.sample(label, per_class)
            verdict = screen(
                samples, real.images[real.labels == label], test, extract, self.study.synthetic.screen
            )
            kept, matches = verdict.kept, verdict.matches
            parts.append(
                {
                    "images": samples[kept],
                    "labels": np.full(len(kept), label),
                    "nearest": real.images[matches.nearest[kept]],
                    "scores": matches.score[kept],
                }
            )
            copies += int(matches.is_copy.sum())
            distances += [] if verdict.distance is None else [round(verdict.distance, 3)]
            withheld |= {label: verdict.reason} if verdict.reason else {}
        screening = Screening(
            generated=per_class * len(parts),
            copies=copies,
            distance=max(distances, default=None),
            withheld=withheld,
        )
        arrays = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        return ScreenedBatch(screening=screening, threshold=test.threshold, arrays=arrays)
