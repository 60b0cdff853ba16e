"""Distances between sets of images, given a feature vector (N, D) for each."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fedward.metrics.summaries import Distances, FeatureStats

Vectors = NDArray[np.float32]
# How many standard deviations from a site's usual distance an image is unlike that site's.
UNFAMILIAR_DEVIATIONS = 4.0


def complexity_score(synthetic: Vectors, real: Vectors) -> float:
    """CCVA-FL's score. The paper pairs no images, so this is the distance between the two means."""
    return float(np.linalg.norm(synthetic.mean(axis=0) - real.mean(axis=0)))


def feature_distance(synthetic: Vectors, real: Vectors) -> float:
    """The same, in units of how far a real image usually lies from the real mean."""
    return complexity_score(synthetic, real) / max(float(np.sqrt(real.var(axis=0).sum())), 1e-6)


def reference_images(size: int) -> NDArray[np.uint8]:
    """Layers of speckle, which show no patient. Their mean embedding is the point that images are measured from."""
    from scipy.ndimage import gaussian_filter  # prediction never needs it

    noise = np.random.default_rng(0).normal(size=(3, 16, size, size))
    layers = gaussian_filter(noise[0], (0, size / 60, size / 12))
    speckle = np.hypot(*gaussian_filter(noise[1:], (0, 0, size / 160, size / 80)))
    echo = (0.55 + 0.16 * layers / layers.std()).clip(0.05) * np.linspace(1.1, 0.5, size)[:, None]
    return ((echo * np.sqrt(speckle / speckle.mean())).clip(0, 1) * 255).astype(np.uint8)


def distances_from(reference: Sequence[float], embeddings: Vectors) -> Distances:
    """Two rounded numbers. A site's own mean vector would tell who is among its images."""
    found = _cosine_distance(embeddings, reference)
    return Distances(distance=round(float(found.mean()), 2), spread=max(round(float(found.std()), 2), 0.01))


def is_unfamiliar(
    embeddings: Vectors, sites: Sequence[FeatureStats], reference: Sequence[float]
) -> NDArray[np.bool_]:
    """Whether each image is unlike those of every site."""
    spread = np.sqrt(np.mean([site.spread**2 for site in sites]))
    gaps = [np.abs(_cosine_distance(embeddings, site.centre or reference) - site.distance) for site in sites]
    return np.min(gaps, axis=0) > UNFAMILIAR_DEVIATIONS * spread


def _cosine_distance(embeddings: Vectors, point: Sequence[float]) -> NDArray[np.float64]:
    return 1 - embeddings @ np.array(point) / max(float(np.linalg.norm(point)), 1e-12)
