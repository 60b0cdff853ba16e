"""Copies with two alterations each, made at 128 px: python benchmarks/altered_pairs.py EXPORT CLASSES [SEED]"""

import itertools
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
from alterations import KNOWN, OTHERS, trim
from PIL import Image, ImageFilter, ImageOps
from screening import prepare

from fedward.intake.images.reader import read_image
from fedward.site.screen_folder import screen_folder

ORDINARY = KNOWN | {name: OTHERS[name] for name in ("JPEG", "shear", "shift", "shrunk to 48 px")}
del ORDINARY["all six at once"]
ORDINARY |= {
    "trim": trim,
    "strong blur": lambda image, random: image.filter(ImageFilter.GaussianBlur(random.uniform(1.5, 2.5))),
    "upside down": lambda image, random: ImageOps.flip(image),
    "turn and expand": lambda image, random: image.rotate(
        random.uniform(-20, 20), Image.Resampling.BILINEAR, expand=True
    ),
}
EACH = 4


def main(export, classes, seed, scratch):
    random, images = np.random.default_rng(seed), prepare(scratch / "site", export, classes)
    (folder := scratch / "planted").mkdir()
    for names in itertools.permutations(ORDINARY, 2):
        for at in random.choice(len(images), EACH, replace=False):
            image = Image.fromarray(read_image(images[at])).resize((128, 128))
            for name in names:
                image = ORDINARY[name](image, random)
            image.resize((128, 128)).save(folder / f"{' + '.join(names)}.{at}.png")
    rows = screen_folder(scratch / "site", folder)
    passed = Counter(row[0].split(".")[0] for row in rows if row[1] != "copy")
    print(f"{passed.total()} of {len(rows)} copies pass ({passed.total() / len(rows):.1%}): {dict(passed)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]).resolve(), sys.argv[2].split(","), int([*sys.argv, 0][3]), Path(scratch))
