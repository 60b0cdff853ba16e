"""One data set divided by patient into several sites, each with a simulated scanner's style."""

import shutil
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import gaussian_filter

from fedward.config.settings import validate
from fedward.config.study import StudyConfig
from fedward.errors import InputError
from fedward.experiments.run import own_folder
from fedward.experiments.sites import prepare_sites
from fedward.intake.images.pixels import resize
from fedward.intake.images.reader import CACHE_SIZE, fitted
from fedward.intake.listing import SIMULATED_MARK
from fedward.intake.site_data import open_site_data
from fedward.protocol.progress import Progress, ProgressCallback, Tell
from fedward.storage.files import write_csv, write_text


@dataclass(frozen=True)
class ScannerStyle:
    gamma: float
    black: float
    white: float
    vignette: float  # how much darker the corners are
    sharpness: float  # below 0 blurs
    noise: float

    def apply(self, image: NDArray[np.uint8], random: np.random.Generator) -> NDArray[np.uint8]:
        values = image / 255
        values = (values + self.sharpness * (values - gaussian_filter(values, 1.5))).clip(0, 1) ** self.gamma
        down, across = np.mgrid[-1 : 1 : image.shape[0] * 1j, -1 : 1 : image.shape[1] * 1j]
        values = self.black + (self.white - self.black) * values * (
            1 - self.vignette * (down**2 + across**2) / 2
        )
        return (
            ((values + random.normal(0, self.noise, image.shape)).clip(0, 1) * 255).round().astype(np.uint8)
        )


SCANNER_STYLES = (
    ScannerStyle(0.55, 0.15, 1.0, 0.0, 0.0, 0.0),
    ScannerStyle(2.0, 0.0, 0.8, 0.4, 0.0, 0.01),
    ScannerStyle(1.0, 0.3, 0.7, 0.0, -0.8, 0.0),
    ScannerStyle(1.3, -0.15, 1.3, 0.0, 1.0, 0.02),
    ScannerStyle(0.75, 0.0, 0.55, 0.2, 0.5, 0.01),
    ScannerStyle(1.6, 0.35, 1.0, 0.0, -0.5, 0.015),
    ScannerStyle(0.8, 0.0, 1.1, 0.7, 0.0, 0.0),
    ScannerStyle(2.6, 0.05, 1.2, 0.0, 0.5, 0.03),
)


def divide(
    source: Path,
    classes: Sequence[str],
    out: Path,
    *,
    site_count: int,
    image_count: int | None,
    seed: int,
    report: ProgressCallback,
    tell: Tell,
) -> dict[str, Path]:
    """Write an export for each site. With `image_count`, whole patients are drawn until there are that many."""
    study = validate(StudyConfig, {"classes": classes}, source="the options")
    folders = {f"simulated-{n + 1}": out / f"simulated-{n + 1}" for n in range(site_count)}
    with own_folder(out, {"source": source}):
        if taken := sorted(out.glob("simulated-*")):
            raise InputError(f"{taken[0]} exists already. Remove it, or give another --out.")
        with tempfile.TemporaryDirectory(dir=out, prefix=".divide-") as scratch:
            (checked,) = prepare_sites({"source": source}, study, Path(scratch), report, tell).values()
            data = open_site_data(checked, classes=classes, split=study.split).all_for_testing()
            images, random = data.images("test", size=CACHE_SIZE), np.random.default_rng(seed)
            sizes = [fitted(shape, CACHE_SIZE)[::-1] for shape in data.shapes("test")]
            assigned = _assign_patients(
                images.groups, images.labels, site_count, image_count or len(images), random
            )
            for at, (name, rows) in enumerate(zip(folders, assigned, strict=True)):
                report(Progress(stage="Writing the simulated sites", done=at, total=site_count))
                export, own = Path(scratch) / name, images.select(rows)
                write_text(
                    export / SIMULATED_MARK,
                    f"No hospital holds these images. Their style is simulated: {SCANNER_STYLES[at]}\n",
                )
                table = [("image", "label", "patient")]
                for row, image in enumerate(own.images):
                    size = sizes[rows[row]]
                    Image.fromarray(SCANNER_STYLES[at].apply(resize(image, *size), random)).save(
                        export / f"simulated-{row:06d}.png", compress_level=1
                    )
                    if own.masks is not None and own.masks[row].any():
                        Image.fromarray(resize(own.masks[row], *size)).save(
                            export / f"simulated-{row:06d}_mask.png"
                        )
                    table.append(
                        (f"simulated-{row:06d}.png", classes[own.labels[row]], f"p{own.groups[row]}")
                    )
                write_csv(export / "labels.csv", table)
            for name, folder in folders.items():
                shutil.move(Path(scratch) / name, folder)
    return folders


def _assign_patients(
    groups: NDArray[np.int64],
    labels: NDArray[np.int64],
    site_count: int,
    image_count: int,
    random: np.random.Generator,
) -> list[NDArray[np.int64]]:
    """Each patient goes to the site that has the fewest images of that patient's class."""
    held = np.zeros((site_count, labels.max() + 1), np.int64)
    site_of = np.full(len(groups), -1)
    for group in random.permutation(np.unique(groups)):
        if held.sum() < image_count:
            rows = np.flatnonzero(groups == group)
            site_of[rows] = site = held[:, labels[rows].max()].argmin()
            np.add.at(held[site], labels[rows], 1)
    if ((held > 0).sum(axis=1) < 2).any():
        raise InputError(
            f"There are too few patients to give {site_count} sites two classes each. Ask for fewer sites."
        )
    return [np.flatnonzero(site_of == site) for site in range(site_count)]
