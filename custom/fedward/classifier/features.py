"""What the head sees of a set of images. Under a frozen backbone that is computed once, and otherwise at each step.

`feature_source` is the one place that decides between the two.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from fedward.classifier import devices
from fedward.classifier.augment import AUGMENTATIONS
from fedward.classifier.network import Classifier, embedding
from fedward.config.recipe import NetworkConfig, TrainingConfig
from fedward.images import ImageSet
from fedward.sampling import derive_seed
from fedward.storage.array_cache import ArrayCache
from fedward.storage.packing import Arrays, digest

INFERENCE_BATCH = 16
# Views of so many images in all stay in memory, about 1 GB by default. Others come from the cache at each use.
MAX_HELD_IMAGES = 8000
# Rows of one or more sets, all under the same model.
Batch = Sequence[tuple["FeatureSource", Tensor]]


def feature_source(
    images: ImageSet, model: Classifier, cache: ArrayCache | None = None, *, bf16: bool = False
) -> "FeatureSource":
    """`bf16` is for images that are only trained on."""
    if model.config.train_blocks == 0:
        return FrozenFeatures(images, model, cache, bf16=bf16)
    return FineTunedFeatures(images, model)


class FeatureSource(ABC):
    def __init__(self, images: ImageSet, model: Classifier) -> None:
        self.images, self._model = images, model

    def __len__(self) -> int:
        return len(self.images)

    @abstractmethod
    def for_epoch(self, config: TrainingConfig, round_index: int, epoch: int) -> "FeatureSource":
        """What to train on in that epoch."""

    @abstractmethod
    def for_training(self, batch: Batch, pictures: Tensor, augment: str) -> tuple[Tensor, Tensor]:
        """The batch's features, and the masks that go with them."""

    @abstractmethod
    def for_validation(self) -> Iterator[Tensor]:
        """Batch by batch, as quickly as they can be had."""

    @abstractmethod
    def with_embedding(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The features that the finished model would compute, and each image's embedding."""

    @torch.no_grad()
    @devices.full_float32()
    def features(self, rows: Tensor, *, mirrored: bool = False) -> Tensor:
        """Of the unchanged images, or of their mirror images."""
        return self._features_of(self.images.images[rows.numpy()][..., :: -1 if mirrored else 1])

    def _features_of(self, images: NDArray[np.uint8]) -> Tensor:
        return self._model.features(self._as_input(images[:, None]))

    def vectors(self, summarise: Callable[[Tensor], Tensor]) -> NDArray[np.float32]:
        """A vector (N, D) for each image, made from its features."""
        self._model.eval()
        return torch.cat(
            [summarise(self.features(rows)).to("cpu", copy=True) for rows in self.batches()]
        ).numpy()

    def batches(self) -> tuple[Tensor, ...]:
        return torch.arange(len(self)).split(INFERENCE_BATCH)

    def pictures(self, rows: Tensor) -> Tensor:
        """(B, 2, S, S) in [0, 1] on the model's device: each image, and its mask or zeros."""
        images = self.images.images[rows.numpy()]
        masks = np.zeros_like(images) if self.images.masks is None else self.images.masks[rows.numpy()]
        return self._as_input(np.stack([images, masks], axis=1))

    def _as_input(self, planes: NDArray[np.uint8]) -> Tensor:
        pictures = torch.from_numpy(planes.copy()).to(self._model.mean.device) / 255
        size = self._model.config.image_size
        if pictures.shape[-1] != size:  # the pool keeps its generator's size
            pictures = functional.interpolate(pictures, (size, size), mode="bilinear", antialias=True)
        return pictures

    def has_mask(self, rows: Tensor) -> Tensor:
        if self.images.has_mask is None:
            return torch.zeros(len(rows), dtype=torch.bool)
        return torch.from_numpy(self.images.has_mask[rows.numpy()])


class FrozenFeatures(FeatureSource):
    """Each image has a few fixed augmented views, so that their features can be cached too."""

    def __init__(self, images: ImageSet, model: Classifier, cache: ArrayCache | None, *, bf16: bool) -> None:
        super().__init__(images, model)
        self._bf16 = bf16 and model.config.mixed_precision and devices.has_bfloat16(model.mean.device)
        self._cache = cache
        self._held: Tensor | None = None
        self._views: dict[int, FrozenFeatures] = {}

    def for_epoch(self, config: TrainingConfig, round_index: int, epoch: int) -> FeatureSource:
        return self.view(view_index(config, round_index, epoch), config.augment)

    def view(self, index: int, augment: str) -> "FrozenFeatures":
        """Each image augmented once, by its own pixels and `index` alone. View 0 is the images themselves."""
        if not index:
            return self
        if index not in self._views:
            if (len(self._views) + 1) * len(self) > MAX_HELD_IMAGES and self._views:
                self._views.popitem()
            planes = np.empty((2, *self.images.images.shape), np.uint8)
            with torch.random.fork_rng(devices=[]):
                for row, image in enumerate(self.images.images):
                    torch.default_generator.manual_seed(derive_seed("view", index, digest({"image": image})))
                    changed = AUGMENTATIONS[augment](self.pictures(torch.tensor([row])).cpu())
                    planes[:, row] = (changed[0] * 255).round().byte().numpy()
            images = replace(
                self.images, images=planes[0], masks=None if self.images.masks is None else planes[1]
            )
            self._views[index] = FrozenFeatures(images, self._model, self._cache, bf16=True)
        return self._views[index]

    def for_training(self, batch: Batch, pictures: Tensor, augment: str) -> tuple[Tensor, Tensor]:
        return torch.cat(
            [cast(FrozenFeatures, source)._held_features(rows) for source, rows in batch]
        ), pictures[:, 1:]

    def for_validation(self) -> Iterator[Tensor]:
        return map(self._held_features, self.batches())

    def with_embedding(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        features = self.features(rows)
        return features, embedding(features)

    def _features_of(self, images: NDArray[np.uint8]) -> Tensor:
        def compute(images: NDArray[np.uint8]) -> Tensor:
            return self._model.features(self._as_input(images[:, None]), bf16=self._bf16)

        if self._cache is None:
            return compute(images)
        # Another fold may test these images, and must not find bfloat16 features.
        cache = ArrayCache(self._cache.folder / "bf16") if self._bf16 else self._cache
        found = cache.map(lambda missing: compute(missing).cpu().numpy(), images)
        return torch.from_numpy(found).to(self._model.mean.device)

    def _held_features(self, rows: Tensor) -> Tensor:
        """From memory, where they are held at half precision."""
        if self._held is None:
            # All at once and in order, because a batch's make-up moves the last bits of its results.
            self._held = torch.cat([self.features(batch).half().cpu() for batch in self.batches()])
        return self._held[rows].to(self._model.mean.device).float()


class FineTunedFeatures(FeatureSource):
    """Each batch is augmented anew, and goes through the backbone."""

    def __init__(self, images: ImageSet, model: Classifier) -> None:
        super().__init__(images, model)
        self._trunks: list[Tensor] = []

    def for_epoch(self, config: TrainingConfig, round_index: int, epoch: int) -> FeatureSource:
        return self

    def for_training(self, batch: Batch, pictures: Tensor, augment: str) -> tuple[Tensor, Tensor]:
        pictures = AUGMENTATIONS[augment](pictures)
        return self._model.features(pictures[:, :1], bf16=True), pictures[:, 1:]

    def for_validation(self) -> Iterator[Tensor]:
        """A transformer's frozen blocks run only the first time."""
        model, pictures = self._model, (self.pictures(rows)[:, :1] for rows in self.batches())
        if not model.trunk_depth:
            return (model.features(batch, bf16=True) for batch in pictures)
        self._trunks = self._trunks or [model.trunk(batch).cpu() for batch in pictures]
        return (model.features_from_trunk(tokens.to(model.mean.device)) for tokens in self._trunks)

    def with_embedding(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return self._model.features_and_embedding(self.pictures(rows)[:, :1])


def view_index(config: TrainingConfig, round_index: int, epoch: int) -> int:
    """Which fixed view an epoch trains on. Each round adds one, which spreads the cost of computing them."""
    return 0 if config.augment == "none" else (round_index + epoch) % min(config.views, round_index + 1)


def training_batch(batch: Batch, augment: str) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Features, labels, masks and which images have one."""
    batch = [(source, rows) for source, rows in batch if len(rows)]
    features, masks = batch[0][0].for_training(
        batch, torch.cat([source.pictures(rows) for source, rows in batch]), augment
    )
    labels = torch.cat([torch.from_numpy(source.images.labels[rows.numpy()]) for source, rows in batch])
    has_mask = torch.cat([source.has_mask(rows) for source, rows in batch])
    return features, labels.to(features.device), masks, has_mask.to(features.device)


def feature_extractor(
    network: NetworkConfig, weights: Arrays, device: torch.device
) -> Callable[[NDArray[np.uint8]], NDArray[np.float32]]:
    """From images (N, S, S) to the summary (N, C) that a pretrained network gives each."""
    model = Classifier(network, 2).to(device)
    model.load(weights)
    return lambda images: feature_source(ImageSet.unlabelled(images), model).vectors(
        lambda features: features[:, 0]
    )
