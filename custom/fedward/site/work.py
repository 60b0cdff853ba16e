"""One study at one site: its data, its network, and the answer to each request."""

import math
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from fedward.core import packing
from fedward.core.faults import Fault, SiteFault
from fedward.core.imageset import ImageSet
from fedward.core.messages import Evaluate, Generate, Samples, Scores, Status, Store, Train, Update
from fedward.core.schedule import site_rates
from fedward.core.seeds import derive_seed
from fedward.core.split import Split
from fedward.core.study import StudyConfig
from fedward.data.dataset import open_site_data
from fedward.metrics.auc import auc, auc_interval
from fedward.nets.classifier import Classifier
from fedward.site.synthesis import generator_images, synthesise
from fedward.training.classifier import predict, site_batches, train
from fedward.training.examples import Examples


class StudyWork:
    """All that it holds in memory can be rebuilt from the site folder, so any request may come first."""

    def __init__(self, name: str, folder: Path, study: StudyConfig, device: torch.device) -> None:
        self.name, self.folder, self.study, self.device = name, folder, study, device
        self.data = open_site_data(folder, classes=study.classes, split=study.split)
        self._received = folder / "received"
        self._frozen: str | None = None
        self._examples: dict[str, Examples] = {}

    def status(self) -> Status:
        stored = sorted(path.stem for path in self._received.glob("*.arrays"))
        count = sum(self.data.counts("train"))
        return Status(cohort=self.data.fingerprint, image_count=count, stored=tuple(stored))

    def store(self, request: Store) -> Status:
        path = self._received / f"{packing.digest(request.arrays)}.arrays"
        packing.save(path, packing.Stored(arrays=request.arrays))
        return self.status()

    def generate(self, request: Generate, *, min_patients: int) -> Samples:
        arrays, generated = synthesise(
            generator_images([self.data], self.study.synthetic.generator),
            self.study,
            per_class=min(request.per_class[self.name], self.study.synthetic.per_class),
            min_patients=min_patients,
            folder=self.folder / "generators",
            device=self.device,
        )
        return Samples(cohort=self.data.fingerprint, generated=generated, arrays=arrays)

    def train(self, request: Train) -> Update:
        study, model = self.study, self._load(request)
        own = self._split("train")
        loss = train(
            model,
            site_batches(own, self._pool(request.pool) if request.pool else None, study),
            site_rates(study, request.round, len(own)),
            study.training,
            seed=derive_seed(study.seed, "train", self.name, request.round),
            mu=study.strategy.mu if study.strategy.algorithm == "fedprox" else 0.0,
        )
        return Update(
            cohort=self.data.fingerprint,
            image_count=len(own),
            loss=loss if math.isfinite(loss) else None,
            arrays=model.weights(trained=True),
        )

    def evaluate(self, request: Evaluate) -> Scores:
        model, examples, final = self._load(request), self._split(request.split), request.split == "test"
        probabilities = predict(model, examples, mirror=final and self.study.network.mirror_test)
        labels, groups = examples.images.labels, examples.images.groups
        return Scores(
            cohort=self.data.fingerprint,
            auc=auc(labels, probabilities),
            auc_interval=auc_interval(labels, probabilities, groups, seed=self.study.seed) if final else None,
            accuracy=float(np.mean(probabilities.argmax(axis=1) == labels)),
            loss=float(-np.log(probabilities[np.arange(len(labels)), labels].clip(min=1e-12)).mean()),
            images=len(labels),
            patients=examples.images.patient_count,
        )

    @cached_property
    def _model(self) -> Classifier:
        return Classifier(self.study.network, len(self.study.classes)).to(self.device)

    def _load(self, request: Train | Evaluate) -> Classifier:
        if request.frozen != self._frozen:
            self._model.load(self._stored(request.frozen))
            self._frozen, self._examples = request.frozen, {}
        self._model.load(request.arrays)
        return self._model

    def _stored(self, digest: str) -> packing.Arrays:
        path = self._received / f"{digest}.arrays"
        stored = packing.load(path, packing.Stored)
        if stored is None:
            path.unlink(missing_ok=True)  # so that the server sends a damaged one again
            raise SiteFault(Fault.NOT_STORED)
        return stored.arrays

    def _split(self, split: Split) -> Examples:
        if split not in self._examples:
            images = self.data.images(split, size=self.study.network.image_size)
            self._examples[split] = Examples(images, self._model)
        return self._examples[split]

    def _pool(self, digest: str) -> Examples:
        if digest not in self._examples:
            self._examples[digest] = Examples(ImageSet.synthetic(self._stored(digest)), self._model)
        return self._examples[digest]
