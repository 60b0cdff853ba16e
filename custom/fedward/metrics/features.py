"""Distances between sets of images, given a feature vector (N, D) for each."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from fedward.core.figures import Familiar

Vectors = NDArray[np.float32]
# How many standard deviations beyond a site's usual distance an image is unlike that site's.
UNFAMILIAR_DEVIATIONS = 4.0


def complexity_score(synthetic: Vectors, real: Vectors) -> float:
    """CCVA-FL's score. The paper pairs no images, so this is the distance between the two means."""
    return float(np.linalg.norm(synthetic.mean(axis=0) - real.mean(axis=0)))


def feature_distance(synthetic: Vectors, real: Vectors) -> float:
    """The same, in units of how far a real image usually lies from the real mean."""
    return complexity_score(synthetic, real) / max(float(np.sqrt(real.var(axis=0).sum())), 1e-6)


def familiarity(embeddings: Vectors, groups: NDArray[np.int64]) -> Familiar:
    """Each patient counts alike in the centre, and is measured against the others' centre, as a new one would be."""
    _, patient, counts = np.unique(groups, return_inverse=True, return_counts=True)
    means = np.zeros((len(counts), embeddings.shape[1]))
    np.add.at(means, patient, embeddings / counts[patient, None])
    distances = _cosine_distance(embeddings, means.sum(axis=0) - means[patient])
    centre = tuple(means.mean(axis=0).round(4).tolist())
    return Familiar(centre=centre, distance=float(distances.mean()), spread=float(distances.std()))


def is_unfamiliar(embeddings: Vectors, sites: Sequence[Familiar]) -> NDArray[np.bool_]:
    """Whether each image is unlike those of every site."""
    spread = np.sqrt(np.mean([site.spread**2 for site in sites]))
    beyond = [_cosine_distance(embeddings, np.array(site.centre)) - site.distance for site in sites]
    return np.min(beyond, axis=0) > UNFAMILIAR_DEVIATIONS * spread


def _cosine_distance(embeddings: Vectors, centres: NDArray[np.float64]) -> NDArray[np.float64]:
    cosine = (embeddings * centres).sum(axis=-1) / np.linalg.norm(centres, axis=-1).clip(min=1e-12)
    return 1 - cosine
