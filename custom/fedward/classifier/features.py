"""What the head sees of a set of images. Under a frozen backbone that is computed once, and otherwise at each step.

`feature_source` is the one place that decides between the two.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from fedward.classifier import devices
from fedward.classifier.augment import AUGMENTATIONS
from fedward.classifier.encoder import Encoder, embedding
from fedward.classifier.network import Classifier
from fedward.classifier.placement import to_device
from fedward.config.recipe import NetworkConfig, TrainingConfig
from fedward.images import ImageSet
from fedward.sampling import derive_seed
from fedward.storage.array_cache import ArrayCache
from fedward.storage.packing import Arrays, digest

INFERENCE_BATCH = 16
# A set's images, masks and features each stay on a GPU up to this size. Larger ones are sent batch by batch.
MAX_RESIDENT_BYTES = 2**29
# Views of so many images in all stay in memory, about 1 GB by default. Others come from the cache at each use.
MAX_HELD_IMAGES = 8000
# Rows of one or more sets, all under the same model.
Batch = Sequence[tuple["FeatureSource", Tensor]]


def feature_source(
    images: ImageSet, model: Classifier, cache: ArrayCache | None = None, *, bf16: bool = False
) -> FeatureSource:
    """`bf16` is for images that are only trained on."""
    if model.config.train_blocks == 0:
        return FrozenFeatures(images, model, cache, bf16=bf16)
    return FineTunedFeatures(images, model, cache, bf16=bf16)


class FeatureSource(ABC):
    def __init__(self, images: ImageSet, model: Classifier, cache: ArrayCache | None, *, bf16: bool) -> None:
        self.images, self._model, self.cache = images, model, cache
        self.bf16 = bf16 and model.config.mixed_precision and devices.has_bfloat16(model.mean.device)
        # What the ensemble's members have made of these images, under the digest of the lead that guided them.
        self.guided: dict[str, Any] = {}

    def __len__(self) -> int:
        return len(self.images)

    @abstractmethod
    def for_epoch(self, config: TrainingConfig, round_index: int, epoch: int) -> FeatureSource:
        """What to train on in that epoch."""

    @abstractmethod
    def for_training(self, batch: Batch, augment: str) -> tuple[Tensor, Tensor]:
        """The batch's features, and the masks (B, 1, s, s) that go with them."""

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
        return self.encoded(self._model, rows, mirrored=mirrored)

    def encoded(self, encoder: Encoder, rows: Tensor, *, mirrored: bool = False) -> Tensor:
        """The features that the lead or a member's backbone gives. Those of a frozen one are kept on disk."""
        device, config = encoder.mean.device, encoder.config

        def compute(images: NDArray[np.uint8]) -> Tensor:
            return encoder.features(
                to_device(torch.from_numpy(images[:, None].copy()), device) / 255, bf16=self.bf16
            )

        images = self.images.images[rows.numpy()][..., :: -1 if mirrored else 1]
        if self.cache is None or config.train_blocks:
            return compute(images)
        folder = self.cache.folder
        if encoder is not self._model:
            folder /= f"{config.backbone}-{config.image_size}-{config.blocks}-{config.omit_stages}"
        # Another fold may test these images, and must not find bfloat16 features.
        cache = ArrayCache(folder / "bf16" if self.bf16 else folder)
        return to_device(
            torch.from_numpy(cache.map(lambda missing: compute(missing).cpu().numpy(), images)), device
        )

    def vectors(self, summarise: Callable[[Tensor], Tensor]) -> NDArray[np.float32]:
        """A vector (N, D) for each image, made from its features."""
        self._model.eval()
        return torch.cat(
            [summarise(self.features(rows)).to("cpu", copy=True) for rows in self.batches()]
        ).numpy()

    def batches(self) -> tuple[Tensor, ...]:
        return torch.arange(len(self)).split(INFERENCE_BATCH)

    def pictures(self, rows: Tensor) -> Tensor:
        """(B, 2, S, S) in [0, 1] on the model's device, at the lead's size: each image, and its mask or zeros."""
        images, masks = self._resident
        chosen = self._rows_of(images, rows)
        return self._as_input(
            torch.cat([chosen, 0 * chosen if masks is None else self._rows_of(masks, rows)], dim=1)
        )

    def pixels(self, rows: Tensor) -> Tensor:
        """(B, 1, S, S) in [0, 1] on the model's device, at the set's own size."""
        return self._rows_of(self._resident[0], rows) / 255

    @cached_property
    def _resident(self) -> tuple[Tensor, Tensor | None]:
        def placed(planes: NDArray[np.uint8]) -> Tensor:
            tensor = torch.from_numpy(np.require(planes, requirements=["C", "W"]))[:, None]
            return (
                to_device(tensor, self._model.mean.device) if planes.nbytes < MAX_RESIDENT_BYTES else tensor
            )

        return placed(self.images.images), None if self.images.masks is None else placed(self.images.masks)

    def _rows_of(self, whole: Tensor, rows: Tensor) -> Tensor:
        return to_device(whole[to_device(rows, whole.device)], self._model.mean.device)

    def _as_input(self, planes: Tensor) -> Tensor:
        pictures, size = planes / 255, self._model.config.image_size
        # The pool keeps its generator's size, and an ensemble's images are larger.
        if pictures.shape[-1] != size:
            pictures = functional.interpolate(pictures, (size, size), mode="bilinear", antialias=True)
        return pictures

    def has_mask(self, rows: Tensor) -> Tensor:
        if self.images.has_mask is None:
            return torch.zeros(len(rows), dtype=torch.bool)
        return torch.from_numpy(self.images.has_mask[rows.numpy()])


class FrozenFeatures(FeatureSource):
    """Each image has a few fixed augmented views, so that their features can be cached too."""

    def __init__(self, images: ImageSet, model: Classifier, cache: ArrayCache | None, *, bf16: bool) -> None:
        super().__init__(images, model, cache, bf16=bf16)
        self._held: tuple[Tensor, Tensor] | None = None
        self._views: dict[int, FrozenFeatures] = {}

    def for_epoch(self, config: TrainingConfig, round_index: int, epoch: int) -> FeatureSource:
        return self.view(view_index(config, round_index, epoch), config.augment)

    def view(self, index: int, augment: str) -> FrozenFeatures:
        """Each image augmented once, by its own pixels and `index` alone. View 0 is the images themselves."""
        if not index:
            return self
        if index not in self._views:
            if (len(self._views) + 1) * len(self) > MAX_HELD_IMAGES and self._views:
                self._views.popitem()
            size = self._model.config.image_size
            planes = np.empty((2, len(self), size, size), np.uint8)
            with torch.random.fork_rng(devices=[]):
                for row, image in enumerate(self.images.images):
                    torch.default_generator.manual_seed(derive_seed("view", index, digest({"image": image})))
                    changed = AUGMENTATIONS[augment](self.pictures(torch.tensor([row])).cpu())
                    planes[:, row] = (changed[0] * 255).round().byte().numpy()
            images = replace(
                self.images, images=planes[0], masks=None if self.images.masks is None else planes[1]
            )
            self._views[index] = FrozenFeatures(images, self._model, self.cache, bf16=True)
        return self._views[index]

    def for_training(self, batch: Batch, augment: str) -> tuple[Tensor, Tensor]:
        features, masks = zip(
            *(cast(FrozenFeatures, source)._held_rows(rows) for source, rows in batch), strict=True
        )
        return (features[0], masks[0]) if len(batch) == 1 else (torch.cat(features), torch.cat(masks))

    def for_validation(self) -> Iterator[Tensor]:
        return (self._held_rows(rows)[0] for rows in self.batches())

    def with_embedding(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        features = self.features(rows)
        return features, embedding(features)

    def _held_rows(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """From memory, where the features are held at half precision, and the masks as each patch's share of lesion."""
        if self._held is None:
            # All at once and in order, because a batch's make-up moves the last bits of its results.
            features = torch.cat([self.features(batch).half().cpu() for batch in self.batches()])
            side = math.isqrt(features.shape[1] - 1)
            masks = [
                functional.adaptive_avg_pool2d(self.pictures(batch)[:, 1:], side) for batch in self.batches()
            ]
            fits = features.nbytes < MAX_RESIDENT_BYTES
            self._held = to_device(features, self._model.mean.device) if fits else features, torch.cat(masks)
        return self._rows_of(self._held[0], rows).float(), self._rows_of(self._held[1], rows)


class FineTunedFeatures(FeatureSource):
    """Each batch is augmented anew, and goes through the backbone."""

    def __init__(self, images: ImageSet, model: Classifier, cache: ArrayCache | None, *, bf16: bool) -> None:
        super().__init__(images, model, cache, bf16=bf16)
        self._trunks: list[Tensor] = []

    def for_epoch(self, config: TrainingConfig, round_index: int, epoch: int) -> FeatureSource:
        return self

    def for_training(self, batch: Batch, augment: str) -> tuple[Tensor, Tensor]:
        pictures = AUGMENTATIONS[augment](torch.cat([source.pictures(rows) for source, rows in batch]))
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


def training_batch(batch: Batch, augment: str) -> tuple[Tensor, Tensor, Tensor]:
    """Features, masks, and which images have one. The last stays on the CPU, where reading it needs no wait."""
    batch = [(source, rows) for source, rows in batch if len(rows)]
    features, masks = batch[0][0].for_training(batch, augment)
    return features, masks, torch.cat([source.has_mask(rows) for source, rows in batch])


def labels_of(batch: Batch, device: torch.device) -> Tensor:
    return to_device(
        torch.cat([torch.from_numpy(source.images.labels[rows.numpy()]) for source, rows in batch]), device
    )


def feature_extractor(
    network: NetworkConfig, weights: Arrays, device: torch.device
) -> Callable[[NDArray[np.uint8]], NDArray[np.float32]]:
    """From images (N, S, S) to the summary (N, C) that a pretrained network gives each."""
    model = Classifier(network, 2).to(device)
    model.load(weights)
    return lambda images: feature_source(ImageSet.unlabelled(images), model).vectors(
        lambda features: features[:, 0]
    )
