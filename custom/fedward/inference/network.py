"""A finished model as one torch module, from grey levels to calibrated probabilities."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fedward.classifier.members import lesion_map
from fedward.classifier.network import Classifier, calibrated
from fedward.classifier.resizing import resize_8_bit
from fedward.config.harmonisation import HarmonisationConfig
from fedward.config.recipe import NetworkConfig
from fedward.harmonisation.translators import new_translator, translate
from fedward.intake.images.reader import CACHE_SIZE
from fedward.metrics.lesions import UNDER_THRESHOLD
from fedward.metrics.summaries import Decision


class Analysis(NamedTuple):
    probabilities: Tensor  # (B, K)
    features: Tensor  # the lead's
    embeddings: Tensor
    patch_logits: Tensor  # (B, side, side): the lead's lesion is where they are above 0
    presence: Tensor | None  # (B,): the log-odds that there is any lesion, if the model scores that


class Network(nn.Module):
    """Exported bundles build it by this name, from these plain values."""

    def __init__(
        self,
        network: dict[str, Any],
        class_count: int,
        decision: dict[str, Any],
        harmonisation: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.decision = Decision.model_validate(decision)
        self.classifier = Classifier(NetworkConfig.model_validate(network), class_count)
        self.translator = harmonisation and new_translator(HarmonisationConfig.model_validate(harmonisation))
        self.eval()

    def forward(self, image: Tensor) -> Tensor:
        """(B, 1, H, W) of whole grey levels from 0 to 255, at any size, to probabilities (B, K)."""
        return self.answer(image)[0]

    def answer(self, image: Tensor) -> tuple[Tensor, ...]:
        """The probabilities and, from a model that can say so, whether it finds no lesion (B,)."""
        config = self.classifier.config
        shape = image.shape[-2:] if config.keep_proportions else None
        return self.answer_at_size(
            resize_8_bit(resize_8_bit(image, CACHE_SIZE), config.input_size, shape=shape)
        )

    def answer_at_size(self, levels: Tensor) -> tuple[Tensor, ...]:
        found, cut_off = self.examine(levels), self.decision.no_lesion_below
        if found.presence is None or cut_off is None:
            return (found.probabilities.float(),)
        dismissed, positive = found.presence < cut_off, found.probabilities[:, 1].float()
        positive = torch.where(
            dismissed, positive.clamp(max=UNDER_THRESHOLD * self.decision.threshold), positive
        )
        return torch.stack([1 - positive, positive], dim=1), dismissed

    def examine(self, levels: Tensor) -> Analysis:
        """`levels` are images of the model's own `input_size`."""
        model, translator = self.classifier, self.translator
        pixels = (translate(translator, levels) if isinstance(translator, nn.Module) else levels) / 255
        features, embedded = model.features_and_embedding(pixels)
        views = [model.features(pixels.flip(-1)) if mirrored else features for mirrored in model.views]
        lead = model.read(views)
        lesion = lesion_map(lead.patch_logits)
        others = [member.head(member.vectors(member.view(pixels, lesion))) for member in model.ensemble]
        return Analysis(
            calibrated(lead.logits, others, self.decision),
            features,
            embedded,
            lead.patch_logits[:, 0],
            model.lesion_presence(views),
        )
