"""The DCGAN of Pan et al. At 128 px the generator has six transposed convolutions."""

import torch
from torch import Tensor, nn
from torch.nn import functional

NOISE = 128


def _widths(size: int, width: int) -> list[int]:
    """Channels from 4×4 up to half of the image's size."""
    return [width * 2**level for level in reversed(range(size.bit_length() - 3))]


def _initialise(network: nn.Module) -> None:
    for module in network.modules():
        if isinstance(module, nn.Conv2d | nn.ConvTranspose2d):
            nn.init.normal_(module.weight, std=0.02)


def _smoothing() -> list[nn.Module]:
    """A fixed blur that trims a pixel from each edge, and removes a transposed convolution's chequered pattern."""
    return [nn.AvgPool2d(2, stride=1), nn.AvgPool2d(2, stride=1)]


class Generator(nn.Module):
    """G(z, M). The planes M, if any, hold the lesion mask and the class, and join the input of every layer.

    Joined to the noise alone, the mask is ignored for longer than a few hundred images allow.
    """

    def __init__(self, size: int, width: int, *, conditions: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList()
        channels = NOISE
        for index, out in enumerate(_widths(size, width)):
            grow = nn.ConvTranspose2d(channels + conditions, out, 4, 2 if index else 1, bias=False)
            smooth = _smoothing() if index else []
            self.layers.append(nn.Sequential(grow, *smooth, nn.BatchNorm2d(out), nn.ReLU(inplace=True)))
            channels = out
        self.layers.append(
            nn.Sequential(nn.ConvTranspose2d(channels + conditions, 1, 4, 2), *_smoothing(), nn.Tanh())
        )
        _initialise(self)

    def forward(self, noise: Tensor, conditions: Tensor) -> Tensor:
        """(B, 128) and (B, C, S, S) in [0, 1] to (B, 1, S, S) in [-1, 1]."""
        maps, size = noise[:, :, None, None], conditions.shape[-1]
        for layer in self.layers:
            if conditions.shape[1]:
                maps = torch.cat([maps, functional.avg_pool2d(conditions, size // maps.shape[-1])], dim=1)
            maps = layer(maps.contiguous(memory_format=torch.channels_last))
        return maps


class Discriminator(nn.Module):
    """The generator's mirror. It sees the same planes beside the image."""

    def __init__(self, size: int, width: int, *, conditions: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        channels = 1 + conditions
        for index, out in enumerate(reversed(_widths(size, width))):
            shrink = nn.Conv2d(channels, out, 4, 2, 1, bias=not index)
            layers += [shrink, nn.BatchNorm2d(out) if index else nn.Identity(), nn.LeakyReLU(0.2, True)]
            channels = out
        self.layers = nn.Sequential(*layers, nn.Conv2d(channels, 1, 4))
        _initialise(self)

    def forward(self, images: Tensor, conditions: Tensor) -> Tensor:
        pixels = torch.cat([images, conditions], dim=1)
        return self.layers(pixels.contiguous(memory_format=torch.channels_last)).flatten()  # (B,) logits
