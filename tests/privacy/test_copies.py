import numpy as np
import pytest
from PIL import Image

from fedward.core.imageset import ImageSet
from fedward.privacy.copies import is_copy
from fedward.study.phantoms import SCANNERS, draw_phantom

RANDOM = np.random.default_rng(0)
IMAGES = np.array([draw_phantom(RANDOM, SCANNERS[0], malignant=bool(i % 2))[0] for i in range(300)])
REAL = ImageSet(IMAGES[:200], np.zeros(200, np.int64), np.arange(200))

CHANGES = {
    "none": lambda images: images,
    "mirrored": lambda images: images[..., ::-1].copy(),
    "shifted": lambda images: np.roll(images, 4, axis=2),
    "gamma": lambda images: ((images / 255) ** 1.5 * 255).astype(np.uint8),
    "shrunk": lambda images: np.array([Image.fromarray(image).resize((64, 64)) for image in images]),
}


@pytest.mark.parametrize("change", CHANGES)
def test_copies_are_caught(change):
    assert is_copy(CHANGES[change](REAL.images), REAL).all()


def test_other_patients_images_mostly_pass():
    assert is_copy(IMAGES[200:], REAL).mean() <= 0.15
