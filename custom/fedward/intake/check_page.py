"""check.html: one file, with no script and no link out, that accounts for a whole export."""

import io
from collections import Counter
from collections.abc import Sequence
from functools import cache as remember
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from fedward.config.study import SplitConfig
from fedward.intake.check_summary import CheckSummary
from fedward.intake.cohort.grouping import CONFLICT, EXCLUDED, Cohort, CohortImage
from fedward.intake.images.cache import Cache
from fedward.intake.images.reader import network_input
from fedward.intake.labels.labelling import Labelling
from fedward.intake.listing import Export
from fedward.storage import pages

# Pictures are capped to keep the page quick to open. Lists are not.
SHEET_IMAGES = 16  # for each class in each split
PAIRS_SHOWN = 300
TEXT_IMAGES_SHOWN = 500


def write_check_page(
    path: Path,
    summary: CheckSummary,
    cohort: Cohort,
    labelling: Labelling,
    export: Export,
    cache: Cache,
    *,
    split: SplitConfig,
    refusal: str,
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
        refusal=refusal,
        split=split,
        export=export,
        labelling=labelling,
        used=used,
        excluded=sorted((it for it in entries if it.split == EXCLUDED), key=lambda it: it.fault),
        mask_count=len(export.images) - len(entries),
        other_files=_other_files(entries, labelling, export),
        sheets=_contact_sheets(used, summary),
        subgroups=_subgroup_counts(used),
        pairs=sorted(
            pairs, key=lambda it: (it[0].fault != CONFLICT, it[0].patients == it[1].patients, it[2])
        ),
        pairs_shown=PAIRS_SHOWN,
        with_text=[entry for entry in used if entry.decoded.text],
        text_shown=TEXT_IMAGES_SHOWN,
        picture=remember(lambda pixels, mask, size: _data_url(cache, pixels, mask, size)),
    )


def _other_files(entries: Sequence[CohortImage], labelling: Labelling, export: Export) -> dict[str, str]:
    unused_masks = dict.fromkeys(labelling.lone_masks, "a mask that belongs to no one image")
    for entry in entries:
        unused_masks |= {
            mask: f"a mask that is not used: {why}" for mask, why in entry.decoded.mask_errors.items()
        }
    table = labelling.table.sheet.path if labelling.table else None
    tables = {
        name: "the label table" if export.root / name == table else "a table that is not used"
        for name in export.tables
    }
    return unused_masks | tables | export.others


def _contact_sheets(used: Sequence[CohortImage], summary: CheckSummary) -> dict[str, list[CohortImage]]:
    sheets = {}
    for split, counts in summary.counts.items():
        for name, count in counts.items():
            entries = [entry for entry in used if (entry.split, entry.label) == (split, name)]
            shown = min(count, SHEET_IMAGES)
            if shown:
                sheets[f"{split}, {name}: {shown} of {count:,}"] = [
                    entries[at * count // shown] for at in range(shown)
                ]
    return sheets


def _subgroup_counts(used: Sequence[CohortImage]) -> dict[str, list[tuple[str, int]]]:
    names = used[0].item.subgroups if used else {}
    return {name: Counter(entry.item.subgroups[name] for entry in used).most_common() for name in names}


def _data_url(cache: Cache, pixels: str, mask: str, size: int) -> str:
    image = Image.fromarray(network_input(cache.plane(pixels), size))
    if mask:
        inside = Image.fromarray((network_input(cache.plane(mask), size) > 127).astype(np.uint8) * 255)
        image = image.convert("RGB")
        image.paste((255, 200, 0), mask=inside.filter(ImageFilter.FIND_EDGES))
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=80)
    return pages.data_url("jpeg", buffer.getvalue())
