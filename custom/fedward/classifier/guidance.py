"""A set of images as the ensemble's members see it, once the lead network is fixed and has found each lesion."""

from typing import cast

import torch
from torch import Tensor

from fedward.classifier.devices import full_float32
from fedward.classifier.features import FeatureSource
from fedward.classifier.members import Member, lesion_map
from fedward.classifier.network import Classifier, in_stage
from fedward.classifier.placement import to_device
from fedward.storage.packing import digest


class GuidedImages:
    """A frozen member's vectors are computed once, since neither it nor the lead changes."""

    @torch.no_grad()
    @full_float32()
    def __init__(self, model: Classifier, source: FeatureSource) -> None:
        self._source, self._held = source, dict[Member, Tensor]()
        readings = [model.read([source.features(rows)]) for rows in source.batches()]
        self._patch_logits = torch.cat([it.patch_logits for it in readings])

    def view(self, member: Member, rows: Tensor) -> Tensor:
        lesion = lesion_map(self._patch_logits[to_device(rows, self._patch_logits.device)])
        return member.view(self._source.pixels(rows), lesion)

    def vectors(self, member: Member, rows: Tensor, *, bf16: bool = False) -> Tensor:
        """`bf16` lets a fine-tuned member use it on a set that is otherwise exact."""
        if member.config.train_blocks:
            return self._compute(member, rows, bf16=bf16 or self._source.bf16)
        if member not in self._held:
            # All at once and in order, because a batch's make-up moves the last bits of its results.
            self._held[member] = torch.cat(
                [self._compute(member, it, bf16=self._source.bf16) for it in self._source.batches()]
            )
        return self._held[member][to_device(rows, self._patch_logits.device)]

    @torch.no_grad()
    @full_float32()
    def _compute(self, member: Member, rows: Tensor, *, bf16: bool) -> Tensor:
        # Only a whole image under a frozen backbone has the same features in every study.
        varies = member.config.close_up or member.config.train_blocks
        features = None if varies else self._source.encoded(member.encoder, rows)
        return member.vectors(self.view(member, rows), features=features, bf16=bf16)


def guided(model: Classifier, source: FeatureSource) -> GuidedImages:
    """For a model in evaluation mode. They are kept with the set for as long as the lead's weights stay the same."""
    key = digest(in_stage(model.weights(trained=True), second=False))
    if key not in source.guided:
        source.guided = {key: GuidedImages(model, source)}
    return cast(GuidedImages, source.guided[key])
