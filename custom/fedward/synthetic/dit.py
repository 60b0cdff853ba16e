"""A class-conditioned diffusion transformer with adaLN-Zero blocks (Peebles and Xie, arXiv:2212.09748).

It works on pixels, so no autoencoder has to travel. It is trained as a rectified flow (Liu et al.,
arXiv:2209.03003), which samples in few steps.
"""

import math
from copy import deepcopy
from functools import cache

import numpy as np
import torch
from scipy.fft import dct
from timm.layers import Attention, Mlp, build_sincos2d_pos_embed
from torch import Tensor, nn
from torch.nn import functional

from fedward.classifier.devices import mixed_precision
from fedward.classifier.placement import to_device
from fedward.config.synthetic import DitConfig, GeneratorConfig
from fedward.synthetic.real_batches import RealBatches
from fedward.synthetic.training_loop import update_ema

HEAD_WIDTH = 32


def _zeroed(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def _modulate(tokens: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return torch.addcmul(shift, functional.layer_norm(tokens, tokens.shape[-1:]), 1 + scale)


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.attend = Attention(width, num_heads=width // HEAD_WIDTH, qkv_bias=True)
        self.mix = Mlp(width, 4 * width)
        self.adapt = _zeroed(width, 6 * width)

    def forward(self, tokens: Tensor, condition: Tensor) -> Tensor:
        # On a CPU, the fused kernel's backward pass is the slower. timm marks this Final only for TorchScript.
        self.attend.fused_attn = tokens.is_cuda  # type: ignore[misc]
        shift, scale, gate, mix_shift, mix_scale, mix_gate = self.adapt(condition).chunk(6, dim=-1)
        tokens = torch.addcmul(tokens, gate, self.attend(_modulate(tokens, shift, scale)))
        return torch.addcmul(tokens, mix_gate, self.mix(_modulate(tokens, mix_shift, mix_scale)))


class Dit(nn.Module):
    """The label `class_count` means "any class", for classifier-free guidance."""

    positions: Tensor
    frequencies: Tensor

    def __init__(self, size: int, config: DitConfig, *, class_count: int, masked: bool) -> None:
        super().__init__()
        width, self.patch = config.width, config.patch
        self.embed = nn.Linear((1 + masked) * self.patch**2, width)
        positions = build_sincos2d_pos_embed([size // self.patch] * 2, width, temperature=100.0)
        self.register_buffer("positions", positions, persistent=False)
        self.register_buffer("frequencies", torch.logspace(0, math.log10(200), 32), persistent=False)
        self.time = Mlp(64, width, width, act_layer=nn.SiLU)
        self.label = nn.Embedding(class_count + 1, width)
        nn.init.normal_(self.label.weight, std=0.2)
        self.blocks = nn.ModuleList(Block(width) for _ in range(config.depth))
        self.adapt, self.draw = _zeroed(width, 2 * width), _zeroed(width, self.patch**2)

    def forward(self, noisy: Tensor, times: Tensor, labels: Tensor, masks: Tensor | None) -> Tensor:
        """(B, 1, S, S) at `times` (B,), from 0 for noise to 1 for an image, to the velocity (B, 1, S, S)."""
        pixels = noisy if masks is None else torch.cat([noisy, masks], dim=1)
        patches = functional.pixel_unshuffle(pixels, self.patch)  # (B, C·p², S/p, S/p)
        tokens = self.embed(patches.flatten(2).transpose(1, 2)) + self.positions  # (B, T, W)
        angles = times[:, None] * self.frequencies
        condition = self.time(torch.cat([angles.sin(), angles.cos()], dim=1)) + self.label(labels)
        condition = functional.silu(condition)[:, None]  # (B, 1, W)
        for block in self.blocks:
            tokens = block(tokens, condition)
        drawn = self.draw(_modulate(tokens, *self.adapt(condition).chunk(2, dim=-1)))  # (B, T, p²)
        return functional.pixel_shuffle(drawn.transpose(1, 2).unflatten(2, patches.shape[2:]), self.patch)


UNLABELLED_SHARE = 0.15
WARMUP_STEPS = 30
# The flow runs on images whose spectrum is about as flat and as strong as the noise's. A small network then
# spends its steps on anatomy, and the way back smooths over the seams between patches.
GAIN = 2.0
STANDARD_SPREAD = 0.8
KNEE = 5.0  # cycles across the image


@cache
def _cosine_basis(size: int, device: torch.device) -> Tensor:
    return to_device(torch.from_numpy(dct(np.eye(size, dtype=np.float32), norm="ortho", axis=0)), device)


def _filter(images: Tensor, power: int) -> Tensor:
    """Raise (1) or lower (-1) each spatial frequency above the knee in proportion to it."""
    size = images.shape[-1]
    basis = _cosine_basis(size, images.device)
    cycles = torch.arange(size, device=images.device) / 2
    gain = (1 + (cycles[:, None] ** 2 + cycles**2) / KNEE**2) ** (power / 2)
    return basis.T @ (basis @ images @ basis.T * gain) @ basis


class Diffusion:
    def __init__(
        self, real_batches: RealBatches, config: GeneratorConfig, *, class_count: int, device: torch.device
    ) -> None:
        self._real_batches, self._config, self._device, self._any_class = (
            real_batches,
            config,
            device,
            class_count,
        )
        self._masked = config.conditioning == "mask"
        self._mean: Tensor | float = 0.0
        self._gain = GAIN
        if config.dit.standardise and real_batches.labels:
            self._mean, spread = real_batches.mean_and_spread()
            self._gain = STANDARD_SPREAD / spread
        self._network = Dit(config.image_size, config.dit, class_count=class_count, masked=self._masked)
        self._average = deepcopy(self._network)
        self.networks = nn.ModuleDict({"network": self._network, "average": self._average}).to(device)
        self.optimisers: list[torch.optim.Optimizer] = [
            torch.optim.Adam(self._network.parameters(), betas=(0.9, 0.95), fused=True)
        ]

    def step(self, index: int, total: int) -> None:
        count = self._config.batch_size
        labels = self._real_batches.balanced_labels(count)
        images, masks = self._real_batches.batch(labels)
        labels = labels.masked_fill(torch.rand(count) < UNLABELLED_SHARE, self._any_class)
        # Mostly the noisy half of the path, where the anatomy is decided.
        times = (torch.randn(count) * 1.2 - 0.6).sigmoid()
        labels, times, noise = (
            to_device(it, self._device) for it in (labels, times, torch.randn(images.shape))
        )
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
        update_ema(self._average, self._network, index)

    def draw(self, label: int, masks: Tensor) -> Tensor:
        """Adams-Bashforth steps from noise to an image, with classifier-free guidance."""
        dit, count = self._config.dit, len(masks)
        images = to_device(torch.randn(masks.shape), self._device)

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
