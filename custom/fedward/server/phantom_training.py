"""The server trains the head on phantoms before round one, and keeps that work for later studies.

To limit the harm that phantoms can do, they never change the backbone, they never share a batch with real images,
and each of the server's later steps is small and comes before the sites' training.
"""

import hashlib
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedward import __version__
from fedward.classifier import probe
from fedward.classifier.devices import has_bfloat16
from fedward.classifier.features import Batch, FeatureSource, FrozenFeatures, feature_source
from fedward.classifier.heads import MassHead
from fedward.classifier.network import Classifier, presence_from_lead
from fedward.classifier.schedule import cosine_factor
from fedward.classifier.train import server_batches, train
from fedward.config.recipe import NetworkConfig, TrainingConfig
from fedward.config.study import PHANTOM_CLASSES, StudyConfig
from fedward.config.synthetic import PhantomConfig
from fedward.images import ImageSet
from fedward.protocol.progress import Progress, ProgressCallback
from fedward.sampling import derive_seed
from fedward.storage import packing
from fedward.storage.array_cache import ArrayCache
from fedward.storage.packing import Arrays, Stored, digest, under_prefix, with_prefix
from fedward.synthetic.phantom.drawing import SIMULATOR_VERSION
from fedward.synthetic.phantom.network_input import draw_pool

PRETRAINING = TrainingConfig(batch_size=32, augment="none")
# So many of the phantoms are kept for the step before each round. Each passes through every member's backbone.
STEP_POOL_SIZE = 64
# How far a phantom's features are shifted, in differences between two other phantoms, and the share of them dropped.
STYLE_SHIFT, CHANNEL_DROPOUT = 2.5, 0.4


class PhantomTraining(Stored):
    """`arrays` hold the `head` for benign against malignant, and the `pool` for the later steps."""

    count: int
    steps: int

    @property
    def pool(self) -> Arrays:
        return under_prefix("pool", self.arrays)


class RestyledFeatures(FrozenFeatures):
    """Features that change at each use as another scanner would change them, so that the head relies on no one look."""

    def for_training(self, batch: Batch, augment: str) -> tuple[Tensor, Tensor]:
        features, masks = super().for_training(batch, augment)
        style = features.mean(dim=1, keepdim=True)  # (B, 1, C)
        features = features + STYLE_SHIFT * (style.roll(1, dims=0) - style.roll(2, dims=0))
        return features * functional.dropout(torch.ones_like(style), CHANNEL_DROPOUT), masks


def cache_folder() -> Path:
    """Nothing in it comes from a patient, so all of a user's studies share it."""
    return Path(os.environ.get("FEDWARD_CACHE") or "~/.cache/fedward").expanduser() / "phantoms"


def train_on_phantoms(
    network: Classifier, config: PhantomConfig, report: ProgressCallback
) -> PhantomTraining:
    """From the cache, if an earlier study had the same backbone and settings."""
    backbone = {
        name: value.cpu().numpy()
        for name, value in network.state_dict().items()
        if name.startswith("backbone.")
    }
    settings = network.config.lead().model_copy(update={"train_blocks": 0, "mirror_test": True})
    device = network.mean.device
    about = (
        digest(backbone),
        dict(settings),
        dict(config),
        __version__,
        SIMULATOR_VERSION,
        STEP_POOL_SIZE,
        device.type,
        has_bfloat16(device),
    )
    key = hashlib.sha256(repr(about).encode()).hexdigest()[:32]
    path = cache_folder() / f"{key}.checkpoint"
    with suppress(OSError):  # a server whose home cannot be used only loses time
        if found := packing.load(path, PhantomTraining):
            return found
    arrays = _pretrain(_head_on(backbone, settings, config.seed).to(device), settings, config, report)
    trained = PhantomTraining(count=config.count, steps=config.steps, arrays=arrays)
    with suppress(OSError):
        packing.save(path, trained)
    return trained


def _head_on(backbone: Arrays, settings: NetworkConfig, seed: int) -> Classifier:
    """A new head on the frozen backbone. A probe is made from a mass head."""
    torch.manual_seed(derive_seed("phantom head", seed))
    model = Classifier(
        settings.model_copy(update={"head": "mass"}) if settings.head == "probe" else settings, 2
    )
    model.load(backbone)
    return model


def _pretrain(
    model: Classifier, settings: NetworkConfig, config: PhantomConfig, report: ProgressCallback
) -> Arrays:
    report(Progress(stage="Drawing phantoms"))
    pool = draw_pool(config.count, seed=config.seed, network=settings, device=model.mean.device)
    report(Progress(stage="Training on phantoms"))
    source = RestyledFeatures(ImageSet.synthetic(pool), model.eval(), None, bf16=True)
    rates = [
        PRETRAINING.learning_rate * cosine_factor((step + 0.5) / config.steps, PRETRAINING.warmup)
        for step in range(config.steps)
    ]
    batches = server_batches([source], config.steps * PRETRAINING.batch_size, PRETRAINING)
    train(model, batches, rates, PRETRAINING, seed=derive_seed("phantom training", config.seed))
    head = model.weights(trained=True)
    if settings.head == "probe" and isinstance(model.head, MassHead):
        with torch.no_grad():
            vectors = torch.cat(
                [model.head.vectors(features)[0].cpu() for features in source.for_validation()]
            )
        finder = {name.replace("head.", "head.finder."): value for name, value in head.items()}
        head = finder | probe.fit_to_phantoms(vectors, torch.from_numpy(head["head.classify.weight"][0]))
    return with_prefix("head", head) | with_prefix(
        "pool", {name: it[:STEP_POOL_SIZE] for name, it in pool.items()}
    )


def head_weights(trained: PhantomTraining, study: StudyConfig) -> Arrays:
    """For the study's classes, in its order. A class that phantoms lack starts from nothing."""
    head = under_prefix("head", trained.arrays)
    benign, malignant = _positions(study)
    rows = np.zeros((len(study.classes), 1), np.float32)
    rows[benign], rows[malignant] = -0.5, 0.5
    if len(rows) == 2:  # one output, for the second class against the first
        rows = rows[1:] - rows[:1]
    head |= {
        "head.classify.weight": rows * head["head.classify.weight"],
        "head.classify.bias": rows[:, 0] * head["head.classify.bias"],
    }
    return presence_from_lead(head) if study.network.scores_presence else head


def step_features(
    trained: PhantomTraining, study: StudyConfig, network: Classifier, cache: ArrayCache
) -> FeatureSource:
    images = ImageSet.synthetic(trained.pool)
    return feature_source(
        replace(images, labels=np.array(_positions(study))[images.labels]), network, cache, bf16=True
    )


def _positions(study: StudyConfig) -> list[int]:
    return [[name.casefold() for name in study.classes].index(name) for name in PHANTOM_CLASSES]
