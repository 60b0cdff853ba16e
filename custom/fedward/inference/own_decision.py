"""`fedward site calibrate`: a hospital fits a model's calibration and threshold to its own patients, at home."""

from datetime import date
from pathlib import Path
from typing import NamedTuple

from fedward.classifier.devices import best_device
from fedward.classifier.features import feature_source
from fedward.classifier.network import Classifier
from fedward.classifier.prediction import examine
from fedward.errors import InputError
from fedward.harmonisation.fitting import translated
from fedward.harmonisation.translators import load_translator
from fedward.intake.site_data import SiteData, open_study_data
from fedward.metrics.lesions import NO_LESION, lesion_floor
from fedward.metrics.predictions import Predictions
from fedward.metrics.summaries import Decision, Metrics
from fedward.metrics.threshold import decide
from fedward.site import lineage, training_record
from fedward.storage import model_folder
from fedward.storage.model_folder import ModelCard
from fedward.storage.site_decision import SiteDecision, write_site_decision

FEWEST_OF_A_CLASS = 5
USUAL_SENSITIVITY = 0.9
_NO_ROOM = (
    f"That sensitivity leaves no room for a dismissed cancer, so here the model never answers '{NO_LESION}'."
)
_NO_RECORD = (
    "This site folder has no record of training the model, so all its patients were used. If some of them did train "
    "it, the threshold is too high: calibrate in the site folder that took part in the study."
)


class Recalibration(NamedTuple):
    own: SiteDecision
    before: Metrics  # with the model's own calibration and threshold, on the same patients
    after: Metrics
    cautions: list[str]


def calibrate_at_home(site_dir: Path, model_dir: Path, *, sensitivity: float | None) -> Recalibration:
    """By the study's own method, on the site's patients who did not train the model. Nothing leaves."""
    folder = model_folder.require_model(model_dir)
    card, device = model_folder.read_card(folder), best_device()
    if len(classes := card.study.classes) > 2:
        raise InputError("A model of more than two classes has no threshold or calibration to set.")
    data, known = _untrained(site_dir, card)
    if min(counts := data.patient_counts("test")) < FEWEST_OF_A_CLASS:
        raise InputError(
            f"{site_dir} has {counts[0]} {classes[0]} and {counts[1]} {classes[1]} patients who did not train the "
            f"model, and this needs {FEWEST_OF_A_CLASS} of each. Add patients, and run 'fedward site check'."
        )
    network = Classifier(card.study.network, 2).to(device)
    network.load(model_folder.read_weights(folder, card))
    images = data.images("test", size=card.study.network.input_size)
    examples = feature_source(translated(images, load_translator(card, site_dir), site_dir, device), network)
    found = examine(network, examples, Decision())
    raw, cut_off = (
        Predictions(images.labels, found.probabilities, images.groups),
        card.decision.no_lesion_below,
    )
    if cut_off is not None and found.presence is not None:  # it may fall, and never rises
        cut_off = min(cut_off, lesion_floor(found.presence[images.labels == 1]))
    wanted = sensitivity or card.study.evaluation.sensitivity or USUAL_SENSITIVITY
    decision = decide([raw.calibration_scores()], sensitivity=wanted, no_lesion_below=cut_off)
    decision = decision.model_copy(update={"pooling": card.decision.pooling})
    own = SiteDecision(decision=decision, sensitivity=wanted, patients=sum(counts), day=date.today())
    write_site_decision(site_dir, card.weights_digest, own)
    before, after = (raw.under(it, found.presence).rates() for it in (card.decision, decision))
    cautions = [
        own.caution(classes[1]),
        *[_NO_RECORD] * (not known),
        *[_NO_ROOM] * (decision.no_lesion_below != cut_off),
    ]
    return Recalibration(own, before, after, list(filter(None, cautions)))


def _untrained(site_dir: Path, card: ModelCard) -> tuple[SiteData, bool]:
    """Those who did not train the model, all in the test split, and whether the site has a record of who did."""
    study = card.study.model_copy(
        update={"evaluation": card.study.evaluation.model_copy(update={"model": card.weights_digest})}
    )
    data = open_study_data(site_dir, study)
    records = [training_record.find(site_dir, data, card.cohorts.values())]
    records += lineage.ancestors_records(site_dir, study, "")
    trained = set().union(*(record.train for record in records if record))
    if card.harmonisation or (not records[0] and lineage.trained_under_first_release(site_dir, study.name)):
        trained |= data.marks("train")
    return data.all_for_testing().without(trained, "test"), bool(trained)
