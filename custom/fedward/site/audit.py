"""The privacy officer's page: who asked, who approved, what left the hospital, what never can, and what was spent."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from fedward.config.site_policy import Budget
from fedward.config.site_settings import load_site_config
from fedward.site import ledger
from fedward.site.handlers import HANDLERS
from fedward.site.ledger import LedgerEntry
from fedward.site.membership import in_words
from fedward.storage.pages import write_page

PAGE = "ledger.html"
ENTRIES_SHOWN = 2000
WHAT = {handler.kind: handler.wording for handler in HANDLERS.values()} | {
    "failure": "A fixed fault code",
    "readiness": "Fixed readiness codes, the releases of fedward and FLARE, and the date on which the certificate expires",
}


@dataclass
class StudyRecord:
    """The lines of one study, or of the runs that one request asked for."""

    name: str
    entries: list[LedgerEntry] = field(default_factory=list)
    epsilon: float | None = None

    @property
    def sent(self) -> dict[str, list[LedgerEntry]]:
        by_kind = defaultdict(list)
        for entry in self.entries:
            if entry.bytes:
                by_kind[entry.kind].append(entry)
        return by_kind

    @property
    def unapproved(self) -> list[LedgerEntry]:
        """Replies that were more than a code, and that no approval covered."""
        return [it for it in self.entries if it.releases and not it.approval]


@dataclass(frozen=True)
class Audit:
    account: ledger.Ledger
    problems: list[str]
    budget: Budget | None
    epsilon: float | None
    delta: float

    @property
    def sent(self) -> list[LedgerEntry]:
        return [entry for entry in self.account.entries if entry.bytes]


def audit(site_dir: Path, *, hospital: str | None = None, earlier_seal: str | None = None) -> Audit:
    """Verify the ledger and write its page. A seal noted earlier exposes even a ledger that was wholly rewritten."""
    config, account = load_site_config(site_dir), ledger.read(site_dir)
    problems = list(account.problems)
    if earlier_seal is not None and earlier_seal.strip().lower() not in account.seals:
        problems.append(
            "The seal that you gave is not in this ledger: it was rewritten, or the seal is mistyped."
        )
    delta = (config.privacy or Budget(epsilon=1)).delta
    found = Audit(account, problems, config.privacy, _epsilon(account.entries, delta), delta)
    studies = _by_study(account.entries)
    for study in studies:
        study.epsilon = _epsilon(study.entries, delta)
    named = next((entry.site for entry in reversed(account.entries) if entry.site), site_dir.resolve().name)
    write_page(
        site_dir / PAGE,
        "fedward.site",
        "ledger.html.j2",
        name=hospital or named,
        now=datetime.now(UTC).isoformat(timespec="seconds"),
        audit=found,
        policy=config.release,
        studies=studies,
        what=WHAT,
        in_words=in_words,
        shown=ENTRIES_SHOWN,
    )
    return found


def _epsilon(entries: list[LedgerEntry], delta: float) -> float | None:
    if not (spends := [entry.spend for entry in entries if entry.spend]):
        return None
    from fedward.classifier.accounting import epsilon_of

    return epsilon_of(spends, delta)


def _by_study(entries: list[LedgerEntry]) -> list[StudyRecord]:
    """A code that left while a study waited goes with the first request that was decided for that study."""
    names, requests = {}, dict[tuple[str, str], str]()
    for entry in entries:
        if entry.decision:
            names[entry.decision.request] = entry.study
            for key in entry.decision.runs.values():
                requests.setdefault((key, entry.submitter), entry.decision.request)
    studies: dict[object, StudyRecord] = {}
    for entry in (entry for entry in entries if entry.kind != "review"):
        request = entry.decision.request if entry.decision else entry.approval
        request = request or requests.get((entry.study_key, entry.submitter), "")
        record = StudyRecord(names.get(request, entry.study))
        studies.setdefault(request or (entry.study, entry.study_key), record).entries.append(entry)
    return sorted(studies.values(), key=lambda study: not study.name)
