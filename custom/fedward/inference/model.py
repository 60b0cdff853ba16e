"""Prediction on image files."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from fedward.classifier.devices import best_device, full_float32
from fedward.classifier.features import INFERENCE_BATCH
from fedward.harmonisation.translators import load_translator
from fedward.inference.network import Network
from fedward.intake.images.decoding import Decoded, read_files
from fedward.intake.images.header import Header
from fedward.intake.images.reader import network_input, shows_a_scan
from fedward.intake.images.scan import Reading, reading_at
from fedward.intake.labels.masks import pair_masks
from fedward.intake.listing import list_images
from fedward.metrics.feature_distances import is_unfamiliar
from fedward.metrics.lesions import NO_LESION, is_dismissed, without_verdict
from fedward.metrics.predictions import predicted
from fedward.storage import model_folder, packing
from fedward.storage.model_folder import ModelCard
from fedward.storage.site_decision import SiteDecision, read_site_decision

Location = str | PathLike[str]


@dataclass(frozen=True)
class Prediction:
    """For a file that cannot be read or is no plain scan, only `path` and `error` are set."""

    path: Path
    probability: float | None = None  # of the last class when there are two, or else of the predicted one
    prediction: str | None = None  # a class, or 'no lesion'
    probabilities: dict[str, float] = field(default_factory=dict)
    unfamiliar: bool | None = None  # unlike every training site's images; None if the model cannot tell
    saliency: NDArray[np.float32] | None = field(
        default=None, repr=False, compare=False
    )  # by patch, in [0, 1]
    error: str | None = None
    is_scan: bool = True  # false where `error` says what the file is instead
    header: Header = field(default_factory=Header, repr=False, compare=False)
    # By patch, the log-odds of lying in the lesion. None if the model draws no outlines, or finds no lesion.
    outline: NDArray[np.float32] | None = field(default=None, repr=False, compare=False)


class Model:
    def __init__(
        self,
        card: ModelCard,
        weights: packing.Arrays,
        translator: nn.Module,
        reading: Reading | None = None,
        own: SiteDecision | None = None,
    ) -> None:
        self.reading = reading or Reading(card.reader)
        self.card, self.classes, self.own = card, card.study.classes, own
        self.decision = own.decision if own else card.decision
        self.threshold = self.decision.threshold
        translates = not isinstance(translator, nn.Identity)
        self.settings: dict[str, Any] = {
            "network": card.study.network.model_dump(),
            "class_count": len(self.classes),
            "decision": self.decision.model_dump(),
            "harmonisation": card.study.harmonisation.model_dump() if translates else None,
        }
        self.network = Network(**self.settings)
        self.network.classifier.load(weights)
        self.network.translator = translator if translates else None
        self.network.to(best_device())

    def predict(self, *paths: Location) -> Iterator[Prediction]:
        """One for each file, and for each image under each folder but its masks."""
        return self.predict_files([file for path in paths for file in images_under(Path(path))[0]])

    def predict_files(self, files: Iterable[Path]) -> Iterator[Prediction]:
        files = list(files)
        decoded = zip(files, read_files(files, self.reading), strict=True)
        while batch := list(itertools.islice(decoded, INFERENCE_BATCH)):
            scans = [
                (file, self.network_input(plane, found.shape))
                for file, (found, plane) in batch
                if plane is not None and not found.not_a_scan
            ]
            made = self._predict(scans) if scans else iter(())
            for file, (found, _) in batch:
                one = _refused(file, found) if found.error or found.not_a_scan else next(made)
                yield replace(one, header=found.header)

    def network_input(self, image: NDArray[np.uint8], shape: Sequence[int]) -> NDArray[np.uint8]:
        """`shape` is the picture's own, which `image` may have been stretched from."""
        network = self.card.study.network
        return network_input(image, network.input_size, shape=shape if network.keep_proportions else None)

    @torch.no_grad()
    def _predict(self, readable: list[tuple[Path, NDArray[np.uint8]]]) -> Iterator[Prediction]:
        classifier = self.network.classifier
        levels = torch.from_numpy(np.stack([image for _, image in readable]))
        with full_float32():
            found = self.network.examine(levels[:, None].to(classifier.mean))
        presence = None if found.presence is None else found.presence.cpu().numpy()
        dismissed = is_dismissed(presence, self.decision, len(readable))
        lower = min(self.threshold, self.decision.threshold)
        probabilities = without_verdict(found.probabilities.cpu().numpy(), dismissed, lower)
        evidence, patch_logits = (
            classifier.evidence(found.features).cpu().numpy(),
            found.patch_logits.cpu().numpy(),
        )
        side, familiar = round(evidence.shape[1] ** 0.5), self.card.familiar
        flags = (
            is_unfamiliar(found.embeddings.cpu().numpy(), familiar, self.card.reference) if familiar else None
        )
        for at, label in enumerate(predicted(probabilities, self.threshold)):
            yield Prediction(
                path=readable[at][0],
                probability=float(probabilities[at, 1 if len(self.classes) == 2 else label]),
                prediction=NO_LESION if dismissed[at] else self.classes[label],
                probabilities=dict(zip(self.classes, probabilities[at].tolist(), strict=True)),
                unfamiliar=None if flags is None else bool(flags[at]),
                saliency=evidence[at].reshape(side, side) / max(evidence[at].max(), 1e-12),
                outline=patch_logits[at] if self.card.study.outlines_lesions and not dismissed[at] else None,
            )


def _refused(file: Path, found: Decoded) -> Prediction:
    if found.error:
        return Prediction(file, error=found.error)
    return Prediction(file, error=f"not a plain scan: {found.not_a_scan}", is_scan=False)


def load_model(folder: Location, *, site: Location | None = None) -> Model:
    """A harmonised model needs the folder of the `site` whose images it will see, for that site's translator.

    With a site, its `crop` and `keep` settings apply too, and so do its own calibration and threshold, if it has any.
    """
    path = model_folder.require_model(Path(folder))
    card = model_folder.read_card(path)
    folder_of_site = None if site is None else Path(site)
    translator = load_translator(card, folder_of_site)
    own = read_site_decision(folder_of_site, card.weights_digest) if folder_of_site else None
    weights = model_folder.read_weights(path, card)
    return Model(card, weights, translator, reading_at(folder_of_site, card.reader), own)


def images_under(path: Path) -> tuple[list[Path], list[Path]]:
    """The files to classify, and the masks beside them. A file that shows a scan is no mask, whatever its name."""
    images = list_images(path)
    masks = {name for name, image in pair_masks(images).items() if image and not shows_a_scan(images[name])}
    return [file for name, file in images.items() if name not in masks], [
        images[name] for name in sorted(masks)
    ]
