"""`fedward predict`: a table of predictions, and saliency overlays."""

from collections import Counter, deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from fedward.errors import InputError
from fedward.inference.cases import Unit, case_rows, keys_of, known_at
from fedward.inference.model import Model, Prediction, images_under
from fedward.intake.images.reader import read_image
from fedward.metrics.lesions import NO_LESION, lesion_area
from fedward.protocol.progress import Progress, ProgressCallback
from fedward.storage.files import CsvCell, atomic_path, write_csv

OVERLAY_SIDE = 768
# Overlays are compressed and flushed to disk beside the network's work, with so many waiting at most.
WRITERS, MAX_WAITING = 4, 32


def predict_to_table(
    model: Model,
    paths: Sequence[Path],
    out: Path,
    *,
    saliency: Path | None,
    report: ProgressCallback,
    by: Unit | Literal["image"] | None = None,
    site: Path | None = None,
) -> Counter[str]:
    """Returns how many images were `predicted`, `unfamiliar` and `unreadable`, `not scans` and `masks`.

    With `by`, the rows say whose each image is, and `unassigned` counts the images that belong to no such case.
    """
    found = [images_under(path) for path in paths]
    files = list(dict.fromkeys(file for images, _ in found for file in images))
    if not files:
        raise InputError(f"{paths[0]} holds no PNG, JPEG, BMP, TIFF or DICOM image. Check the path.")
    # One folder's images are named as in a site's cohort.csv.
    root = paths[0] if len(paths) == 1 and paths[0].is_dir() else None
    by_class = model.classes if len(model.classes) > 2 else ()
    header = [
        "image",
        "probability",
        "prediction",
        "error",
        "unfamiliar",
        *(f"probability {name}" for name in by_class),
    ]
    rows: list[list[CsvCell]] = [
        [*header, *["saliency"] * bool(saliency), *["patient", "exam", "side"] * bool(by)]
    ]
    known, images = known_at(site) if by else {}, []
    counts = Counter(masks=len({file for _, masks in found for file in masks} - set(files)))
    overlays = _OverlayWriter(model, saliency) if saliency else None
    for one in model.predict_files(files):
        unfamiliar = {True: "yes", False: "no", None: ""}[one.unfamiliar]
        name = (one.path.relative_to(root) if root else one.path).as_posix()
        rows.append(
            [
                name,
                one.probability,
                one.prediction,
                one.error,
                unfamiliar,
                *map(one.probabilities.get, by_class),
            ]
        )
        if overlays:
            rows[-1].append(overlays.add(one))
        if by:
            keys = keys_of(one, known)
            rows[-1] += keys[:3]
            images.append((name, keys, replace(one, saliency=None, outline=None)))
            counts["unassigned"] += by != "image" and not one.error and not getattr(keys, by)
        counts.update(
            ["unreadable" if one.is_scan else "not scans"]
            if one.error
            else ["predicted", *["unfamiliar"] * bool(one.unfamiliar)]
        )
        report(Progress(stage="Predicting", done=len(rows) - 1, total=len(files)))
    if overlays:
        overlays.wait()
    write_csv(out, case_rows(model, images, by) if by and by != "image" else rows)
    return counts


class _OverlayWriter:
    def __init__(self, model: Model, folder: Path) -> None:
        self._model, self._folder, self._pool = model, folder, ThreadPoolExecutor(WRITERS)
        self._stems: Counter[str] = Counter()
        self._waiting: deque[Future[None]] = deque()

    def add(self, one: Prediction) -> str:
        """The name that its file will have."""
        if one.saliency is None:
            return ""
        stem = one.path.stem[:100]
        self._stems[stem.casefold()] += 1
        count = self._stems[stem.casefold()]
        name = f"{stem}.saliency{'' if count == 1 else count}.png"
        self._waiting.append(
            self._pool.submit(self._save, read_image(one.path, self._model.reading), one, name)
        )
        self.wait(leaving=MAX_WAITING)
        return name

    def wait(self, *, leaving: int = 0) -> None:
        """Raises the error of any write that has failed."""
        while len(self._waiting) > leaving:
            self._waiting.popleft().result()

    def _save(self, grey: NDArray[np.uint8], one: Prediction, name: str) -> None:
        image = overlay(grey, one, padded=self._model.card.study.network.keep_proportions)
        with atomic_path(self._folder / name) as scratch:
            image.save(scratch, "PNG", compress_level=1)


def overlay(grey: NDArray[np.uint8], one: Prediction, *, padded: bool) -> Image.Image:
    """The lesion's outline, or where there is none to draw, a tint where the model looked. "No lesion" gets neither.

    `padded` says that the network saw the picture in its own proportions, within a square.
    """
    image = Image.fromarray(grey).convert("RGB")
    image.thumbnail((OVERLAY_SIDE, OVERLAY_SIDE))
    if one.saliency is None or one.prediction == NO_LESION:
        return image
    side = len(one.saliency)
    height, width = (side * length / max(grey.shape) if padded else side for length in grey.shape)
    seen = ((side - width) / 2, 0, (side + width) / 2, height)
    if one.outline is not None and (area := lesion_area(one.outline, image.size, seen)).any():
        around = np.asarray(Image.fromarray(area.astype(np.uint8)).filter(ImageFilter.MaxFilter(5))) > area
        strength = Image.fromarray(around)  # outside the lesion, so that its margin stays visible
    else:
        strength = Image.fromarray((one.saliency * 130).astype(np.uint8)).resize(
            image.size, Image.Resampling.BICUBIC, seen
        )
    image.paste((255, 90, 0), mask=strength)
    return image
