"""Ultrasound phantoms: drawn lesions in speckle, which show no person and say nothing about real disease."""

import csv
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import gaussian_filter

from fedward.sampling import derive_seed
from fedward.storage.files import atomic_path

SIZE = 160


@dataclass(frozen=True)
class Scanner:
    gain: float
    gamma: float
    grain: float  # of the speckle, in pixels
    saves_masks: bool


SCANNERS = (Scanner(0.9, 1.0, 0.7, True), Scanner(1.0, 0.8, 1.3, True), Scanner(0.8, 1.3, 1.0, False))


def draw_phantom(
    random: np.random.Generator, scanner: Scanner, *, malignant: bool
) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """An image and its mask. Malignant ones tend to be jagged and tall, and to cast a shadow."""
    down, across = np.mgrid[0 : 1 : SIZE * 1j, 0 : 1 : SIZE * 1j]
    severity = np.clip(random.normal(0.75 if malignant else 0.25, 0.17), 0, 1)
    width = random.uniform(0.14, 0.22) * (1.15 - 0.4 * severity)
    x = (across - random.uniform(0.3, 0.7)) / width
    y = (down - random.uniform(0.3, 0.55)) / (width * (0.55 + 0.7 * severity))
    angle = np.arctan2(y, x)
    lobes = sum(np.cos(k * angle + random.uniform(0, 2 * np.pi)) for k in (3, 5, 7, 11))
    mask = np.hypot(x, y) < 1 + 0.13 * severity * lobes
    layers = gaussian_filter(random.normal(size=mask.shape), (2.5, 14))
    tissue = (0.55 + 0.14 * layers / layers.std()).clip(0.1) * (1.1 - 0.5 * down)
    behind = gaussian_filter((np.cumsum(mask, axis=0) > 0) & ~mask, 4, output=float)
    echo = tissue * (1 - 0.78 * gaussian_filter(mask, 1 + 1.5 * severity, output=float))
    echo *= 1 + (0.45 - severity) * behind
    speckle = np.hypot(
        *gaussian_filter(random.normal(size=(2, SIZE, SIZE)), (0, scanner.grain, 1.6 * scanner.grain))
    )
    speckle = gaussian_filter(np.sqrt(speckle / speckle.mean()), (0, 1.3))  # the beam's width
    image = (scanner.gain * echo * speckle).clip(0, 1) ** scanner.gamma
    return (image * 255).astype(np.uint8), mask.astype(np.uint8) * 255


def write_phantom_hospital(folder: Path, index: int, *, patients: int) -> Path:
    """An export as a hospital might hand it over: images, masks if its scanner saves them, and a table."""
    scanner, random = SCANNERS[index % len(SCANNERS)], np.random.default_rng(derive_seed("phantom", index))
    table = folder / "labels.csv"
    if table.exists():
        return folder
    (folder / "images").mkdir(parents=True, exist_ok=True)
    rows = [("image", "label", "patient")]
    for patient in range(patients):
        name, malignant = f"phantom-{patient:04d}", patient % 5 in (1, 3)
        image, mask = draw_phantom(random, scanner, malignant=malignant)
        Image.fromarray(image).save(folder / "images" / f"{name}.png")
        if scanner.saves_masks:
            Image.fromarray(mask).save(folder / "images" / f"{name}_mask.png")
        rows.append((f"{name}.png", "malignant" if malignant else "benign", name))
    with atomic_path(table) as scratch, scratch.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder
