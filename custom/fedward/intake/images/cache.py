"""Decoded images on disk: one file of 256 x 256 planes, and an index.

Each plane is its picture stretched to a square, and the index has the height, width and pixel spacing that undo that.
Planes are only appended, and the index is replaced only after they are on disk, so a check may be killed
at any moment. Nothing here is precious: a missing or damaged cache is filled again.
"""

import hashlib
import json
import os
import secrets
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from fedward.config.reader_versions import FIRST_READER, READER
from fedward.config.recipe import NetworkConfig
from fedward.errors import InputError
from fedward.intake.images.decoding import Decoded, DecodedMask, MaskJob, Planes, decode_all, decode_masks
from fedward.intake.images.header import Header
from fedward.intake.images.pixels import Grey
from fedward.intake.images.reader import CACHE_SIZE
from fedward.intake.images.scan import Reading
from fedward.storage.array_cache import ArrayCache
from fedward.storage.files import read_json, write_text

CACHE_FOLDER = "cache"
DERIVED_FOLDER = f"{CACHE_FOLDER}/derived"  # features and translations of the images
FORMAT_VERSION = 1
_REVISION = 3  # raise it when a file may be read differently, so that the next check reads all of them again
_PLANE_BYTES = CACHE_SIZE**2
_SAVE_SECONDS = 10
_FAILED = {"error", "errors"}
_PLANE_KEYS = ("pixels", "first_pixels")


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
        self._masks: dict[str, dict[str, Any]] = index.get("masks", {})

    def mapped(self) -> Grey:
        """All planes, (N, 256, 256), memory-mapped. It stays valid while a later check runs."""
        return np.memmap(self._file, np.uint8, "r", shape=(len(self.rows), CACHE_SIZE, CACHE_SIZE))

    def plane(self, digest: str) -> Grey:
        """One plane, read without mapping it, so that a pass over all of them holds none in memory."""
        plane = np.fromfile(self._file, np.uint8, _PLANE_BYTES, offset=self.rows[digest] * _PLANE_BYTES)
        return plane.reshape(CACHE_SIZE, CACHE_SIZE)

    def pictures(self, reader: int = READER) -> dict[str, str]:
        """The digest of each readable image, by its path in the export."""
        key = "first_pixels" if reader == FIRST_READER else "pixels"
        found = (
            (path, it["decoded"].get(key) or it["decoded"].get("pixels"))
            for path, it in self._entries.items()
        )
        return {path: digest for path, digest in found if digest}

    def shapes(self) -> dict[str, Sequence[int]]:
        """The height and width of each picture, by its digest. Release 0.1 kept none."""
        found = (entry["decoded"] for entry in self._entries.values())
        return {it["pixels"]: it["shape"] for it in found if "shape" in it}

    def update(
        self, root: Path, names: Sequence[str], reading: Reading, on_progress: Callable[[int, int], None]
    ) -> dict[str, Decoded]:
        """Decode what is new or changed, or failed before: the fault may have been the drive's."""
        settings = repr(reading)
        stamps = {name: _stamp(root, [name], settings) for name in names}
        stale = _stale(self._entries, stamps)
        known = len(names) - len(stale)
        on_progress(known, len(names))
        results = decode_all(root, stale, reading)
        self._fill(self._entries, stamps, stale, results, lambda done: on_progress(known + done, len(names)))
        return {name: _restored(self._entries[name]["decoded"]) for name in names}

    def update_masks(self, root: Path, jobs: Mapping[str, MaskJob]) -> dict[str, DecodedMask]:
        """The same for the outlines of images that `update` has read, by the image's path."""
        stamps = {
            name: _stamp(
                root, [it.path for it in job.outlines], f"{job.outlines} {self._entries[name]['stamp']}"
            )
            for name, job in jobs.items()
        }
        stale = _stale(self._masks, stamps)
        self._fill(
            self._masks, stamps, stale, decode_masks(root, [jobs[it] for it in stale]), lambda done: None
        )
        return {name: DecodedMask(**self._masks[name]["decoded"]) for name in jobs}

    def _fill(
        self,
        entries: dict[str, dict[str, Any]],
        stamps: dict[str, str],
        stale: Sequence[str],
        results: Iterable[tuple[Decoded | DecodedMask, Planes]],
        on_done: Callable[[int], None],
    ) -> None:
        removed = entries.keys() - stamps.keys()
        if not (stale or removed):
            return
        for name in removed:
            del entries[name]
        self.folder.mkdir(exist_ok=True)
        self._file.touch()
        saved = time.monotonic()
        with self._file.open("r+b") as file:
            try:
                for done, (name, (decoded, planes)) in enumerate(zip(stale, results, strict=True), start=1):
                    for digest, plane in planes.items():
                        self._append(file, digest, plane)
                    entries[name] = {"stamp": stamps[name], "decoded": _stored(decoded)}
                    on_done(done)
                    # The index grows, so it is saved ever more rarely, and all the saving takes linear time.
                    if time.monotonic() - saved > max(_SAVE_SECONDS, len(entries) / 2000):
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
        index = {
            "file": self._file.name,
            "planes": list(self.rows),
            "entries": self._entries,
            "masks": self._masks,
        }
        write_cached(self.folder / "index.json", index)

    def drop_unused(self, *, keep: Collection[str] = ()) -> None:
        """Forget the pictures of files that changed or left the export, such as a withdrawn patient's."""
        entries = [*self._entries.values(), *self._masks.values()]
        used = {entry["decoded"].get(key) for entry in entries for key in _PLANE_KEYS} | set(keep)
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


def _stale(entries: dict[str, dict[str, Any]], stamps: dict[str, str]) -> list[str]:
    def is_fresh(name: str) -> bool:
        entry = entries.get(name)
        return entry is not None and entry["stamp"] == stamps[name] and not _FAILED & entry["decoded"].keys()

    return [name for name in stamps if not is_fresh(name)]


def _stored(record: Decoded | DecodedMask | Header) -> dict[str, Any]:
    """Without the fields that are empty, which are most of them."""
    values = ((it.name, getattr(record, it.name), it.default) for it in fields(record))
    return {
        name: _stored(value) if isinstance(value, Header) else value
        for name, value, default in values
        if value and value != default
    }


def _restored(stored: dict[str, Any]) -> Decoded:
    return Decoded(**{**stored, "header": Header(**stored.get("header", {}))})


def _stamp(root: Path, paths: Sequence[str], settings: str) -> str:
    """Changes when a file does. The change time also catches a copy that kept the old size and date."""
    try:
        found = [os.stat(f"{root}/{path}") for path in paths]  # noqa: PTH116 (a Path takes longer than the call)
    except OSError:
        return ""
    text = repr([_REVISION, settings, *((it.st_size, it.st_mtime_ns, it.st_ctime_ns) for it in found)])
    return hashlib.sha256(text.encode()).hexdigest()[:20]
