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


class Generator(nn.Module):
    """G(z), or G(z, M) with the lesion mask M, shrunk to fit, joined to the input of every layer.

    Joined to the noise alone, the mask is ignored for longer than a few hundred images allow.
    """

    def __init__(self, size: int, width: int, *, masked: bool) -> None:
        super().__init__()
        self.layers = nn.ModuleList()
        channels = NOISE
        for index, out in enumerate(_widths(size, width)):
            stride, padding = (2, 1) if index else (1, 0)
            grow = nn.ConvTranspose2d(channels + masked, out, 4, stride, padding, bias=False)
            self.layers.append(nn.Sequential(grow, nn.BatchNorm2d(out), nn.ReLU(inplace=True)))
            channels = out
        self.layers.append(nn.Sequential(nn.ConvTranspose2d(channels + masked, 1, 4, 2, 1), nn.Tanh()))
        _initialise(self)

    def forward(self, noise: Tensor, masks: Tensor | None) -> Tensor:
        """(B, 128) and (B, 1, S, S) in [0, 1] to (B, 1, S, S) in [-1, 1]."""
        maps = noise[:, :, None, None]
        for layer in self.layers:
            if masks is not None:
                maps = torch.cat([maps, functional.adaptive_avg_pool2d(masks, maps.shape[-1])], dim=1)
            maps = layer(maps.contiguous(memory_format=torch.channels_last))
        return maps


class Discriminator(nn.Module):
    """The generator's mirror. It sees the mask as a second channel."""

    def __init__(self, size: int, width: int, *, masked: bool) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        channels = 1 + masked
        for index, out in enumerate(reversed(_widths(size, width))):
            shrink = nn.Conv2d(channels, out, 4, 2, 1, bias=not index)
            layers += [shrink, nn.BatchNorm2d(out) if index else nn.Identity(), nn.LeakyReLU(0.2, True)]
            channels = out
        self.layers = nn.Sequential(*layers, nn.Conv2d(channels, 1, 4))
        _initialise(self)

    def forward(self, images: Tensor, masks: Tensor | None) -> Tensor:
        pixels = images if masks is None else torch.cat([images, masks], dim=1)
        return self.layers(pixels.contiguous(memory_format=torch.channels_last)).flatten()  # (B,) logits
