"""Images ready for a network."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class ImageSet:
    """N grey images of one size. A set of real images is never sent."""

    images: NDArray[np.uint8]  # (N, S, S)
    labels: NDArray[np.int64]  # (N,), positions in the study's classes
    groups: NDArray[np.int64]  # (N,), equal for one patient and for duplicates
    masks: NDArray[np.uint8] | None = None  # (N, S, S), 255 inside the lesion; None if no image has one
    has_mask: NDArray[np.bool_] | None = None  # (N,), None exactly when masks is

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def patient_count(self) -> int:
        return len(np.unique(self.groups))

    def select(self, which: NDArray[np.int64] | NDArray[np.bool_]) -> "ImageSet":
        fields = {name: None if value is None else value[which] for name, value in vars(self).items()}
        return ImageSet(**fields)  # type: ignore[arg-type]
