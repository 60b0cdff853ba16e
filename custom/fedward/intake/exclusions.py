"""How many images the last check found and set aside, for a report's participant flow."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fedward.intake.images.cache import CACHE_FOLDER, read_cached, write_cached

FILE = f"{CACHE_FOLDER}/exclusions.json"


class Exclusions(NamedTuple):
    files: int
    images: int
    excluded: dict[str, int]  # by one of the fixed `reasons`, never with its detail


def write_exclusions(site_dir: Path, file_count: int, faults: Sequence[str]) -> None:
    """`faults` has each image's reason, or '' if it is usable."""
    write_cached(
        site_dir / FILE, Exclusions(file_count, len(faults), Counter(filter(None, faults)))._asdict()
    )


def read_exclusions(site_dir: Path) -> Exclusions | None:
    found = read_cached(site_dir / FILE)
    return Exclusions(*(found[name] for name in Exclusions._fields)) if found else None
