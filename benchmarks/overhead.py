"""What a round with 28 MB of weights costs when the sites compute nothing: stock FedAvg beside fedward.

python benchmarks/overhead.py

Both run as a server and three sites under mutual TLS on loopback, the processes that POC mode starts. fedward's round
still loads the weights into a DenseNet-121, writes the ledgers, vets the updates, asks for validation and checkpoints.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from drills.deployment import Deployment, wait_until
from drills.stock import write_job
from support.studies import make_exports, make_site

ECHO = Path(__file__).parent / "echo"
ROUNDS = 10


def median_round(folder: Path) -> float:
    path = folder / "site-1.stamps"
    wait_until(lambda: path.exists() and len(path.read_text().split()) == ROUNDS, "the last round", 300)
    return float(np.median(np.diff(np.loadtxt(path))[1:]))


def stock(folder: Path) -> float:
    with Deployment(folder, injection=ECHO) as deployment:
        job = write_job(
            folder / "job", ECHO, model="stock_echo.Weights", site="stock_echo.Echo", rounds=ROUNDS
        )
        deployment.console(f"submit_job {job}")
        return median_round(folder)


def ours(folder: Path) -> float:
    exports = make_exports(folder / "exports")
    sites = {name: make_site(folder / "sites" / name, export) for name, export in exports.items()}
    with Deployment(folder, sites, injection=ECHO) as deployment:
        changes = ["--set", "synthetic.source=none", "--set", f"rounds={ROUNDS}"]
        deployment.submit(*changes, study="breast-ultrasound-paper")
        return median_round(folder)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        theirs, own = stock(Path(scratch) / "stock"), ours(Path(scratch) / "ours")
    print(f"Median round: stock {theirs:.2f} s, fedward {own:.2f} s, ratio {own / theirs:.2f}")
