"""One DiT for all classes, trained as a rectified flow (Liu et al., arXiv:2209.03003), which samples in few steps."""

from copy import deepcopy

import numpy as np
import torch
from scipy.fft import dct
from torch import Tensor, nn
from torch.nn import functional

from fedward.core.synthetic import GeneratorConfig
from fedward.nets.dit import Dit
from fedward.nets.precision import mixed_precision
from fedward.training.lessons import Lessons
from fedward.training.loop import follow

UNLABELLED_SHARE = 0.15
WARMUP_STEPS = 30
# The flow runs on images whose spectrum is about as flat and as strong as the noise's. A small network then
# spends its steps on anatomy, and the way back smooths over the seams between patches.
GAIN = 2.0
STANDARD_SPREAD = 0.8
KNEE = 5.0  # cycles across the image


def _filter(images: Tensor, power: int) -> Tensor:
    """Raise (1) or lower (-1) each spatial frequency above the knee in proportion to it."""
    size = images.shape[-1]
    basis = torch.from_numpy(dct(np.eye(size, dtype=np.float32), norm="ortho", axis=0)).to(images.device)
    cycles = torch.arange(size, device=images.device) / 2
    gain = (1 + (cycles[:, None] ** 2 + cycles**2) / KNEE**2) ** (power / 2)
    return basis.T @ (basis @ images @ basis.T * gain) @ basis


class Diffusion:
    def __init__(
        self, lessons: Lessons, config: GeneratorConfig, *, class_count: int, device: torch.device
    ) -> None:
        self._lessons, self._config, self._device, self._any_class = lessons, config, device, class_count
        self._masked = config.conditioning == "mask"
        self._mean: Tensor | float = 0.0
        self._gain = GAIN
        if config.dit.standardise and lessons.labels:
            self._mean, spread = lessons.mean_and_spread()
            self._gain = STANDARD_SPREAD / spread
        self._network = Dit(config.image_size, config.dit, class_count=class_count, masked=self._masked)
        self._average = deepcopy(self._network)
        self.networks = nn.ModuleDict({"network": self._network, "average": self._average}).to(device)
        self.optimisers: list[torch.optim.Optimizer] = [
            torch.optim.Adam(self._network.parameters(), betas=(0.9, 0.95), fused=True)
        ]

    def step(self, index: int, total: int) -> None:
        count = self._config.batch_size
        labels = self._lessons.balanced_labels(count)
        images, masks = self._lessons.batch(labels)
        labels = labels.masked_fill(torch.rand(count) < UNLABELLED_SHARE, self._any_class).to(self._device)
        # Mostly the noisy half of the path, where the anatomy is decided.
        times = (torch.randn(count) * 1.2 - 0.6).sigmoid().to(self._device)
        noise = torch.randn(images.shape).to(self._device)
        velocity = _filter(images - self._mean, 1) * self._gain - noise
        noisy = noise + times.view(-1, 1, 1, 1) * velocity
        with mixed_precision(self._device, wanted=self._config.dit.mixed_precision):
            found = self._network(noisy, times, labels, masks if self._masked else None)
        functional.mse_loss(found.float(), velocity).backward()
        nn.utils.clip_grad_norm_(self._network.parameters(), 1.0)
        (optimiser,) = self.optimisers
        share = min((index + 1) / WARMUP_STEPS, 1.0, 0.1 + 2 * (1 - index / total))
        optimiser.param_groups[0]["lr"] = self._config.dit.learning_rate * share
        optimiser.step()
        optimiser.zero_grad()
        follow(self._average, self._network, index)

    def draw(self, label: int, masks: Tensor) -> Tensor:
        """Adams-Bashforth steps from noise to an image, with classifier-free guidance."""
        dit, count = self._config.dit, len(masks)
        images = torch.randn(masks.shape).to(self._device)

        def velocity(time: float, label: int) -> Tensor:
            times, labels = (torch.full((count,), value, device=self._device) for value in (time, label))
            return self._average(images, times, labels, masks if self._masked else None)

        path = (torch.linspace(0, 1, dit.sampling_steps + 1) ** 1.5).tolist()
        before, last_stride = None, 1.0
        for time, stride in zip(path, torch.tensor(path).diff().tolist(), strict=False):
            now = velocity(time, label)
            if dit.guidance != 1:
                now = torch.lerp(velocity(time, self._any_class), now, dit.guidance)
            slope = now if before is None else now + (now - before) * stride / (2 * last_stride)
            images, before, last_stride = images + stride * slope, now, stride
        return _filter(images / self._gain, -1) + self._mean
