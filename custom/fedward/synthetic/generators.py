"""The one interface to every kind of generator."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedward.config.synthetic import GeneratorConfig
from fedward.images import ImageSet
from fedward.sampling import derive_seed
from fedward.storage.packing import Arrays
from fedward.synthetic import training_loop
from fedward.synthetic.dcgan import Dcgan
from fedward.synthetic.dit import Diffusion
from fedward.synthetic.real_batches import RealBatches


class GeneratorKind(training_loop.Trainable, Protocol):
    def draw(self, label: int, masks: Tensor) -> Tensor:
        """An image (B, 1, S, S), in about [-1, 1], for each mask."""
        ...


GENERATORS: dict[str, Callable[..., GeneratorKind]] = {"dcgan": Dcgan, "dit": Diffusion}


class ImageGenerator:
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
        self._real_batches = RealBatches(real, device, mirrored=mirrored)
        # With a network for each class, a step takes a batch of each.
        per_step = config.batch_size * (class_count if config.kind == "dcgan" and config.one_per_class else 1)
        self._steps = training_loop.step_count(
            len(real), per_step, epochs=config.epochs, most=config.max_steps
        )
        torch.manual_seed(seed)
        self._kind = GENERATORS[config.kind](
            self._real_batches, config, class_count=class_count, device=device
        )

    def fit(self, checkpoint: Path) -> None:
        """The whole training, resumed from `checkpoint` if that exists."""
        training_loop.fit(
            self._kind, range(self._steps), total=self._steps, seed=self._seed, checkpoint=checkpoint
        )

    def fit_round(self, round_index: int) -> None:
        """One federated round's share of the training."""
        start, stop = (self._steps * done // self._config.rounds for done in (round_index, round_index + 1))
        training_loop.fit(self._kind, range(start, stop), total=self._steps, seed=self._seed)

    @torch.no_grad()
    def sample(self, label: int, count: int) -> NDArray[np.uint8]:
        torch.manual_seed(derive_seed(self._seed, "sample", label))
        self._kind.networks.eval()
        sizes = [len(part) for part in torch.arange(count).split(32)]
        drawn = (self._kind.draw(label, self._real_batches.blended_masks(label, size)) for size in sizes)
        levels = [((images[:, 0].nan_to_num().clamp(-1, 1) + 1) * 127.5).round().byte() for images in drawn]
        return torch.cat(levels).cpu().numpy()

    def weights(self) -> Arrays:
        return training_loop.weights_of(self._kind.networks)

    def load(self, weights: Arrays) -> None:
        training_loop.load_weights(self._kind.networks, weights)
