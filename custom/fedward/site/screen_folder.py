"""`site screen`: the copy test on any folder, against every image that the site holds."""

from collections.abc import Iterator
from functools import cache as remember
from pathlib import Path

import numpy as np

from fedward.config.reader_versions import READER
from fedward.errors import InputError
from fedward.intake.checked_samples import patients_by_picture
from fedward.intake.images.cache import Cache
from fedward.intake.images.decoding import read_files
from fedward.intake.images.pixels import Grey
from fedward.intake.images.reader import network_input
from fedward.intake.images.scan import reading_at
from fedward.intake.listing import list_images
from fedward.synthetic.copies import UNKNOWN_PATIENT, CopyTest
from fedward.synthetic.likeness import SIZE

COLUMNS = ("image", "verdict", "nearest", "score", "error")
ScreeningRow = tuple[str, str, str, float | None, str]


def screen_folder(site_dir: Path, folder: Path) -> list[ScreeningRow]:
    """A file that cannot be read gets no verdict."""
    reading = reading_at(site_dir, READER)
    patients, files = patients_by_picture(site_dir), list_images(folder)
    if not files:
        raise InputError(f"{folder} holds no PNG, JPEG, BMP, TIFF or DICOM image. Check the path.")
    cache = Cache(site_dir)
    paths = {digest: path for path, digest in sorted(cache.pictures().items(), reverse=True)}
    names, real_names, shapes = list(files), list(paths.values()), cache.shapes()

    @remember
    def test(*, padded: bool) -> CopyTest:
        """A study may have taught its generator stretched pictures, or padded ones."""
        real = [
            network_input(cache.plane(it), SIZE, shape=shapes.get(it) if padded else None) for it in paths
        ]
        return CopyTest(np.stack(real), np.array([patients.get(digest, UNKNOWN_PATIENT) for digest in paths]))

    def verdicts(images: dict[str, Grey], *, padded: bool) -> dict[str, ScreeningRow]:
        if not images:
            return {}
        found = test(padded=padded).compare(np.stack(list(images.values())))
        return {
            name: (name, "copy" if is_copy else "pass", real_names[nearest], round(float(score), 3), "")
            for name, nearest, score, is_copy in zip(
                images, found.nearest, found.score, found.is_copy, strict=True
            )
        }

    decoded = read_files(list(files.values()), reading)

    def rows(batch: list[str]) -> Iterator[ScreeningRow]:
        images = {}
        for name, (found, plane) in zip(batch, decoded, strict=False):
            if plane is None:
                yield name, "", "", None, found.error or f"it is {found.not_a_scan}"
            else:
                images[name] = network_input(plane, SIZE)
        plain = verdicts(images, padded=False)
        barred = {name: it for name, it in images.items() if plain[name][1] == "pass" and _may_be_padded(it)}
        yield from (
            plain | {name: row for name, row in verdicts(barred, padded=True).items() if row[1] == "copy"}
        ).values()

    return sorted(row for start in range(0, len(names), 256) for row in rows(names[start : start + 256]))


def _may_be_padded(image: Grey) -> bool:
    return bool(min(image[-1].mean(), image[:, [0, -1]].mean()) < 16)
