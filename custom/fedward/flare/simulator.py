"""A study through FLARE's simulator. Run as a module, this is the simulator's process."""

import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from fedward.config.study import StudyConfig
from fedward.errors import FedwardError
from fedward.flare import wire
from fedward.flare.job import CONTROLLER, EXECUTOR, build_job
from fedward.flare.kit_settings import KitSettings
from fedward.flare.processes import guarded
from fedward.flare.wire import JobStatus
from fedward.protocol.progress import ProgressCallback, StudyStopped
from fedward.storage.files import write_json

CLIENT_MODULE = "nvflare.private.fed.app.simulator.simulator_worker"


def run_in_simulator(
    study: StudyConfig, sites: Mapping[str, Path], out: Path, report: ProgressCallback
) -> None:
    with guarded(out / "flare.log") as (processes, scratch):
        job, workspace = scratch / "job", scratch / "simulator"
        build_job(study, job, sites=list(sites))
        # The simulator hands this one `local` folder to the server and to every site.
        KitSettings(study_folder=out, site_folders=dict(sites), turn_lock=scratch / "turn").write(workspace)
        write_json(workspace / "local" / "resources.json", {"class_allow_list": [CONTROLLER, EXECUTOR]})
        simulator = processes.start(
            [sys.executable, "-P", "-m", __name__, job, workspace, ",".join(sites)], **{wire.ONE_MACHINE: "1"}
        )
        status_file = workspace / "server" / "simulate_job" / wire.RESULT_FOLDER / wire.STATUS_FILE
        status = _follow(psutil.Process(simulator.pid), status_file, len(sites), report)
    if status.outcome is None:
        raise FedwardError(
            f"FLARE's simulator lost a process. See {processes.log}, then run again to resume."
        )
    if status.outcome != "completed":
        raise StudyStopped(status.outcome, status.message)


def _follow(
    simulator: psutil.Process, status_file: Path, site_count: int, report: ProgressCallback
) -> JobStatus:
    """Until the study ends or a process does. The simulator would wait for a dead site until the deadline."""
    status = JobStatus()
    clients: set[psutil.Process] = set()
    while True:
        time.sleep(0.25)
        try:
            if len(clients) < site_count:
                clients |= {p for p in simulator.children(recursive=True) if CLIENT_MODULE in _command(p)}
            alive = all(process.status() != psutil.STATUS_ZOMBIE for process in (simulator, *clients))
        except psutil.NoSuchProcess:
            alive = False
        with suppress(FileNotFoundError):
            status = JobStatus.model_validate_json(status_file.read_bytes())
        report(status.progress)
        if status.outcome or not alive:
            return status


def _command(process: psutil.Process) -> list[str]:
    with suppress(psutil.Error):
        return process.cmdline()
    return []


if __name__ == "__main__":
    from nvflare.private.fed.app.simulator.simulator_runner import SimulatorRunner

    job_folder, workspace_folder, clients = sys.argv[1:]
    # With fewer threads than sites, it would restart the executors for every task.
    sys.exit(
        SimulatorRunner(job_folder, workspace_folder, clients=clients, threads=clients.count(",") + 1).run()
    )
