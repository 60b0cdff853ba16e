"""From an export to a checked site. Nothing here writes in the data folder or uses the network."""

import gc
import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fedward.config.settings import validate
from fedward.config.site_policy import OPEN_POLICY, ReleasePolicy
from fedward.config.site_settings import FROM_FOLDERS, SITE_FILE, SiteConfig, load_site_config
from fedward.config.study import SplitConfig
from fedward.errors import FedwardError, InputError
from fedward.intake.check_page import write_check_page
from fedward.intake.check_summary import CheckSummary, summarise
from fedward.intake.checked_samples import CHECKED_FILE, Sample, store_checked
from fedward.intake.cohort.grouping import CohortImage, build_cohort, write_cohort
from fedward.intake.cohort.splits import (
    RECORD_FILE,
    UNPLACED,
    Placement,
    UsableImage,
    assign,
    exam_mark,
    load_record,
    patient_marks,
    save_record,
)
from fedward.intake.earlier_cohort import keep_earlier_cohort, review_earlier_cohort
from fedward.intake.exclusions import write_exclusions
from fedward.intake.images.cache import CACHE_FOLDER, Cache
from fedward.intake.images.decoding import MaskJob
from fedward.intake.images.scan import Reading
from fedward.intake.labels.filters import dicom_keywords
from fedward.intake.labels.labelling import label_export
from fedward.intake.listing import require_folder, scan_export
from fedward.intake.reasons import EXCLUDED, JOINED, NOT_A_SCAN, OUTSIDE, UNREADABLE
from fedward.intake.site_file import is_unedited, write_site_file
from fedward.intake.withdrawal import forget_withdrawn
from fedward.normalise import quote_some
from fedward.storage.files import require_unused

__all__ = ["CheckSummary", "check_site", "init_site"]


def init_site(
    site_dir: Path,
    data_dir: Path,
    *,
    classes: Sequence[str],
    release: ReleasePolicy = ReleasePolicy(),  # noqa: B008 (frozen)
    labels: Path | str | Sequence[Path | str] | None = None,
    **settings: Any,
) -> SiteConfig:
    """Write site.yaml. One that was edited or has another policy is kept, if it agrees with the other options.

    `settings` are further keys of that file. Those that are None keep their defaults.
    """
    data_dir, path = data_dir.expanduser().resolve(), site_dir / SITE_FILE
    require_folder(data_dir)
    _require_apart(site_dir, data_dir)
    tables = [
        _table_path(it, data_dir)
        for it in ([labels] if isinstance(labels, Path | str) else labels or ())
        if it
    ]
    given = {
        "data": data_dir,
        "classes": classes,
        "labels": tables[0] if len(tables) == 1 else tables or None,
    }
    options = {key: value for key, value in (given | settings).items() if value is not None}
    config = validate(SiteConfig, {**options, "release": release}, source="the options")
    with _writing(site_dir):
        if not (path.exists() or (site_dir / RECORD_FILE).exists()):
            require_unused(site_dir, ("cohort.csv", "check.html"), "Choose another site folder.")
        if not path.exists() or (
            is_unedited(path) and load_site_config(site_dir).release in (release, OPEN_POLICY)
        ):
            write_site_file(path, config)
            return config
    edited = load_site_config(site_dir)
    present = {**dict(edited), "data": edited.data_dir(site_dir)}
    if differing := [key for key in options if getattr(config, key) != present[key]]:
        raise InputError(
            f"{path} holds a hospital's own settings, and differs in {quote_some(differing)}. "
            "Change it there and run 'fedward site check', or delete it to start again."
        )
    return edited


def check_site(
    site_dir: Path,
    *,
    split: SplitConfig = SplitConfig(),  # noqa: B008 (frozen)
    on_progress: Callable[[int, int], None] | None = None,
) -> CheckSummary:
    """Scan the export, fill the cache, and write cohort.csv and check.html for `split`.

    `on_progress` is given the number of images read so far, and of all images.
    """
    config = load_site_config(site_dir)
    _require_apart(site_dir, config.data_dir(site_dir))
    with _writing(site_dir), FileLock(site_dir / ".check.lock", timeout=0), _rare_collections():
        export, cache = scan_export(config.data_dir(site_dir)), Cache(site_dir)
        keep_earlier_cohort(site_dir, cache)
        reading = Reading(crop=config.crop, keep=config.keep, fields=tuple(dicom_keywords(config).values()))
        report = on_progress or (lambda done, total: None)
        try:
            labelling = label_export(
                export, config, site_dir, lambda paths: cache.update(export.root, paths, reading, report)
            )
        except InputError:  # the labels of the last check are in doubt too
            (site_dir / CHECKED_FILE).unlink(missing_ok=True)
            raise
        outlined = {
            path: MaskJob(item.masks, labelling.decoded[path])
            for path, item in labelling.items.items()
            if item.masks and labelling.decoded[path].pixels and config.masks != "none"
        }
        cohort = build_cohort(labelling, cache.update_masks(export.root, outlined), cache, config)
        usable = [entry for entry in cohort.entries if not entry.fault]
        normals = [entry for entry in cohort.entries if entry.is_normal_scan]
        refusal = _refusal(cohort.entries, usable, config)
        moved = 0
        if refusal:
            (site_dir / CHECKED_FILE).unlink(missing_ok=True)
        else:
            moved = _split_and_store(
                site_dir, usable, normals, config, split, label_source=labelling.choices["Labels"]
            )
        forget_withdrawn(site_dir, {entry.identity for entry in [*usable, *normals]})
        cache.drop_unused(keep=review_earlier_cohort(site_dir, cohort.entries, config.data_digest()))
        summary = summarise(cohort.entries, labelling, export, config, moved=moved, refusal=refusal)
        write_exclusions(site_dir, export.file_count, [entry.fault for entry in cohort.entries])
        write_cohort(site_dir / "cohort.csv", cohort.entries, config.subgroups)
        write_check_page(site_dir / "check.html", summary, cohort, labelling, export, cache, split=split)
    if refusal:
        raise InputError(f"{refusal} {site_dir / 'check.html'} lists every file.")
    return summary


def _table_path(labels: Path | str, data_dir: Path) -> str:
    """A table in the export is stored by its path there, so that the export can move."""
    if str(labels) == FROM_FOLDERS:
        return FROM_FOLDERS
    for path in (Path(labels).expanduser(), data_dir / labels):
        if path.is_file():
            path = Path(os.path.normpath(path.absolute()))
            return str(path.relative_to(data_dir) if path.is_relative_to(data_dir) else path)
    raise InputError(f"The label table {labels} does not exist. Check the path given with --labels.")


def _require_apart(site_dir: Path, data_dir: Path) -> None:
    if site_dir.resolve().is_relative_to(data_dir) or data_dir.is_relative_to(
        (site_dir / CACHE_FOLDER).resolve()
    ):
        raise InputError(
            f"The site's files in {site_dir} would be written inside the data folder {data_dir}, "
            "which is only ever read. Choose a site folder outside it."
        )


@contextmanager
def _writing(site_dir: Path) -> Iterator[None]:
    try:
        yield
    except Timeout:
        raise FedwardError(f"Another check of {site_dir} is running. Wait for it to end.") from None
    except OSError as error:
        raise InputError(
            f"Cannot write in {site_dir}: {error.strerror}. "
            "Use a folder that this account may write in, with 130 kB free for each image."
        ) from None


@contextmanager
def _rare_collections() -> Iterator[None]:
    """A large check makes millions of objects that last, which the garbage collector would walk again and again."""
    thresholds = gc.get_threshold()
    gc.set_threshold(200_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _refusal(entries: Sequence[CohortImage], usable: Sequence[CohortImage], config: SiteConfig) -> str:
    """Why this site can take no part in a study, or ''."""
    if usable:
        return ""
    reasons = Counter(
        f"{entry.fault} ({entry.detail})" if entry.fault in (OUTSIDE, NOT_A_SCAN) else entry.fault
        for entry in entries
        if entry.fault
    )
    excluded = "; ".join(f"{count} for {reason}" for reason, count in reasons.most_common(8))
    unreadable = [entry.item.path for entry in entries if entry.fault == UNREADABLE]
    return (
        "This site has no usable image. "
        + (f"Images excluded: {excluded}. " if excluded else "")
        + (f"Unreadable: {quote_some(unreadable, limit=3)}. " if unreadable else "")
        + f"Add images of {quote_some(list(config.classes))}, in folders of that name or in a label table (--labels), "
        "or map your own words to the classes with --label-map, or under 'label_map' in site.yaml."
    )


def _split_and_store(
    site_dir: Path,
    usable: Sequence[CohortImage],
    normals: Sequence[CohortImage],
    config: SiteConfig,
    split: SplitConfig,
    *,
    label_source: str,
) -> int:
    """Returns how many images were split anew."""
    record = load_record(site_dir)
    placements, moved = record.admit(
        [UsableImage(it.item.path, it.identity, it.label, it.group, it.patients) for it in usable]
    )
    save_record(site_dir, record)
    samples = []
    for entry, placement, name in zip(
        usable, placements, assign(record.units, placements, split), strict=True
    ):
        entry.split, entry.fault = (name, "") if name else (EXCLUDED, JOINED)
        samples.append(_sample(entry, placement))
    unplaced = [_sample(entry, UNPLACED) for entry in normals]
    store_checked(site_dir, config, record.units, samples, unplaced, label_source=label_source)
    return moved


def _sample(entry: CohortImage, placement: Placement) -> Sample:
    image, first_mask = entry.decoded, entry.mask.first_pixels if entry.mask else ""
    return Sample(
        image.pixels,
        entry.mask_pixels,
        entry.label,
        entry.group,
        placement,
        image.text,
        entry.item.subgroups,
        patient_marks(entry.patients),
        image.shape,
        (image.first_pixels, first_mask) if image.first_pixels else (),
        exam_mark(entry.item.exam),
        entry.item.side,
        entry.item.day,
        entry.item.birads,
        entry.item.mapped,
    )
