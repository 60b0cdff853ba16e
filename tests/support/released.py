"""Release 0.1, taken from git history, so that tests can have it write what users have stored."""

import os
import subprocess
import sys

import pytest

from support.environments import ROOT

COMMIT = "eee153c"


def released_python(folder):
    """A function that runs Python with that release as its fedward."""
    archive = subprocess.run(["git", "archive", COMMIT, "custom"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout's history does not reach {COMMIT}")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)

    def python(*words, cwd=None):
        environment = os.environ | {"PYTHONPATH": str(folder / "custom")}
        done = subprocess.run(
            [sys.executable, *map(str, words)], cwd=cwd, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr

    return python
