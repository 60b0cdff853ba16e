"""From the folders named with --site to checked site folders."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from fedward.core.errors import InputError
from fedward.core.progress import Progress, Report
from fedward.core.release import OPEN_POLICY
from fedward.core.split import SplitConfig
from fedward.core.study import StudyConfig
from fedward.data.config import SITE_FILE
from fedward.data.intake import check_site, init_site


def prepare_sites(
    given: Mapping[str, Path], study: StudyConfig, out: Path, report: Report, warn: Callable[[str], None]
) -> dict[str, Path]:
    """A data folder is prepared under `out`. A site folder is checked where it is, and keeps its own policy."""
    folders, problems = {}, []
    for name, folder in given.items():
        try:
            if (folder / SITE_FILE).is_file():
                split = SplitConfig()  # its cohort.csv always shows the default split
            else:
                data, folder, split = folder, out / "sites" / name, study.split
                init_site(folder, data, classes=study.classes, release=OPEN_POLICY)
            summary = check_site(folder, split=split, on_progress=partial(_report_reading, report, name))
        except InputError as error:
            problems.append(f"Site {name}: {error}")
            continue
        for warning in summary.warnings:
            warn(f"{name}: {warning}")
        folders[name] = folder.resolve()
    if problems:
        raise InputError("\n".join(problems))
    return folders


def _report_reading(report: Report, name: str, done: int, total: int) -> None:
    report(Progress(stage=f"Preparing {name}", done=done, total=total))
