"""The `local/` policy of a kit: what FLARE may do at a hospital and at the server."""

import json
from pathlib import Path
from typing import Any

from fedward.core.storage import write_json
from fedward.flare.job import CONTROLLER, EXECUTOR

# Three missed heartbeats. FLARE's 600 s would stall a round for that long.
HEARTBEAT_TIMEOUT = 30
STORAGE = "fedward.flare.storage.KitStorage"


def authorization() -> dict[str, Any]:
    """Shipped code could replace the gate, and a shell command could read a site's files: both are refused."""
    closed = {"byoc": "none", "shell_commands": "none", "server-predeployed-flwr": "none", "view": "any"}
    jobs: tuple[str, ...] = ("submit_job", "clone_job", "manage_job", "download_job")
    # FLARE puts these in no category. `submit` follows a study with app_command.
    jobs += ("app_command", "list_job", "get_job_log", "download_job_components")
    permissions = {
        "project_admin": {**closed, **dict.fromkeys(jobs, "any"), "operate": "any"},
        "lead": {**closed, **dict.fromkeys(jobs, "n:submitter"), "submit_job": "any"},
        "org_admin": {**closed, "operate": "o:site"},
        "member": closed,
    }
    return {"format_version": "1.0", "permissions": permissions}


def harden_site(kit: Path) -> None:
    resources = _stock_resources(kit)
    resources["class_allow_list"] = [EXECUTOR]
    resources["allow_log_streaming"] = False
    resources["components"] = [c for c in resources["components"] if c["id"] != "site_log_streamer"]
    _write(kit, resources)


def harden_server(kit: Path) -> None:
    resources = _stock_resources(kit)
    resources["class_allow_list"] = [CONTROLLER]
    resources["servers"][0]["heart_beat_timeout"] = HEARTBEAT_TIMEOUT
    # FLARE keeps both in the system's temporary folder.
    resources["snapshot_persistor"]["args"]["storage"] = {"path": STORAGE, "args": {"folder": "snapshots"}}
    components = {component["id"]: component for component in resources["components"]}
    components["job_manager"]["args"]["uri_root"] = "job-store/jobs"
    components["job_store"]["path"] = STORAGE
    del components["log_receiver"]
    resources["components"] = list(components.values())
    _write(kit, resources)


def _stock_resources(kit: Path) -> dict[str, Any]:
    return json.loads((kit / "local" / "resources.json.default").read_bytes())


def _write(kit: Path, resources: dict[str, Any]) -> None:
    write_json(kit / "local" / "resources.json", resources)
    write_json(kit / "local" / "authorization.json", authorization())
