"""An ImageSet as batches for one classifier, with a frozen backbone's features computed once."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedward.core.imageset import ImageSet
from fedward.nets.classifier import Classifier
from fedward.training.augment import AUGMENTATIONS

INFERENCE_BATCH = 16


class Examples:
    def __init__(self, images: ImageSet, model: Classifier) -> None:
        self.images, self._model = images, model
        self._cached: Tensor | None = None

    def __len__(self) -> int:
        return len(self.images)

    def pictures(self, rows: Tensor) -> Tensor:
        """(B, 2, S, S) in [0, 1] on the model's device: each image, and its mask or zeros."""
        images = self.images.images[rows.numpy()]
        masks = np.zeros_like(images) if self.images.masks is None else self.images.masks[rows.numpy()]
        pictures = torch.from_numpy(np.stack([images, masks], axis=1)).to(self._model.mean.device) / 255
        size = self._model.config.image_size
        if pictures.shape[-1] != size:  # the pool keeps its generator's size
            pictures = functional.interpolate(pictures, (size, size), mode="bilinear", antialias=True)
        return pictures

    def has_mask(self, rows: Tensor) -> Tensor:
        if self.images.has_mask is None:
            return torch.zeros(len(rows), dtype=torch.bool)
        return torch.from_numpy(self.images.has_mask[rows.numpy()])

    def frozen_features(self, rows: Tensor) -> Tensor:
        """The features of unchanged images under a backbone that never trains."""
        if self._cached is None:
            # All at once and in order, because a batch's make-up moves the last bits of its results.
            with torch.no_grad():
                batches = torch.arange(len(self)).split(INFERENCE_BATCH)
                found = (self._model.features(self.pictures(batch)[:, :1]) for batch in batches)
                self._cached = torch.cat([features.half().cpu() for features in found])
        return self._cached[rows].to(self._model.mean.device).float()


def training_batch(
    model: Classifier, parts: list[tuple[Examples, Tensor]], augment: str
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Features, labels, masks and which images have one, for the given rows of one or more sets."""
    parts = [(examples, rows) for examples, rows in parts if len(rows)]
    pictures = AUGMENTATIONS[augment](torch.cat([examples.pictures(rows) for examples, rows in parts]))
    if model.config.train_blocks == 0 and augment == "none":
        features = torch.cat([examples.frozen_features(rows) for examples, rows in parts])
    else:
        features = model.features(pictures[:, :1])
    labels = torch.cat([torch.from_numpy(examples.images.labels[rows.numpy()]) for examples, rows in parts])
    has_mask = torch.cat([examples.has_mask(rows) for examples, rows in parts])
    return features, labels.to(features.device), pictures[:, 1:], has_mask.to(features.device)
