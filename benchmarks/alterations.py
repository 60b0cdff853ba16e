"""Ways to alter a copy of a grey PIL image, each drawn anew from a NumPy generator."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps


def crop(image, random, most=0.3):
    cut = random.uniform(0.04, most) * random.uniform(0.7, 1, 2)
    corner = cut * random.uniform(0, 1, 2)
    return image.crop((*(corner * image.size), *((1 - cut + corner) * image.size)))


def rotate(image, random, most=25):
    return image.rotate(random.uniform(3, most) * random.choice([-1, 1]), Image.Resampling.BILINEAR)


def blur(image, random):
    return image.filter(ImageFilter.GaussianBlur(random.uniform(0.003, 0.012) * max(image.size)))


def noise(image, random):
    values = np.asarray(image) + random.normal(0, random.uniform(8, 30), image.size[::-1])
    return Image.fromarray(values.clip(0, 255).astype(np.uint8))


def contrast(image, random):
    gamma = np.exp(random.uniform(-0.6, 0.6))
    image = image.point([round(255 * (level / 255) ** gamma) for level in range(256)])
    return ImageEnhance.Contrast(image).enhance(random.uniform(0.5, 1.6))


def jpeg(image, random):
    image.save(buffer := io.BytesIO(), "JPEG", quality=int(random.integers(8, 30)))
    return Image.open(buffer)


def cover(image, random):
    image, corner = image.copy(), random.uniform(0, 0.7, 2)
    ImageDraw.Draw(image).rectangle((*(corner * image.size), *((corner + 0.3) * image.size)), fill=0)
    return image


def shear(image, random):
    slant = random.uniform(-0.15, 0.15)
    return image.transform(image.size, Image.Transform.AFFINE, (1, slant, -slant * image.height / 2, 0, 1, 0))


def shift(image, random):
    return image.rotate(0, translate=tuple((random.uniform(-0.15, 0.15, 2) * image.size).round()))


def trim(image, random):
    """Up to a fifth off each side by itself, so that the proportions change."""
    left, top, right, bottom = random.uniform(0, 0.2, 4)
    return image.crop(
        (*(image.size * np.array([left, top])), *(image.size * (1 - np.array([right, bottom]))))
    )


def everything(image, random):
    image = crop(rotate(ImageOps.mirror(image), random, 12), random, 0.2)
    return noise(blur(contrast(image, random), random), random)


# The test was developed against these.
KNOWN = {
    "mirror": lambda image, random: ImageOps.mirror(image),
    "crop": crop,
    "rotation": rotate,
    "blur": blur,
    "noise": noise,
    "contrast": contrast,
    "all six at once": everything,
    "covered patch": cover,
    "border": lambda image, random: ImageOps.expand(image, image.width // 12),
}
# And not against these.
OTHERS = {
    "JPEG": jpeg,
    "shear": shear,
    "shift": shift,
    "equalised": lambda image, random: ImageOps.equalize(image),
    "negative": lambda image, random: ImageOps.invert(image),
    "quarter turn": lambda image, random: image.rotate(90, expand=True),
    "shrunk to 48 px": lambda image, random: image.resize((48, 48)),
}
