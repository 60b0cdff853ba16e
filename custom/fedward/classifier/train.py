"""The one loop that trains a classifier, at a site or at the server, and its predictions."""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import accumulate

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from fedward.classifier.devices import full_float32
from fedward.classifier.features import Batch, FeatureSource, training_batch
from fedward.classifier.network import Classifier
from fedward.classifier.schedule import batch_sizes, mixed_in, site_epochs
from fedward.config.recipe import TrainingConfig
from fedward.config.study import StudyConfig
from fedward.metrics.summaries import Decision


def proximal_term(parameters: Iterable[Tensor], anchors: Iterable[Tensor], mu: float) -> Tensor:
    """FedProx's μ/2 · ‖w − w_global‖²."""
    distances = [(now - start).square().sum() for now, start in zip(parameters, anchors, strict=True)]
    return mu / 2 * torch.stack(distances).sum()


def mask_loss(patch_logits: Tensor, masks: Tensor) -> Tensor:
    """Cross-entropy against each patch's share of lesion, plus Dice, so that small lesions count.

    MONAI's DiceLoss gives the same, but importing it would add 3 s to the start of every site and of the server.
    """
    truth = functional.adaptive_avg_pool2d(masks, math.isqrt(patch_logits.shape[1])).flatten(1)
    found = patch_logits.sigmoid()
    dice = (2 * (found * truth).sum(1) + 1) / (found.sum(1) + truth.sum(1) + 1)
    return functional.binary_cross_entropy_with_logits(patch_logits, truth) + 1 - dice.mean()


def draw(count: int, total: int) -> Tensor:
    """`count` random rows of `total`. None repeats until all are used."""
    return torch.cat([torch.randperm(total) for _ in range(count // total + 1)])[:count]


def site_batches(
    own: FeatureSource, pool: FeatureSource | None, study: StudyConfig, round_index: int
) -> Iterator[Batch]:
    """Each of the site's images once an epoch, shuffled with its share of the pool."""
    for epoch in range(site_epochs(study, len(own))):
        view = own.for_epoch(study.training, round_index, epoch)
        rows = torch.arange(len(own))
        if pool is not None:
            rows = torch.cat([rows, len(own) + draw(mixed_in(study, len(own)), len(pool))])
        for batch in rows[torch.randperm(len(rows))].split(batch_sizes(len(rows), study.training.batch_size)):
            real = batch < len(own)
            yield [(view, batch[real])] + ([] if pool is None else [(pool, batch[~real] - len(own))])


def server_batches(pools: Sequence[FeatureSource], count: int, config: TrainingConfig) -> Iterator[Batch]:
    """`count` images, drawn from the pools as if they were one."""
    starts = list(accumulate(map(len, pools), initial=0))
    for batch in draw(count, starts[-1]).split(batch_sizes(count, config.batch_size)):
        yield [
            (pool, batch[(batch >= start) & (batch < start + len(pool))] - start)
            for pool, start in zip(pools, starts, strict=False)
        ]


class Objective:
    """A new AdamW on a model's trained weights, and the loss that it lowers."""

    def __init__(
        self, model: Classifier, config: TrainingConfig, *, mu: float, keep_finder: bool = False
    ) -> None:
        self._model, self._config, self._mu, self._keep_finder = model, config, mu, keep_finder
        head, backbone = (
            [p for p in part.parameters() if p.requires_grad] for part in (model.head, model.backbone)
        )
        groups = [{"params": head, "factor": config.head_rate_factor}, {"params": backbone, "factor": 1.0}]
        self.optimiser = torch.optim.AdamW(groups, weight_decay=config.weight_decay, fused=True)
        self.parameters: list[Tensor] = [*head, *backbone]
        self._anchors = [parameter.detach().clone() for parameter in self.parameters] if mu else []

    def set_rate(self, rate: float) -> None:
        for group in self.optimiser.param_groups:
            group["lr"] = rate * group["factor"]

    def losses(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The whole loss, and the part of it that is classification."""
        features, labels, masks, has_mask = training_batch(batch, self._config.augment)
        outlined = (has_mask | self._keep_finder) if self._config.mask_weight else None
        logits, patch_logits = self._model.classify(features, outlined)
        loss = misclassified = functional.cross_entropy(logits, labels)
        if patch_logits is not None and has_mask.any():
            loss = loss + self._config.mask_weight * mask_loss(patch_logits[has_mask], masks[has_mask])
        if self._mu:
            loss = loss + proximal_term(self.parameters, self._anchors, self._mu)
        return loss, misclassified.detach()


def train(
    model: Classifier,
    batches: Iterable[Batch],
    rates: Sequence[float],
    config: TrainingConfig,
    *,
    seed: int,
    mu: float = 0.0,
    keep_finder: bool = False,
) -> float:
    """One AdamW step per batch, from a new optimiser. Returns the mean classification loss.

    With `keep_finder`, an image without a mask leaves the lesion finder as it is.
    The seed goes to torch's global generator, the only one that dropout inside a backbone reads.
    """
    torch.manual_seed(seed)
    training = Objective(model.train(), config, mu=mu, keep_finder=keep_finder)
    losses = []
    for batch, rate in zip(batches, rates, strict=True):
        loss, misclassified = training.losses(batch)
        losses.append(misclassified)
        loss.backward()
        training.set_rate(rate)
        training.optimiser.step()
        training.optimiser.zero_grad()
    return torch.stack(losses).mean().item()


@torch.no_grad()
def predict(model: Classifier, examples: FeatureSource) -> NDArray[np.float64]:
    """Class probabilities (N, K), as quickly as they can be had: for choosing between rounds."""
    model.eval()
    logits = torch.cat([model.classify(features)[0] for features in examples.for_validation()])
    return logits.double().softmax(dim=1).cpu().numpy()


@torch.no_grad()
@full_float32()
def predict_as_delivered(
    model: Classifier, examples: FeatureSource, decision: Decision
) -> tuple[NDArray[np.float64], NDArray[np.float32]]:
    """The probabilities (N, K) that the finished model gives, and each image's embedding."""
    model.eval()
    probabilities, embeddings = [], []
    for rows in examples.batches():
        features, embedded = examples.with_embedding(rows)
        mirrored = partial(examples.features, rows, mirrored=True)
        probabilities.append(model.probabilities(features, mirrored, decision))
        embeddings.append(embedded)
    return torch.cat(probabilities).cpu().numpy(), torch.cat(embeddings).cpu().numpy()
