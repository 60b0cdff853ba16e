"""Phantoms as a hospital's export: for `fedward phantoms`, and for the demo's hospitals."""

import csv
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from PIL import Image

from fedward.config.study import PHANTOM_CLASSES
from fedward.sampling import derive_seed
from fedward.storage.files import atomic_path
from fedward.synthetic.phantom.drawing import POOL_SCANNER, Phantoms, phantom_batches
from fedward.synthetic.phantom.lexicon import FREQUENCIES
from fedward.synthetic.phantom.scanner import Scanner

TABLE = "labels.csv"
HEIGHT = 192
HOSPITAL_SIZE = 160
# Each lies outside the ranges of the server's pool, as a real hospital's scanner would.
HOSPITAL_SCANNERS = (
    Scanner(beam_ratio=(3.4, 4.0), speckle=(0.05, 0.13), sharpening=(1.05, 1.2), marked_share=0.0),
    Scanner(pulse_mm=(0.16, 0.19), speckle=(0.15, 0.5), mean_grey=(0.46, 0.5), marked_share=0.3),
    Scanner(pulse_mm=(0.145, 0.16), speckle=(0.2, 0.5), peak_grey=(0.6, 0.68), marked_share=0.1),
)


def write_phantoms(
    folder: Path,
    count: int,
    *,
    seed: int,
    scanner: Scanner = POOL_SCANNER,
    labels: Sequence[int] = (0, 1),
    with_masks: bool = True,
    square_size: int | None = None,
) -> None:
    """Images, a mask beside each, and a table of classes and descriptors.

    The images have their true proportions, unless `square_size` is given.
    """
    (folder / "images").mkdir(parents=True, exist_ok=True)
    batches = phantom_batches(count, seed=seed, size=square_size or HEIGHT, scanner=scanner, labels=labels)
    with atomic_path(folder / TABLE) as scratch, scratch.open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["image", "label", "patient", *FREQUENCIES])
        scans = (scan for batch in batches for scan in _scans(batch, square_size))
        for number, (image, mask, label, terms) in enumerate(islice(scans, count)):
            name = f"phantom-{number:04d}"
            image.save(folder / "images" / f"{name}.png", compress_level=1)
            if with_masks:
                mask.save(folder / "images" / f"{name}_mask.png")
            table.writerow([f"{name}.png", label, name, *terms.values()])


def _scans(
    batch: Phantoms, square_size: int | None
) -> Iterator[tuple[Image.Image, Image.Image, str, dict[str, str]]]:
    for at, terms in enumerate(batch.descriptors.in_words()):
        size = (
            (square_size, square_size) if square_size else (round(HEIGHT * batch.aspect[at].item()), HEIGHT)
        )
        image = Image.fromarray(batch.images[at].numpy()).resize(size, Image.Resampling.BICUBIC)
        mask = Image.fromarray(batch.masks[at].numpy()).resize(size, Image.Resampling.NEAREST)
        yield image, mask, PHANTOM_CLASSES[batch.labels[at]], terms


def write_phantom_hospital(folder: Path, index: int, *, patients: int) -> Path:
    """Two in five of its patients have a cancer. Every third hospital has no masks. An export that is there stays."""
    if not (folder / TABLE).exists():
        seed, scanner = derive_seed("hospital", index), HOSPITAL_SCANNERS[index % len(HOSPITAL_SCANNERS)]
        write_phantoms(
            folder,
            patients,
            seed=seed,
            scanner=scanner,
            labels=(0, 1, 0, 1, 0),
            with_masks=index % 3 != 2,
            square_size=HOSPITAL_SIZE,
        )
    return folder
