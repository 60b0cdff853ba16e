"""How well a site can be told from an image, before and after translation. Only for whoever holds all the data."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.manifold import TSNE
from sklearn.model_selection import StratifiedGroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from fedward.classifier.devices import best_device
from fedward.classifier.encoder import embedding
from fedward.classifier.features import feature_source
from fedward.classifier.network import Classifier
from fedward.harmonisation.fitting import translated
from fedward.harmonisation.translators import load_translator
from fedward.images import ImageSet
from fedward.intake.images.cache import feature_cache
from fedward.intake.site_data import open_study_data
from fedward.sampling import subsample
from fedward.storage import model_folder
from fedward.storage.files import write_json
from fedward.storage.packing import digest
from fedward.storage.run_folder import SEPARABILITY

IMAGES = 400  # over all sites


def write_separability(folders: Mapping[str, Path], out: Path) -> None:
    """From training images, as the finished model's backbone sees them."""
    card, device = model_folder.read_card(out / "model"), best_device()
    if card.harmonisation is None:  # translation was not kept
        return
    study, model = card.study, Classifier(card.study.network, len(card.study.classes)).to(device)
    model.load(model_folder.read_weights(out / "model", card))
    frozen = digest(model.weights(trained=False))
    sets, before, after = [], [], []
    for folder in folders.values():
        data = open_study_data(folder, study)
        images = data.images("train", size=study.network.input_size)
        images = images.select(subsample(IMAGES // len(folders), of=len(images)))
        changed = translated(images, load_translator(card, folder), folder, device)
        cache = feature_cache(folder, frozen, study.network)
        sets.append(images)
        before.append(feature_source(images, model, cache).vectors(embedding))
        after.append(feature_source(changed, model, cache).vectors(embedding))
    if min(images.patient_count for images in sets) >= 3:
        site, groups = np.repeat(np.arange(len(sets)), list(map(len, sets))), ImageSet.join(sets).groups
        views = {
            "before": _view(np.concatenate(before), site, groups),
            "after": _view(np.concatenate(after), site, groups),
        }
        write_json(
            out / SEPARABILITY, {"format_version": 1, "sites": list(folders), "site": site.tolist(), **views}
        )


def _view(vectors: NDArray[np.float32], site: NDArray[np.int64], groups: NDArray[np.int64]) -> dict[str, Any]:
    reduced = PCA(min(64, *vectors.shape), random_state=0).fit_transform(vectors)
    teller = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced", max_iter=500))
    scores = cross_val_score(
        teller, reduced, site, groups=groups, cv=StratifiedGroupKFold(3), scoring="balanced_accuracy"
    )
    points = TSNE(perplexity=min(30, len(site) / 4), max_iter=400, random_state=0).fit_transform(reduced)
    return {"site_accuracy": float(scores.mean()), "points": points.astype(float).round(2).tolist()}
