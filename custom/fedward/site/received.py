"""Arrays that the server has sent once, and names by digest after that."""

from pathlib import Path

from fedward.protocol.faults import Fault, SiteFault
from fedward.storage import packing

# Past either, those that were used longest ago make way. The server sends them again if it needs them.
MAX_BYTES, MAX_FILES = 5_000_000_000, 100


class Received:
    def __init__(self, site_dir: Path) -> None:
        self._folder = site_dir / "received"

    def digests(self) -> tuple[str, ...]:
        return tuple(sorted(path.stem for path in self._folder.glob("*.arrays")))

    def keep(self, arrays: packing.Arrays) -> None:
        held = sum(array.nbytes for array in arrays.values())
        latest_first = sorted(self._folder.glob("*.arrays"), key=lambda path: -path.stat().st_mtime_ns)
        for count, path in enumerate(latest_first, start=2):
            if (held := held + path.stat().st_size) > MAX_BYTES or count > MAX_FILES:
                path.unlink()
        packing.save(self._folder / f"{packing.digest(arrays)}.arrays", packing.Stored(arrays=arrays))

    def __getitem__(self, digest: str) -> packing.Arrays:
        path = self._folder / f"{digest}.arrays"
        stored = packing.load(path, packing.Stored)
        if stored is None:
            path.unlink(missing_ok=True)  # so that the server sends a damaged one again
            raise SiteFault(Fault.NOT_STORED)
        path.touch()
        return stored.arrays
