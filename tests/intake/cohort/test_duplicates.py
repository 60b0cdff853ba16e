import io

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from fedward.intake.cohort.duplicates import near_copies
from fedward.intake.images.burned_text import seems_to_carry_text
from fedward.intake.images.reader import network_input
from support.exports import speckle


def compressed(image):
    buffer = io.BytesIO()
    image.resize((100, 80)).point(lambda level: level * 0.7 + 30).save(buffer, "JPEG", quality=50)
    return Image.open(buffer)


def annotated(image, *, size=12, fill=255):
    image = image.copy()
    ImageDraw.Draw(image).text((10, 10), "LEFT BREAST 1975-03-14", fill=fill, font_size=size)
    return image


def pairs(images):
    planes = [network_input(np.asarray(image), 256) for image in images]
    return [(a, b) for a, b, _ in near_copies(len(planes), planes.__getitem__)]


@pytest.mark.parametrize("count", [1, 40])
@pytest.mark.parametrize(
    "alter", [compressed, annotated, ImageOps.mirror, lambda it: ImageOps.crop(it, (6, 5))]
)
def test_an_altered_copy_is_found_and_nothing_else(alter, count):
    images = [Image.fromarray(speckle(seed)) for seed in range(count)]
    assert pairs([*images, alter(images[0])]) == [(0, count)]


def test_a_copy_is_found_among_more_pictures_than_buckets():
    images = [Image.fromarray(speckle(seed)) for seed in range(300)]
    assert pairs([*images, compressed(images[123])]) == [(123, 300)]


def test_a_scanners_menus_do_not_make_its_screens_copies():
    screens = []
    for seed in range(30):
        screen = Image.fromarray(speckle(999, (160, 160)))
        screen.paste(Image.fromarray(speckle(seed, (120, 120))), (20, 20))
        screens.append(screen)
    assert pairs([*screens, compressed(screens[3])]) == [(3, 30)]


@pytest.mark.parametrize(("shape", "size"), [((256, 256), 12), ((480, 640), 16), ((768, 1024), 22)])
@pytest.mark.parametrize("fill", [0, 255])
def test_burned_in_text_is_noticed_and_speckle_is_not(shape, size, fill):
    image = Image.fromarray(speckle(0, shape))
    assert not seems_to_carry_text(np.asarray(image))
    assert seems_to_carry_text(np.asarray(annotated(image, size=size, fill=fill)))
