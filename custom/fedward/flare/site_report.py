"""A hospital's answer to FLARE's `report_version`, by which `fedward status` hears from it while no job runs."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import nvflare
from nvflare.private.admin_defs import Message
from nvflare.private.defs import SysCommandTopic
from nvflare.private.fed.client.admin import RequestProcessor

from fedward.flare.certificates import expiry
from fedward.flare.kit_settings import read_kit_settings
from fedward.flare.wire import SiteReport
from fedward.protocol.faults import Fault
from fedward.site import ledger
from fedward.site.error_log import log_error


class SiteReporter(RequestProcessor):
    def get_topics(self) -> list[str]:
        return [SysCommandTopic.REPORT_VERSION]

    def process(self, req: Message, app_ctx: Any) -> Message:
        body = site_report(Path(app_ctx.args.workspace).absolute(), app_ctx.get_client_name())
        return Message(topic=f"reply_{req.topic}", body=body)


def site_report(kit: Path, name: str) -> str:
    """Never raises, because FLARE would send the error's text to the server."""
    folder = None
    try:
        from fedward.site.readiness import readiness  # slow, and a job's process never needs it

        folder = read_kit_settings(kit).site_folder(kit, name)
        faults, cautions = readiness(folder)
        body = SiteReport(
            version=nvflare.__version__, faults=tuple(faults), cautions=tuple(cautions), expires=expiry(kit)
        ).model_dump_json()
    except Exception as error:
        body = SiteReport(version=nvflare.__version__, faults=(Fault.ERROR,)).model_dump_json()
        if folder:
            log_error(folder, error)
    with suppress(OSError):
        if folder and folder.is_dir():
            ledger.record(folder, study="", kind="readiness", blob=body.encode(), site=name)
    return body
