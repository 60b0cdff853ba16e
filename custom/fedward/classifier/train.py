"""The one loop that trains a classifier, at a site or at the server."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, islice

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedward.classifier.features import Batch, FeatureSource, labels_of, training_batch
from fedward.classifier.network import Classifier
from fedward.classifier.placement import to_device
from fedward.classifier.schedule import batch_sizes, in_second_stage, mixed_in, site_epochs
from fedward.config.recipe import TrainingConfig
from fedward.config.study import StudyConfig


@torch.no_grad()
def add_proximal_gradient(parameters: Sequence[Tensor], anchors: Sequence[Tensor], mu: float) -> None:
    """That of FedProx's μ/2 · ‖w − w_global‖². Through autograd, it would cost a GPU as long as the network does."""
    pulled = [
        (it.grad, it, anchor) for it, anchor in zip(parameters, anchors, strict=True) if it.grad is not None
    ]
    gradients, now, start = map(list, zip(*pulled, strict=True))
    torch._foreach_add_(gradients, torch._foreach_sub(now, start), alpha=mu)


def mask_loss(patch_logits: Tensor, masks: Tensor, has_mask: Tensor) -> Tensor:
    """Cross-entropy against each patch's share of lesion, plus Dice, so that small lesions count.

    MONAI's DiceLoss gives the same, but importing it would add 3 s to the start of every site and of the server.
    """
    if not has_mask.any():
        return patch_logits.new_zeros(())
    # `has_mask` is on the CPU, so a GPU need not be asked.
    rows = to_device(has_mask.nonzero()[:, 0], masks.device)
    patch_logits, masks = patch_logits[rows], masks[rows]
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
    """Each of the site's images once an epoch, shuffled with its share of the pool, up to `training.max_steps`."""

    def epoch_batches(epoch: int) -> Iterator[Batch]:
        # The second stage finds the lesion in the images themselves, and has no use for the lead's views.
        view = (
            own if in_second_stage(study, round_index) else own.for_epoch(study.training, round_index, epoch)
        )
        rows = torch.arange(len(own))
        if pool is not None:
            rows = torch.cat([rows, len(own) + draw(mixed_in(study, len(own)), len(pool))])
        for batch in rows[torch.randperm(len(rows))].split(batch_sizes(len(rows), study.training.batch_size)):
            real = batch < len(own)
            yield [(view, batch[real])] + ([] if pool is None else [(pool, batch[~real] - len(own))])

    epochs = map(epoch_batches, range(site_epochs(study, len(own))))
    return islice(chain.from_iterable(epochs), study.training.max_steps)


def server_batches(pools: Sequence[FeatureSource], count: int, config: TrainingConfig) -> Iterator[Batch]:
    """`count` images, drawn from the pools as if they were one."""
    starts = list(accumulate(map(len, pools), initial=0))
    for batch in draw(count, starts[-1]).split(batch_sizes(count, config.batch_size)):
        yield [
            (pool, batch[(batch >= start) & (batch < start + len(pool))] - start)
            for pool, start in zip(pools, starts, strict=False)
        ]


class Objective(ABC):
    """A new AdamW on the weights of a head and its backbone, and the loss that it lowers."""

    def __init__(
        self, head: nn.Module, backbone: nn.Module | None, config: TrainingConfig, *, mu: float
    ) -> None:
        self.config, self._mu = config, mu
        own, below = (
            [p for p in part.parameters() if p.requires_grad] if part else [] for part in (head, backbone)
        )
        groups = [{"params": own, "factor": config.head_rate_factor}, {"params": below, "factor": 1.0}]
        self.optimiser = torch.optim.AdamW(groups, weight_decay=config.weight_decay, fused=True)
        self.parameters: list[Tensor] = [*own, *below]
        self._anchors = [parameter.detach().clone() for parameter in self.parameters] if mu else []

    @abstractmethod
    def losses(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The loss, and the part of it that is classification."""

    def find_gradients(self, batch: Batch) -> Tensor:
        """Leave them with the parameters, FedProx's included. Returns the classification loss."""
        loss, misclassified = self.losses(batch)
        loss.backward()
        if self._mu:
            add_proximal_gradient(self.parameters, self._anchors, self._mu)
        return misclassified.detach()

    def set_rate(self, rate: float) -> None:
        for group in self.optimiser.param_groups:
            group["lr"] = rate * group["factor"]

    def descend(self, batches: Iterable[Batch], rates: Sequence[float]) -> Tensor:
        """One step for each batch. Returns the mean classification loss."""
        losses = []
        for batch, rate in zip(batches, rates, strict=True):
            losses.append(self.find_gradients(batch))
            self.set_rate(rate)
            self.optimiser.step()
            self.optimiser.zero_grad()
        return torch.stack(losses).mean()


class LeadObjective(Objective):
    """With `keep_finder`, an image without a mask leaves the lesion finder as it is."""

    def __init__(
        self, model: Classifier, config: TrainingConfig, *, mu: float, keep_finder: bool = False
    ) -> None:
        super().__init__(model.head, model.backbone, config, mu=mu)
        self._model, self._keep_finder = model, keep_finder

    def losses(self, batch: Batch) -> tuple[Tensor, Tensor]:
        features, masks, has_mask = training_batch(batch, self.config.augment)
        outlined = (
            to_device(has_mask | self._keep_finder, features.device) if self.config.mask_weight else None
        )
        logits, patch_logits = self._model.classify(features, outlined)
        misclassified = functional.cross_entropy(logits, labels_of(batch, features.device))
        if patch_logits is None:
            return misclassified, misclassified
        return misclassified + self.config.mask_weight * mask_loss(
            patch_logits, masks, has_mask
        ), misclassified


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
    """Train the lead network, from a new optimiser. Returns the mean classification loss.

    The seed goes to torch's global generator, the only one that dropout inside a backbone reads.
    """
    torch.manual_seed(seed)
    return LeadObjective(model.train(), config, mu=mu, keep_finder=keep_finder).descend(batches, rates).item()
