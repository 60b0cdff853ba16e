"""What a generator or translator learns from: random batches of real images, and masks that are no patient's."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from fedward.classifier.augment import mirror
from fedward.classifier.placement import to_device
from fedward.images import ImageSet
from fedward.sampling import subsample

# A larger set stays in the host's memory, and leaves the card's to the networks.
MAX_BYTES_ON_DEVICE = 1_000_000_000


class RealBatches:
    """`mirrored` says that a mirror image is as real as the image. That is not so for a chest."""

    def __init__(self, real: ImageSet, device: torch.device, *, mirrored: bool = False) -> None:
        self._real, self._device, self._mirrored = real, device, mirrored
        self._rows = {int(label): np.flatnonzero(real.labels == label) for label in np.unique(real.labels)}
        self.labels = list(self._rows)
        planes = [torch.from_numpy(it) for it in (real.images, real.masks) if it is not None]
        fits = sum(plane.nbytes for plane in planes) <= MAX_BYTES_ON_DEVICE
        self._planes = [plane.to(device) for plane in planes] if fits else planes

    def batch(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        """An image (B, 1, S, S) in [-1, 1] of each label, and its mask in [0, 1], or zeros if it has none."""
        rows = [self._rows[k][int(torch.randint(len(self._rows[k]), ()))] for k in labels.tolist()]
        chosen = to_device(torch.tensor(rows), self._planes[0].device)
        images, *masks = (to_device(plane[chosen], self._device) for plane in self._planes)
        pictures = torch.stack([images, masks[0] if masks else torch.zeros_like(images)], dim=1) / 255
        pictures = mirror(pictures) if self._mirrored else pictures
        return pictures[:, :1] * 2 - 1, pictures[:, 1:]

    def mean_and_spread(self) -> tuple[Tensor, float]:
        """The mean image (S, S) in [-1, 1], and the standard deviation about it."""
        some = torch.from_numpy(self._real.images[subsample(1000, of=len(self._real))]) / 127.5 - 1
        mean = (some + some.flip(-1)).mean(dim=0) / 2 if self._mirrored else some.mean(dim=0)
        return mean.to(self._device), max((some - mean).std().item(), 0.01)

    def balanced_labels(self, count: int, among: list[int] | None = None) -> Tensor:
        among = among or self.labels
        return torch.tensor(among)[(torch.arange(count) + torch.randint(len(among), ())) % len(among)]

    def blended_masks(self, label: int, count: int) -> Tensor:
        """New masks (count, 1, S, S), each the mean shape of three patients' lesions, or empty as often as theirs.

        A sample drawn for a real mask would show that patient's lesion outline.
        """
        real, rows = self._real, self._rows[label]
        blended = np.zeros((count, 1, *real.images.shape[1:]), np.float32)
        if real.masks is not None:
            outlined = rows[(real.masks[rows] > 127).any(axis=(1, 2))]
            patients = np.unique(real.groups[outlined])
            for at in np.flatnonzero(torch.rand(count) < len(outlined) / len(rows) * (len(patients) >= 3)):
                three = patients[torch.randperm(len(patients))[:3].numpy()]
                choices = [outlined[real.groups[outlined] == patient] for patient in three]
                chosen = [own[int(torch.randint(len(own), ()))] for own in choices]
                blended[at, 0] = _mean_shape(real.masks[chosen] > 127)
        masks = torch.from_numpy(blended)
        return to_device(mirror(masks) if self._mirrored else masks, self._device)


def _mean_shape(masks: np.ndarray) -> np.ndarray:
    """The mean of the signed distances to the outlines, once their centres are laid together."""
    centres = np.array([ndimage.center_of_mass(mask) for mask in masks])
    depths = [
        ndimage.shift(
            ndimage.distance_transform_edt(mask) - ndimage.distance_transform_edt(~mask),
            centres.mean(axis=0) - centre,
            order=1,
            mode="nearest",
        )
        for mask, centre in zip(masks, centres, strict=True)
    ]
    return (np.mean(depths, axis=0) / 2 + 0.5).clip(0, 1)
