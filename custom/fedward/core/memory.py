"""A process reuses freed memory while it works, and returns any large amount while it waits for its turn."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import psutil

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
# Less than this is not worth a collection, nor the page faults of taking it back.
SLACK_BYTES = 150_000_000
_resident_after_return = 0


def keep_freed_memory() -> None:
    """glibc would unmap each large buffer when it is freed, and the kernel would zero its pages for the next."""
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_MAX, 0)
        _GLIBC.mallopt(_M_ARENA_MAX, 1)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def return_freed_memory() -> None:
    """FLARE's messages form reference cycles, and glibc keeps what is freed."""
    global _resident_after_return
    if _resident() > _resident_after_return + SLACK_BYTES:
        gc.collect()
        if _GLIBC:
            _GLIBC.malloc_trim(0)
        _resident_after_return = _resident()


@contextmanager
def lasting_imports() -> Iterator[None]:
    """PyTorch's import makes a million objects that last, which the collector would walk again and again."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def _resident() -> int:
    return psutil.Process().memory_info().rss
