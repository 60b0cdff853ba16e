"""Measures intake on public data: duplicates found, time, memory, and growth with ten times the images.

    python benchmarks/intake.py DATA [--tenfold]

DATA holds ultrasound/busi, ultrasound/uclm and xray/kermany. Every check runs as the `fedward` command, and
its memory is the peak of the summed resident sizes of its processes. --tenfold needs 5 GB of scratch space.
"""

import argparse
import csv
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import combinations
from pathlib import Path

import psutil
from PIL import Image, ImageOps

FEDWARD = Path(sys.executable).with_name("fedward")


def timed(*arguments: object) -> tuple[float, float]:
    """Seconds and peak megabytes of one `fedward site` command."""
    start, peak = time.perf_counter(), 0
    process = psutil.Popen([FEDWARD, "site", *map(str, arguments)], stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            peak = max(peak, sum(it.memory_info().rss for it in [process, *process.children(recursive=True)]))
        time.sleep(0.05)
    if process.returncode:
        sys.exit(process.returncode)
    return time.perf_counter() - start, peak / 1e6


def read_rows(path: Path, delimiter: str = ",") -> list[dict[str, str]]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, delimiter=delimiter))


def busi(data: Path, site: Path) -> None:
    timed("init", site, "--from", data, "--classes", "benign,malignant")
    key = read_rows(data / "duplicates-pawlowska-2023.csv", ";")
    published = {
        pair for row in key for pair in combinations(sorted(row["Filename"].strip("{}").split("&")), 2)
    }
    groups = defaultdict(list)
    for row in read_rows(site / "cohort.csv"):
        groups[row["group"]].append(Path(row["image"]).stem)
    found = {pair for names in groups.values() for pair in combinations(sorted(names), 2)}
    right = len(found & published)
    print(
        f"BUSI: {right} of {len(published)} published pairs in one group ({right / len(published):.1%}); "
        f"{len(found)} pairs grouped, precision {right / len(found):.1%}"
    )


def uclm(data: Path, site: Path) -> None:
    timed("init", site, "--from", data, "--classes", "benign,malignant")
    groups = defaultdict(set)
    for row in read_rows(site / "cohort.csv"):
        groups[row["group"]].add(row["patient"])
    print(f"BUS-UCLM: patients joined: {[sorted(names) for names in groups.values() if len(names) > 1]}")


def chest_films(name: str, data: Path, site: Path) -> float:
    first, memory = timed("init", site, "--from", data, "--classes", "normal,pneumonia")
    second, _ = timed("check", site)
    rows, splits = read_rows(site / "cohort.csv"), defaultdict(set)
    for row in rows:
        splits[row["patient"]].add(row["split"])
    leaks = sum(len(names - {"excluded"}) > 1 for names in splits.values())
    print(
        f"{name}: {len(rows):,} images in {first:.1f} s and {memory:.0f} MB; second check {second:.1f} s; "
        f"{len(splits):,} patients in {len({row['group'] for row in rows}):,} groups, {leaks} in two splits; "
        f"{sum(row['split'] == 'excluded' for row in rows)} images excluded"
    )
    return first


def ten_versions(source: Path, target: Path, row: dict[str, str]) -> list[list[str]]:
    """Turned, inverted and enlarged versions, which intake takes for ten different pictures."""
    with Image.open(source / row["path"]) as image:
        turns = [image.rotate(90 * quarter) for quarter in range(4)]
    versions = [
        *turns,
        *map(ImageOps.invert, turns),
        *(ImageOps.crop(it, 40).resize(it.size) for it in turns[:2]),
    ]
    rows = []
    for number, version in enumerate(versions):
        path = f"{number}/{row['path']}"
        (target / path).parent.mkdir(parents=True, exist_ok=True)
        version.save(target / path, quality=90)
        rows.append([path, row["label"], f"{number}-{row['patient_id']}"])
    return rows


def tenfold(source: Path, target: Path) -> Path:
    with ProcessPoolExecutor() as pool:
        made = list(
            pool.map(partial(ten_versions, source, target), read_rows(source / "labels.csv"), chunksize=64)
        )
    with (target / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["path", "label", "patient_id"], *(row for rows in made for row in rows)])
    return target


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--tenfold", action="store_true", help="also check ten times the Kermany images")
    options = parser.parse_args()
    kermany = options.data / "xray/kermany"
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        busi(options.data / "ultrasound/busi", scratch / "busi")
        uclm(options.data / "ultrasound/uclm", scratch / "uclm")
        once = chest_films("Kermany", kermany, scratch / "kermany")
        if options.tenfold:
            ten = chest_films("Tenfold", tenfold(kermany, scratch / "export"), scratch / "tenfold")
            print(f"Ten times the images took {ten / once:.1f} times as long")


if __name__ == "__main__":
    main()
