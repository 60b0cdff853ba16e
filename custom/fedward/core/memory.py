"""A process reuses freed memory while it works, and returns it while it waits for its turn."""

import ctypes
import gc
import platform

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4


def keep_freed_memory() -> None:
    """glibc would unmap each large tensor when it is freed, and the kernel would zero its pages for the next."""
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_MAX, 0)
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def return_freed_memory() -> None:
    """FLARE's messages form reference cycles, and glibc keeps what is freed. Quick after `gc.freeze()`."""
    gc.collect()
    if _GLIBC:
        _GLIBC.malloc_trim(0)
