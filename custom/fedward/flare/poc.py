"""FLARE's POC mode: a server and its sites as separate mTLS processes on this machine's loopback."""

import shutil
import socket
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import yaml

from fedward.config.study import StudyConfig
from fedward.errors import FedwardError, InputError
from fedward.flare import wire
from fedward.flare.admin import Admin, Unreachable
from fedward.flare.follow import jobs_by_site
from fedward.flare.job import check_site_names
from fedward.flare.kit_settings import KitSettings
from fedward.flare.processes import Processes, end_marked, guarded, marked
from fedward.flare.provision import BUILDERS, configure_kits, participants
from fedward.flare.submit import Submission
from fedward.protocol.progress import Progress, ProgressCallback
from fedward.storage.files import write_text

START_SECONDS = 120


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def loopback_project(sites: Sequence[str], *, port: int) -> dict[str, Any]:
    check_site_names(sites)
    # FLARE's server listens on every interface unless its name is a loopback name.
    server = {"name": "localhost", "type": "server", "org": "poc", "fed_learn_port": port, "admin_port": port}
    admin = {"name": "admin@example.org", "type": "admin", "org": "poc", "role": "project_admin"}
    clients = [{"name": site, "type": "client", "org": "poc"} for site in sites]
    return {"api_version": 3, "name": "fedward", "participants": [server, admin, *clients]}


def start_poc(
    project: dict[str, Any],
    sites: Mapping[str, Path],
    workspace: Path,
    processes: Processes,
    server_settings: KitSettings,
) -> Path:
    """Prepare and start a POC in `workspace`, and return its admin kit once every site is connected."""
    project_file = workspace / "project.yml"
    write_text(project_file, yaml.safe_dump({"builders": BUILDERS, **project}))
    roles = participants(project, project_file)
    shutil.rmtree(workspace / "flare", ignore_errors=True)
    prepare = [sys.executable, "-m", "nvflare.cli", "poc", "prepare", "-i", str(project_file), "--force"]
    # It would otherwise make this POC the user's default in ~/.nvflare.
    if processes.start(prepare, NVFLARE_POC_WORKSPACE=str(workspace / "flare"), HOME=str(workspace)).wait():
        raise FedwardError(f"FLARE could not prepare the POC. {processes.log} says why.")
    (kits,) = (workspace / "flare").glob("*/prod_00")
    for name, role in roles.items():
        site_settings = KitSettings(
            site_folders={name: sites.get(name, Path("site"))}, turn_lock=workspace / "turn"
        )
        {"client": site_settings, "server": server_settings, "admin": KitSettings()}[role].write(kits / name)
    configure_kits(kits, roles)
    started = [
        processes.start(
            ["bash", kits / name / "startup" / "sub_start.sh", "--once"], **{wire.ONE_MACHINE: "1"}
        )
        for name, role in roles.items()
        if role != "admin"
    ]
    admin_kit = kits / next(name for name, role in roles.items() if role == "admin")
    ends = time.monotonic() + START_SECONDS
    with closing(Admin(admin_kit, log=processes.log)) as admin:
        while time.monotonic() < ends and all(process.poll() is None for process in started):
            with suppress(Unreachable):
                if len(admin.call(jobs_by_site)) == len(started) - 1:
                    return admin_kit
            time.sleep(0.5)
    raise FedwardError(f"The POC did not start. {processes.log} says why; {admin.address} may be in use.")


def run_in_poc(study: StudyConfig, sites: Mapping[str, Path], out: Path, report: ProgressCallback) -> None:
    """In a POC of its own, which ends with this process."""
    report(Progress(stage="Starting FLARE"))
    with guarded(out / "flare.log") as (processes, scratch):
        project = loopback_project(list(sites), port=free_port())
        admin_kit = start_poc(project, sites, scratch, processes, KitSettings(study_folder=out))
        Submission(study, admin_kit, out, report, patience=30).run()


def poc_is_up(workspace: Path) -> bool:
    return (workspace / "mark").exists() and bool(marked((workspace / "mark").read_text()))


def poc_up(project: dict[str, Any], sites: Mapping[str, Path], workspace: Path) -> Path:
    """Start a POC that runs until `poc_down`. Its studies outlast it, in `workspace`/studies."""
    if " " in str(workspace):
        raise InputError(
            f"FLARE cannot run in {workspace}, which has a space in it. Give another --workspace."
        )
    if poc_is_up(workspace):
        raise InputError(f"A POC is already running in {workspace}. Stop it with `fedward poc down`.")
    processes = Processes(workspace / "flare.log")
    write_text(workspace / "mark", processes.mark)
    try:
        return start_poc(project, sites, workspace, processes, KitSettings(studies=workspace / "studies"))
    except BaseException:
        poc_down(workspace)
        raise


def poc_down(workspace: Path) -> None:
    if (workspace / "mark").exists():
        end_marked((workspace / "mark").read_text())
        (workspace / "mark").unlink()
