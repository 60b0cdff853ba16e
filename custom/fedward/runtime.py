"""How fedward's processes treat their memory, and how a worker ends with its parent."""

import atexit
import ctypes
import gc
import math
import os
import platform
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
# Less than this is not worth a collection, nor the page faults of taking it back.
SLACK_BYTES = 150_000_000
# Where rounds are short, what is given back would be taken again at once. So for a while, more may be kept.
BUSY_SECONDS, BUSY_SLACK_BYTES = 30.0, 400_000_000
_resident_after_return, _returned_at = 0, -math.inf


def keep_freed_memory() -> None:
    """glibc would unmap each large buffer when it is freed, and the kernel would zero its pages for the next."""
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_MAX, 0)
        _GLIBC.mallopt(_M_ARENA_MAX, 1)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def return_freed_memory() -> None:
    """FLARE's messages form reference cycles, and glibc keeps what is freed."""
    global _resident_after_return, _returned_at
    slack = BUSY_SLACK_BYTES if time.monotonic() - _returned_at < BUSY_SECONDS else SLACK_BYTES
    if _resident() > _resident_after_return + slack:
        gc.collect()
        if _GLIBC:
            _GLIBC.malloc_trim(0)
        _resident_after_return, _returned_at = _resident(), time.monotonic()


@contextmanager
def imports_without_gc() -> Iterator[None]:
    """PyTorch's import makes a million objects that last, which the collector would walk again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        # Or Triton, which PyTorch imports, would end by printing a page of leaks.
        atexit.register(gc.unfreeze)


def _resident() -> int:
    return psutil.Process().memory_info().rss


def end_with_parent(parent: int) -> None:
    """From now on, exit when the process with this id is gone, even if it was killed outright."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
