"""Where one machine holds several sites' images, it can find the pictures that two of them share."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from fedward.config.site_settings import SITE_FILE
from fedward.config.study import StudyConfig
from fedward.errors import InputError
from fedward.intake.checked_samples import patients_by_picture
from fedward.intake.cohort.duplicates import near_copies
from fedward.intake.cohort.splits import SPLITS
from fedward.intake.images.cache import Cache
from fedward.intake.site_data import open_study_data
from fedward.site import training_record
from fedward.site.training_record import TrainingRecord
from fedward.storage import model_folder
from fedward.storage.files import read_json, write_json

FOLDERS = "sites/folders.json"  # in a run's or a comparison's folder: where its site folders are


def refuse_shared_pictures(folders: Mapping[str, Path], *, with_normals: bool = False) -> None:
    """One site would train on what the other tests."""
    names, caches = list(folders), [Cache(folder) for folder in folders.values()]
    pictures = [patients_by_picture(folder, with_normals=with_normals) for folder in folders.values()]
    shared = list(_shared(caches, pictures))
    if shared:
        sites = [site for site, _ in shared[0]]
        pairs = [pair for pair in shared if [site for site, _ in pair] == sites]
        files = [{digest: path for path, digest in caches[site].pictures().items()} for site in sites]
        examples = "".join(f"\n  {files[0][one]} is {files[1][other]}" for (_, one), (_, other) in pairs[:5])
        raise InputError(
            f"Sites {names[sites[0]]} and {names[sites[1]]} hold the same pictures ({len(pairs)}), so one could train "
            f"on what the other tests. Keep each such patient in one export only.{examples}"
        )


def _shared(caches: Sequence[Cache], pictures: Sequence[Collection[str]]) -> Iterator[list[tuple[int, str]]]:
    """Pairs of (site, digest) that are one picture at two sites."""
    if len(caches) < 2:
        return
    first: dict[str, int] = {}
    for site, digests in enumerate(pictures):
        for digest in digests:
            if first.setdefault(digest, site) != site:
                yield [(first[digest], digest), (site, digest)]
    held = [(site, digest) for digest, site in first.items() if digest in caches[site].rows]
    for one, other, _ in near_copies(len(held), lambda at: caches[held[at][0]].plane(held[at][1])):
        if held[one][0] != held[other][0]:
            yield [held[one], held[other]]


def note_folders(out: Path, folders: Mapping[str, Path]) -> None:
    write_json(
        out / FOLDERS, {"format_version": 1, "sites": {name: str(path) for name, path in folders.items()}}
    )


def carry_over_records(study: StudyConfig, folders: Mapping[str, Path]) -> None:
    """An export that is prepared afresh knows nothing of who trained a model. The model's own run does."""
    if (model := study.evaluation.model_folder) is None:
        return
    card = model_folder.read_card(model)
    named = [card.cohorts, card.first_tested_on, *(ancestor.cohorts for ancestor in card.study.lineage)]
    cohorts = {cohort for by_site in named for cohort in by_site.values()}
    for trainer, source in _folders_beside(model).items():
        try:
            data = open_study_data(source, card.study)
        except InputError:  # it has moved, or lost its cache
            continue
        records = {it: record for it in cohorts if (record := training_record.find(source, data, [it]))}
        for name, folder in folders.items():
            if records and folder != source.resolve():
                _carry_over(records, source, folder, same_name=name == trainer)


def _carry_over(
    records: Mapping[str, TrainingRecord], source: Path, folder: Path, *, same_name: bool
) -> None:
    whole = training_record.merged(list(records.values()))
    marks = [
        whole.train | whole.validation | (whole.test or set()),
        patients_by_picture(folder, with_normals=True),
    ]
    twins = [(theirs, own) for (_, theirs), (_, own) in _shared([Cache(source), Cache(folder)], marks)]
    # Patient ids mean the same only within one hospital.
    for cohort, record in records.items() if twins or same_name else ():
        roles = {split: known for split in SPLITS if (known := getattr(record, split)) is not None}
        copies = {split: it | {own for theirs, own in twins if theirs in it} for split, it in roles.items()}
        training_record.add(folder, cohort, record.model_copy(update=copies | {"private": False}))


def _folders_beside(model: Path) -> dict[str, Path]:
    """A run keeps its sites beside the model, and a comparison three folders further up."""
    found: dict[str, Path] = {}
    for out in (model.parent, *model.parents[3:4]):
        found |= {path.parent.name: path.parent for path in out.glob(f"sites/*/{SITE_FILE}")}
        if (out / FOLDERS).exists():
            found |= {
                name: Path(path) for name, path in read_json(out / FOLDERS, format_version=1)["sites"].items()
            }
    return found
