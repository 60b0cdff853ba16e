"""One box, drawn in every format, gives one mask."""

import json

import nibabel
import numpy as np
import pytest
from pycocotools import mask as coco
from pydicom import uid

from fedward.config.study import SplitConfig
from fedward.intake.cohort.splits import SPLITS
from fedward.intake.images.cache import Cache
from fedward.intake.site_data import open_site_data
from support.exports import CLASSES, capture, cohort, item, prepare, save, save_dicom, speckle

BOX = np.zeros((96, 128), np.uint8)
BOX[24:48, 32:96] = 1
CORNERS = [[32, 24], [95, 24], [95, 47], [32, 47]]


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def save_segmentation(path, masks):
    """`masks` has a frame for each source image, by its UID."""
    frames = [
        item(DerivationImageSequence=[item(SourceImageSequence=[item(ReferencedSOPInstanceUID=it)])])
        for it in masks
    ]
    bits = np.packbits(np.stack(list(masks.values())), bitorder="little").tobytes()
    tags = {"SOPClassUID": uid.SegmentationStorage, "Modality": "SEG", "NumberOfFrames": len(masks)}
    save_dicom(
        path,
        BOX,
        BitsAllocated=1,
        BitsStored=1,
        HighBit=0,
        PixelData=bits,
        PerFrameFunctionalGroupsSequence=frames,
        **tags,
    )


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    root = tmp_path_factory.mktemp("outlines") / "benign"
    names = ["polygon", "rectangle", "yolo", "nifti", "coco", "rle", "cocobox", "broken", "noted"]
    for number, name in enumerate(names):
        save(root / f"images/{name}.png", speckle(number))
    write_json(root / "images/polygon.json", {"shapes": [{"points": CORNERS, "shape_type": "polygon"}]})
    rectangle = {"points": [CORNERS[2], CORNERS[0]], "shape_type": "rectangle"}
    write_json(root / "drawn/7.json", {"shapes": [rectangle], "imagePath": "..\\images\\rectangle.png"})
    (root / "labels").mkdir()
    (root / "labels/yolo.txt").write_text("0 0.5 0.375 0.5 0.25\n")
    (root / "images/noted.txt").write_text("Seen on 3 May.")
    (root / "images/broken_mask.nii.gz").write_text("no NIfTI")
    nibabel.save(nibabel.Nifti1Image(BOX.T[..., None], np.eye(4)), root / "images/nifti_seg.nii.gz")
    encoded = coco.encode(np.asfortranarray(BOX))
    drawn = {
        "coco": {"segmentation": [[32, 24, 96, 24, 96, 48, 32, 48]]},
        "rle": {"segmentation": {"size": encoded["size"], "counts": encoded["counts"].decode()}},
        "cocobox": {"segmentation": [], "bbox": [32, 24, 64, 24]},
    }
    images = [
        {"id": name, "file_name": f"{name}.png", "height": 96, "width": 128} for name in [*drawn, "noted"]
    ]
    annotations = [{"image_id": name, **it} for name, it in drawn.items()]
    write_json(root.parent / "instances.json", {"images": images, "annotations": annotations})
    for number, name in enumerate(("seg", "other")):
        save_dicom(root / f"study/{name}.dcm", speckle(20 + number), SOPInstanceUID=f"1.2.{number}")
    save_segmentation(root.parent / "SEG/IM1", {"1.2.1": BOX[::-1], "1.2.0": BOX})
    save(root / "screen.png", capture(speckle(30, (300, 330))))
    save(
        root / "screen_mask.png",
        np.pad(np.kron(BOX[::8, ::8], np.ones((25, 21), np.uint8))[:, 3:333], ((70, 50), (100, 130))),
    )
    return root.parent


def masks_by_name(site):
    data = open_site_data(site, classes=CLASSES, split=SplitConfig())
    names = {
        digest: path.rpartition("/")[2].partition(".")[0] for path, digest in Cache(site).pictures().items()
    }
    found = {}
    for split in SPLITS:
        images = data.images(split, size=16)
        for at, digest in enumerate(data.pictures(split)):
            if images.masks is not None and images.has_mask[at]:
                found[names[digest]] = (images.masks[at] > 127).tolist()
    return found


def test_every_format_gives_the_same_mask_and_it_follows_the_crop(export, tmp_path):
    summary = prepare(tmp_path, export)
    masks, expected = masks_by_name(tmp_path), BOX[::6, ::8].astype(bool)
    assert masks.pop("other") == expected[::-1].tolist()
    names = ["polygon", "rectangle", "yolo", "nifti", "coco", "rle", "cocobox", "seg", "screen"]
    assert masks == dict.fromkeys(names, expected.tolist())
    assert "on 10 images, taken to outline lesions" in summary.choices["Masks"]
    assert "are not used: 1 ('benign/images/broken_mask.nii.gz')" in summary.warnings[0]
    assert summary.used == 12 == sum(row["split"] != "excluded" for row in cohort(tmp_path).values())


def test_masks_can_be_turned_off(export, tmp_path):
    summary = prepare(tmp_path, export, masks="none")
    assert (masks_by_name(tmp_path), summary.choices["Masks"], summary.used) == ({}, "turned off", 12)
