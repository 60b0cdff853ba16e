"""When a picture leaves the cohort, so does every copy of it that the site made for itself."""

import shutil
from collections.abc import Collection
from pathlib import Path

from fedward.intake.images.cache import CACHE_FOLDER, DERIVED_FOLDER, read_cached, write_cached

_USED_FILE = f"{CACHE_FOLDER}/used.json"


def forget_withdrawn(site_dir: Path, pictures: Collection[str]) -> None:
    """`pictures` are the digests of those that are usable now. With no list from before, any may have left."""
    before = read_cached(site_dir / _USED_FILE)
    if not before or not set(before["pictures"]) <= set(pictures):
        remove_derived_images(site_dir)
    write_cached(site_dir / _USED_FILE, {"pictures": sorted(pictures)})


def remove_derived_images(site_dir: Path) -> None:
    """A study makes them again if it needs them. Approvals and translators hold no picture, and stay."""
    for folder in (DERIVED_FOLDER, "generators"):
        shutil.rmtree(site_dir / folder, ignore_errors=True)
    for pattern in ("outbox/*.offer", "outbox/*.html", "translators/*.html", "studies/*/errors.html"):
        for path in site_dir.glob(pattern):
            path.unlink(missing_ok=True)
