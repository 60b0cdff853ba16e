"""Checks on a whole set of trained weights, made before any of it is used."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedward.classifier.members import MemberHead
from fedward.classifier.network import is_head
from fedward.config.recipe import TrainingConfig
from fedward.storage.packing import Arrays

# No gradient moves a weight by more than (1 − β1) / √((1 − β2)(1 − β1²/β2)) = 7.3 rates in one Adam step.
ADAM_REACH = 7.5
# Running statistics follow the data, not the optimiser, so only absurd growth can be ruled out.
BUFFER_GROWTH = 1e4


def form_problem(trained: Arrays, sent: Arrays) -> str | None:
    """Why `trained` cannot be weights of the network that `sent` belongs to, or None if it can."""
    if trained.keys() != sent.keys():
        return "has other keys than the model"
    for name, before in sent.items():
        if trained[name].shape != before.shape:
            return f"has the wrong shape for {name}"
        if trained[name].dtype != before.dtype:
            return f"has the wrong type for {name}"
        if not np.isfinite(trained[name]).all():
            return f"has values that are not finite in {name}"
    return None


def _largest_change(after: NDArray[Any], before: NDArray[Any]) -> float:
    with np.errstate(over="ignore"):
        change = np.subtract(after, before, dtype=np.float32)
    return float(max(change.max(), -change.min()))


def _head_reach(name: str, sent: Arrays) -> float:
    """A member's head steps in standardised units, and its bias makes up for the mean of inputs whose length is √D."""
    if not name.startswith("members."):
        return 1
    inputs = sent[name.replace(".bias", ".weight")].shape[1]
    return MemberHead.GAIN / MemberHead.LEAST_SPREAD * (inputs if name.endswith(".bias") else 1)


def weights_problem(
    trained: Arrays,
    sent: Arrays,
    *,
    parameters: Collection[str],
    rates: Sequence[float],
    config: TrainingConfig,
) -> str | None:
    """Why `trained` cannot have come from `sent` by steps at these rates, or None if it can."""
    if problem := form_problem(trained, sent):
        return problem
    buffers = [value for name, value in sent.items() if name not in parameters and value.dtype.kind == "f"]
    buffer_limit = BUFFER_GROWTH * max([1.0, *(float(np.abs(value).max()) for value in buffers)])
    for name, before in sent.items():
        if name in parameters:
            largest = float(np.abs(before).max())
            rate_sum = sum(rates) * (
                config.head_rate_factor * _head_reach(name, sent) if is_head(name) else 1
            )
            rounding = len(rates) * largest * 1e-6
            limit = rate_sum * (ADAM_REACH + config.weight_decay * largest) + rounding
        else:
            limit = buffer_limit if before.dtype.kind == "f" else BUFFER_GROWTH * len(rates)
        if _largest_change(trained[name], before) > limit:
            return f"changes {name} by more than training can"
        if name.endswith("running_var") and trained[name].min() < 0:
            return f"has a negative variance in {name}"
    return None
