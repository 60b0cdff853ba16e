"""DP-SGD with the patient as the unit: Opacus clips and sums one gradient for each sampled patient.

Each patient gets a backward pass of their own. That needs no hooks, so every backbone works as it is.
"""

import os
import secrets
from collections.abc import Sequence
from typing import cast

import numpy as np
import torch
from opacus.optimizers import DPOptimizer
from torch import Tensor

from fedward.classifier.features import FeatureSource
from fedward.classifier.network import Classifier
from fedward.classifier.train import LeadObjective, draw
from fedward.config.site_policy import Spend
from fedward.config.study import StudyConfig


def secret_uniform(count: int) -> Tensor:
    """In (0, 1), from the operating system. torch's CPU generator has only 2³² seeds, which a server could try."""
    whole = np.frombuffer(os.urandom(8 * count), np.uint64) >> np.uint64(12)
    return torch.from_numpy((whole + 0.5) / 2**52)


class SecretNoise(DPOptimizer):
    def add_noise(self) -> None:
        for p in self.params:
            noise = (
                torch.special.ndtri(secret_uniform(p.numel())) * self.noise_multiplier * self.max_grad_norm
            )
            # Summed at double precision and then rounded, so the gaps between floats tell nothing.
            p.grad = (p.summed_grad + noise.view(p.shape).to(p.device)).to(p.dtype).contiguous()


def noisy_sum(rows: Tensor, *, clip: float, noise: float) -> Tensor:
    """The sum of the rows (N, D), each cut to the length `clip`, with Gaussian noise, in units of `clip`."""
    total = torch.zeros(rows.shape[1], requires_grad=True)
    optimiser = SecretNoise(
        torch.optim.SGD([total], lr=0),
        noise_multiplier=noise,
        max_grad_norm=1,
        expected_batch_size=None,
        loss_reduction="sum",
    )
    total.grad_sample = (rows / clip).nan_to_num(0, 0, 0)  # type: ignore[attr-defined]
    optimiser.pre_step()
    return cast(Tensor, total.grad)


def train_privately(
    model: Classifier,
    own: FeatureSource,
    pool: FeatureSource | None,
    rates: Sequence[float],
    study: StudyConfig,
    *,
    spend: Spend,
    mu: float,
) -> None:
    """One step for each rate, each on a Poisson sample of patients. A pool image counts as a patient."""
    torch.manual_seed(secrets.randbits(63))
    # In evaluation mode, BatchNorm neither mixes patients nor records their statistics.
    training = LeadObjective(model.eval(), study.training, mu=mu)
    optimiser = SecretNoise(
        training.optimiser,
        noise_multiplier=spend.noise,
        max_grad_norm=study.privacy.clip,
        expected_batch_size=None,
        loss_reduction="sum",  # Adam does not mind the scale
    )
    order = np.argsort(own.images.groups, kind="stable")
    patients = torch.from_numpy(order).split(np.unique(own.images.groups, return_counts=True)[1].tolist())
    share, most = study.synthetic.site_share, study.training.batch_size
    for rate in rates:
        chosen = (secret_uniform(len(patients)) < spend.rate).nonzero()[:, 0].tolist()
        units = [(own, patients[at][torch.randperm(len(patients[at]))[:most]]) for at in chosen]
        if pool is not None:
            units += [(pool, row[None]) for row in draw(round(share * most), len(pool))]
        for unit in units:
            training.find_gradients([unit])
            gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in training.parameters]
            training.optimiser.zero_grad()
            optimiser.signal_skip_step()
            _offer(optimiser, training.parameters, gradients)
        # The step itself, which adds noise even if nobody was drawn.
        training.set_rate(rate)
        _offer(optimiser, training.parameters, [torch.zeros_like(p) for p in training.parameters])


def _offer(optimiser: DPOptimizer, parameters: Sequence[Tensor], gradients: Sequence[Tensor]) -> None:
    for parameter, gradient in zip(parameters, gradients, strict=True):
        # A gradient that is not finite would escape clipping, and betray its patient.
        parameter.grad_sample = gradient.nan_to_num(0, 0, 0)[None]  # type: ignore[attr-defined]
    optimiser.step()
    optimiser.zero_grad(set_to_none=True)
