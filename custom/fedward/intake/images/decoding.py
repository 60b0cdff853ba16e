"""Decodes images and masks on all cores, in processes that a damaged file may crash."""

import os
import signal
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import loky
import numpy as np

from fedward.config.reader_versions import FIRST_READER
from fedward.intake.images.burned_text import seems_to_carry_text
from fedward.intake.images.header import Header
from fedward.intake.images.outlines import Outline, read_mask
from fedward.intake.images.pixels import Box, Grey, crop, plane_digest
from fedward.intake.images.reader import CACHE_SIZE, UnreadableImage, network_input, read_scan
from fedward.intake.images.scan import BY_PIXELS, Reading, Scan, cut_scan
from fedward.runtime import end_with_parent, keep_freed_memory

_BATCH = 32
_CRASHED = "it is damaged, and crashed the decoder"
Planes = dict[str, bytes]  # by digest


@dataclass(slots=True)
class Decoded:
    """What is known of one image file. Planes are named by their digests."""

    pixels: str = ""
    shape: tuple[int, int] = (0, 0)  # the height and width that the plane was stretched from
    spacing: float | None = None  # millimetres for each of those pixels
    frame: tuple[int, int] = (0, 0)  # before cropping
    box: Box | None = None
    cropped_by: str = ""
    first_pixels: str = ""  # as the first reader gives them, if they differ
    first_box: Box | None = None
    header: Header = field(default_factory=Header)
    mended: str = ""
    mode: str | None = None
    not_a_scan: str = ""  # what it is instead
    text: bool = False
    error: str = ""


class MaskJob(NamedTuple):
    outlines: Sequence[Outline]
    image: Decoded


@dataclass(slots=True)
class DecodedMask:
    pixels: str = ""
    first_pixels: str = ""  # for the image's `first_pixels`
    is_empty: bool = False
    errors: dict[str, str] = field(default_factory=dict)  # by path


def _keep(planes: Planes, full_size: Grey) -> str:
    plane = network_input(full_size, CACHE_SIZE).tobytes()
    planes[digest := plane_digest(plane)] = plane
    return digest


def decode(root: Path, reading: Reading, name: str) -> tuple[Decoded, Planes]:
    try:
        scan = read_scan(root / name, reading)
        first = _by_first_reader(root / name, scan, reading)
    except UnreadableImage as error:
        what = error.header.not_a_scan if reading.version > FIRST_READER else ""
        return Decoded(header=error.header, not_a_scan=what, error="" if what else error.cause), {}
    picture, image = scan.picture, scan.image
    if image.min() == image.max():
        return Decoded(header=picture.header, error="it is blank"), {}
    planes: Planes = {}
    pixels = _keep(planes, image)
    decoded = Decoded(
        pixels=pixels,
        shape=(image.shape[0], image.shape[1]),
        spacing=min(picture.header.spacing) if picture.header.spacing else None,
        frame=(picture.frame.shape[0], picture.frame.shape[1]),
        box=scan.box,
        cropped_by=scan.cropped_by,
        header=picture.header,
        mended=picture.mended,
        mode=scan.mode,
        not_a_scan=scan.not_a_scan,
        text=picture.suspect or seems_to_carry_text(image),
    )
    if first and (digest := _keep(planes, first.image)) != pixels:
        decoded.first_pixels, decoded.first_box = digest, first.box
    return decoded, planes


def _by_first_reader(path: Path, scan: Scan, reading: Reading) -> Scan | None:
    """None where it is sure to give the same."""
    first = replace(reading, version=FIRST_READER)
    if scan.picture.mended:
        return read_scan(path, first)
    may_differ = scan.cropped_by == BY_PIXELS or scan.mode or scan.picture.header.pixel_ratio != 1
    return cut_scan(scan.picture, first) if may_differ else None


def decode_mask(root: Path, job: MaskJob) -> tuple[DecodedMask, Planes]:
    """An image's outlines, merged and cropped as it is."""
    image, found = job.image, DecodedMask()
    merged = np.zeros(image.frame, np.uint8)
    for path, part in job.outlines:
        try:
            mask = read_mask(
                root / path, image.frame, part=part, instance=image.header.instance, index=image.header.frame
            )
            merged = np.maximum(merged, mask)
        except UnreadableImage as error:
            found.errors[path] = error.cause
    planes: Planes = {}
    if merged.any() and image.cropped_by == BY_PIXELS and not crop(merged, image.box).any():
        found.errors = {path: "it lies outside the scan" for path, _ in job.outlines}
    if not found.errors:  # with one outline missing, a lesion would be taught as background
        found.pixels, found.is_empty = _keep(planes, crop(merged, image.box)), not merged.any()
        if image.first_pixels:
            found.first_pixels = _keep(planes, crop(merged, image.first_box))
    return found, planes


def decode_all(root: Path, names: Sequence[str], reading: Reading) -> Iterator[tuple[Decoded, Planes]]:
    return _in_workers(partial(decode, root, reading), names, lambda _: (Decoded(error=_CRASHED), {}))


def decode_masks(root: Path, jobs: Sequence[MaskJob]) -> Iterator[tuple[DecodedMask, Planes]]:
    def crashed(job: MaskJob) -> tuple[DecodedMask, Planes]:
        return DecodedMask(errors={outline.path: _CRASHED for outline in job.outlines}), {}

    return _in_workers(partial(decode_mask, root), jobs, crashed)


def read_files(files: Sequence[Path], reading: Reading) -> Iterator[tuple[Decoded, Grey | None]]:
    """What is known of each file, and its plane unless it cannot be read."""
    for found, planes in decode_all(Path.cwd(), [str(file) for file in files], reading):
        plane = (
            np.frombuffer(planes[found.pixels], np.uint8).reshape(-1, CACHE_SIZE) if found.pixels else None
        )
        yield found, plane


def _run_batch[Job, Result](work: Callable[[Job], Result], jobs: Sequence[Job]) -> list[Result]:
    return [work(job) for job in jobs]


def _in_workers[Job, Result](
    work: Callable[[Job], Result], jobs: Sequence[Job], crashed: Callable[[Job], Result]
) -> Iterator[Result]:
    """One result for each job, in order, with only a few batches in memory at a time."""

    def alone(job: Job) -> Result:
        try:
            return _submit(work, [job]).result()[0]
        except BrokenProcessPool:
            return crashed(job)

    workers = loky.cpu_count()
    size = max(1, min(_BATCH, len(jobs) // (4 * workers)))
    waiting = deque(jobs[start : start + size] for start in range(0, len(jobs), size))
    running: deque[Future[list[Result]]] = deque()
    while waiting:
        try:
            while len(running) < min(2 * workers, len(waiting)):
                running.append(_submit(work, waiting[len(running)]))
            results = running.popleft().result()
        except BrokenProcessPool:
            running.clear()
            results = [alone(job) for job in waiting[0]]
        waiting.popleft()
        yield from results


def start_workers() -> None:
    """Lets them load while the caller does."""
    _submit(str, [])


def _submit[Job, Result](work: Callable[[Job], Result], jobs: Sequence[Job]) -> Future[list[Result]]:
    workers = loky.get_reusable_executor(timeout=15, initializer=_follow_parent, initargs=(os.getpid(),))
    return workers.submit(_run_batch, work, jobs)


def _follow_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end with it: a worker would wait for ever on a killed one's pipe."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    end_with_parent(parent)
    keep_freed_memory()
