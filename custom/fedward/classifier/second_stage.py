"""A round of the second stage, in which the lead network is fixed: each member trains, and the finder of presence."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial

import torch
from torch import Tensor
from torch.nn import functional

from fedward.classifier.augment import AUGMENTATIONS
from fedward.classifier.features import INFERENCE_BATCH, Batch, FeatureSource, labels_of, training_batch
from fedward.classifier.guidance import GuidedImages, guided
from fedward.classifier.members import Member
from fedward.classifier.network import Classifier, presence_logit
from fedward.classifier.train import Objective, draw, mask_loss
from fedward.config.recipe import TrainingConfig

# A member's inputs are standardised by so many of the images.
STANDARDISING_IMAGES = 96
# A member sees few views of each image, and would otherwise grow too sure of them.
SMOOTHING = 0.2
# Beside a batch of lesions, the finder of presence sees this share of scans without one.
NORMAL_SHARE = 0.5
# A site needs so many normal scans for each one in a batch, or the finder would learn them by heart.
FEWEST_NORMALS_EACH = 4
PRESENCE_VIEWS = 3
# The weight of presence beside the masks, and how many times more it costs to overlook the last class, such as cancer.
PRESENCE_WEIGHT, WORST_CLASS_WEIGHT = 0.3, 4.0


class MemberObjective(Objective):
    def __init__(
        self,
        member: Member,
        seen: Callable[[FeatureSource], GuidedImages],
        config: TrainingConfig,
        *,
        mu: float,
    ) -> None:
        super().__init__(member.head, member.own, config, mu=mu)
        self._member, self._seen = member, seen

    def losses(self, batch: Batch) -> tuple[Tensor, Tensor]:
        member, parts = self._member, [(self._seen(source), rows) for source, rows in batch if len(rows)]
        if member.config.train_blocks:
            views = torch.cat([images.view(member, rows) for images, rows in parts])
            vectors = member.vectors(AUGMENTATIONS[self.config.augment](views), bf16=True)
        else:  # each augmented view would cost a pass, and a linear classifier learns nothing more from them
            vectors = torch.cat([images.vectors(member, rows) for images, rows in parts])
        loss = functional.cross_entropy(
            member.head(vectors), labels_of(batch, vectors.device), label_smoothing=SMOOTHING
        )
        return loss, loss


def train_members(
    model: Classifier,
    batches: Callable[[], Iterable[Batch]],
    rates: Sequence[float],
    config: TrainingConfig,
    *,
    typical: FeatureSource,
    seed: int,
    mu: float = 0.0,
) -> float:
    """Each on its own `batches`, and standardised by the `typical` images. Returns their mean classification loss."""
    torch.manual_seed(seed)
    seen, losses = cache(partial(guided, model.eval())), []
    for member in model.ensemble:
        chosen = torch.randperm(len(typical))[:STANDARDISING_IMAGES].split(INFERENCE_BATCH)
        with member.head.standardised(torch.cat([seen(typical).vectors(member, rows) for rows in chosen])):
            losses.append(MemberObjective(member.train(), seen, config, mu=mu).descend(batches(), rates))
        member.eval()
    return torch.stack(losses).mean().item() if losses else math.nan


class PresenceObjective(Objective):
    """The first part of a batch shows lesions, and any second part shows none."""

    def __init__(self, model: Classifier, config: TrainingConfig, *, worst_class: int, mu: float) -> None:
        assert model.presence is not None
        super().__init__(model.presence, None, config, mu=mu)
        self._finder, self._worst_class = model.presence.train(), worst_class

    def losses(self, batch: Batch) -> tuple[Tensor, Tensor]:
        with torch.no_grad():
            features, masks, has_mask = training_batch(batch, self.config.augment)
        patch_logits, count = self._finder(features)[1], len(batch[0][1])
        present, absent = presence_logit(patch_logits).tensor_split([count])
        costs = 1 + (WORST_CLASS_WEIGHT - 1) * (labels_of(batch[:1], features.device) == self._worst_class)
        wrong = (costs * functional.softplus(-present)).mean() + functional.softplus(absent).sum() / max(
            len(absent), 1
        )
        outlines = mask_loss(patch_logits[:count], masks[:count], has_mask[:count])
        return PRESENCE_WEIGHT * wrong + self.config.mask_weight * outlines, wrong


def train_presence(
    model: Classifier,
    own: FeatureSource,
    normal: FeatureSource,
    rates: Sequence[float],
    config: TrainingConfig,
    *,
    worst_class: int,
    seed: int,
    mu: float,
) -> None:
    """The normal scans are augmented as the others are, or the finder would know a lesion by its augmentation."""
    torch.manual_seed(seed)
    size, views = min(config.batch_size, len(own)), min(config.views, PRESENCE_VIEWS)
    normal_size = min(round(NORMAL_SHARE * size), len(normal) // FEWEST_NORMALS_EACH)

    def batch_at(step: int) -> Batch:
        parts = [(own, size), (normal, normal_size)]
        return [(it.for_epoch(config, step % views, 0), draw(count, len(it))) for it, count in parts if count]

    PresenceObjective(model.eval(), config, worst_class=worst_class, mu=mu).descend(
        map(batch_at, range(len(rates))), rates
    )
