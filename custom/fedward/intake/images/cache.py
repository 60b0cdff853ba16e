"""Decoded images on disk: one file of 256 x 256 planes, and an index.

Planes are only appended, and the index is replaced only after they are on disk, so a check may be killed
at any moment. Nothing here is precious: a missing or damaged cache is filled again.
"""

import json
import os
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from fedward.config.study import NetworkConfig
from fedward.errors import InputError
from fedward.intake.images.decoding import Decoded, DecodingJob, decode_all
from fedward.intake.images.pixels import Grey
from fedward.intake.images.reader import CACHE_SIZE
from fedward.storage.array_cache import ArrayCache
from fedward.storage.files import read_json, write_text

CACHE_FOLDER = "cache"
DERIVED_FOLDER = f"{CACHE_FOLDER}/derived"  # features and translations of the images
FORMAT_VERSION = 1
READER = 2  # raise it when a file may be read differently, so that the next check reads all of them again
_PLANE_BYTES = CACHE_SIZE**2
_SAVE_SECONDS = 10


def read_cached(path: Path) -> dict[str, Any]:
    """A JSON file of the cache; empty if it is missing, damaged or of another format."""
    try:
        return read_json(path, format_version=FORMAT_VERSION)
    except InputError:
        return {}


def write_cached(path: Path, content: dict[str, Any]) -> None:
    write_text(path, json.dumps({"format_version": FORMAT_VERSION, **content}))


def feature_cache(site_dir: Path, frozen: str, network: NetworkConfig) -> ArrayCache:
    """`frozen` is the digest of the backbone's weights."""
    return ArrayCache(site_dir / DERIVED_FOLDER / f"{frozen[:24]}-{network.backbone}-{network.image_size}")


class Cache:
    def __init__(self, site_dir: Path) -> None:
        self.folder = site_dir / CACHE_FOLDER
        index = read_cached(self.folder / "index.json")
        self._file = self.folder / index.get("file", _new_name())
        if not self._file.is_file() or self._file.stat().st_size < len(index["planes"]) * _PLANE_BYTES:
            index, self._file = {}, self.folder / _new_name()
        self.rows: dict[str, int] = {digest: row for row, digest in enumerate(index.get("planes", []))}
        self._entries: dict[str, dict[str, Any]] = index.get("entries", {})

    def mapped(self) -> Grey:
        """All planes, (N, 256, 256), memory-mapped. It stays valid while a later check runs."""
        return np.memmap(self._file, np.uint8, "r", shape=(len(self.rows), CACHE_SIZE, CACHE_SIZE))

    def plane(self, digest: str) -> Grey:
        """One plane, read without mapping it, so that a pass over all of them holds none in memory."""
        plane = np.fromfile(self._file, np.uint8, _PLANE_BYTES, offset=self.rows[digest] * _PLANE_BYTES)
        return plane.reshape(CACHE_SIZE, CACHE_SIZE)

    def pictures(self) -> dict[str, str]:
        """The digest of each readable image, by its path in the export."""
        return {
            path: it["decoded"]["pixels"] for path, it in self._entries.items() if it["decoded"]["pixels"]
        }

    def update(
        self, root: Path, jobs: Sequence[DecodingJob], on_progress: Callable[[int, int], None]
    ) -> dict[str, Decoded]:
        """Decode what is new or changed, or failed before: the fault may have been the drive's."""
        stamps = {image: _stamp(root, [image, *masks]) for image, masks in jobs}
        stale = [job for job in jobs if not self._is_fresh(job[0], stamps[job[0]])]
        removed = self._entries.keys() - stamps.keys()
        for image in removed:
            del self._entries[image]
        on_progress(len(jobs) - len(stale), len(jobs))
        if stale or removed:
            self._fill(
                root, stale, stamps, lambda done: on_progress(len(jobs) - len(stale) + done, len(jobs))
            )
        return {image: Decoded(**self._entries[image]["decoded"]) for image in stamps}

    def _is_fresh(self, image: str, stamp: str) -> bool:
        entry = self._entries.get(image)
        return entry is not None and entry["stamp"] == stamp and not entry["decoded"]["error"]

    def _fill(
        self, root: Path, jobs: Sequence[DecodingJob], stamps: dict[str, str], on_done: Callable[[int], None]
    ) -> None:
        self.folder.mkdir(exist_ok=True)
        self._file.touch()
        saved = time.monotonic()
        with self._file.open("r+b") as file:
            try:
                for done, (decoded, planes) in enumerate(decode_all(root, jobs), start=1):
                    for digest, plane in planes.items():
                        self._append(file, digest, plane)
                    image = jobs[done - 1][0]
                    self._entries[image] = {"stamp": stamps[image], "decoded": asdict(decoded)}
                    on_done(done)
                    if time.monotonic() - saved > _SAVE_SECONDS:
                        self._save(file)
                        saved = time.monotonic()
            finally:
                file.truncate(len(self.rows) * _PLANE_BYTES)
                self._save(file)

    def _append(self, file: BinaryIO, digest: str, plane: bytes) -> None:
        if digest not in self.rows:
            file.seek(len(self.rows) * _PLANE_BYTES)
            file.write(plane)
            self.rows[digest] = len(self.rows)

    def _save(self, file: BinaryIO) -> None:
        file.flush()
        os.fsync(file.fileno())
        index = {"file": self._file.name, "planes": list(self.rows), "entries": self._entries}
        write_cached(self.folder / "index.json", index)

    def drop_unused(self) -> None:
        """Forget the pictures of files that changed or left the export, such as a withdrawn patient's."""
        used = {entry["decoded"][kind] for entry in self._entries.values() for kind in ("pixels", "mask")}
        if self.rows.keys() - used:
            kept, fresh = [digest for digest in self.rows if digest in used], self.folder / _new_name()
            with fresh.open("wb") as file:
                for digest in kept:
                    file.write(self.plane(digest).tobytes())
                self._file, self.rows = fresh, {digest: row for row, digest in enumerate(kept)}
                self._save(file)
        for path in [*self.folder.glob("planes-*.u8"), *self.folder.glob(".*.partial")]:
            if path != self._file:
                path.unlink()


def _new_name() -> str:
    return f"planes-{secrets.token_hex(4)}.u8"


def _stamp(root: Path, paths: Sequence[str]) -> str:
    """Changes when a file does. The change time also catches a copy that kept the old size and date."""
    try:
        found = [(root / path).stat() for path in paths]
    except OSError:
        return ""
    return repr([READER, *paths[1:], *((it.st_size, it.st_mtime_ns, it.st_ctime_ns) for it in found)])
