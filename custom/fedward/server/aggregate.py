"""From the sites' weights to the next global ones."""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedward.config.recipe import StrategyConfig
from fedward.protocol.messages import Trained
from fedward.storage.packing import Arrays

# FedAdam's β1, β2 and τ, from Reddi et al., arXiv:2003.00295.
BETA1, BETA2, TAU = 0.9, 0.99, 1e-3


def average(
    sent: Arrays,
    updates: Iterable[Trained],
    moments: Arrays,
    strategy: StrategyConfig,
    parameters: Collection[str],
) -> tuple[Arrays, Arrays]:
    """The next global weights, and the server optimiser's next moments."""
    merged = aggregate(list(updates), strategy)
    if strategy.server_optimiser == "fedadam":
        return fedadam(sent, merged, moments, parameters=parameters, rate=strategy.server_rate)
    return merged, moments


def aggregate(updates: Sequence[Trained], strategy: StrategyConfig) -> Arrays:
    """Callers fix the order of `updates`, because floating-point addition is not associative.

    The mean counts each site by its images, up to a limit if the study sets one. The robust rules count sites alike,
    so no claim can buy weight.
    """
    counts = [
        min(update.image_count, strategy.max_counted_images or update.image_count) for update in updates
    ]
    total = sum(counts)
    cut = min(math.ceil(strategy.trim * len(updates)), (len(updates) - 1) // 2)
    rules: dict[str, Callable[[list[NDArray[Any]]], Any]] = {
        "mean": lambda values: sum(
            value * np.float64(count / total) for value, count in zip(values, counts, strict=True)
        ),
        "median": lambda values: np.median(values, axis=0),
        "trimmed_mean": lambda values: np.sort(values, axis=0)[cut : len(values) - cut].mean(axis=0),
    }
    merged = {}
    for name, first in updates[0].arrays.items():
        values = [update.arrays[name] for update in updates]
        # Counters, such as BatchNorm's, stay whole numbers.
        value = rules[strategy.aggregate](values) if first.dtype.kind == "f" else np.max(values, axis=0)
        merged[name] = np.asarray(value, dtype=first.dtype)
    return merged


def fedadam(
    before: Arrays, merged: Arrays, moments: Arrays, *, parameters: Collection[str], rate: float
) -> tuple[Arrays, Arrays]:
    """New weights and moments, with the sites' change as Adam's gradient. Buffers keep their average."""
    weights = dict(merged)
    new_moments: Arrays = {}
    for name in parameters:
        change = merged[name] - before[name]
        first = BETA1 * moments.get(f"first/{name}", 0.0) + (1 - BETA1) * change
        second = BETA2 * moments.get(f"second/{name}", 0.0) + (1 - BETA2) * change**2
        weights[name] = np.asarray(before[name] + rate * first / (np.sqrt(second) + TAU))
        new_moments |= {f"first/{name}": np.asarray(first), f"second/{name}": np.asarray(second)}
    return weights, new_moments
