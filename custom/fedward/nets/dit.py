"""A class-conditioned diffusion transformer with adaLN-Zero blocks (Peebles and Xie, arXiv:2212.09748).

It works on pixels, so no autoencoder has to travel, and predicts a rectified flow's velocity.
"""

import math

import torch
from timm.layers import Attention, Mlp, build_sincos2d_pos_embed
from torch import Tensor, nn
from torch.nn import functional

from fedward.core.synthetic import DitConfig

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
