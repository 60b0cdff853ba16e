"""What a fixed function gives for each image, kept on disk, so that folds, arms and restarts compute it once."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError


@dataclass(frozen=True)
class ArrayCache:
    folder: Path  # one for each function

    def map(
        self, compute: Callable[[NDArray[np.uint8]], NDArray[Any]], images: NDArray[np.uint8]
    ) -> NDArray[Any]:
        paths = [self.folder / hashlib.sha256(image.tobytes()).hexdigest()[:32] for image in images]
        found = {path: value for path in paths if (value := _read(path)) is not None}
        if missing := [at for at, path in enumerate(paths) if path not in found]:
            self.folder.mkdir(parents=True, exist_ok=True)
            for at, value in zip(missing, compute(images[missing]), strict=True):
                found[paths[at]] = value
                # A file that a crash cuts short cannot be read, and is made again.
                paths[at].write_bytes(safetensors.numpy.save({"value": np.ascontiguousarray(value)}))
        return np.stack([found[path] for path in paths])


def _read(path: Path) -> NDArray[Any] | None:
    try:
        return safetensors.numpy.load(path.read_bytes())["value"]
    except FileNotFoundError, SafetensorError:
        return None
