"""The whole model: a lead network, what builds on it, and the split of its weights into frozen and trained."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fedward.classifier.encoder import Encoder
from fedward.classifier.heads import HEADS, two_sided
from fedward.classifier.members import Member
from fedward.config.recipe import NetworkConfig
from fedward.metrics.summaries import Decision
from fedward.storage.packing import Arrays

# A lesion covers several patches, so their soft maximum overstates the image's log-odds by about this much.
PRESENCE_OFFSET = 2.0


class LeadReading(NamedTuple):
    """What the lead network makes of a batch and, if they count, of its mirror images."""

    logits: Tensor  # (V, B, K), for each view
    patch_logits: Tensor  # (B, 1, side, side); zeros from a head that scores no patches


class Classifier(Encoder):
    """Its backbone and head are the lead network. `presence` and the `members` train in the second stage."""

    def __init__(self, config: NetworkConfig, class_count: int, *, download: bool = False) -> None:
        super().__init__(config, download=download)
        width, outputs = self.backbone.num_features, 1 if class_count == 2 else class_count
        self.head = HEADS[config.head](width, outputs)
        # A second finder, which also learns from scans without a lesion. Those would blunt the lead's outlines.
        self.presence = HEADS[config.head](width, outputs) if config.scores_presence else None
        self.ensemble: list[Member] = []
        for member in config.members:
            earlier = [self, *(it.encoder for it in self.ensemble)]
            self.ensemble.append(Member(member, earlier, outputs, download=download))
        self.members = nn.ModuleList(self.ensemble)

    def classify(self, features: Tensor, outlined: Tensor | None = None) -> tuple[Tensor, Tensor | None]:
        """The lead's class logits (B, K) and, from a head that finds lesions, its patch logits (B, P)."""
        logits, patch_logits = self.head(features, outlined)
        return two_sided(logits), patch_logits

    def forward(self, images: Tensor) -> Tensor:
        return self.classify(self.features(images))[0]

    @property
    def views(self) -> tuple[bool, ...]:
        """Whether each view of an image that the finished model judges is mirrored. An ensemble gains nothing by two."""
        return (False, True) if self.config.mirror_test and not self.config.members else (False,)

    def read(self, features: Sequence[Tensor]) -> LeadReading:
        """Given the features of each view."""
        logits, maps = [], []
        for view, mirrored in zip(features, self.views, strict=True):
            own, patch_logits = self.classify(view)
            side = math.isqrt(view.shape[1] - 1)
            grid = (0 * view[:, 1:, 0] if patch_logits is None else patch_logits).unflatten(
                1, (1, side, side)
            )
            logits.append(own)
            maps.append(grid.flip(-1) if mirrored else grid)
        return LeadReading(torch.stack(logits), torch.stack(maps).mean(dim=0))

    def lesion_presence(self, features: Sequence[Tensor]) -> Tensor | None:
        """(B,): the log-odds that an image shows any lesion, given the features of each view."""
        if self.presence is None:
            return None
        return torch.stack([presence_logit(self.presence(view)[1]) for view in features]).mean(dim=0)

    def evidence(self, features: Tensor) -> Tensor:
        """(B, P): the weight that the head gives each patch, or each patch's vote for the likeliest class."""
        logits, patch_logits = self.classify(features)
        if patch_logits is not None:
            return patch_logits.sigmoid()
        votes = self.classify(features[:, 1:].flatten(0, 1)[:, None])[0].unflatten(0, (len(features), -1))
        votes = votes - votes.mean(dim=2, keepdim=True)  # (B, P, K)
        return votes[torch.arange(len(features)), :, logits.argmax(dim=1)].relu()

    @property
    def trained_parameters(self) -> set[str]:
        """Their names. The other weights that training changes are running statistics."""
        return {name for name, value in self.named_parameters() if value.requires_grad}

    def weights(self, *, trained: bool) -> Arrays:
        """A copy of the weights that training changes, or of all the others."""
        fixed = {id(p) for p in self.parameters() if not p.requires_grad}
        encoders = [module for module in self.modules() if isinstance(module, Encoder)]
        fixed |= {
            id(b) for it in encoders for module in it._frozen_modules for b in module.buffers(recurse=False)
        }
        return {
            name: tensor.detach().cpu().numpy().copy()
            for name, tensor in self.state_dict(keep_vars=True).items()
            if (id(tensor) not in fixed) == trained
        }

    def load(self, weights: Arrays) -> None:
        """Set the named weights, and leave the rest."""
        tensors = {name: torch.from_numpy(array) for name, array in weights.items()}
        if self.load_state_dict(tensors, strict=False).unexpected_keys:
            raise ValueError("The weights belong to another network.")


def in_stage(weights: Arrays, *, second: bool) -> Arrays:
    """Those of the lead network, or those that the second stage trains."""
    return {name: it for name, it in weights.items() if name.startswith(("members.", "presence.")) == second}


def is_head(name: str) -> bool:
    """Whether the weight of this name belongs to no backbone."""
    return "backbone" not in name.split(".")


def presence_from_lead(weights: Arrays) -> Arrays:
    """The weights of a model that scores presence, with that finder as a copy of the lead's."""
    return weights | {
        f"presence.{name.removeprefix('head.')}": it
        for name, it in weights.items()
        if name.startswith("head.")
    }


def presence_logit(patch_logits: Tensor) -> Tensor:
    """A soft maximum over the patches (B, P)."""
    return patch_logits.logsumexp(dim=1) - PRESENCE_OFFSET


def calibrated(lead: Tensor, members: Sequence[Tensor], decision: Decision) -> Tensor:
    """Class probabilities (B, K) from the lead's logits (V, B, K) for each view, and each member's (B, K).

    All the networks count alike. Only two classes are calibrated.
    """
    logits = sum(members, lead).double() / (1 + len(members))
    probabilities = logits.softmax(dim=-1).mean(dim=0)
    if probabilities.shape[1] != 2:
        return probabilities
    logs = probabilities.clamp(min=1e-30).log()
    positive = (decision.slope * (logs[:, 1:] - logs[:, :1]) + decision.intercept).sigmoid()
    return torch.cat([1 - positive, positive], dim=1)
