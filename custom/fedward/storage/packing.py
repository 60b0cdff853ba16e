"""Plain values and NumPy arrays as one safetensors blob: the form of every message and checkpoint."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import ConfigDict, Field
from safetensors import SafetensorError

from fedward.config.settings import Settings, check_format
from fedward.storage.files import atomic_path

Arrays = dict[str, NDArray[Any]]
_FIELDS = "__fields__"


class Packed(Settings):
    """Validated fields, plus named arrays."""

    model_config = ConfigDict(arbitrary_types_allowed=True)
    arrays: dict[str, np.ndarray] = Field(default_factory=dict, exclude=True, repr=False)


def pack(content: Packed) -> bytes:
    fields = np.frombuffer(content.model_dump_json().encode(), np.uint8)
    arrays = {name: np.asarray(array, order="C") for name, array in content.arrays.items()}
    return safetensors.numpy.save({**arrays, _FIELDS: fields})


def unpack(blob: bytes) -> dict[str, Any]:
    """The input for a Packed model's validation. Raises ValueError on anything that `pack` did not make."""
    try:
        arrays = safetensors.numpy.load(blob)
        return {**json.loads(arrays.pop(_FIELDS).tobytes()), "arrays": arrays}
    except (SafetensorError, KeyError, TypeError) as error:
        raise ValueError("not a packed record") from error


def digest(arrays: Arrays) -> str:
    hasher = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        hasher.update(f"{name} {array.dtype} {array.shape}".encode())
        hasher.update(np.ascontiguousarray(array).data)
    return hasher.hexdigest()


def with_prefix(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def under_prefix(prefix: str, arrays: Arrays) -> Arrays:
    start = f"{prefix}/"
    return {name.removeprefix(start): array for name, array in arrays.items() if name.startswith(start)}


class Stored(Packed):
    """A Packed record kept on disk: the blob, then its SHA-256."""

    format_version: Literal[1] = 1


def save(path: Path, record: Stored) -> None:
    blob = pack(record)
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        file.writelines([blob, hashlib.sha256(blob).digest()])


def load[R: Stored](path: Path, kind: type[R]) -> R | None:
    """The record, or None if the file is missing or damaged."""
    if not path.is_file():
        return None
    content = path.read_bytes()
    blob, checksum = content[:-32], content[-32:]
    if hashlib.sha256(blob).digest() != checksum:
        return None
    fields = unpack(blob)
    check_format(fields["format_version"], 1, path)
    return kind.model_validate(fields)


def load_or_make[R: Stored](path: Path, kind: type[R], make: Callable[[], R]) -> R:
    record = load(path, kind)
    if record is None:
        save(path, record := make())
    return record
