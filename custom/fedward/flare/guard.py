"""Closes every way into a hospital's FLARE client that fedward does not need.

FLARE lets the sender of a request say whether it needs authorisation, so `authorization.json` does not bind a
server that cheats. The guard therefore never lets the handlers be registered. It goes by lists of what stays open,
so whatever a later FLARE release adds is closed.
"""

import functools
import io
import json
import logging
import os
import zipfile
from collections.abc import Callable
from typing import Any

from nvflare.apis.event_type import EventType
from nvflare.apis.fl_component import FLComponent
from nvflare.apis.fl_context import FLContext
from nvflare.apis.job_def import is_valid_job_id
from nvflare.fuel.f3.cellnet.core_cell import CoreCell
from nvflare.fuel.f3.streaming.byte_receiver import ByteReceiver
from nvflare.lighter.tool_consts import NVFLARE_SIG_FILE, NVFLARE_SUBMITTER_CRT_FILE
from nvflare.private.admin_defs import Message, error_reply
from nvflare.private.aux_runner import AuxRunner
from nvflare.private.defs import RequestHeader
from nvflare.private.fed.client.admin import RequestProcessor
from nvflare.private.fed.client.admin_commands import AdminCommands
from nvflare.private.fed.client.client_req_processors import ClientRequestProcessors

from fedward.config.limits import MAX_MESSAGE_BYTES
from fedward.flare import wire
from fedward.flare.job import CLIENT_CONFIG, CLIENT_FILE, SERVER_FILE
from fedward.flare.site_report import SiteReporter
from fedward.storage import model_folder

# What the client's main process does for the server, and whether each request must name a job.
REQUESTS = {
    "scheduler.check_resource": True,
    "scheduler.cancel_resource": False,
    "train.deploy": True,
    "train.start_job": True,
    "train.notify_job_status": True,
    "train.abort": True,
    "train.check_status": False,
    "train.shutdown": False,
    "sys.report_version": False,
}
# What a job's process does for the main process, and for the job at the server.
JOB_COMMANDS = {"abort", "shutdown"}
JOB_MESSAGES = {"__end_run__"}
# The channels that carry those, the replies to the site's own requests, and the streams that large messages need.
CHANNELS = {
    ("admin", "*"),
    ("client_command", "*"),
    ("aux_communication", "*"),
    ("return_only", "*"),
    ("cellnet.channel", "bye"),
    ("sm__STREAM", "sm__DATA"),
    ("sm__STREAM", "sm__ACK"),
    ("sm__STREAM", "sm__ERROR"),
}
# A job for all sites brings the server's files too. The site never reads those.
APP_FILES = {
    *(f"config/{name}" for name in (CLIENT_FILE, SERVER_FILE, wire.STUDY_FILE, wire.PLAN_FILE)),
    *(f"config/{wire.MODEL_FOLDER}/{name}" for name in model_folder.FILES),
}
_log = logging.getLogger(__name__)


class SiteGuard(FLComponent):
    """FLARE builds it from the kit's resources.json, in the main process and in each job's, before it connects."""

    def __init__(self) -> None:
        super().__init__()
        processors = ClientRequestProcessors.request_processors
        reporter = SiteReporter()
        stock = [processor for processor in processors if processor.get_topics() != reporter.get_topics()]
        processors[:] = [_Vetted(processor) for processor in (*stock, reporter)]
        self._closed_commands = [
            c for c in AdminCommands.commands if c.get_command_name() not in JOB_COMMANDS
        ]
        AdminCommands.commands = [c for c in AdminCommands.commands if c not in self._closed_commands]
        _limit(CoreCell, "register_request_cb", _is_open_channel)
        _limit(ByteReceiver, "register_callback", _is_open_channel)
        _limit(AuxRunner, "register_aux_message_handler", _is_open_message)

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if (
            event_type == EventType.SYSTEM_BOOTSTRAP
        ):  # in the main process only, so a job cannot vouch for itself
            os.environ[wire.GUARDED] = "1"
            for command in self._closed_commands:
                _noted(f"client_command:{command.get_command_name()}", is_open=False)


def _is_open_channel(channel: str, topic: str, *_: Any, **__: Any) -> bool:
    return _noted(f"{channel}:{topic}", is_open=(channel, topic) in CHANNELS)


def _is_open_message(topic: str, *_: Any, **__: Any) -> bool:
    return _noted(f"aux_communication:{topic}", is_open=topic in JOB_MESSAGES)


def _noted(name: str, *, is_open: bool) -> bool:
    _log.info("Requests for %s are %s.", name, "open" if is_open else "closed")
    return is_open


def _limit(owner: type, method: str, is_open: Callable[..., bool]) -> None:
    register = getattr(owner, method)

    @functools.wraps(register)
    def register_if_open(self: object, *args: Any, **kwargs: Any) -> None:
        if is_open(*args, **kwargs):
            register(self, *args, **kwargs)

    setattr(owner, method, register_if_open)


class _Vetted(RequestProcessor):
    """One of FLARE's processors, with only its open topics, and a look at each request first."""

    def __init__(self, processor: RequestProcessor) -> None:
        self._processor = processor

    def get_topics(self) -> list[str]:
        return [t for t in self._processor.get_topics() if _noted(f"admin:{t}", is_open=t in REQUESTS)]

    def process(self, req: Message, app_ctx: Any) -> Message:
        problem = request_problem(req)
        return error_reply(problem) if problem else self._processor.process(req, app_ctx)


def request_problem(request: Message) -> str | None:
    """FLARE empties the kit's folder that a job's id names, so `site` would cost the hospital its ledger."""
    job_id = request.get_header(RequestHeader.JOB_ID)
    if REQUESTS[request.topic] and not is_valid_job_id(job_id):
        return "its id is not a UUID"
    if (request.get_header(RequestHeader.JOB_META) or {}).get("job_id", job_id) != job_id:
        return "it has two different ids"
    return _app_problem(request.body) if request.topic == "train.deploy" else None


def _app_problem(content: bytes) -> str | None:
    with zipfile.ZipFile(io.BytesIO(content)) as app:
        files = [member for member in app.infolist() if not member.is_dir()]
        signatures = (NVFLARE_SIG_FILE, NVFLARE_SUBMITTER_CRT_FILE)
        if any(
            it.filename not in APP_FILES and it.filename.rpartition("/")[2] not in signatures for it in files
        ):
            return "it brings code (BYOC) or other files that `fedward job build` does not write"
        if sum(member.file_size for member in files) > MAX_MESSAGE_BYTES:
            return f"it is past the limit of {MAX_MESSAGE_BYTES:,} bytes"
        if json.loads(app.read(f"config/{CLIENT_FILE}"), object_hook=_without_empty) != CLIENT_CONFIG:
            return f"its {CLIENT_FILE} is not the one that `fedward job build` writes"
    return None


def _without_empty(entries: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entries.items() if value not in ({}, [])}
