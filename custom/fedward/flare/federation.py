"""A Federation whose messages travel as FLARE tasks."""

import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from nvflare.apis.controller_spec import ClientTask, Task
from nvflare.apis.fl_context import FLContext
from nvflare.apis.impl.controller import Controller
from nvflare.apis.shareable import Shareable
from nvflare.apis.signal import Signal
from nvflare.fuel.utils.buffer_list import ConsumableBufferList

from fedward.flare import wire
from fedward.protocol.faults import Fault
from fedward.protocol.messages import Reply, Request, Scores, Validate, failure, read_reply
from fedward.protocol.progress import StudyStopped
from fedward.runtime import return_freed_memory
from fedward.storage.packing import Arrays, pack


def keep_payloads_out_of_logs() -> None:
    """FLARE 2.9 spells out each reply's bytes for a debug line, logged or not, which costs more than receiving them."""
    ConsumableBufferList.__repr__ = lambda chunks: f"<{len(chunks)} chunks>"


class _Kept(NamedTuple):
    """The arrays of the last task, which the sites that answered it still hold."""

    number: int
    arrays: Arrays
    replies: dict[str, Reply]

    def serves(self, arrays: Arrays, sites: Sequence[str]) -> bool:
        same = arrays.keys() == self.arrays.keys() and all(
            arrays[name] is self.arrays[name] for name in arrays
        )
        return same and all(isinstance(self.replies.get(site), Scores) for site in sites)


class FlareFederation:
    def __init__(
        self,
        controller: Controller,
        fl_ctx: FLContext,
        abort: Signal,
        sites: Sequence[str],
        on_reply: Callable[[str, Reply], None],
    ) -> None:
        self._controller, self._fl_ctx, self._abort, self._on_reply = controller, fl_ctx, abort, on_reply
        self._in_job = {client.name for client in fl_ctx.get_engine().get_clients()}
        self.sites = tuple(sorted(sites or self._in_job))
        self.waiting_for: list[str] = []
        self._kept = _Kept(0, {}, {})

    def ask(self, request: Request, *, sites: Sequence[str], deadline: float) -> dict[str, Reply]:
        replies: dict[str, Reply] = {}

        def receive(client_task: ClientTask, fl_ctx: FLContext) -> None:
            blob = client_task.result.pop(wire.MESSAGE, None)
            reply = read_reply(blob) if isinstance(blob, bytes) else failure(Fault.ERROR)
            self._on_reply(client_task.client.name, reply)
            replies[client_task.client.name] = reply

        # A site that FLARE has given up on is still offered the task, so that it can rejoin, but not waited for.
        if targets := [site for site in sites if site in self._in_job]:
            return_freed_memory()
            data = Shareable({**self._content(request, targets, replies), wire.DEADLINE: deadline})
            task = Task(name=wire.TASK, data=data, result_received_cb=receive)
            self._controller.broadcast(task, self._fl_ctx, targets=targets, min_responses=len(targets))
            try:
                self._wait(targets, replies, deadline)
            finally:
                self.waiting_for = []
                if task.completion_status is None:
                    self._controller.cancel_task(task)
                # FLARE's tasks form reference cycles, which would keep each round's weights until a full collection.
                with task.cb_lock:
                    task.result_received_cb = None
                    task.data = Shareable()
        return {
            s: replies.get(s) or failure(Fault.LATE if self._is_connected(s) else Fault.ABSENT) for s in sites
        }

    def _content(self, request: Request, targets: list[str], replies: dict[str, Reply]) -> dict[str, object]:
        kept, keep = self._kept, isinstance(request, Validate)
        self._kept = _Kept(kept.number + 1, request.arrays, replies) if keep else _Kept(kept.number, {}, {})
        if keep:
            return {wire.MESSAGE: pack(request), wire.KEEP: self._kept.number}
        if kept.serves(request.arrays, targets):
            return {wire.MESSAGE: pack(request.model_copy(update={"arrays": {}})), wire.REUSE: kept.number}
        return {wire.MESSAGE: pack(request)}

    def _wait(self, targets: list[str], replies: dict[str, Reply], deadline: float) -> None:
        ends = time.monotonic() + deadline
        while time.monotonic() < ends:
            if self._abort.triggered:
                raise StudyStopped("aborted", "The job was stopped. Submit the study again to resume it.")
            waiting = [site for site in targets if site not in replies and self._is_connected(site)]
            if not waiting:
                return
            if len(waiting) < len(self.waiting_for):
                return_freed_memory()
            self.waiting_for = waiting
            time.sleep(0.02)

    def _is_connected(self, site: str) -> bool:
        return site in self._in_job and not self._controller.get_client_disconnect_time(site)
