"""Decodes images with their masks on all cores, in processes that a damaged file may crash."""

import os
import signal
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass, field
from pathlib import Path

import loky
import numpy as np

from fedward.intake.images.burned_text import seems_to_carry_text
from fedward.intake.images.pixels import Grey, plane_digest
from fedward.intake.images.reader import CACHE_SIZE, UnreadableImage, network_input, read_mask, read_picture
from fedward.runtime import end_with_parent

DecodingJob = tuple[str, Sequence[str]]  # an image and its masks, under the data folder
_BATCH = 32


@dataclass(slots=True)
class Decoded:
    """What is known of one image file. Planes are named by their digests."""

    pixels: str = ""
    mask: str = ""
    patient: str = ""
    issuer: str = ""
    text: bool = False
    error: str = ""
    mask_errors: dict[str, str] = field(default_factory=dict)


DecodingResult = tuple[Decoded, dict[str, bytes]]


def decode(root: Path, job: DecodingJob) -> DecodingResult:
    try:
        picture = read_picture(root / job[0])
    except UnreadableImage as error:
        return Decoded(error=error.cause), {}
    image = picture.cropped
    if image.min() == image.max():
        return Decoded(patient=picture.patient, issuer=picture.issuer, error="it is blank"), {}
    decoded = Decoded(
        patient=picture.patient, issuer=picture.issuer, text=picture.suspect or seems_to_carry_text(image)
    )
    planes: dict[str, bytes] = {}

    def keep(full_size: Grey) -> str:
        plane = network_input(full_size, CACHE_SIZE).tobytes()
        planes[digest := plane_digest(plane)] = plane
        return digest

    decoded.pixels = keep(image)
    merged = np.zeros_like(image)
    for mask in job[1]:
        try:
            merged = np.maximum(merged, read_mask(root / mask, picture))
        except UnreadableImage as error:
            decoded.mask_errors[mask] = error.cause
    if job[1] and not decoded.mask_errors:  # with one mask missing, a lesion would be taught as background
        decoded.mask = keep(merged)
    return decoded, planes


def _decode_batch(root: Path, jobs: Sequence[DecodingJob]) -> list[DecodingResult]:
    return [decode(root, job) for job in jobs]


def decode_all(root: Path, jobs: Sequence[DecodingJob]) -> Iterator[DecodingResult]:
    """One result for each job, in order, with only a few batches in memory at a time."""
    workers = loky.cpu_count()
    size = max(1, min(_BATCH, len(jobs) // (4 * workers)))
    waiting = deque(jobs[start : start + size] for start in range(0, len(jobs), size))
    running: deque[Future[list[DecodingResult]]] = deque()
    while waiting:
        try:
            while len(running) < min(2 * workers, len(waiting)):
                running.append(_submit(root, waiting[len(running)]))
            results = running.popleft().result()
        except BrokenProcessPool:
            running.clear()
            results = [_decode_alone(root, job) for job in waiting[0]]
        waiting.popleft()
        yield from results


def read_files(files: Sequence[Path], size: int) -> Iterator[Grey | str]:
    """Each file as a network's input, or why it gives none."""
    for found, planes in decode_all(Path.cwd(), [(str(file), ()) for file in files]):
        yield found.error or network_input(
            np.frombuffer(planes[found.pixels], np.uint8).reshape(CACHE_SIZE, CACHE_SIZE), size
        )


def start_workers() -> None:
    """Lets them load while the caller does."""
    _submit(Path.cwd(), [])


def _submit(root: Path, jobs: Sequence[DecodingJob]) -> Future[list[DecodingResult]]:
    workers = loky.get_reusable_executor(timeout=15, initializer=_follow_parent, initargs=(os.getpid(),))
    return workers.submit(_decode_batch, root, jobs)


def _follow_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and end with it: a worker would wait for ever on a killed one's pipe."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    end_with_parent(parent)


def _decode_alone(root: Path, job: DecodingJob) -> DecodingResult:
    try:
        return _submit(root, [job]).result()[0]
    except BrokenProcessPool:
        return Decoded(error="it is damaged, and crashed the decoder"), {}
