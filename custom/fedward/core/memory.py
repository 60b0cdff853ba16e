"""Keeps a process that waits for its turn from holding the memory of its last one."""

import ctypes
import gc
import platform

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def return_freed_memory() -> None:
    """FLARE's messages form reference cycles, and glibc keeps what is freed. Quick after `gc.freeze()`."""
    gc.collect()
    if _GLIBC:
        _GLIBC.malloc_trim(0)
