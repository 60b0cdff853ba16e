"""The process in which a site works: `python -m fedward.site.worker NAME FOLDER SOCKET PARENT [LOCK]`."""

import ctypes
import os
import platform
import sys
import threading
import time
from contextlib import AbstractContextManager, nullcontext, suppress
from multiprocessing.connection import Connection
from pathlib import Path

from filelock import FileLock


def _end_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def _return_freed_memory() -> None:
    """glibc would keep a round's activations, for each site on the machine."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def main(name: str, folder: str, socket: str, parent: str, lock: str | None = None) -> None:
    threading.Thread(target=_end_with_parent, args=(int(parent),), daemon=True).start()
    from fedward.site.site import Site  # slow, so only once the watch is running

    site, connection = Site(name, Path(folder)), Connection(int(socket))
    # Sites that share a machine take turns with all its cores, which suits sites of any size.
    turn: AbstractContextManager[object] = FileLock(lock) if lock else nullcontext()
    connection.send_bytes(b"ready")
    with suppress(EOFError):
        while True:
            request = connection.recv_bytes()
            with turn:
                reply = site.handle(request)
                _return_freed_memory()
            connection.send_bytes(reply)


if __name__ == "__main__":
    main(*sys.argv[1:])
