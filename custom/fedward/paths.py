"""Whether a file is there, for callers to whom a missing file means something."""

from pathlib import Path


def is_there(path: Path) -> bool:
    """Raises OSError if that cannot be told, as in a folder that may not be read. `Path.exists` says False then."""
    try:
        path.stat()
    except FileNotFoundError, NotADirectoryError:
        return False
    return True
