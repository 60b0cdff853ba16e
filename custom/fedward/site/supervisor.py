"""Runs a site in a subprocess, which can crash or be ended without taking FLARE's process with it."""

import os
import socket
import subprocess
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

import fedward
from fedward.protocol.faults import Fault, SiteFault
from fedward.site.ledger import record_failure

GPU_ERROR_STATUS = 75  # with which a worker ends when its GPU has failed


class Supervisor:
    """Sites that share a machine take turns by a `turn_lock`. `one_machine` and `submitter` are as for a Site."""

    def __init__(
        self,
        name: str,
        folder: Path,
        *,
        turn_lock: Path | None = None,
        one_machine: bool = False,
        submitter: str = "",
    ) -> None:
        self._name, self._folder = name, folder
        self._options = [turn_lock or "", "one-machine" if one_machine else "", submitter]
        self._worker: tuple[subprocess.Popen[bytes], Connection] | None = None
        self._ready = False

    def handle(self, request: bytes, *, give_up: Callable[[], bool]) -> bytes:
        """The site's packed reply. A worker that dies is replaced once; `give_up` ends it."""
        status = None
        for _ in range(2):
            try:
                connection = self._connect(give_up)
                connection.send_bytes(request)
                return _receive(connection, give_up)
            except SiteFault as error:
                self.stop()
                return record_failure(self._folder, error.fault)
            except EOFError, OSError:
                status = self.stop()
        return record_failure(self._folder, Fault.GPU_ERROR if status == GPU_ERROR_STATUS else Fault.CRASHED)

    def stop(self) -> int | None:
        """The worker's exit status. One that is already ending keeps its own."""
        worker, self._worker = self._worker, None
        if worker is None:
            return None
        worker[0].kill()
        return worker[0].wait()

    def start(self) -> tuple[subprocess.Popen[bytes], Connection]:
        """Returns at once, while the worker spends seconds on its imports."""
        if not self._folder.is_dir():
            raise SiteFault(Fault.NO_CONFIG)
        ours, theirs = socket.socketpair()
        arguments = [self._name, self._folder, theirs.fileno(), os.getpid(), *self._options]
        # The worker must import this very copy of fedward, which may be one shipped with the job.
        paths = [
            str(Path(fedward.__file__).parent.parent),
            *os.environ.get("PYTHONPATH", "").split(os.pathsep),
        ]
        # Its output may name patients, so it goes to the site folder and never to FLARE's logs.
        with ours, theirs, (self._folder / "site.log").open("ab") as log:
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", "fedward.site.worker", *map(str, arguments)],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, paths)), "HF_HUB_OFFLINE": "1"},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
            connection = Connection(ours.detach())
        self._worker, self._ready = (process, connection), False
        return self._worker

    def _connect(self, give_up: Callable[[], bool]) -> Connection:
        process, connection = self._worker or self.start()
        if not self._ready:
            try:
                _receive(connection, give_up)
            except EOFError:
                if process.wait() > 0:  # it ended by itself, not by a signal
                    raise SiteFault(Fault.CANNOT_START) from None
                raise
            self._ready = True
        return connection


def _receive(connection: Connection, give_up: Callable[[], bool]) -> bytes:
    while not connection.poll(0.2):
        if give_up():
            raise SiteFault(Fault.LATE)
    return connection.recv_bytes()
