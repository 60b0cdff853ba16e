"""Fit a site's translator, and keep it only if it does no harm."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from fedward.classifier.devices import full_float32
from fedward.config.study import Split, StudyConfig
from fedward.harmonisation.cyclegan import fit_translator
from fedward.harmonisation.translators import StoredTranslator, translate, translator_path
from fedward.images import ImageSet
from fedward.intake.images.cache import DERIVED_FOLDER
from fedward.intake.site_data import SiteData
from fedward.metrics.auc import weighted_auc
from fedward.metrics.predictions import Predictions, resample
from fedward.protocol.faults import Reason
from fedward.protocol.messages import Translation
from fedward.sampling import derive_seed, subsample
from fedward.storage import packing
from fedward.storage.array_cache import ArrayCache
from fedward.storage.pages import write_page
from fedward.synthetic.likeness import structure_kept
from fedward.synthetic.training_loop import weights_of

PAIRS_SHOWN = 24
PROBE_IMAGES = 400


def translated(images: ImageSet, translator: nn.Module, site_dir: Path, device: torch.device) -> ImageSet:
    if isinstance(translator, nn.Identity) or not len(images):
        return images
    translator = translator.to(device)
    cache = ArrayCache(site_dir / DERIVED_FOLDER / packing.digest(weights_of(translator))[:24])

    @torch.no_grad()
    @full_float32()
    def compute(batch: NDArray[np.uint8]) -> NDArray[np.uint8]:
        return (
            translate(translator, torch.from_numpy(batch)[:, None].to(device).float())[:, 0]
            .byte()
            .cpu()
            .numpy()
        )

    batches = [cache.map(compute, images.images[start : start + 16]) for start in range(0, len(images), 16)]
    return replace(images, images=np.concatenate(batches))


def certain_drop(before: Predictions, after: Predictions) -> float:
    """The loss of AUC that 95% of the resamples of patients reach.

    A drop by chance must not count. A site that keeps its own look while the others translate harms the shared model.
    """
    if before.auc is None:
        return 0.0
    aucs = resample(
        [weighted_auc(it.labels, it.probabilities) for it in (before, after)], before.groups, seed=0
    )
    return float(np.quantile(aucs[0] - aucs[1], 0.05))


@dataclass(frozen=True)
class TranslatorFitting:
    folder: Path
    study: StudyConfig
    data: SiteData  # the translator learns from its training images
    labelled: SiteData  # the check learns from its training images, and is scored on its validation images
    embed: Callable[[ImageSet], NDArray[np.float32]]
    device: torch.device

    def load_or_fit(self, translator_id: str, pool: ImageSet, *, exempt: Reason | None) -> Translation:
        """A site that has a translator under this id keeps it, since a model may depend on it."""
        path = translator_path(self.folder, translator_id)

        def make() -> StoredTranslator:
            if exempt:
                return StoredTranslator(translation=Translation(reason=exempt))
            return self._fit(pool, path.with_suffix(".html"))

        return packing.load_or_make(path, StoredTranslator, make).translation

    def _fit(self, pool: ImageSet, page: Path) -> StoredTranslator:
        config = self.study.harmonisation
        own = self.data.images("train", size=pool.images.shape[-1])
        if not np.intersect1d(own.labels, pool.labels).size:
            return StoredTranslator(translation=Translation(reason=Reason.FEW_PATIENTS))
        seed = derive_seed(self.study.seed, "translator", own.digest, pool.digest)
        name = hashlib.sha256(f"{seed} {config.translator.model_dump_json()}".encode()).hexdigest()[:24]
        checkpoint = self.folder / "generators" / f"{name}.checkpoint"
        translator = fit_translator(own, pool, config, seed=seed, checkpoint=checkpoint, device=self.device)
        before = [self._some(split) for split in ("train", "validation")]
        after = [translated(images, translator, self.folder, self.device) for images in before]
        structure = float(np.quantile(structure_kept(before[1].images, after[1].images), 0.1))
        plain, changed, reason = self._probe(*before), self._probe(*after), None
        auc_before, auc_after = (None if it is None else it.auc for it in (plain, changed))
        if not structure >= config.min_structure:
            reason = Reason.STRUCTURE
        elif plain and changed and certain_drop(plain, changed) > config.max_auc_drop:
            reason = Reason.AUC_DROP
        translation = Translation(
            reason=reason, structure=round(structure, 3), auc_before=auc_before, auc_after=auc_after
        )
        pairs = list(zip(before[1].images, after[1].images, before[1].labels, strict=True))
        write_page(
            page,
            "fedward.harmonisation",
            "translation.html.j2",
            study=self.study,
            translation=translation,
            pairs=pairs[subsample(PAIRS_SHOWN, of=len(pairs))],
            pool=pool.images[subsample(8, of=len(pool))],
        )
        return StoredTranslator(translation=translation, arrays={} if reason else weights_of(translator))

    def _some(self, split: Split) -> ImageSet:
        images = self.labelled.images(split, size=self.study.network.input_size)
        return images.select(subsample(PROBE_IMAGES, of=len(images)))

    def _probe(self, train: ImageSet, validation: ImageSet) -> Predictions | None:
        """The validation predictions of a linear classifier on the backbone's features."""
        from sklearn.linear_model import LogisticRegression  # slow to import

        if len(np.unique(train.labels)) < 2 or validation.patient_count < 3:
            return None
        probe = LogisticRegression(alpha=0.01, max_iter=300).fit(self.embed(train), train.labels)
        probabilities = np.zeros((len(validation), len(self.study.classes)))
        probabilities[:, probe.classes_] = probe.predict_proba(self.embed(validation))
        return Predictions(validation.labels, probabilities, validation.groups, min_patients=2)
