"""The process in which a site works: `python -m fedward.site.worker NAME FOLDER SOCKET PARENT LOCK ONE_MACHINE SUBMITTER`."""

import os
import sys
import time
from contextlib import nullcontext, suppress
from multiprocessing.connection import Connection
from pathlib import Path

from fedward.runtime import end_with_parent, imports_without_gc, keep_freed_memory, return_freed_memory


def main(
    name: str, folder: str, socket: str, parent: str, lock: str, one_machine: str, submitter: str
) -> None:
    end_with_parent(int(parent))
    with imports_without_gc():  # slow, so only once the watch is running
        from fedward.site.site import Site
        from fedward.site.supervisor import GPU_ERROR_STATUS
        from fedward.site.turns import Turn, place_count

    turn = Turn(Path(lock), place_count(Path(folder))) if lock else None
    site = Site(
        name,
        Path(folder),
        one_machine=bool(one_machine),
        submitter=submitter,
        pause=turn.pause if turn else time.sleep,
        after_gpu_error=lambda: os._exit(GPU_ERROR_STATUS),
    )
    connection = Connection(int(socket))
    keep_freed_memory()
    connection.send_bytes(b"ready")
    with suppress(EOFError):
        while True:
            request = connection.recv_bytes()
            with turn or nullcontext():
                connection.send_bytes(site.handle(request))
                del request
                return_freed_memory()


if __name__ == "__main__":
    main(*sys.argv[1:])
