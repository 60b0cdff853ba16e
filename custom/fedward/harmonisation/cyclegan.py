"""Fit a translator from a site's images to the pool: a CycleGAN (Zhu et al., arXiv:1703.10593), or a histogram.

Both see the same classes in the same shares on either side. Otherwise they would learn to add or remove disease
(Cohen et al., arXiv:1805.08841).
"""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fedward.classifier.resizing import resize
from fedward.config.harmonisation import HarmonisationConfig, TranslatorConfig
from fedward.harmonisation.translators import ToneTable, Translator
from fedward.images import ImageSet
from fedward.synthetic import training_loop
from fedward.synthetic.real_batches import RealBatches

MAX_STRETCH = 3


def fit_translator(
    own: ImageSet,
    pool: ImageSet,
    config: HarmonisationConfig,
    *,
    seed: int,
    checkpoint: Path,
    device: torch.device,
) -> nn.Module:
    labels = np.intersect1d(own.labels, pool.labels).tolist()
    if config.method == "histogram":
        return _match_histograms(own, pool, labels).to(device)
    settings = config.translator
    steps = training_loop.step_count(
        len(own), settings.batch_size, epochs=settings.epochs, most=settings.max_steps
    )
    torch.manual_seed(seed)
    gan = CycleGan(own, pool, labels, settings, device)
    training_loop.fit(gan, range(steps), total=steps, seed=seed, checkpoint=checkpoint)
    return gan.networks["average"]


def _match_histograms(own: ImageSet, pool: ImageSet, labels: list[int]) -> ToneTable:
    """One table for the whole site. Matching each image alone would erase differences that disease makes."""

    def quantiles(images: ImageSet) -> np.ndarray:
        counts = [
            sum(np.bincount(one.ravel(), minlength=256) for one in images.images[images.labels == k])
            for k in labels
        ]
        shares = np.mean([count / np.sum(count) for count in counts], axis=0) + 1e-12
        return shares.cumsum() - shares / 2

    ranks, table = quantiles(own), ToneTable()
    matched = np.interp(ranks, quantiles(pool), np.arange(256) / 255)
    # A steep stretch would turn the noise of a flat background into spots.
    limited = np.diff(matched, prepend=matched[0]).clip(max=MAX_STRETCH / 255).cumsum()
    median = np.abs(ranks - 0.5).argmin()
    table.levels.copy_(torch.from_numpy(limited + matched[median] - limited[median]))
    return table


class CycleGan:
    def __init__(
        self, own: ImageSet, pool: ImageSet, labels: list[int], config: TranslatorConfig, device: torch.device
    ) -> None:
        from monai.networks.nets import PatchDiscriminator  # slow to import

        self._sides, self._labels, self._config = (
            (RealBatches(own, device), RealBatches(pool, device)),
            labels,
            config,
        )
        # There, and back. From the identity, the cycle loss would hold both where they are.
        self._translators = nn.ModuleList(
            Translator(config, _match_histograms(*sides, labels)) for sides in ((own, pool), (pool, own))
        )
        depth, norm = min(config.image_size.bit_length() - 5, 3), ("GROUP", {"num_groups": 1})
        self._discriminators = nn.ModuleList(
            PatchDiscriminator(2, 2 * config.width, 1, num_layers_d=depth, norm=norm, bias=True)
            for _ in range(2)
        )
        parts = {
            "translators": self._translators,
            "critics": self._discriminators,
            "average": Translator(config),
        }
        self.networks = nn.ModuleDict(parts).to(device)
        self.optimisers: list[torch.optim.Optimizer] = [
            torch.optim.Adam(networks.parameters(), betas=(0.5, 0.999), fused=True)
            for networks in (self._translators, self._discriminators)
        ]

    def step(self, index: int, total: int) -> None:
        config, (for_translators, for_discriminators) = self._config, self.optimisers
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = config.learning_rate * min(1, 2 * (1 - index / total))
        labels = self._sides[0].balanced_labels(config.batch_size, self._labels)
        real = [resize(side.batch(labels)[0] / 2 + 0.5, config.image_size) for side in self._sides]
        made = [self._translators[side](real[side]) for side in (0, 1)]
        losses = []
        for side, other in ((0, 1), (1, 0)):
            losses.append(self._adversarial_loss(other, made[side], 1))
            losses.append(
                config.cycle_weight * functional.l1_loss(self._translators[other](made[side]), real[side])
            )
            if config.identity_weight:
                unchanged = functional.l1_loss(self._translators[other](real[side]), real[side])
                losses.append(config.identity_weight * unchanged)
        torch.stack(losses).sum().backward(inputs=list(self._translators.parameters()))
        for_translators.step()
        misses = [
            self._adversarial_loss(side, real[side], 1)
            + self._adversarial_loss(side, made[1 - side].detach(), 0)
            for side in (0, 1)
        ]
        torch.stack(misses).mean().backward()
        for_discriminators.step()
        self.networks.zero_grad()
        training_loop.update_ema(self.networks["average"], self._translators[0], index)

    def _adversarial_loss(self, side: int, images: Tensor, wanted: int) -> Tensor:
        """The least-squares loss of that side's discriminator against "real" (1) or "made" (0)."""
        return (self._discriminators[side](images * 2 - 1)[-1] - wanted).square().mean()
