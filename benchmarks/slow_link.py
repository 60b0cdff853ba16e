"""The default backbone to a hospital on a 5 Mbit/s line: python benchmarks/slow_link.py"""

import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from drills.deployment import ADMIN, Deployment
from support.studies import make_exports, make_site

LIMIT_SECONDS = 500

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        site = make_site(folder / "site", make_exports(folder, ["export"])["export"])
        with Deployment(folder / "federation", {"site-1": site}, link=5e6) as deployment:
            began = time.monotonic()
            status = deployment.submit("--set", "rounds=1", "--set", "synthetic.source=none").wait(
                LIMIT_SECONDS
            )
            print(deployment.log(ADMIN), f"Exit status {status} after {time.monotonic() - began:.0f} s")
