"""Many sites and many rounds of a small model, with the server's memory as the rounds go by.

python benchmarks/scale.py --via poc --sites 8
python benchmarks/scale.py --via local --sites 64
"""

import argparse
import json
import statistics
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))

from fedward.synthetic.phantom.exports import write_phantom_hospital
from support.studies import command, set_options, site_options

SMALL = (
    "network.image_size=32",
    "network.train_blocks=all",
    "synthetic.step_images=8",
    "synthetic.per_class=64",
)


def server_process(run, via):
    """In-process, the server shares its memory with every site."""
    if via == "local":
        return run
    return next(p for p in run.children(recursive=True) if "runner_process" in " ".join(p.cmdline()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--via", choices=["poc", "local"], default="poc")
    parser.add_argument("--sites", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=200)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        out, memory = Path(scratch) / "out", {}
        sites = {
            f"s{i}": write_phantom_hospital(Path(scratch) / f"s{i}", i, patients=15)
            for i in range(args.sites)
        }
        options = [*site_options(sites), *set_options(*SMALL, f"rounds={args.rounds}"), "--via", args.via]
        with (Path(scratch) / "log").open("w") as log:
            run = psutil.Popen(
                command("run", "breast-ultrasound", "--out", out, *options), stdout=log, stderr=log
            )
        while run.poll() is None:
            time.sleep(0.5)
            with suppress(psutil.Error, StopIteration, ValueError):
                done = max(int(path.stem.removeprefix("round-")) for path in out.glob("checkpoints/round-*"))
                memory.setdefault(done, server_process(run, args.via).memory_info().rss / 1e6)
        if run.returncode:
            sys.exit((Path(scratch) / "log").read_text()[-2000:])
        results = json.loads((out / "results.json").read_text())
    updates = sum(len(record["trained"]) for record in results["rounds"])
    print(f"{args.sites} sites via {args.via}: {results['rounds_completed']} rounds, {updates} updates used")
    step = max(1, args.rounds // 4)
    for start in range(0, args.rounds, step):
        median = statistics.median(mb for done, mb in memory.items() if start < done <= start + step)
        print(f"rounds {start + 1} to {start + step}: median server RSS {median:.0f} MB")


if __name__ == "__main__":
    main()
