"""A finished model as one torch module, from grey levels to calibrated probabilities."""

from typing import Any

from torch import Tensor, nn

from fedward.classifier.network import Classifier
from fedward.classifier.resizing import resize_8_bit
from fedward.config.harmonisation import HarmonisationConfig
from fedward.config.recipe import NetworkConfig
from fedward.harmonisation.translators import new_translator, translate
from fedward.intake.images.reader import CACHE_SIZE
from fedward.metrics.summaries import Decision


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
        config = self.classifier.config
        shape = image.shape[-2:] if config.keep_proportions else None
        levels = resize_8_bit(resize_8_bit(image, CACHE_SIZE), config.image_size, shape=shape)
        return self.analyse(levels)[0].float()

    def analyse(self, levels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Images of the network's own size to their probabilities, features and embeddings."""
        pixels = (
            translate(self.translator, levels) if isinstance(self.translator, nn.Module) else levels
        ) / 255
        features, embedded = self.classifier.features_and_embedding(pixels)
        found = self.classifier.probabilities(
            features, lambda: self.classifier.features(pixels.flip(-1)), self.decision
        )
        return found, features, embedded
