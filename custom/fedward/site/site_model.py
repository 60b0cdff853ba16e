"""The model as a site holds it during a study, with the images that it has been given."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from torch import nn

from fedward.classifier.features import FeatureSource, feature_source
from fedward.classifier.network import Classifier
from fedward.harmonisation.fitting import translated
from fedward.harmonisation.translators import StoredTranslator, translator_path
from fedward.images import ImageSet
from fedward.intake.images.cache import feature_cache
from fedward.protocol.faults import Fault, SiteFault
from fedward.protocol.messages import (
    AboutModel,
)
from fedward.storage import packing

if TYPE_CHECKING:
    from fedward.site.site_study import SiteStudy


class SiteModel:
    def __init__(self, site: SiteStudy) -> None:
        self.site, self.study = site, site.study
        self._loaded: tuple[str, str | None] = ("", None)
        self._translator: nn.Module = nn.Identity()
        self._examples: dict[str, FeatureSource] = {}
        self.probe_vectors: NDArray[np.float32] | None = None  # of the training images

    @property
    def translates(self) -> bool:
        return not isinstance(self._translator, nn.Identity)

    def validation(self) -> FeatureSource:
        data = self.site.enough_of(self.site.data, "validation")
        if len(self._examples.get("validation", ())) != sum(data.counts("validation")):
            images = data.images("validation", size=self.study.network.input_size)
            self._examples["validation"] = self.wrap(self.translated(images))
        return self._examples["validation"]

    @cached_property
    def _model(self) -> Classifier:
        return Classifier(self.study.network, len(self.study.classes)).to(self.site.device)

    def load(self, request: AboutModel) -> Classifier:
        if (request.frozen, request.translator_id) != self._loaded:
            self._loaded, self._examples, self.probe_vectors = ("", None), {}, None
            self._model.load(self.site.received[request.frozen])
            self._translator = (
                self._translator_for(request.translator_id) if request.translator_id else nn.Identity()
            )
            self._loaded = request.frozen, request.translator_id
        self._model.load(request.arrays)
        return self._model

    def _translator_for(self, translator_id: str) -> nn.Module:
        if (
            stored := packing.load(translator_path(self.site.folder, translator_id), StoredTranslator)
        ) is None:
            raise SiteFault(Fault.NOT_STORED)
        return stored.network(self.study.harmonisation)

    def translated(self, images: ImageSet) -> ImageSet:
        return translated(images, self._translator, self.site.folder, self.site.device)

    def wrap(self, images: ImageSet, *, bf16: bool = False) -> FeatureSource:
        cache = feature_cache(self.site.folder, self._loaded[0], self.study.network)
        return feature_source(images, self._model, cache, bf16=bf16)

    def training(self) -> FeatureSource:
        if "train" not in self._examples:
            images = self.site.data.images("train", size=self.study.network.input_size)
            self._examples["train"] = self.wrap(self.translated(images), bf16=True)
        return self._examples["train"]

    def normal(self) -> FeatureSource:
        """The training scans that show no lesion."""
        if "normal" not in self._examples:
            images = self.site.data.normal_images("train", size=self.study.network.input_size)
            self._examples["normal"] = self.wrap(
                self.translated(images) if len(images) else images, bf16=True
            )
        return self._examples["normal"]

    def tested(self, images: ImageSet) -> FeatureSource:
        """The last set is kept, because a test and the delivery that follows it judge the same images."""
        key = f"tested {images.digest}"
        if key not in self._examples:
            self._examples = {
                name: it for name, it in self._examples.items() if not name.startswith("tested")
            }
            self._examples[key] = self.wrap(self.translated(images))
        return self._examples[key]

    def pool(self, digest: str) -> FeatureSource:
        if digest not in self._examples:
            self._examples[digest] = self.wrap(ImageSet.synthetic(self.site.received[digest]), bf16=True)
        return self._examples[digest]
