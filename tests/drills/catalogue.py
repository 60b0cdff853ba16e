"""The faults. Each strikes in the second of three rounds."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Drill:
    title: str
    injection: str = "hold"
    act: Callable = lambda deployment: None
    needs_root: bool = False


def restart(name):
    def act(deployment):
        deployment.kill(name or deployment.server)
        deployment.release()
        time.sleep(3)
        deployment.start(name or deployment.server)

    return act


def kill(name, word=None):
    return lambda deployment: deployment.kill(name or deployment.server, word)


def kill_training(deployment):
    """Stock FedAvg trains inside the site's job process."""
    deployment.kill("site-3", "fedward.site.worker" if deployment.site_folders else "worker_process")


def running_job(deployment):
    return re.findall(r"Started run: ([0-9a-f-]{36})", deployment.log(deployment.server))[-1]


def abort(deployment):
    deployment.console(f"abort_job {running_job(deployment)}", "y")


def fill_disk(deployment):
    server = deployment.kits / deployment.server
    folder = server / "studies" / "breast-ultrasound" / "checkpoints"
    if deployment.site_folders:
        deployment.ballast = deployment.fill_disk(folder)
    else:
        folder = server / running_job(deployment) / "app_server"
        ballast = deployment.fill_disk(folder)
        # It overwrites its one model file in place, so that file's own space must be taken too.
        (folder / "FL_global_model.pt").unlink()
        with ballast.open("ab", buffering=0) as file:
            file.write(bytes(1 << 20))


def tear_checkpoint(deployment):
    deployment.kill(deployment.server)
    server = deployment.kits / deployment.server
    (path,) = [*server.glob("studies/*/checkpoints/round-*"), *server.glob("*/app_server/FL_global_model.pt")]
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    deployment.release()
    deployment.start(deployment.server)


def partition(deployment):
    """fedward goes on without the site, so its last round is stalled, to leave the site something to rejoin."""
    if deployment.site_folders:
        (deployment.folder / "stall").touch()
    deployment.set_link("down")
    deployment.release()
    time.sleep(60)
    deployment.set_link("up")
    if deployment.site_folders:
        time.sleep(40)
        (deployment.folder / "stall").unlink()


DRILLS = {
    "site-job": Drill("Site's job process killed", act=kill("site-3", "worker_process")),
    "training": Drill("Site's training process killed", act=kill_training),
    "site": Drill("Whole site killed", act=kill("site-3")),
    "site-restart": Drill("Site killed and restarted", act=restart("site-3")),
    "server-restart": Drill("Server killed and restarted", act=restart(None)),
    "server-job": Drill("Server's job process killed", act=kill(None, "runner_process")),
    "raise": Drill("Executor raises", "raise"),
    "nan": Drill("NaN weights", "nan"),
    "shape-last": Drill("Wrong shape, arriving last", "shape-last"),
    "shape-first": Drill("Wrong shape, arriving first", "shape-first"),
    "broadcast": Drill("Shape that broadcasts", "broadcast"),
    "rename": Drill("Renamed key", "rename"),
    "claim": Drill("Site claims 10⁹ samples", "claim"),
    "slow": Drill("Site 180 s slow (deadline 20 s)", "slow"),
    "abort": Drill("`abort_job`", act=abort),
    "disk": Drill("Server's disk full", act=fill_disk, needs_root=True),
    "checkpoint": Drill("Server killed, checkpoint half written", act=tear_checkpoint),
    "partition": Drill("Site cut off for 60 s", act=partition, needs_root=True),
}


def strike(deployment, drill):
    """Returns the time of the fault."""
    deployment.await_round_two()
    began = time.monotonic()
    drill.act(deployment)
    if drill.injection == "hold":
        deployment.release()
    return began
