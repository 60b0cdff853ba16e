"""Builders of small exports: generated pictures, DICOM files and tables."""

import csv

import numpy as np
from PIL import Image
from pydicom import Dataset, FileMetaDataset, uid
from scipy import ndimage

from fedward.intake.check import check_site, init_site

CLASSES = ("benign", "malignant")


def speckle(seed, shape=(96, 128)):
    """A picture that no other seed's resembles."""
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), (1.2, 2.5))
    return np.clip(110 + 35 * noise / noise.std(), 0, 255).astype(np.uint8)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)
    return path


def class_folders(root, numbers=range(12)):
    """Even numbers are benign, odd ones malignant. Each image has a patient of its own in its name."""
    for number in numbers:
        save(root / CLASSES[number % 2] / f"p{number:02}_a.png", speckle(number))
    return root


def item(**values):
    dataset = Dataset()
    dataset.update(values)
    return dataset


def save_dicom(path, pixels, photometric="MONOCHROME2", *, bits=None, **tags):
    dataset = item(SOPClassUID=uid.SecondaryCaptureImageStorage)
    dataset.file_meta = FileMetaDataset()
    dataset.set_pixel_data(pixels, photometric, bits or 8 * pixels.itemsize)
    dataset.update(tags)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def region(left, top, right, bottom, *, spatial_format=1):
    return item(
        RegionSpatialFormat=spatial_format,
        RegionDataType=1,
        RegionLocationMinX0=left,
        RegionLocationMinY0=top,
        RegionLocationMaxX1=right,
        RegionLocationMaxY1=bottom,
    )


def cohort(site):
    with (site / "cohort.csv").open(encoding="utf-8", newline="") as file:
        return {row["image"]: row for row in csv.DictReader(file)}


def prepare(site, data, *, classes=CLASSES, **options):
    init_site(site, data, classes=classes, **options)
    return check_site(site)
