"""The resumable loop that trains every generator and translator, and the average of their weights."""

import math
import time
from collections import defaultdict
from pathlib import Path
from typing import Protocol

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from fedward.sampling import derive_seed
from fedward.storage import packing
from fedward.storage.packing import Arrays

SAVE_EVERY_SECONDS = 30.0
# A large network is saved less often, so that it trains at least so many times as long as it waits for the disk.
TRAINING_PER_SAVING = 50


class Trainable(Protocol):
    """If any of the `networks` has a name that begins with "average", the others serve only to train it."""

    networks: nn.ModuleDict
    optimisers: list[torch.optim.Optimizer]

    def step(self, index: int, total: int) -> None:
        """Draws its batch and its noise from torch's global generator."""
        ...


class TrainingCheckpoint(packing.Stored):
    """The last one of a training holds only the networks that are used afterwards."""

    step: int


def step_count(images: int, per_step: int, *, epochs: int, most: int | None) -> int:
    steps = epochs * math.ceil(images / per_step)
    return min(steps, most or steps)


def fit(trainable: Trainable, steps: range, *, total: int, seed: int, checkpoint: Path | None = None) -> None:
    """Take `steps` of a training that is `total` long. A resumed training equals an unbroken one."""
    due = time.monotonic() + SAVE_EVERY_SECONDS
    trainable.networks.train()
    for index in range(_restore(trainable, checkpoint) if checkpoint else steps.start, steps.stop):
        torch.manual_seed(derive_seed(seed, "step", index))
        trainable.step(index, total)
        if checkpoint and index == total - 1:
            _save_finished(trainable, checkpoint, total)
        elif checkpoint and (began := time.monotonic()) > due:
            _save(trainable, checkpoint, index + 1)
            due = time.monotonic() + max(SAVE_EVERY_SECONDS, TRAINING_PER_SAVING * (time.monotonic() - began))
    trainable.networks.eval()


@torch.no_grad()
def update_ema(average: nn.Module, network: nn.Module, index: int) -> None:
    """Move an exponential average towards `network`. Its memory grows with the training, up to 1,000 steps."""
    slow, now = (
        [it for it in module.state_dict().values() if it.is_floating_point()] for module in (average, network)
    )
    get_ema_multi_avg_fn(1 - max(10 / (index + 10), 1e-3))(slow, now, None)


def weights_of(network: nn.Module) -> Arrays:
    return {name: tensor.cpu().numpy().copy() for name, tensor in network.state_dict().items()}


def load_weights(network: nn.Module, weights: Arrays) -> None:
    network.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})


def _save(trainable: Trainable, path: Path, step: int) -> None:
    arrays = packing.with_prefix("networks", weights_of(trainable.networks))
    for which, optimiser in enumerate(trainable.optimisers):
        for index, state in optimiser.state_dict()["state"].items():
            arrays |= {f"adam{which}/{index}/{name}": value.cpu().numpy() for name, value in state.items()}
    packing.save(path, TrainingCheckpoint(step=step, arrays=arrays))


def _save_finished(trainable: Trainable, path: Path, step: int) -> None:
    averages = {name: network for name, network in trainable.networks.items() if name.startswith("average")}
    weights = weights_of(nn.ModuleDict(averages) or trainable.networks)
    packing.save(path, TrainingCheckpoint(step=step, arrays=packing.with_prefix("networks", weights)))


def _restore(trainable: Trainable, path: Path) -> int:
    saved = packing.load(path, TrainingCheckpoint)
    if saved is None:
        return 0
    weights = packing.under_prefix("networks", saved.arrays)
    names = {key.partition(".")[0] for key in weights}
    load_weights(nn.ModuleDict({name: trainable.networks[name] for name in names}), weights)
    for which, optimiser in enumerate(trainable.optimisers):
        state: dict[int, dict[str, Tensor]] = defaultdict(dict)
        for key, array in packing.under_prefix(f"adam{which}", saved.arrays).items():
            index, name = key.split("/")
            state[int(index)][name] = torch.tensor(array)
        optimiser.load_state_dict({**optimiser.state_dict(), "state": state})
    return saved.step
