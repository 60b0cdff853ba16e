"""The site's record of everything that left it: one JSON line per reply, each holding the last one's hash.

A second file holds the newest hash, the seal, so that lines cut from the end are missed too.
"""

import hashlib
import os
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, BinaryIO, Literal

from filelock import FileLock
from pydantic import ValidationError

from fedward.config.settings import Settings, added_key
from fedward.config.site_policy import ReleaseKind, Spend
from fedward.errors import InputError
from fedward.paths import is_there
from fedward.protocol.faults import Fault
from fedward.protocol.messages import failure
from fedward.storage.files import read_json, write_json
from fedward.storage.packing import pack

FILE, SEAL_FILE = "ledger.jsonl", "ledger-seal.json"
_START, _LOST = "start", "lost"


class StudyDecision(Settings):
    request: str  # the id of its page
    verdict: Literal["approved", "refused", "withdrawn"]
    officer: str
    until: datetime | None
    runs: dict[str, str]  # the key of each study that it is about, by its mark
    releases: tuple[ReleaseKind, ...]
    purpose: str


class MembershipTest(Settings):
    auc: float | None  # None with too few patients
    interval: tuple[float, float] | None
    trained: int  # patients
    others: int


class LedgerEntry(Settings):
    format_version: Literal[1, 2] = 2
    time: str
    study: str
    kind: str
    bytes: int
    sha256: str
    releases: tuple[ReleaseKind, ...] = ()
    images: int = 0
    spend: Spend | None = None
    note: str = ""
    study_key: str = ""  # tells studies of one name apart
    reviewed: bool | None = None  # whether a person approved its images. Version 1 does not say.
    site: str = added_key("")  # the hospital's name in the federation
    submitter: str = added_key("")
    one_machine: bool = added_key(False)
    approval: str = added_key("")  # the id of the request under which the reply left
    names: tuple[str, ...] = added_key(())  # the hospital's own words in the reply
    # The hospital's epsilon, with this spend.
    epsilon: float | None = added_key(None)
    # Lines that record no reply.
    decision: StudyDecision | None = added_key(None)
    membership: MembershipTest | None = added_key(None)
    previous: str


@dataclass(frozen=True)
class Ledger:
    entries: list[LedgerEntry]
    seals: list[str]  # after each line
    problems: list[str]

    @property
    def spends(self) -> list[Spend]:
        return [entry.spend for entry in self.entries if entry.spend]

    @property
    def uncovered(self) -> int:
        """How many releases of weights or images differential privacy does not cover."""
        return sum(bool(set(entry.releases) - {"metrics"}) and not entry.spend for entry in self.entries)


def lock(site_dir: Path) -> FileLock:
    """Hold it to make a check of the ledger and a new entry one step."""
    return FileLock(site_dir.resolve() / ".ledger.lock", is_singleton=True)


def record(site_dir: Path, *, study: str, kind: str, blob: bytes, **details: Any) -> None:
    """Return only when the entry is on disk."""
    with lock(site_dir), (site_dir / FILE).open("a+b") as ledger:
        end = ledger.seek(0, os.SEEK_END)
        *lines, torn = _tail(ledger, end).split(b"\n")
        # An entry cut short by a crash or a full disk belongs to a reply that was never sent.
        ledger.truncate(end - len(torn))
        if not lines and not is_there(site_dir / SEAL_FILE):
            _write_seal(site_dir, _START)
        # Chained to the seal, so that a new entry keeps the evidence of a changed end.
        previous = _read_seal(site_dir)
        if lines and (last := _parse(lines[-1])) and last.previous == previous != _LOST:
            previous = _hash(lines[-1])  # a crash came between that entry and its seal
        time = datetime.now(UTC).isoformat(timespec="seconds")
        entry = LedgerEntry(
            time=time,
            study=study,
            kind=kind,
            bytes=len(blob),
            sha256=_hash(blob),
            previous=previous,
            **details,
        )
        line = entry.model_dump_json().encode()
        ledger.write(line + b"\n")
        ledger.flush()
        os.fsync(ledger.fileno())
        _write_seal(site_dir, _hash(line))


def _tail(ledger: BinaryIO, end: int) -> bytes:
    """Enough of the file to hold its last whole line."""
    reach = 4096
    while True:
        start = ledger.seek(max(0, end - reach))
        if (tail := ledger.read()).count(b"\n") > 1 or not start:
            return tail
        reach *= 4


def record_failure(site_dir: Path, *faults: Fault, study: str = "", **details: Any) -> bytes:
    """The packed codes. They may leave unrecorded if they must, or nobody would hear of a full disk."""
    blob = pack(failure(*faults))
    with suppress(OSError):
        if site_dir.is_dir():
            record(site_dir, study=study, kind="failure", blob=blob, note=", ".join(faults), **details)
    return blob


def read(site_dir: Path) -> Ledger:
    """Every entry that can be read, and every sign of tampering."""
    with lock(site_dir):
        path, seal = site_dir / FILE, _read_seal(site_dir)
        lines = path.read_bytes().split(b"\n")[:-1] if is_there(path) else []
    entries, seals, problems = [], [_START], []
    for number, line in enumerate(lines, start=1):
        if (entry := _parse(line)) is None:
            problems.append(f"Line {number} cannot be read.")
        else:
            entries.append(entry)
            if entry.previous != seals[-1]:
                problems.append(f"Something before line {number} was changed or removed.")
        seals.append(_hash(line))
    if seal == _LOST and (lines or is_there(site_dir / SEAL_FILE)):
        problems.append(f"{SEAL_FILE} is missing or damaged, so the last lines cannot be checked.")
    elif seal not in (*seals[-2:], _LOST):
        problems.append("The last lines were changed or removed.")
    return Ledger(entries, seals[1:], problems)


def _parse(line: bytes) -> LedgerEntry | None:
    try:
        return LedgerEntry.model_validate_json(line)
    except ValidationError:
        return None


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _read_seal(site_dir: Path) -> str:
    try:
        return str(read_json(site_dir / SEAL_FILE, format_version=1).get("seal", _LOST))
    except InputError:
        return _LOST


def _write_seal(site_dir: Path, seal: str) -> None:
    write_json(site_dir / SEAL_FILE, {"format_version": 1, "seal": seal})
