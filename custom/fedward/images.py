"""Images ready for a network, and the blur that both searches for copies use."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedward.storage.packing import digest


@dataclass(frozen=True)
class ImageSet:
    """N grey images of one size. A set of real images is never sent."""

    images: NDArray[np.uint8]  # (N, S, S)
    labels: NDArray[np.int64]  # (N,), positions in the study's classes
    groups: NDArray[np.int64]  # (N,), equal for one patient and for duplicates
    masks: NDArray[np.uint8] | None = None  # (N, S, S), 255 inside the lesion
    has_mask: NDArray[np.bool_] | None = None  # (N,), None exactly when masks is

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def patient_count(self) -> int:
        return len(np.unique(self.groups))

    def select(self, which: NDArray[np.int64] | NDArray[np.bool_] | slice) -> ImageSet:
        fields = {name: None if value is None else value[which] for name, value in vars(self).items()}
        return ImageSet(**fields)  # type: ignore[arg-type]

    @property
    def digest(self) -> str:
        return digest({name: value for name, value in vars(self).items() if value is not None})

    @staticmethod
    def synthetic(arrays: Mapping[str, NDArray[Any]]) -> ImageSet:
        """From a pool's `images` and `labels`, and its `masks` if it has any."""
        count, masks = len(arrays["labels"]), arrays.get("masks")
        has_mask = None if masks is None else np.ones(count, np.bool_)
        return ImageSet(arrays["images"], arrays["labels"], np.arange(count), masks, has_mask)

    @staticmethod
    def unlabelled(images: NDArray[np.uint8]) -> ImageSet:
        return ImageSet.synthetic({"images": images, "labels": np.zeros(len(images), np.int64)})

    @staticmethod
    def join(parts: Sequence[ImageSet]) -> ImageSet:
        """One set from sets that share no patient."""
        offsets = np.cumsum([0] + [part.groups.max(initial=0) + 1 for part in parts[:-1]])
        return ImageSet(
            images=np.concatenate([part.images for part in parts]),
            labels=np.concatenate([part.labels for part in parts]),
            groups=np.concatenate(
                [part.groups + offset for part, offset in zip(parts, offsets, strict=True)]
            ),
            masks=np.concatenate([np.zeros_like(p.images) if p.masks is None else p.masks for p in parts]),
            has_mask=np.concatenate(
                [np.zeros(len(p), bool) if p.has_mask is None else p.has_mask for p in parts]
            ),
        )


@cache
def blur_matrix(size: int, sigma: float) -> NDArray[np.float32]:
    """M @ image @ M.T is a Gaussian blur. On small images, two products are much quicker than a convolution."""
    from scipy.ndimage import gaussian_filter1d  # prediction never needs it

    return gaussian_filter1d(np.eye(size, dtype=np.float32), sigma, axis=0)
