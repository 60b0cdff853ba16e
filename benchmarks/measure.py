"""Run a command, and print its wall time and the peak memory of all its processes together.

python benchmarks/measure.py fedward demo

PSS counts a shared library once, and is what the machine has to supply. Summed RSS counts it in each process.
"""

import subprocess
import sys
import time
from contextlib import suppress

import psutil


def main(command: list[str]) -> int:
    began, peak_pss, peak_rss = time.monotonic(), 0, 0
    process = psutil.Popen(command)
    while True:
        with suppress(subprocess.TimeoutExpired, psutil.TimeoutExpired):
            status = process.wait(1)
            break
        with suppress(psutil.Error):
            memory = [p.memory_full_info() for p in (process, *process.children(recursive=True))]
            peak_pss = max(peak_pss, sum(m.pss for m in memory))
            peak_rss = max(peak_rss, sum(m.rss for m in memory))
    print(
        f"{time.monotonic() - began:.0f} s, peak PSS {peak_pss / 1e9:.2f} GB, summed RSS {peak_rss / 1e9:.2f} GB"
    )
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
