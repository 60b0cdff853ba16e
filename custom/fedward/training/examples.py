"""An ImageSet as batches for one classifier, with a frozen backbone's features computed once."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from fedward.core.array_cache import ArrayCache
from fedward.core.imageset import ImageSet
from fedward.core.packing import Arrays, digest
from fedward.core.seeds import derive_seed
from fedward.core.study import NetworkConfig
from fedward.nets import precision
from fedward.nets.classifier import Classifier
from fedward.training.augment import AUGMENTATIONS

INFERENCE_BATCH = 16
# Views of so many images in all stay in memory, about 1 GB by default. Others come from the cache at each use.
MAX_HELD_IMAGES = 8000


class Examples:
    """`cache` is for a backbone that never trains. `rough` is for images that are only trained on."""

    def __init__(
        self, images: ImageSet, model: Classifier, cache: ArrayCache | None = None, *, rough: bool = False
    ) -> None:
        self.images, self._model = images, model
        self._rough = rough and model.config.mixed_precision and precision.has_bfloat16(model.mean.device)
        self._cache = cache if model.config.train_blocks == 0 else None
        self._held: Tensor | None = None
        self._trunks: list[Tensor] = []
        self._views: dict[int, Examples] = {}

    def __len__(self) -> int:
        return len(self.images)

    def view(self, index: int, augment: str) -> "Examples":
        """Each image augmented once, by its own pixels and `index` alone, so that its features can be cached."""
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
            self._views[index] = Examples(images, self._model, self._cache, rough=True)
        return self._views[index]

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

    @torch.no_grad()
    @precision.full_float32()
    def features(self, rows: Tensor, *, mirrored: bool = False) -> Tensor:
        """Of the unchanged images, or of their mirror images."""
        images = self.images.images[rows.numpy()][..., :: -1 if mirrored else 1]

        def compute(images: NDArray[np.uint8]) -> Tensor:
            return self._model.features(self._as_input(images[:, None]), rough=self._rough)

        if self._cache is None:
            return compute(images)
        # Another fold may test these images, and must not find bfloat16 features.
        cache = ArrayCache(self._cache.folder / "rough") if self._rough else self._cache
        found = cache.map(lambda missing: compute(missing).cpu().numpy(), images)
        return torch.from_numpy(found).to(self._model.mean.device)

    def frozen_features(self, rows: Tensor) -> Tensor:
        """The same under a backbone that never trains, held in memory at half precision."""
        if self._held is None:
            # All at once and in order, because a batch's make-up moves the last bits of its results.
            self._held = torch.cat([self.features(batch).half().cpu() for batch in self.batches()])
        return self._held[rows].to(self._model.mean.device).float()

    @torch.no_grad()
    def features_each_round(self) -> Iterator[Tensor]:
        """Batch by batch, with the work of the frozen layers done only the first time."""
        model = self._model
        pictures = (self.pictures(rows)[:, :1] for rows in self.batches())
        if model.config.train_blocks == 0:
            yield from map(self.frozen_features, self.batches())
        elif model.trunk_depth:
            self._trunks = self._trunks or [model.trunk(batch).cpu() for batch in pictures]
            yield from (model.features_from_trunk(tokens.to(model.mean.device)) for tokens in self._trunks)
        else:
            yield from (model.features(batch, rough=True) for batch in pictures)

    def described(self, describe: Callable[[Tensor], Tensor]) -> NDArray[np.float32]:
        """A vector (N, D) for each image, made from its features."""
        self._model.eval()
        return torch.cat(
            [describe(self.features(rows)).to("cpu", copy=True) for rows in self.batches()]
        ).numpy()


def describer(
    network: NetworkConfig, weights: Arrays, device: torch.device
) -> Callable[[NDArray[np.uint8]], NDArray[np.float32]]:
    """From images (N, S, S) to the summary (N, C) that a pretrained network gives each."""
    model = Classifier(network, 2).to(device)
    model.load(weights)

    def describe(images: NDArray[np.uint8]) -> NDArray[np.float32]:
        unlabelled = ImageSet.synthetic({"images": images, "labels": np.zeros(len(images), np.int64)})
        return Examples(unlabelled, model).described(lambda features: features[:, 0])

    return describe


def training_batch(
    model: Classifier, parts: list[tuple[Examples, Tensor]], augment: str
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Features, labels, masks and which images have one, for the given rows of one or more sets."""
    parts = [(examples, rows) for examples, rows in parts if len(rows)]
    pictures = torch.cat([examples.pictures(rows) for examples, rows in parts])
    if model.config.train_blocks == 0:  # augmented only through Examples.view
        features = torch.cat([examples.frozen_features(rows) for examples, rows in parts])
    else:
        pictures = AUGMENTATIONS[augment](pictures)
        features = model.features(pictures[:, :1], rough=True)
    labels = torch.cat([torch.from_numpy(examples.images.labels[rows.numpy()]) for examples, rows in parts])
    has_mask = torch.cat([examples.has_mask(rows) for examples, rows in parts])
    return features, labels.to(features.device), pictures[:, 1:], has_mask.to(features.device)
