"""The one interface to every kind of generator."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedward.core.imageset import ImageSet
from fedward.core.packing import Arrays
from fedward.core.seeds import derive_seed
from fedward.core.synthetic import GeneratorConfig
from fedward.training import loop
from fedward.training.dcgan import Dcgan
from fedward.training.diffusion import Diffusion
from fedward.training.lessons import Lessons


class Kind(loop.Learner, Protocol):
    def draw(self, label: int, masks: Tensor) -> Tensor:
        """An image (B, 1, S, S), in about [-1, 1], for each mask."""
        ...


KINDS: dict[str, Callable[..., Kind]] = {"dcgan": Dcgan, "dit": Diffusion}


class Generator:
    def __init__(
        self,
        real: ImageSet,
        config: GeneratorConfig,
        *,
        class_count: int,
        seed: int,
        device: torch.device,
        mirrored: bool = False,
    ) -> None:
        self._config, self._seed = config, seed
        self._lessons = Lessons(real, device, mirrored=mirrored)
        # With a network for each class, a step takes a batch of each.
        per_step = config.batch_size * (class_count if config.kind == "dcgan" and config.one_per_class else 1)
        self._steps = loop.step_count(len(real), per_step, epochs=config.epochs, most=config.max_steps)
        torch.manual_seed(seed)
        self._kind = KINDS[config.kind](self._lessons, config, class_count=class_count, device=device)

    def fit(self, checkpoint: Path) -> None:
        """The whole training, resumed from `checkpoint` if that exists."""
        loop.fit(self._kind, range(self._steps), total=self._steps, seed=self._seed, checkpoint=checkpoint)

    def fit_round(self, round_index: int) -> None:
        """One federated round's share of the training."""
        start, stop = (self._steps * done // self._config.rounds for done in (round_index, round_index + 1))
        loop.fit(self._kind, range(start, stop), total=self._steps, seed=self._seed)

    @torch.no_grad()
    def sample(self, label: int, count: int) -> NDArray[np.uint8]:
        torch.manual_seed(derive_seed(self._seed, "sample", label))
        self._kind.networks.eval()
        sizes = [len(part) for part in torch.arange(count).split(32)]
        drawn = [self._kind.draw(label, self._lessons.blended_masks(label, size)).cpu() for size in sizes]
        return ((torch.cat(drawn)[:, 0].nan_to_num().clamp(-1, 1) + 1) * 127.5).round().byte().numpy()

    def weights(self) -> Arrays:
        return loop.weights_of(self._kind.networks)

    def load(self, weights: Arrays) -> None:
        loop.load_weights(self._kind.networks, weights)
