"""Builders of small exports: generated pictures, DICOM files and tables."""

import csv

import numpy as np
import openpyxl
from PIL import Image, ImageDraw
from pydicom import Dataset, FileMetaDataset, uid
from scipy import ndimage

from fedward.config.site_settings import SiteConfig
from fedward.intake.check import check_site, init_site
from fedward.intake.images.decoding import Decoded
from fedward.intake.images.header import Header
from fedward.intake.labels.labelling import label_export
from fedward.intake.listing import scan_export

CLASSES = ("benign", "malignant")


def speckle(seed, shape=(96, 128)):
    """A picture that no other seed's resembles."""
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), (1.2, 2.5))
    return np.clip(110 + 35 * noise / noise.std(), 0, 255).astype(np.uint8)


def capture(scan, corner=(100, 70), size=(560, 420), *, ground=0, banner=45):
    """A scanner's screen around a scan: a banner with a name, a menu, a grey bar and a note."""
    frame = Image.new("L", size, ground)
    draw, (left, top) = ImageDraw.Draw(frame), corner
    draw.rectangle([0, 0, size[0], 39], fill=banner)
    draw.text(
        (8, 4), "TEST PATIENT  MRN 70001  DOB 01/01/1970\nTEST HOSPITAL  L12  MI 1.2", 255, font_size=13
    )
    draw.text((size[0] - 60, 70), "FR 32\nFrq 12.0\nGn 45\nD 4.0", 220, font_size=13)
    for row in range(150):
        draw.line([(10, 90 + row), (22, 90 + row)], fill=255 - row)
    draw.text((left, size[1] - 22), "LT BREAST 2:00", 240, font_size=13)
    frame.paste(Image.fromarray(scan), (left, top))
    return np.asarray(frame)


def with_flow(scan):
    colour = np.dstack([scan] * 3)
    colour[30:42, 40:60], colour[50:58, 70:84] = (220, 30, 0), (0, 60, 230)
    return colour


def save_workbook(path, rows, merged=()):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    for cells in merged:
        workbook.active.merge_cells(cells)
    workbook.save(path)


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


def region(left, top, right, bottom, *, spatial_format=1, **more):
    return item(
        RegionSpatialFormat=spatial_format,
        **{"RegionDataType": 1, **more},
        RegionLocationMinX0=left,
        RegionLocationMinY0=top,
        RegionLocationMaxX1=right,
        RegionLocationMaxY1=bottom,
    )


def cohort(site):
    with (site / "cohort.csv").open(encoding="utf-8", newline="") as file:
        return {row["image"]: row for row in csv.DictReader(file)}


def reasons(site):
    return {image: row["reason"] for image, row in cohort(site).items() if row["reason"]}


def labelled(root, files, tables, *, classes=CLASSES, **settings):
    """Label empty files, whose DICOM headers `files` may give by path. `tables` has each one's text or bytes."""
    headers = files if isinstance(files, dict) else {path: {} for path in files}
    for path, content in {**dict.fromkeys(headers, b""), **tables}.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_bytes(content.encode() if isinstance(content, str) else content)
    config = SiteConfig(data=root, classes=classes, **settings)
    return label_export(
        scan_export(root),
        config,
        root,
        lambda paths: {it: Decoded(header=Header(**headers[it])) for it in paths},
    )


def outcomes(labelling):
    """By image: its labels, or why it was set aside."""
    return {
        path: ": ".join(filter(None, it.set_aside)) if it.set_aside else " and ".join(it.labels)
        for path, it in labelling.items.items()
    }


def prepare(site, data, *, classes=CLASSES, **options):
    init_site(site, data, classes=classes, **options)
    return check_site(site)
