"""Phantoms as a network takes them."""

import numpy as np
import torch
from torch.nn import functional

from fedward.config.recipe import NetworkConfig
from fedward.storage.packing import Arrays
from fedward.synthetic.phantom.drawing import phantom_batches

# A real scan is shrunk to the network's size, which softens its speckle. So phantoms are drawn a little larger too.
OVERSAMPLING = 8 / 7
MAX_DRAWN_SIZE = 256  # as the sites' cache


def draw_pool(count: int, *, seed: int, network: NetworkConfig, device: torch.device) -> Arrays:
    """`images` and `masks` (N, S, S), and `labels` (N,), which are 1 for malignant."""
    size, planes, labels = network.image_size, [], []
    for batch in phantom_batches(
        count, seed=seed, size=min(round(size * OVERSAMPLING), MAX_DRAWN_SIZE), device=device
    ):
        pictures = torch.stack([batch.images, batch.masks], dim=1).float()
        pictures = functional.interpolate(pictures, (size, size), mode="bilinear", antialias=True)
        planes.append(pictures.round().byte().cpu().numpy())
        labels.append(batch.labels.cpu().numpy())
    images, masks = np.concatenate(planes)[:count].swapaxes(0, 1).copy()
    return {"images": images, "masks": masks, "labels": np.concatenate(labels)[:count]}
