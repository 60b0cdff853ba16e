"""The executor at each site. It passes messages to the site's supervised worker, and never imports torch."""

import gc
import os
import time
from contextlib import suppress
from pathlib import Path

from nvflare.apis.event_type import EventType
from nvflare.apis.executor import Executor
from nvflare.apis.fl_context import FLContext
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal

from fedward.errors import InputError
from fedward.flare import wire
from fedward.flare.certificates import submitter_of
from fedward.flare.kit_settings import read_kit_settings
from fedward.protocol.faults import Fault, SiteFault
from fedward.protocol.messages import failure, read_request
from fedward.runtime import keep_freed_memory, return_freed_memory
from fedward.site.supervisor import Supervisor
from fedward.storage.packing import pack, unpack


class SiteExecutor(Executor):
    """It takes no arguments: a job has no say in where the data is or what may leave."""

    def __init__(self) -> None:
        super().__init__()
        self._supervisor: Supervisor | None = None
        self._kept: dict[int, bytes] = {}  # here, so that it outlives a worker that crashes

    def execute(
        self, task_name: str, shareable: Shareable, fl_ctx: FLContext, abort_signal: Signal
    ) -> Shareable:
        return_freed_memory()
        # Past the deadline the server has moved on, so the site drops the work and is free for the next round.
        ends = time.monotonic() + shareable[wire.DEADLINE]
        try:
            self._supervisor = self._supervisor or _supervisor_for(fl_ctx)
        except InputError:
            return Shareable({wire.MESSAGE: pack(failure(Fault.NO_CONFIG))})
        except SiteFault as error:
            self.log_error(fl_ctx, f"This site {error.fault.explanation}", fire_event=False)
            return Shareable({wire.MESSAGE: pack(failure(error.fault))})
        request, kept = shareable.pop(wire.MESSAGE), self._kept
        self._kept = {shareable[wire.KEEP]: request} if wire.KEEP in shareable else {}
        if wire.REUSE in shareable:
            if shareable[wire.REUSE] not in kept:
                return Shareable({wire.MESSAGE: pack(failure(Fault.NOT_STORED))})
            arrays = unpack(kept.pop(shareable[wire.REUSE]))["arrays"]
            request = pack(read_request(request).model_copy(update={"arrays": arrays}))
            del arrays
        reply = self._supervisor.handle(
            request, give_up=lambda: abort_signal.triggered or time.monotonic() > ends
        )
        return Shareable({wire.MESSAGE: reply})

    def handle_event(self, event_type: str, fl_ctx: FLContext) -> None:
        if event_type == EventType.START_RUN:
            keep_freed_memory()
            gc.freeze()
            # The worker loads while the server does. Whatever stops it here is reported with the first task.
            with suppress(InputError, SiteFault, OSError):
                self._supervisor = _supervisor_for(fl_ctx)
                self._supervisor.start()
        elif event_type == EventType.END_RUN and self._supervisor:
            self._supervisor.stop()


def _supervisor_for(fl_ctx: FLContext) -> Supervisor:
    workspace = fl_ctx.get_engine().get_workspace()
    kit, one_machine = Path(workspace.get_root_dir()).absolute(), wire.ONE_MACHINE in os.environ
    settings, name = read_kit_settings(kit), fl_ctx.get_identity_name()
    # A stock POC that lets a job bring its own code has nothing left to guard.
    ships_code = Path(workspace.get_app_custom_dir(fl_ctx.get_job_id())).is_dir()
    if not (wire.GUARDED in os.environ or one_machine or ships_code):
        raise SiteFault(Fault.KIT_OUTDATED)
    lock = settings.turn_lock and kit / settings.turn_lock
    submitter = submitter_of(Path(workspace.get_app_dir(fl_ctx.get_job_id())), kit)
    return Supervisor(
        name, settings.site_folder(kit, name), turn_lock=lock, one_machine=one_machine, submitter=submitter
    )
