"""Train one class's DCGAN, resumably, and sample it."""

import time
from collections import defaultdict
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from fedward.core import packing
from fedward.core.imageset import ImageSet
from fedward.core.schedule import batch_sizes
from fedward.core.seeds import derive_seed
from fedward.core.study import GeneratorConfig
from fedward.nets.dcgan import NOISE, Discriminator, Generator
from fedward.training.augment import mirror

SAVE_EVERY_SECONDS = 30.0


class GanCheckpoint(packing.Stored):
    step: int


class Dcgan:
    """With mask conditioning it learns from the images that have a mask, if at least half do."""

    def __init__(self, real: ImageSet, config: GeneratorConfig, *, seed: int, device: torch.device) -> None:
        self.config, self.seed, self.device = config, seed, device
        self.masked = False
        channels = [real.images]
        if config.conditioning == "mask" and real.masks is not None and real.has_mask is not None:
            self.masked = bool(real.has_mask.mean() >= 0.5)
            if self.masked:
                channels = [real.images[real.has_mask], real.masks[real.has_mask]]
                real = real.select(real.has_mask)
        self.patient_count = real.patient_count
        self._real = torch.from_numpy(np.stack(channels, axis=1))  # (N, 1 or 2, S, S)
        torch.manual_seed(seed)
        self.generator = Generator(config.image_size, config.width, masked=self.masked).to(device)
        self.critic = Discriminator(config.image_size, config.width, masked=self.masked).to(device)
        self._networks = torch.nn.ModuleList([self.generator, self.critic])
        self._optimisers = [
            torch.optim.Adam(network.parameters(), config.learning_rate, betas=(0.5, 0.999), fused=True)
            for network in self._networks
        ]

    def fit(self, checkpoint: Path) -> None:
        sizes = batch_sizes(len(self._real), self.config.batch_size)
        steps = min(self.config.epochs * len(sizes), self.config.max_steps or 2**62)
        saved_at = time.monotonic()
        self._networks.train()
        for step in range(self._restore(checkpoint), steps):
            epoch, index = divmod(step, len(sizes))
            shuffle = torch.Generator().manual_seed(derive_seed(self.seed, "epoch", epoch))
            rows = torch.randperm(len(self._real), generator=shuffle).split(sizes)[index]
            torch.manual_seed(derive_seed(self.seed, "step", step))
            self._step(mirror(self._real[rows].to(self.device) / 255))
            if step == steps - 1 or time.monotonic() - saved_at > SAVE_EVERY_SECONDS:
                self._save(checkpoint, step + 1)
                saved_at = time.monotonic()

    def _step(self, pictures: Tensor) -> None:
        real, masks = pictures[:, :1] * 2 - 1, pictures[:, 1:] if self.masked else None
        fake = self.generator(torch.randn(len(real), NOISE).to(self.device), masks)
        for_generator, for_critic = self._optimisers
        # softplus(-x) and softplus(x) are the cross-entropies of a logit with "real" and "fake".
        missed = functional.softplus(-self.critic(real, masks)).mean()
        fooled = functional.softplus(self.critic(fake.detach(), masks)).mean()
        (missed + fooled).backward()
        for_critic.step()
        caught = functional.softplus(-self.critic(fake, masks)).mean()
        caught.backward(inputs=list(self.generator.parameters()))
        for_generator.step()
        self._networks.zero_grad()

    @torch.no_grad()
    def sample(self, count: int) -> NDArray[np.uint8]:
        torch.manual_seed(derive_seed(self.seed, "sample"))
        self.generator.eval()
        found = []
        for noise in torch.randn(count, NOISE).split(64):
            masks = blend_masks(self._real[:, 1:], len(noise)).to(self.device) if self.masked else None
            found.append(self.generator(noise.to(self.device), masks)[:, 0].cpu())
        return ((torch.cat(found) + 1) * 127.5).round().byte().numpy()

    def _save(self, path: Path, step: int) -> None:
        tensors = {f"networks/{name}": tensor for name, tensor in self._networks.state_dict().items()}
        for which, optimiser in enumerate(self._optimisers):
            for index, state in optimiser.state_dict()["state"].items():
                tensors |= {f"adam{which}/{index}/{name}": tensor for name, tensor in state.items()}
        arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
        packing.save(path, GanCheckpoint(step=step, arrays=arrays))

    def _restore(self, path: Path) -> int:
        saved = packing.load(path, GanCheckpoint)
        if saved is None:
            return 0
        weights = packing.under_prefix("networks", saved.arrays)
        self._networks.load_state_dict({name: torch.tensor(array) for name, array in weights.items()})
        for which, optimiser in enumerate(self._optimisers):
            state: dict[int, dict[str, Tensor]] = defaultdict(dict)
            for key, array in packing.under_prefix(f"adam{which}", saved.arrays).items():
                index, name = key.split("/")
                state[int(index)][name] = torch.tensor(array)
            optimiser.load_state_dict({**optimiser.state_dict(), "state": state})
        return saved.step


def blend_masks(masks: Tensor, count: int) -> Tensor:
    """New masks (count, 1, S, S), each the core of three real ones laid over each other.

    A sample drawn for a real mask would show that patient's lesion outline.
    """
    size = masks.shape[-1]
    chosen = mirror(masks[torch.randint(len(masks), (count * 3,))] / 255).view(count, 3, size, size)
    overlap = functional.avg_pool2d(chosen.mean(1, keepdim=True), size // 4 + 1, 1, size // 8).flatten(1)
    area = chosen.mean(1).sum((1, 2)).long().clamp(1, size**2 - 1)
    level = overlap.sort(dim=1, descending=True).values.gather(1, area[:, None])
    return (overlap >= level.clamp(min=1e-6)).float().view(count, 1, size, size)
