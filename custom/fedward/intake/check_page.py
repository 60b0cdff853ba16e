"""check.html: one file, with no script and no link out, that accounts for a whole export."""

import io
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache as remember
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from fedward.config.study import SplitConfig
from fedward.intake.check_summary import CROPS, CheckSummary
from fedward.intake.cohort.grouping import Cohort, CohortImage
from fedward.intake.images.cache import Cache
from fedward.intake.images.reader import UnreadableImage, network_input, read_picture
from fedward.intake.labels.labelled import Labelling
from fedward.intake.listing import OTHER_FILE, Export
from fedward.intake.reasons import CONFLICT, EXCLUDED, NOT_A_SCAN
from fedward.storage import pages

# Pictures are capped to keep the page quick to open. Lists are not.
SHEET_IMAGES = 16  # for each class in each split, and for each kind of picture that is no plain scan
CROPS_SHOWN = 24  # for each source of crops
PAIRS_SHOWN = 300
TEXT_IMAGES_SHOWN = 500
_FRAME_SIDE = 256


def write_check_page(
    path: Path,
    summary: CheckSummary,
    cohort: Cohort,
    labelling: Labelling,
    export: Export,
    cache: Cache,
    *,
    split: SplitConfig,
) -> None:
    entries = cohort.entries
    used = [entry for entry in entries if entry.split != EXCLUDED]
    pairs = [(entries[a], entries[b], score) for a, b, score in cohort.copies]
    pages.write_page(
        path,
        "fedward.intake",
        "check.html.j2",
        name=path.resolve().parent.name,
        summary=summary,
        split=split,
        export=export,
        labelling=labelling,
        excluded=sorted((it for it in entries if it.split == EXCLUDED), key=lambda it: it.fault),
        other_files=_other_files(entries, labelling, export),
        sheets=_contact_sheets(used, summary) | _normal_sheet(entries),
        crops=_crops(used),
        not_scans=_not_scans(entries),
        subgroups=_subgroup_counts(used),
        pairs=sorted(
            pairs, key=lambda it: (it[0].fault != CONFLICT, it[0].patients == it[1].patients, it[2])
        ),
        pairs_shown=PAIRS_SHOWN,
        with_text=[it for it in entries if it.decoded.text and (it.split != EXCLUDED or it.is_normal_scan)],
        text_shown=TEXT_IMAGES_SHOWN,
        picture=remember(lambda pixels, mask, size, *shape: _plane_url(cache, pixels, mask, size, shape)),
        frame=lambda entry: _frame_url(export.root, entry),
    )


def _other_files(entries: Sequence[CohortImage], labelling: Labelling, export: Export) -> dict[str, str]:
    unused_masks = dict.fromkeys(labelling.lone_masks, "a mask or outline that belongs to no one image")
    for mask in filter(None, (entry.mask for entry in entries)):
        unused_masks |= {
            path: f"a mask or outline that is not used: {why}" for path, why in mask.errors.items()
        }
    read = {sheet.place for sheet in labelling.table.sheets} if labelling.table else set()
    tables = {name: "a label table" if name in read else "a table that is not used" for name in export.tables}
    texts = {name: OTHER_FILE for name in export.outlines if name not in labelling.outlines}
    return unused_masks | tables | texts | export.others


def _spread[T](items: Sequence[T], count: int) -> list[T]:
    shown = min(count, len(items))
    return [items[at * len(items) // shown] for at in range(shown)]


def _crops(used: Sequence[CohortImage]) -> dict[str, list[CohortImage]]:
    """Half of those shown keep the least or the most of their frames, since a wrong crop is likeliest there."""
    found = {}
    for source, words in CROPS.items():
        entries = [it for it in used if it.decoded.cropped_by == source]
        entries.sort(key=lambda it: math.prod(it.decoded.shape) / math.prod(it.decoded.frame))
        ends, shown = CROPS_SHOWN // 4, entries
        if len(entries) > CROPS_SHOWN:
            shown = entries[:ends] + _spread(entries[ends:-ends], 2 * ends) + entries[-ends:]
        if shown:
            found[f"{words[0].upper()}{words[1:]}: {len(shown)} of {len(entries):,}"] = shown
    return found


def _not_scans(entries: Sequence[CohortImage]) -> dict[str, tuple[int, list[CohortImage]]]:
    """By kind: how many there are, and some that can be shown."""
    kinds = defaultdict(list)
    for entry in entries:
        if entry.fault == NOT_A_SCAN:
            kinds[entry.detail].append(entry)
    return {
        kind: (len(found), _spread([it for it in found if it.decoded.pixels], SHEET_IMAGES))
        for kind, found in kinds.items()
    }


def _contact_sheets(used: Sequence[CohortImage], summary: CheckSummary) -> dict[str, list[CohortImage]]:
    sheets = {}
    for split, counts in summary.counts.items():
        for name, count in counts.items():
            entries = [entry for entry in used if (entry.split, entry.label) == (split, name)]
            if shown := _spread(entries, SHEET_IMAGES):
                sheets[f"{split}, {name}: {len(shown)} of {count:,}"] = shown
    return sheets


def _normal_sheet(entries: Sequence[CohortImage]) -> dict[str, list[CohortImage]]:
    normals = [entry for entry in entries if entry.is_normal_scan]
    shown = _spread(normals, SHEET_IMAGES)
    title = f"Normal scans, used only by a study that finds lesions: {len(shown)} of {len(normals):,}"
    return {title: shown} if shown else {}


def _subgroup_counts(used: Sequence[CohortImage]) -> dict[str, list[tuple[str, int]]]:
    names = used[0].item.subgroups if used else {}
    return {name: Counter(entry.item.subgroups[name] for entry in used).most_common() for name in names}


def _plane_url(cache: Cache, pixels: str, mask: str, size: int, shape: Sequence[int]) -> str:
    image = Image.fromarray(network_input(cache.plane(pixels), size, shape=shape))
    if mask:
        inside = Image.fromarray(
            (network_input(cache.plane(mask), size, shape=shape) > 127).astype(np.uint8) * 255
        )
        image = image.convert("RGB")
        image.paste((255, 200, 0), mask=inside.filter(ImageFilter.FIND_EDGES))
    return _jpeg_url(image)


def _frame_url(root: Path, entry: CohortImage) -> str:
    """The whole frame in its own colours, with its crop. The cache holds neither, so the file is read again."""
    try:
        picture = read_picture(root / entry.item.path)
    except UnreadableImage:  # it has changed since it was decoded
        return _jpeg_url(Image.new("L", (_FRAME_SIDE, _FRAME_SIDE)))
    image = Image.fromarray(picture.frame if picture.colour is None else picture.colour).convert("RGB")
    image.thumbnail((_FRAME_SIDE, _FRAME_SIDE))
    if box := entry.decoded.box:
        scale = image.width / picture.frame.shape[1]
        ImageDraw.Draw(image).rectangle([edge * scale for edge in box], outline=(0, 220, 255), width=2)
    return _jpeg_url(image)


def _jpeg_url(image: Image.Image) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=80)
    return pages.data_url("jpeg", buffer.getvalue())
