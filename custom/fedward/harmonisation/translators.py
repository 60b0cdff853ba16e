"""Networks that make a site's images resemble another site's, and the file in which a site keeps its own."""

from pathlib import Path

import torch
from torch import Tensor, nn

from fedward.classifier.resizing import resize
from fedward.config.harmonisation import HarmonisationConfig, TranslatorConfig
from fedward.errors import InputError
from fedward.protocol.messages import Translation
from fedward.storage import packing
from fedward.storage.model_folder import ModelCard


class Residual(nn.Sequential):
    def forward(self, maps: Tensor) -> Tensor:
        return maps + super().forward(maps)


def _convolve(inputs: int, outputs: int, *, stride: int = 1) -> list[nn.Module]:
    # No InstanceNorm, which would hide from the network the very brightness that it has to change.
    return [nn.Conv2d(inputs, outputs, 3, stride, 1, padding_mode="reflect"), nn.LeakyReLU(0.2)]


class Translator(nn.Module):
    """CycleGAN's residual generator, which here draws a gamma, a gain and an offset for each place in the image.

    They act after the tone table `start`, at any size, and never put two grey levels in another order. With
    `tones` they change slowly across the image, so no detail can be painted in or out. With `pixels` each pixel
    has its own, and any change is possible.
    """

    def __init__(self, config: TranslatorConfig, start: ToneTable | None = None) -> None:
        super().__init__()
        self.size, width = config.image_size, config.width
        layers = [*_convolve(1, 2 * width, stride=2), *_convolve(2 * width, 4 * width, stride=2)]
        for _ in range(config.blocks):
            layers.append(Residual(*_convolve(4 * width, 4 * width), _convolve(4 * width, 4 * width)[0]))
        if config.changes == "pixels":
            layers += [nn.Upsample(scale_factor=2), *_convolve(4 * width, 2 * width)]
            layers += [nn.Upsample(scale_factor=2), *_convolve(2 * width, width)]
            last = nn.Conv2d(width, 3, 1)
        else:
            layers.append(nn.AvgPool2d(self.size // 16))
            last = nn.Conv2d(4 * width, 3, 1)
        nn.init.zeros_(last.weight)
        nn.init.zeros_(last.get_parameter("bias"))
        self.start = start or ToneTable()
        self.curves = nn.Sequential(*layers, last)
        # What one scanner does to all its images, whatever they show.
        self.shading = nn.Parameter(torch.zeros(1, 3, 4, 4))

    def forward(self, images: Tensor) -> Tensor:
        """(B, 1, S, S) in about [0, 1] to the same."""
        size, toned = images.shape[-1], self.start(images)
        drawn = resize(self.curves(resize(toned, self.size) * 2 - 1), size) + resize(self.shading, size)
        gamma, gain, offset = drawn.split(1, dim=1)
        return toned.clamp(min=1e-3) ** gamma.exp() * gain.exp() + offset


class ToneTable(nn.Module):
    """Histogram matching: one new grey level for each old one."""

    levels: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("levels", torch.arange(256) / 255)

    def forward(self, images: Tensor) -> Tensor:
        """Between whole levels it interpolates, so that a cycle's gradient can pass."""
        places = images.clamp(0, 1) * 255
        below = places.floor().clamp(max=254)
        return torch.lerp(self.levels[below.long()], self.levels[below.long() + 1], places - below)


def new_translator(config: HarmonisationConfig) -> nn.Module:
    return Translator(config.translator) if config.method == "cyclegan" else ToneTable()


def translate(translator: nn.Module, levels: Tensor) -> Tensor:
    """(B, 1, S, S) of whole grey levels to the same, alike in training and in prediction."""
    return (translator(levels / 255).clamp(0, 1) * 255).round()


class StoredTranslator(packing.Stored):
    """`arrays` are the weights, or empty at a site that keeps its own images."""

    translation: Translation

    def network(self, config: HarmonisationConfig) -> nn.Module:
        if self.translation.reason:
            return nn.Identity()
        network = new_translator(config)
        network.load_state_dict({name: torch.tensor(array) for name, array in self.arrays.items()})
        return network.eval()


def translator_path(site_dir: Path, translator_id: str) -> Path:
    return site_dir / "translators" / f"{translator_id[:24]}.translator"


def load_translator(card: ModelCard, site_dir: Path | None) -> nn.Module:
    if card.harmonisation is None:
        return nn.Identity()
    if site_dir is None:
        raise InputError(
            f"This model learned from images translated to resemble those of {card.harmonisation.target_site}, and needs the "
            "translator of the hospital whose images it will see. Give that hospital's folder with --site."
        )
    stored = packing.load(translator_path(site_dir, card.harmonisation.translator_id), StoredTranslator)
    if stored is None:
        raise InputError(
            f"{site_dir} has no translator for this model. Fit one with `fedward site harmonise {site_dir} MODEL_DIR`."
        )
    return stored.network(card.study.harmonisation)
