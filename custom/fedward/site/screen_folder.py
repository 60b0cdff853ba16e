"""`site screen`: the copy test on any folder, against every image that the site holds."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from fedward.config.site_settings import load_site_config
from fedward.errors import InputError
from fedward.intake.images.cache import Cache
from fedward.intake.images.decoding import read_files
from fedward.intake.images.reader import network_input
from fedward.intake.listing import list_images
from fedward.intake.site_data import patients_by_picture
from fedward.synthetic.copies import UNKNOWN_PATIENT, CopyTest
from fedward.synthetic.likeness import SIZE

COLUMNS = ("image", "verdict", "nearest", "score", "error")
ScreeningRow = tuple[str, str, str, float | None, str]


def screen_folder(site_dir: Path, folder: Path) -> list[ScreeningRow]:
    """A file that cannot be read gets no verdict."""
    load_site_config(site_dir)
    patients, files = patients_by_picture(site_dir), list_images(folder)
    if not files:
        raise InputError(f"{folder} holds no PNG, JPEG, BMP, TIFF or DICOM image. Check the path.")
    cache = Cache(site_dir)
    paths = {digest: path for path, digest in sorted(cache.pictures().items(), reverse=True)}
    real = np.stack([network_input(cache.plane(digest), SIZE) for digest in paths])
    test = CopyTest(real, np.array([patients.get(digest, UNKNOWN_PATIENT) for digest in paths]))
    names, real_names = list(files), list(paths.values())

    decoded = read_files(list(files.values()), SIZE)

    def rows(batch: list[str]) -> Iterator[ScreeningRow]:
        images = {}
        for name, image in zip(batch, decoded, strict=False):
            if isinstance(image, str):
                yield name, "", "", None, image
            else:
                images[name] = image
        if images:
            found = test.compare(np.stack(list(images.values())))
            for name, nearest, score, is_copy in zip(
                images, found.nearest, found.score, found.is_copy, strict=True
            ):
                yield name, "copy" if is_copy else "pass", real_names[nearest], round(float(score), 3), ""

    return sorted(row for start in range(0, len(names), 256) for row in rows(names[start : start + 256]))
