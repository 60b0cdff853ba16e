"""FLARE processes that we start on this machine, and that end with us even when we are killed outright.

FLARE's processes leave their parent's group and outlive it, so they are known by a mark in their environment.
Run as a module, this is the guard that ends them when its standard input closes.
"""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

MARK = "FEDWARD_PROCESS_MARK"


@dataclass(frozen=True)
class Processes:
    log: Path
    mark: str = field(default_factory=lambda: secrets.token_hex(16))

    def start(self, command: Sequence[str | Path], **environment: str) -> subprocess.Popen[bytes]:
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            return subprocess.Popen(
                command,
                env={**flare_environment(), MARK: self.mark, **environment},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )


def flare_environment() -> Mapping[str, str]:
    """FLARE's scripts run whichever python3 comes first on PATH, which must be ours."""
    return {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"}


def marked(mark: str) -> list[psutil.Process]:
    return [p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get(MARK) == mark]


def end_marked(mark: str) -> None:
    while found := marked(mark):
        for process in found:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(found, timeout=0.2)


@contextmanager
def guarded(log: Path) -> Iterator[tuple[Processes, Path]]:
    """Processes and a scratch folder that last as long as the block.

    FLARE's workspaces go in that folder because it splits their paths at spaces, and wipes them.
    """
    processes, scratch = Processes(log), Path(tempfile.mkdtemp(prefix="fedward-"))
    command = [sys.executable, "-P", "-m", __name__, processes.mark, str(scratch)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield processes, scratch


if __name__ == "__main__":
    sys.stdin.buffer.read()
    end_marked(sys.argv[1])
    shutil.rmtree(sys.argv[2], ignore_errors=True)
