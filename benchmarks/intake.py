"""Measures intake on public data: duplicates found, time, memory, and growth with ten times the images.

    python benchmarks/intake.py DATA [--tenfold]
    python benchmarks/intake.py DATA --pacs FOLDER [--files 50000]

DATA holds ultrasound/busi, ultrasound/uclm and xray/kermany. Every check runs as the `fedward` command, and
its memory is the peak of the summed resident sizes of its processes. --tenfold needs 5 GB of scratch space.
--pacs measures a PACS dump with a pathology list alone. It writes the dump to FOLDER unless it is there already:
640 x 480 screens without a scan region, 0.3 MB each, whose scans are patched together from the ultrasound sets.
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
from datetime import datetime
from functools import cache, partial
from itertools import combinations
from pathlib import Path

import numpy as np
import openpyxl
import psutil
import pydicom
from PIL import Image, ImageDraw, ImageOps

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


@cache
def scans(data: Path) -> list[np.ndarray]:
    paths = sorted([*data.glob("ultrasound/uclm/images/*"), *data.glob("ultrasound/busi/*/*/*).png")])
    return [np.asarray(Image.open(path).convert("L").resize((420, 340))) for path in paths]


def write_exam(data: Path, export: Path, exam: int) -> None:
    """Five screens. Each scan is eight strips of different real ones, so that none is another's copy."""
    random, sources = np.random.default_rng(exam), scans(data)
    header = pydicom.Dataset()
    header.update(
        {
            "SOPClassUID": pydicom.uid.UltrasoundImageStorage,
            "Modality": "US",
            "PatientID": f"{exam // 2:08}",
            "StudyDate": f"{2020 + exam % 2}0315",
            "StudyInstanceUID": f"2.25.{exam + 1}",
            "AccessionNumber": f"A{exam:08}",
            "ManufacturerModelName": f"Model {exam % 3}",
        }
    )
    folder = export / f"PA{exam // 2:06}/ST{exam % 2}/SE0"
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(5):
        strips = [
            np.roll(sources[random.integers(len(sources))], random.integers(420), axis=1)[rows]
            for rows in np.array_split(np.arange(340), 8)
        ]
        screen = Image.new("L", (640, 480))
        screen.paste(Image.fromarray(np.vstack(strips)), (110, 80))
        ImageDraw.Draw(screen).text(
            (10, 10), f"TEST PATIENT {exam // 2}  TEST HOSPITAL  L12  Breast  MI 1.2", 255
        )
        header.set_pixel_data(np.asarray(screen), "MONOCHROME2", 8)
        header.ImageLaterality = "LR"[number % 2]
        header.save_as(folder / f"IM{number}", enforce_file_format=True)


def write_pacs(data: Path, export: Path, files: int) -> None:
    """The list has two rows for each file, by patient, side and date. Four in five are other patients'."""
    with ProcessPoolExecutor() as pool:
        list(pool.map(partial(write_exam, data, export), range(files // 5), chunksize=64))
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.append(["Patient ID", "Lab number", "Side", "Biopsy date", "Age", "Pathology"])
    for row in range(2 * files):
        exam, label = row // 2, "malignant" if row % 7 < 3 else "benign"
        day = datetime(2020 + exam % 2, 3, 16 + row % 11)
        sheet.append(
            [f"{exam // 2:08}", f"S{row:07}", ("Left", "Right")[row % 2], day, 30 + exam % 50, label]
        )
    book.save(export / "pathology.xlsx")


def pacs(data: Path, export: Path, files: int, site: Path) -> None:
    if not (export / "pathology.xlsx").exists():
        write_pacs(data, export, files)
    first, memory = timed("init", site, "--from", export, "--classes", "benign,malignant")
    second, _ = timed("check", site)
    rows = read_rows(site / "cohort.csv")
    print(
        f"PACS: {len(rows):,} files in {first:.1f} s and {memory:.0f} MB; second check {second:.1f} s; "
        f"{sum(row['split'] == 'excluded' for row in rows)} images excluded"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--tenfold", action="store_true", help="also check ten times the Kermany images")
    parser.add_argument(
        "--pacs", type=Path, metavar="FOLDER", help="measure only a PACS dump, kept in FOLDER"
    )
    parser.add_argument("--files", type=int, default=50_000, help="the size of a new dump")
    options = parser.parse_args()
    kermany = options.data / "xray/kermany"
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if options.pacs:
            pacs(options.data, options.pacs, options.files, scratch / "pacs")
            return
        busi(options.data / "ultrasound/busi", scratch / "busi")
        uclm(options.data / "ultrasound/uclm", scratch / "uclm")
        once = chest_films("Kermany", kermany, scratch / "kermany")
        if options.tenfold:
            ten = chest_films("Tenfold", tenfold(kermany, scratch / "export"), scratch / "tenfold")
            print(f"Ten times the images took {ten / once:.1f} times as long")


if __name__ == "__main__":
    main()
