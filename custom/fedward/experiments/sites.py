"""From the folders named with --site to checked site folders."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

from fedward.config.site_policy import OPEN_POLICY
from fedward.config.site_settings import SITE_FILE, load_site_config
from fedward.config.study import SplitConfig, StudyConfig
from fedward.errors import InputError
from fedward.experiments import overlap
from fedward.intake.check import check_site, init_site
from fedward.normalise import normalise_word
from fedward.protocol.progress import Progress, ProgressCallback, Tell


def prepare_sites(
    given: Mapping[str, Path], study: StudyConfig, out: Path, report: ProgressCallback, tell: Tell
) -> dict[str, Path]:
    """A data folder is prepared under `out`. A site folder is checked where it is, and keeps its own policy."""
    folders, problems = {}, []
    for name, folder in given.items():
        try:
            folders[name] = _prepare(name, folder, study, out, report, tell)
        except InputError as error:
            problems.append(f"Site {name}: {error}")
    if problems:
        raise InputError("\n".join(problems))
    overlap.refuse_shared_pictures(folders, with_normals=study.network.scores_presence)
    overlap.carry_over_records(study, folders)
    overlap.note_folders(out, folders)
    return folders


def _prepare(
    name: str, folder: Path, study: StudyConfig, out: Path, report: ProgressCallback, tell: Tell
) -> Path:
    split = SplitConfig()  # a hospital's own cohort.csv always shows the default split
    if not (folder / SITE_FILE).is_file():
        data, folder = folder, out / "sites" / name
        init_site(folder, data, classes=study.classes, release=OPEN_POLICY)
        if load_site_config(folder).release == OPEN_POLICY:
            split = study.split
    summary = check_site(folder, split=split, on_progress=partial(_report_reading, report, name))
    tell(f"{name}: " + "; ".join(f"{role.lower()}: {choice}" for role, choice in summary.choices.items()))
    present = {label for counts in summary.counts.values() for label, count in counts.items() if count}
    if len(present) < 2 and study.trains_at(name):
        raise InputError(
            f"It has only one class, {present.pop()!r}, and training needs two. Add images of the other classes, map "
            f"your own words to them under 'label_map' in {folder / SITE_FILE}, or list it in evaluation.only. "
            f"{folder / 'check.html'} lists every file."
        )
    for key in study.evaluation.subgroups:
        config = load_site_config(folder)
        if normalise_word(key) not in map(normalise_word, [*config.subgroups, *config.subgroup_columns]):
            tell(
                f"Warning: {name} gives no figures by {key}. Name its column under 'subgroup_columns' in {folder / SITE_FILE}."
            )
    for warning in summary.warnings:
        tell(f"Warning: {name}: {warning}")
    return folder.resolve()


def _report_reading(report: ProgressCallback, name: str, done: int, total: int) -> None:
    report(Progress(stage=f"Preparing {name}", done=done, total=total))
