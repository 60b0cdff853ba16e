"""The pool of synthetic images: gathered from the sites, or read from a folder that the server holds."""

import math
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from fedward.core.errors import InputError
from fedward.core.messages import Generate, Samples
from fedward.core.packing import Arrays, Stored
from fedward.core.progress import StudyStopped
from fedward.core.study import StudyConfig
from fedward.server.roster import Roster

MAX_FOLDER_IMAGES = 50_000


class Pool(Stored):
    """`arrays` are `images` and `labels`, or empty when the study has no pool."""

    sites: dict[str, dict[str, int]] = {}  # noqa: RUF012 (pydantic copies it)

    @property
    def size(self) -> int:
        return len(self.arrays.get("labels", ()))


def make_pool(study: StudyConfig, roster: Roster) -> Pool:
    if study.synthetic.folder is not None:
        return Pool(arrays=read_pool(Path(study.synthetic.folder), study))
    return _gather(study, roster) if study.synthetic.source == "sites" else Pool()


def _gather(study: StudyConfig, roster: Roster) -> Pool:
    total = sum(member.image_count for member in roster.members.values())
    shares = {
        s: math.ceil(study.synthetic.per_class * m.image_count / total) for s, m in roster.members.items()
    }
    answers = roster.ask(
        Generate(study=study, per_class=shares),
        Samples,
        vet=lambda site, samples: (
            None if _well_formed(samples.arrays, study, shares[site]) else "sent malformed images."
        ),
        deadline=study.federation.generator_deadline,
    )
    # The pool serves the whole study, so a site that is away now would lose more than a round.
    answers.require(len(roster.members), "Making the synthetic pool")
    given = answers.given
    arrays = {
        key: np.concatenate([reply.arrays[key] for reply in given.values()]) for key in ("images", "labels")
    }
    if absent := [name for label, name in enumerate(study.classes) if label not in arrays["labels"]]:
        raise StudyStopped(
            "failed",
            f"No site released a synthetic image of: {', '.join(absent)}. They have too few such patients without "
            "burned-in text, or "
            "their generators only made copies. Start a new study with synthetic.source=none.",
        )
    counts = {s: {"generated": r.generated, "released": len(r.arrays["labels"])} for s, r in given.items()}
    return Pool(arrays=arrays, sites=counts)


def _well_formed(arrays: Arrays, study: StudyConfig, per_class: int) -> bool:
    if arrays.keys() != {"images", "labels"}:
        return False
    images, labels, size = arrays["images"], arrays["labels"], study.synthetic.generator.image_size
    return (
        (images.dtype, labels.dtype, labels.ndim) == (np.uint8, np.int64, 1)
        and images.shape == (len(labels), size, size)
        and len(labels) <= per_class * len(study.classes)
        and bool(np.isin(labels, range(len(study.classes))).all())
    )


def read_pool(folder: Path, study: StudyConfig) -> Arrays:
    """From a folder per class of 8-bit PNG or JPEG files."""
    if not folder.is_dir():
        raise InputError(
            f"synthetic.folder: the server has no folder {folder}. Make one with `fedward generate`."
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
    images = np.stack([_read_sample(path, study.network.image_size) for path, _ in files])
    return {"images": images, "labels": np.array([label for _, label in files], dtype=np.int64)}


def _read_sample(path: Path, size: int) -> np.ndarray:
    try:
        with Image.open(path) as image:
            if image.mode.startswith(("I", "F")):
                raise OSError("it has more than 8 bits a pixel")
            grey = ImageOps.exif_transpose(image).convert("L")
            return np.asarray(grey.resize((size, size), Image.Resampling.BILINEAR))
    except (OSError, Image.DecompressionBombError) as error:
        raise InputError(f"synthetic.folder: cannot use {path}: {error}. Replace or remove it.") from None
