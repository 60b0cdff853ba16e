"""Studies that ask for a hospital's consent, in `requests/` of its site folder, and the officer's answer to each."""

import getpass
import hashlib
import os
import pwd
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

from fedward.config.settings import Settings, validate
from fedward.config.site_policy import PICTURE_KINDS, ReleaseKind
from fedward.config.study import StudyConfig
from fedward.errors import InputError
from fedward.site import consent, ledger
from fedward.site.ledger import StudyDecision
from fedward.storage.files import read_json, write_json

FOLDER = "requests"
ID_LENGTH = 12


class Proposal(Settings):
    """One study, or the runs of a comparison, on the terms that its page shows."""

    format_version: Literal[1] = 1
    name: str
    site: str
    submitter: str
    asked: datetime
    studies: tuple[StudyConfig, ...]
    marks: tuple[str, ...]  # of each study
    releases: tuple[ReleaseKind, ...]
    days: int

    @property
    def id(self) -> str:
        terms = f"{sorted(self.marks)} {self.releases} {self.days}"
        return hashlib.sha256(terms.encode()).hexdigest()[:ID_LENGTH]

    @property
    def offers_pictures(self) -> bool:
        return bool(PICTURE_KINDS & set(self.releases))

    def decision(self, account: ledger.Ledger) -> StudyDecision | None:
        """The newest one that covers all its runs."""
        decisions = (entry.decision for entry in reversed(account.entries) if entry.decision)
        return next((it for it in decisions if set(self.marks) <= set(it.runs)), None)


def page_of(site_dir: Path, proposal: Proposal) -> Path:
    return site_dir / FOLDER / f"{proposal.id}.html"


def keep(site_dir: Path, proposal: Proposal) -> None:
    write_json(page_of(site_dir, proposal).with_suffix(".json"), proposal.model_dump(mode="json"))


def proposals(site_dir: Path) -> list[Proposal]:
    """Oldest first."""
    found: Iterable[Proposal] = (
        validate(Proposal, read_json(path, format_version=1), source=str(path))
        for path in (site_dir / FOLDER).glob("*.json")
    )
    return sorted(found, key=lambda proposal: proposal.asked)


def decide(
    site_dir: Path, proposal: Proposal, *, approve: bool, pictures: bool = True, officer: str | None = None
) -> StudyDecision:
    """To refuse a study that was approved is to withdraw from it."""
    with ledger.lock(site_dir):
        account = ledger.read(site_dir)
        if approve and account.problems:
            raise InputError(
                f"The ledger has been altered, so no approval can count. See `fedward site ledger {site_dir}`."
            )
        earlier = consent.state_of(proposal.decision(account))
        refusal: Literal["refused", "withdrawn"] = (
            "refused" if earlier in ("waiting", "refused") else "withdrawn"
        )
        now = datetime.now(UTC).replace(microsecond=0)
        decision = StudyDecision(
            request=proposal.id,
            verdict="approved" if approve else refusal,
            until=now + timedelta(days=proposal.days) if approve else None,
            runs={mark: study.key for mark, study in zip(proposal.marks, proposal.studies, strict=True)},
            releases=tuple(k for k in proposal.releases if approve and (pictures or k not in PICTURE_KINDS)),
            officer=signature(officer),
            purpose=proposal.studies[0].purpose,
        )
        ledger.record(
            site_dir,
            study=proposal.name,
            kind="consent",
            blob=b"",
            site=proposal.site,
            submitter=proposal.submitter,
            decision=decision,
        )
    return decision


def signature(name: str | None) -> str:
    """A person's name, with the account that they used. The default is the account's own full name."""
    login = f"user {os.getuid()}"  # a container may know no name for it
    with suppress(KeyError, OSError):
        login = getpass.getuser()
        name = name or pwd.getpwnam(login).pw_gecos.partition(",")[0]
    name = " ".join((name or "").split())
    return f"{name} (account {login})" if name and name != login else f"account {login}"
