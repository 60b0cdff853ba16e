"""Pairs images with the outlines that are no pictures: LabelMe, COCO, YOLO, NIfTI and DICOM SEG."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from fedward.intake.images.decoding import Decoded
from fedward.intake.images.header import SEGMENTATION
from fedward.intake.images.outlines import NIFTI_SUFFIXES, Outline, read_json_outlines, yolo_rows
from fedward.intake.labels.file_names import FileIndex, folder_of
from fedward.intake.labels.masks import image_finder
from fedward.intake.listing import Export

Pairing = tuple[Outline, str | None]  # with its image, or None if no one image fits


def pair_outlines(export: Export, scans: FileIndex, decoded: Mapping[str, Decoded]) -> Iterator[Pairing]:
    """JSON and text files that are no outlines are passed over."""
    yield from _segmentations(scans, decoded)
    image_of = image_finder(scans.paths) if export.outlines else None
    for path in export.outlines:
        assert image_of
        if path.lower().endswith(NIFTI_SUFFIXES):
            yield Outline(path), image_of(path[: path.lower().rindex(".nii")])
        elif path.lower().endswith(".txt"):
            # YOLO gives an image with no lesion an empty file.
            rows, image = yolo_rows(export.root / path), image_of(path[:-4])
            if rows or (rows is not None and image):
                yield Outline(path), image
        elif isinstance((content := read_json_outlines(export.root / path)).get("shapes"), list):
            yield Outline(path), image_of(path[:-5]) or _named(scans, path, content.get("imagePath"))
        elif {"images", "annotations"} <= content.keys():
            yield from _coco(path, content, scans)


def _named(scans: FileIndex, source: str, name: object) -> str | None:
    """The image that the file `source` names. One in its own folder comes first."""
    found = scans.find(f"{folder_of(source)}/{name}") if isinstance(name, str) else []
    return found[0] if len(found) == 1 else None


def _coco(path: str, content: dict[str, Any], scans: FileIndex) -> list[Pairing]:
    """An image without annotations may not have been looked at yet, so it gets no mask."""
    with suppress(KeyError, TypeError, AttributeError):
        drawn = defaultdict(list)
        for it in content["annotations"]:
            drawn[it["image_id"]].append({key: it.get(key) for key in ("segmentation", "bbox")})
        parts = [
            (it["file_name"], {"height": it["height"], "width": it["width"], "annotations": drawn[it["id"]]})
            for it in content["images"]
            if it["id"] in drawn
        ]
        return [(Outline(path, json.dumps(part)), _named(scans, path, name)) for name, part in parts]
    return [(Outline(path), None)]


def _segmentations(scans: FileIndex, decoded: Mapping[str, Decoded]) -> Iterator[Pairing]:
    """One that names no image belongs to its patient's only scan in the same folder, if there is just one."""
    segmentations = {path: it.header for path, it in decoded.items() if it.not_a_scan == SEGMENTATION}
    by_instance, by_folder = defaultdict(list), defaultdict(list)
    for path in scans.paths if segmentations else ():
        by_instance[decoded[path].header.instance].append(path)
        by_folder[folder_of(path), decoded[path].header.patient].append(path)
    for path, header in segmentations.items():
        beside = by_folder[folder_of(path), header.patient]
        images = [it for source in header.sources for it in by_instance[source]]
        found: list[str | None] = [*(images if header.sources or len(beside) > 1 else beside)]
        yield from ((Outline(path), image) for image in found or [None])
