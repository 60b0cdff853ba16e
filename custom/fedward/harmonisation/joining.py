"""A hospital that took no part in a harmonised study fits its own translator from the model's pool."""

from pathlib import Path

from fedward.classifier.encoder import embedding
from fedward.classifier.features import feature_source
from fedward.classifier.network import Classifier
from fedward.classifier.placement import site_device
from fedward.config.site_settings import load_site_config
from fedward.errors import InputError
from fedward.harmonisation.fitting import TranslatorFitting
from fedward.harmonisation.translators import translator_path
from fedward.images import ImageSet
from fedward.intake.site_data import open_study_data
from fedward.protocol.faults import Reason, SiteFault
from fedward.protocol.messages import Translation
from fedward.storage import model_folder


def fit_own_translator(site_dir: Path, model_dir: Path) -> tuple[Translation, Path | None]:
    """What became of it, and where its page would be. Nothing leaves the site."""
    folder = model_folder.require_model(model_dir)
    try:
        device = site_device(load_site_config(site_dir).device)
    except SiteFault as error:
        raise InputError(f"This site {error.fault.explanation}") from None
    card = model_folder.read_card(folder)
    if card.harmonisation is None:
        if card.study.harmonised:
            return Translation(reason=Reason.NO_GAIN), None
        raise InputError(f"The model in {folder} is not harmonised, and needs no translator.")
    study, model = card.study, Classifier(card.study.network, len(card.study.classes)).to(device)
    data = open_study_data(site_dir, study)
    if not (data.patient_count("train") and data.patient_count("validation")):
        raise InputError(f"{site_dir} has too few patients to fit a translator and check it. Add more.")
    model.load(model_folder.read_weights(folder, card))
    harmonising = TranslatorFitting(
        site_dir, study, data, data, lambda images: feature_source(images, model).vectors(embedding), device
    )
    translation = harmonising.load_or_fit(
        card.harmonisation.translator_id, ImageSet.synthetic(model_folder.read_pool(folder)), exempt=None
    )
    return translation, translator_path(site_dir, card.harmonisation.translator_id).with_suffix(".html")
