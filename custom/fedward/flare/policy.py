"""The `local/` policy of a kit: what FLARE may do at a hospital and at the server."""

import json
from pathlib import Path
from typing import Any

from fedward.errors import InputError
from fedward.flare.job import CONTROLLER, EXECUTOR
from fedward.flare.storage import JOBS
from fedward.paths import is_there
from fedward.storage.files import write_json

# Three missed heartbeats. FLARE's 600 s would stall a round for that long.
HEARTBEAT_TIMEOUT = 30
STORAGE = "fedward.flare.storage.KitStorage"
GUARD = "fedward.flare.guard.SiteGuard"
KEEPER = "fedward.flare.keeper.JobKeeper"
# FLARE sends 64 MB at a time and sends it again after 5 s, so on a slow link a backbone never arrives.
STREAMING = {
    "streaming_window_size": 4 << 20,
    "streaming_ack_interval": 1 << 20,
    "streaming_retry_wait": 60,
    "streaming_retry_timeout": 600,
}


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


def protect(kit: Path, role: str) -> None:
    """Put fedward's policy in a kit's `local/` folder. What its owner has added there stays."""
    local = kit / "local"
    write_json(local / "comm_config.json", _settings(local / "comm_config.json") | STREAMING)
    if role == "admin":
        return
    resources = _settings(local / "resources.json")
    components = {component["id"]: component for component in resources["components"]}
    (_protect_server if role == "server" else _protect_site)(resources, components)
    write_json(local / "resources.json", resources | {"components": list(components.values())})
    rights = (
        _settings(local / "authorization.json") if is_there(local / "authorization.json") else authorization()
    )
    for of_role in rights["permissions"].values():
        if isinstance(of_role, dict):  # FLARE puts this command in no category. `fedward status` sends it.
            of_role.setdefault("report_version", "any")
    write_json(local / "authorization.json", rights)


def _protect_site(resources: dict[str, Any], components: dict[str, Any]) -> None:
    resources["class_allow_list"] = [EXECUTOR]
    resources["allow_log_streaming"] = False
    components.pop("site_log_streamer", None)
    components["fedward_guard"] = {"id": "fedward_guard", "path": GUARD}


def _protect_server(resources: dict[str, Any], components: dict[str, Any]) -> None:
    resources["class_allow_list"] = [CONTROLLER]
    resources["servers"][0]["heart_beat_timeout"] = HEARTBEAT_TIMEOUT
    # FLARE keeps both in the system's temporary folder.
    resources["snapshot_persistor"]["args"]["storage"] = {"path": STORAGE, "args": {"folder": "snapshots"}}
    components["job_manager"]["args"]["uri_root"] = JOBS
    components["job_store"]["path"] = STORAGE
    components.pop("log_receiver", None)
    components["fedward_keeper"] = {"id": "fedward_keeper", "path": KEEPER}


def _settings(path: Path) -> dict[str, Any]:
    """The file that FLARE would read: the owner's, or else the stock one beside it."""
    for file in (path, path.with_name(f"{path.name}.default")):
        if file.exists():
            try:
                return json.loads(file.read_bytes())
            except ValueError as error:
                raise InputError(f"{file} is not valid JSON ({error}). Mend it, or remove it.") from None
    return {}
