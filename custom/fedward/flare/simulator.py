"""A study through FLARE's simulator. Run as a module, this is the simulator's process."""

import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from fedward.core.errors import FedwardError
from fedward.core.progress import Report, StudyStopped
from fedward.core.storage import write_json
from fedward.core.study import StudyConfig
from fedward.flare import wire
from fedward.flare.job import CONTROLLER, EXECUTOR, build_job
from fedward.flare.kit_settings import KitSettings
from fedward.flare.processes import guarded
from fedward.flare.wire import JobStatus


def run_in_simulator(study: StudyConfig, sites: Mapping[str, Path], out: Path, report: Report) -> None:
    with guarded(out / "flare.log") as (processes, scratch):
        job, workspace = scratch / "job", scratch / "simulator"
        build_job(study, job, sites=list(sites))
        # The simulator hands this one `local` folder to the server and to every site.
        KitSettings(study_folder=out, site_folders=dict(sites), turn_lock=scratch / "turn").write(workspace)
        write_json(workspace / "local" / "resources.json", {"class_allow_list": [CONTROLLER, EXECUTOR]})
        simulator = processes.start([sys.executable, "-P", "-m", __name__, job, workspace, ",".join(sites)])
        status_file = workspace / "server" / "simulate_job" / wire.RESULT_FOLDER / wire.STATUS_FILE
        status = JobStatus()
        while status.outcome is None:
            with suppress(subprocess.TimeoutExpired):
                simulator.wait(0.25)
            with suppress(FileNotFoundError):
                status = JobStatus.model_validate_json(status_file.read_bytes())
            report(status.progress)
            if status.outcome is None and simulator.returncode is not None:
                raise FedwardError(
                    f"FLARE's simulator ended early. See {processes.log}, then run again to resume."
                )
    if status.outcome != "completed":
        raise StudyStopped(status.outcome, status.message)


if __name__ == "__main__":
    from nvflare.private.fed.app.simulator.simulator_runner import SimulatorRunner

    job_folder, workspace_folder, clients = sys.argv[1:]
    # With fewer threads than sites, it would restart the executors for every task.
    sys.exit(
        SimulatorRunner(job_folder, workspace_folder, clients=clients, threads=clients.count(",") + 1).run()
    )
