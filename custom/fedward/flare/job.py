"""A study as an ordinary FLARE job folder."""

import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

import fedward
from fedward.config.study import CENTRALISED, StudyConfig
from fedward.errors import InputError
from fedward.flare import wire
from fedward.protocol.messages import StudyPlan
from fedward.storage import model_folder
from fedward.storage.files import write_text

CONTROLLER = "fedward.flare.controller.StudyController"
EXECUTOR = "fedward.flare.executor.SiteExecutor"
CLIENT_FILE, SERVER_FILE = "config_fed_client.json", "config_fed_server.json"
# The only one that a hospital accepts, apart from entries that are empty.
CLIENT_CONFIG = {
    "format_version": 2,
    "executors": [{"tasks": [wire.TASK], "executor": {"path": EXECUTOR}}],
}


def check_site_names(names: Sequence[str]) -> None:
    for name in names:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}", name) or name.lower() in RESERVED_NAMES:
            raise InputError(
                f"'{name}' cannot name a site. Use up to 63 letters, digits, '-' and '_', "
                f"and none of: {', '.join(RESERVED_NAMES)}."
            )
    if len({name.lower() for name in names}) < len(names):
        raise InputError("Two sites have the same name. Give each its own.")


# FLARE, or a folder of kits, uses these for something else.
RESERVED_NAMES = ("server", "localhost", "local", "startup", "authority", CENTRALISED)


def build_job(
    study: StudyConfig,
    folder: Path,
    *,
    sites: Sequence[str] = (),
    ship_code: bool = False,
    plan: StudyPlan | None = None,
) -> None:
    """With `sites`, a server app and an app per site. Without, one app for the whole federation."""
    check_site_names(sites)
    _clear(folder)
    with tempfile.TemporaryDirectory() as scratch:
        _flare_job(study.name, sites).export_job(scratch)
        shutil.copytree(Path(scratch, study.name), folder, dirs_exist_ok=True)
    for config in (path.parent for path in folder.glob(f"*/config/{SERVER_FILE}")):
        write_text(config / wire.STUDY_FILE, yaml.safe_dump(study.model_dump(mode="json"), sort_keys=False))
        if plan:
            write_text(config / wire.PLAN_FILE, plan.model_dump_json())
        if source := study.evaluation.model_folder:
            shutil.copytree(source, config / wire.MODEL_FOLDER, ignore=_not_the_model)
    if ship_code:  # FedJob would ship only the modules that it sees imported, and no template or preset
        package, skip = Path(fedward.__file__).parent, shutil.ignore_patterns("__pycache__")
        for config in folder.glob("*/config"):
            shutil.copytree(package, config.with_name("custom") / "fedward", ignore=skip)


def _flare_job(name: str, sites: Sequence[str]) -> Any:
    from nvflare import FedJob  # slow to import

    from fedward.flare.controller import StudyController
    from fedward.flare.executor import SiteExecutor

    # One site is enough to start, because the controller names every site that is missing. FLARE would not.
    job = FedJob(name, min_clients=1)
    job.set_app_packages(["fedward"])
    job.to_server(StudyController(list(sites)), id="study")
    job.to_server(
        {
            "server": {"task_request_interval": 0.1},
            "dead_client_grace_period": 5,
            "dead_client_check_lead_time": 5,
        }
    )
    for site in sites or ["@ALL"]:
        job.to(SiteExecutor(), site, tasks=[wire.TASK])
    return job


def _not_the_model(folder: str, names: list[str]) -> set[str]:
    return set(names) - set(model_folder.FILES)


def _clear(folder: Path) -> None:
    """Remove an earlier build, and nothing else."""
    if not folder.exists():
        return
    ours = folder.is_dir() and any(folder.glob(f"app*/config/{wire.STUDY_FILE}"))
    if not ours and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} holds other files. Give a new or empty folder for the job.")
    for config in list(folder.glob("app*/config")):
        shutil.rmtree(config.parent)
