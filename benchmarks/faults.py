"""Stage every fault on real mTLS federations, and print fedward's outcome beside stock FedAvg's.

python benchmarks/faults.py [NAME ...]

The full disk and the partition need root, for a mount and two network namespaces.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

import support  # noqa: F401 (sets the thread count before torch loads)
from drills.catalogue import DRILLS
from drills.ours import drill_fedward
from drills.stock import drill_stock
from support.studies import make_exports, make_site


def outcome(system, name, folder, sites):
    if DRILLS[name].needs_root and os.geteuid():
        return "Not run: needs root"
    try:
        return drill_fedward(name, folder, sites)[0] if system == "fedward" else drill_stock(name, folder)
    except Exception as error:
        return f"DRILL FAILED: {error!r}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of: {', '.join(DRILLS)}")
    parser.add_argument("--systems", nargs="+", choices=["fedward", "stock"], default=["fedward", "stock"])
    parser.add_argument("--at-once", type=int, default=3, help="federations that run side by side")
    parser.add_argument("--keep", type=Path, help="keep the kits and logs in this new folder")
    args = parser.parse_args()
    names, failed = args.names or list(DRILLS), False
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(args.at_once, spawn) as pool:
        folder = (args.keep or Path(scratch)).absolute()
        sites = {n: make_site(folder / "sites" / n, e) for n, e in make_exports(folder / "exports").items()}
        rows = {
            n: [pool.submit(outcome, s, n, folder / f"{s}-{n}", sites) for s in args.systems] for n in names
        }
        print(f"| Fault | {' | '.join(args.systems)} |\n|{'---|' * (len(args.systems) + 1)}")
        for name, cells in rows.items():
            row = " | ".join(cell.result() for cell in cells)
            failed |= "DRILL FAILED" in row
            print(f"| {DRILLS[name].title} | {row} |", flush=True)
    return failed


if __name__ == "__main__":
    sys.exit(main())
