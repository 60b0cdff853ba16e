"""A standing POC's project and data."""

from collections.abc import Mapping
from pathlib import Path

from fedward.config.study import StudyConfig
from fedward.experiments.demo import phantom_hospitals
from fedward.experiments.sites import prepare_sites
from fedward.flare.job import check_site_names
from fedward.flare.poc import free_port, loopback_project, poc_up
from fedward.flare.provision import participants, read_project
from fedward.protocol.progress import Progress, ProgressCallback, Tell

# As in a stock POC, and in the jobs under jobs/.
DEFAULT_SITES = ("site-1", "site-2", "site-3")


def start(
    workspace: Path,
    given: Mapping[str, Path],
    study: StudyConfig,
    *,
    report: ProgressCallback,
    tell: Tell,
) -> Path:
    """Return the admin kit. Sites that are given replace those of the project file."""
    check_site_names(list(given))
    project_file, folder = workspace / "project.yml", workspace / "run"
    project = (
        read_project(project_file)
        if project_file.exists()
        else loopback_project(DEFAULT_SITES, port=free_port())
    )
    names = [name for name, role in participants(project, project_file).items() if role == "client"]
    if given:
        others = [entry for entry in project["participants"] if entry["type"] != "client"]
        project["participants"] = others + [{"name": name, "type": "client", "org": "poc"} for name in given]
    sites = prepare_sites(given or phantom_hospitals(folder / "phantoms", names), study, folder, report, tell)
    report(Progress(stage="Starting FLARE"))
    return poc_up(project, sites, folder)
