"""A pool of synthetic images that the server holds as files."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from fedward.config.study import StudyConfig
from fedward.errors import InputError
from fedward.paths import is_there
from fedward.storage.files import read_json
from fedward.storage.packing import Arrays

MAX_FOLDER_IMAGES = 50_000
# `fedward generate` notes here which split its generator learned from.
SPLIT_FILE = "split.json"


def read_pool_folder(folder: Path, study: StudyConfig) -> Arrays:
    """From a folder per class of 8-bit PNG or JPEG files."""
    if not folder.is_dir():
        raise InputError(
            f"synthetic.folder: the server has no folder {folder}. Make one with `fedward generate`."
        )
    if is_there(folder / SPLIT_FILE):
        made_for = read_json(folder / SPLIT_FILE, format_version=1).get("split")
        if made_for != study.split.model_dump():
            raise InputError(
                f"synthetic.folder: this pool was made for the split {made_for}, so its generator has seen this "
                "study's test images. Generate one with the study's split keys; to compare, use --folds 1."
            )
    subfolders = {path.name.casefold(): path for path in folder.iterdir() if path.is_dir()}
    files = []
    for label, name in enumerate(study.classes):
        found = sorted(subfolders[name.casefold()].iterdir()) if name.casefold() in subfolders else []
        found = [p for p in found if p.suffix.lower() in (".png", ".jpg", ".jpeg") and p.name[0] != "."]
        if not found:
            raise InputError(
                f"synthetic.folder: {folder / name} holds no PNG or JPEG file. Each class needs some."
            )
        files += [(path, label) for path in found]
    if len(files) > MAX_FOLDER_IMAGES:
        raise InputError(f"synthetic.folder: {folder} holds over {MAX_FOLDER_IMAGES} images. Use fewer.")
    images = np.stack([_read_sample(path, study.network.input_size) for path, _ in files])
    return {"images": images, "labels": np.array([label for _, label in files], dtype=np.int64)}


def spares_test_patients(folder: Path, study: StudyConfig, cohorts: Mapping[str, str]) -> bool:
    """Whether the pool is known to come from the training sites' own splits. Raises if it is known not to."""
    path = folder / SPLIT_FILE
    made_from = read_json(path, format_version=1).get("cohorts", {}) if is_there(path) else {}
    for site, cohort in made_from.items():
        if site in cohorts and (cohort != cohorts[site] or not study.trains_at(site)):
            raise InputError(
                f"synthetic.folder: this pool's generator learned from images that {site} may now test on. "
                "Generate a pool from the training sites as they are now."
            )
    return bool(made_from) and set(made_from.values()) <= {
        cohorts[site] for site in cohorts if study.trains_at(site)
    }


def _read_sample(path: Path, size: int) -> np.ndarray:
    try:
        with Image.open(path) as image:
            if image.mode.startswith(("I", "F")):
                raise OSError("it has more than 8 bits a pixel")
            grey = ImageOps.exif_transpose(image).convert("L")
            return np.asarray(grey.resize((size, size), Image.Resampling.BILINEAR))
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"synthetic.folder: cannot use {path}: {error}. Replace or remove it.") from None
