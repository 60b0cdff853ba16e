"""Scores whose true AUC and sensitivity are known."""

import numpy as np
from scipy.special import expit, ndtri

from fedward.metrics.predictions import Predictions


def patients_and_noise(random, count, likeness):
    """With `likeness`, one to five images of each patient, which share that much of their variance."""
    groups = np.repeat(np.arange(count), random.integers(1, 6, count) if likeness else 1)
    own, shared = random.normal(size=len(groups)), random.normal(size=count)[groups]
    return groups, likeness**0.5 * shared + (1 - likeness) ** 0.5 * own


def predictions_of(labels, logits, groups, **options):
    return Predictions(
        labels.astype(np.int64), np.stack([expit(-logits), expit(logits)], 1), groups, **options
    )


def normal_scores(random, positives, negatives, auc, likeness=0.0):
    groups, noise = patients_and_noise(random, positives + negatives, likeness)
    return predictions_of(groups < positives, noise + (groups < positives) * 2**0.5 * ndtri(auc), groups)
