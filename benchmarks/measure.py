"""Run a command, and print its wall time and the peak memory of all its processes together.

python benchmarks/measure.py fedward demo

PSS counts a shared library once, and is what the machine has to supply. Summed RSS counts it in each process.
"""

import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import psutil


class Cost(NamedTuple):
    seconds: float
    pss_gb: float
    rss_gb: float


def measure(command: Sequence[object], **options: Any) -> Cost:
    """The options are Popen's. Raises if the command fails."""
    began, pause, peak_pss, peak_rss = time.monotonic(), 1.0, 0, 0
    process = psutil.Popen(list(map(str, command)), **options)
    while True:
        with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
            status = process.wait(pause)
            break
        with suppress(psutil.Error):
            before = time.process_time()
            memory = [p.memory_full_info() for p in (process, *process.children(recursive=True))]
            peak_pss = max(peak_pss, sum(m.pss for m in memory))
            peak_rss = max(peak_rss, sum(m.rss for m in memory))
            pause = max(
                1.0, 40 * (time.process_time() - before)
            )  # so that looking takes 2.5% of a core at most
    if status:
        raise subprocess.CalledProcessError(status, process.args)
    return Cost(time.monotonic() - began, peak_pss / 1e9, peak_rss / 1e9)


if __name__ == "__main__":
    print("{:.0f} s, peak PSS {:.2f} GB, summed RSS {:.2f} GB".format(*measure(sys.argv[1:])))
