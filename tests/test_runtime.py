import subprocess
import sys

import pytest

PROGRAM = """
from fedward.runtime import imports_without_gc
with imports_without_gc():
    import fedward.inference
"""


@pytest.mark.slow
def test_a_process_that_imported_without_the_collector_ends_in_silence():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
