"""The site's record of everything that left it: one JSON line per reply, each holding the last one's hash."""

import hashlib
import json
import os
from datetime import UTC, datetime
from pathlib import Path

from filelock import FileLock

FORMAT_VERSION = 1
_LONGEST_LINE = 4096


def record(site_dir: Path, *, study: str, kind: str, blob: bytes) -> None:
    """Return only when the entry is on disk."""
    with FileLock(site_dir / ".ledger.lock"), (site_dir / "ledger.jsonl").open("a+b") as ledger:
        end = ledger.seek(0, os.SEEK_END)
        ledger.seek(max(0, end - 2 * _LONGEST_LINE))
        *lines, torn = ledger.read().split(b"\n")
        # An entry cut short by a crash or a full disk belongs to a reply that was never sent.
        ledger.truncate(end - len(torn))
        entry = {
            "format_version": FORMAT_VERSION,
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "study": study,
            "kind": kind,
            "bytes": len(blob),
            "sha256": hashlib.sha256(blob).hexdigest(),
            "previous": hashlib.sha256(lines[-1]).hexdigest() if lines else None,
        }
        ledger.write(json.dumps(entry).encode() + b"\n")
        ledger.flush()
        os.fsync(ledger.fileno())
