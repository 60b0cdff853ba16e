"""The one loop that trains a classifier, at a site or at the server, and its predictions."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from fedward.core.schedule import batch_sizes, mixed_in
from fedward.core.study import StudyConfig, TrainingConfig
from fedward.nets.classifier import Classifier
from fedward.training.examples import INFERENCE_BATCH, Examples, training_batch

Batch = list[tuple[Examples, Tensor]]


def proximal_term(parameters: Iterable[Tensor], anchors: Iterable[Tensor], mu: float) -> Tensor:
    """FedProx's μ/2 · ‖w − w_global‖²."""
    distances = [(now - start).square().sum() for now, start in zip(parameters, anchors, strict=True)]
    return mu / 2 * torch.stack(distances).sum()


def mask_loss(patch_logits: Tensor, masks: Tensor) -> Tensor:
    """Cross-entropy against each patch's share of lesion, plus Dice, so that small lesions count."""
    truth = functional.adaptive_avg_pool2d(masks, math.isqrt(patch_logits.shape[1])).flatten(1)
    found = patch_logits.sigmoid()
    dice = (2 * (found * truth).sum(1) + 1) / (found.sum(1) + truth.sum(1) + 1)
    return functional.binary_cross_entropy_with_logits(patch_logits, truth) + 1 - dice.mean()


def draw(count: int, total: int) -> Tensor:
    """`count` random rows of `total`. None repeats until all are used."""
    return torch.cat([torch.randperm(total) for _ in range(count // total + 1)])[:count]


def site_batches(own: Examples, pool: Examples | None, study: StudyConfig) -> Iterator[Batch]:
    """Each of the site's images once an epoch, shuffled with its share of the pool."""
    for _ in range(study.training.epochs):
        rows = torch.arange(len(own))
        if pool is not None:
            rows = torch.cat([rows, len(own) + draw(mixed_in(study, len(own)), len(pool))])
        for batch in rows[torch.randperm(len(rows))].split(batch_sizes(len(rows), study.training.batch_size)):
            real = batch < len(own)
            yield [(own, batch[real])] + ([] if pool is None else [(pool, batch[~real] - len(own))])


def server_batches(pool: Examples, study: StudyConfig) -> Iterator[Batch]:
    count = study.synthetic.step_images
    for batch in draw(count, len(pool)).split(batch_sizes(count, study.training.batch_size)):
        yield [(pool, batch)]


def train(
    model: Classifier,
    batches: Iterable[Batch],
    rates: Sequence[float],
    config: TrainingConfig,
    *,
    seed: int,
    mu: float = 0.0,
) -> float:
    """One AdamW step per batch, from a new optimiser. Returns the mean classification loss.

    The seed goes to torch's global generator, the only one that dropout inside a backbone reads.
    """
    torch.manual_seed(seed)
    head, backbone = (
        [p for p in part.parameters() if p.requires_grad] for part in (model.head, model.backbone)
    )
    groups = [{"params": head, "factor": config.head_rate_factor}, {"params": backbone, "factor": 1.0}]
    optimiser = torch.optim.AdamW(groups, weight_decay=config.weight_decay, fused=True)
    anchors = [parameter.detach().clone() for parameter in head + backbone] if mu else []
    model.train()
    losses = []
    for batch, rate in zip(batches, rates, strict=True):
        features, labels, masks, has_mask = training_batch(model, batch, config.augment)
        logits, patch_logits = model.classify(features)
        loss = functional.cross_entropy(logits, labels)
        losses.append(loss.detach())
        if patch_logits is not None and has_mask.any():
            loss = loss + config.mask_weight * mask_loss(patch_logits[has_mask], masks[has_mask])
        if mu:
            loss = loss + proximal_term(head + backbone, anchors, mu)
        loss.backward()
        for group in optimiser.param_groups:
            group["lr"] = rate * group["factor"]
        optimiser.step()
        optimiser.zero_grad()
    return torch.stack(losses).mean().item()


@torch.no_grad()
def predict(model: Classifier, examples: Examples, *, mirror: bool) -> NDArray[np.float64]:
    """Class probabilities (N, K), averaged with the mirror image's if asked."""
    model.eval()
    found = []
    for rows in torch.arange(len(examples)).split(INFERENCE_BATCH):
        if model.config.train_blocks == 0 and not mirror:
            views = [model.classify(examples.frozen_features(rows))[0]]
        else:
            images = examples.pictures(rows)[:, :1]
            views = [model(images), model(images.flip(-1))] if mirror else [model(images)]
        found.append(torch.stack(views).double().softmax(dim=-1).mean(dim=0).cpu())
    return torch.cat(found).numpy()
