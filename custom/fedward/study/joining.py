"""A hospital that took no part in a harmonised study fits its own translator from the model's pool."""

from pathlib import Path

from fedward.core import model_folder
from fedward.core.errors import InputError
from fedward.core.harmonisation import Translation
from fedward.core.imageset import ImageSet
from fedward.data.dataset import open_site_data
from fedward.nets.classifier import Classifier, embedding
from fedward.nets.translator import translator_path
from fedward.site.harmonising import Harmonising
from fedward.training.device import best_device
from fedward.training.examples import Examples


def fit_own_translator(site_dir: Path, model_dir: Path) -> tuple[Translation, Path]:
    """What became of it, and where its page would be. Nothing leaves the site."""
    folder, device = model_folder.require_model(model_dir), best_device()
    card = model_folder.read_card(folder)
    if card.look is None:
        raise InputError(f"The model in {folder} is not harmonised, and needs no translator.")
    study, model = card.study, Classifier(card.study.network, len(card.study.classes)).to(device)
    data = open_site_data(site_dir, classes=study.classes, split=study.split)
    if not (data.patient_count("train") and data.patient_count("validation")):
        raise InputError(f"{site_dir} has too few patients to fit a translator and check it. Add more.")
    model.load(model_folder.read_weights(folder, card))
    harmonising = Harmonising(
        site_dir, study, data, data, lambda images: Examples(images, model).described(embedding), device
    )
    translation = harmonising.settle(
        card.look.key, ImageSet.synthetic(model_folder.read_pool(folder)), exempt=None
    )
    return translation, translator_path(site_dir, card.look.key).with_suffix(".html")
