"""The DCGAN of Pan et al., steadied for a few hundred images by differentiable augmentation and averaged weights.

At 128 px the generator has six transposed convolutions.
"""

from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedward.classifier.placement import to_device
from fedward.config.synthetic import GeneratorConfig
from fedward.synthetic.real_batches import RealBatches
from fedward.synthetic.training_loop import update_ema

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


class DcganGenerator(nn.Module):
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


class DcganDiscriminator(nn.Module):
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


def diff_augment(images: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    """DiffAugment (Zhao et al., arXiv:2006.10738) on (B, 1, S, S) in [-1, 1]: tones, a shift and a cut-out.

    A discriminator sees real and generated images only through it, so it cannot learn a small set by heart.
    """
    count, size = len(images), images.shape[-1]
    brightness, contrast = to_device(torch.rand(2, count, 1, 1, 1) - 0.5, images.device)
    mean = images.mean(dim=(2, 3), keepdim=True)
    pictures = torch.cat([(images - mean) * (1 + contrast / 2) + mean + brightness / 2, masks], dim=1)
    padded = functional.pad(pictures, [size // 8] * 4, mode="reflect")
    corners = torch.randint(size // 4 + 1, (count, 2, 1, 1))
    down, across = to_device(corners + torch.arange(size), images.device).unbind(1)  # (B, 1, S)
    places = (down.mT * padded.shape[-1] + across).view(count, 1, -1)
    moved = padded.flatten(2).gather(2, places.expand(-1, 2, -1)).view_as(pictures)
    cut = (torch.arange(size) - torch.randint(size, (2, count, 1))).abs() < size // 6
    rows, columns = to_device(cut, images.device)
    kept = ~(rows[:, None, :, None] & columns[:, None, None, :])
    return moved[:, :1] * kept, moved[:, 1:] * kept


class Dcgan:
    """One for each class, as in the paper, or one for all that is told the class."""

    def __init__(
        self, real_batches: RealBatches, config: GeneratorConfig, *, class_count: int, device: torch.device
    ) -> None:
        self._real_batches, self._config, self._device, self._class_count = (
            real_batches,
            config,
            device,
            class_count,
        )
        planes = (config.conditioning == "mask") + (0 if config.one_per_class else class_count - 1)
        self._generators, self._discriminators = (
            nn.ModuleList(
                kind(config.image_size, config.width, conditions=planes)
                for _ in range(class_count if config.one_per_class else 1)
            )
            for kind in (DcganGenerator, DcganDiscriminator)
        )
        self._averages = deepcopy(self._generators)
        parts = {"generators": self._generators, "critics": self._discriminators, "averages": self._averages}
        self.networks = nn.ModuleDict(parts).to(device)
        self.optimisers: list[torch.optim.Optimizer] = [
            torch.optim.Adam(networks.parameters(), config.learning_rate, betas=(0.5, 0.999), fused=True)
            for networks in (self._generators, self._discriminators)
        ]

    def step(self, index: int, total: int) -> None:
        count, real_batches = self._config.batch_size, self._real_batches
        if self._config.one_per_class:
            batches = {label: torch.full((count,), label) for label in real_batches.labels}
        else:
            batches = {0: real_batches.balanced_labels(count)}
        for which, labels in batches.items():
            self._train_pair(self._generators[which], self._discriminators[which], labels)
            update_ema(self._averages[which], self._generators[which], index)

    def _train_pair(self, generator: nn.Module, discriminator: nn.Module, labels: Tensor) -> None:
        real, masks = self._real_batches.batch(labels)
        fake = generator(self._noise(len(real)), self._planes(masks, labels))

        def judge(images: Tensor) -> Tensor:
            seen, seen_masks = diff_augment(images, masks)
            return discriminator(seen, self._planes(seen_masks, labels))

        for_generator, for_discriminator = self.optimisers
        # softplus(-x) and softplus(x) are the cross-entropies of a logit with "real" and "fake".
        (functional.softplus(-judge(real)) + functional.softplus(judge(fake.detach()))).mean().backward()
        for_discriminator.step()
        functional.softplus(-judge(fake)).mean().backward(inputs=list(generator.parameters()))
        for_generator.step()
        self.networks.zero_grad()

    def draw(self, label: int, masks: Tensor) -> Tensor:
        noise, labels = self._noise(len(masks)), torch.full((len(masks),), label)
        return self._averages[label if self._config.one_per_class else 0](noise, self._planes(masks, labels))

    def _noise(self, count: int) -> Tensor:
        return to_device(torch.randn(count, NOISE), self._device)

    def _planes(self, masks: Tensor, labels: Tensor) -> Tensor:
        planes = masks if self._config.conditioning == "mask" else masks[:, :0]
        if self._config.one_per_class:
            return planes
        classes = functional.one_hot(labels, self._class_count)[:, 1:, None, None].float()
        classes = to_device(classes, self._device)
        return torch.cat([planes, classes.expand(-1, -1, *masks.shape[2:])], dim=1)
