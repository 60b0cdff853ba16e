"""A site's part of a paper's participant flow and Table 1, with every small cell withheld."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from fedward.config.study import Split
from fedward.intake.exclusions import read_exclusions
from fedward.intake.reasons import OUTSIDE
from fedward.intake.site_data import SiteData
from fedward.metrics.summaries import OTHER_REASONS, ImageFlow, SplitSize


def split_sizes(data: Mapping[Split, SiteData], *, min_cell: int, private: bool) -> dict[Split, SplitSize]:
    """Of a private site's training split, only the number of images leaves. The server knows that already."""
    sizes = {}
    for split, own in data.items():
        images, patients = own.counts(split), own.patient_counts(split)
        size = SplitSize(images=sum(images))
        if not (private and split == "train"):
            size = SplitSize(images=sum(images), patients=sum(patients))
            # A class may have images but no patient of its own, if each of them also has a later class.
            if all(count >= min_cell for count, shown in zip(patients, images, strict=True) if shown):
                size = SplitSize(**dict(size) | {"images_by_class": images, "patients_by_class": patients})
        sizes[split] = size
    return sizes


def image_flow(
    site_dir: Path, whole: SiteData, used: Mapping[Split, SiteData], *, min_cell: int
) -> ImageFlow | None:
    """None if the last check was by a release that did not count. Rare reasons are not named."""
    if (found := read_exclusions(site_dir)) is None:
        return None
    normals = sum(data.normal_count(split) for split, data in used.items() if split != "validation")
    normals *= normals >= min_cell
    excluded = Counter(found.excluded) - Counter({OUTSIDE: whole.unplaced_count if normals else 0})
    named = {reason: count for reason, count in excluded.items() if count >= min_cell}
    if rest := excluded.total() - sum(named.values()):
        named[OTHER_REASONS] = rest
    return ImageFlow(files=found.files, images=found.images, excluded=named, normal_scans=normals)
