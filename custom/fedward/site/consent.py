"""The officer's decisions about studies. They are lines of the ledger, so none can be changed or removed unseen."""

import hashlib
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from fedward.config.site_policy import Budget
from fedward.config.study import StudyConfig
from fedward.protocol.faults import Fault, SiteFault
from fedward.protocol.messages import Request
from fedward.site import ledger
from fedward.site.handlers import HANDLERS
from fedward.site.ledger import StudyDecision

ConsentState = Literal["waiting", "approved", "expired", "refused", "withdrawn"]


def run_mark(study: StudyConfig, *, submitter: str, cohort_secret: str, allowance: Budget | None) -> str:
    """What an approval binds to. The server cannot work it out, so it cannot search for two studies with one mark."""
    content = f"{study.key} {cohort_secret} {allowance and (allowance.epsilon, allowance.delta)} {submitter}"
    return hashlib.sha256(content.encode()).hexdigest()[:32]


def state_of(decision: StudyDecision | None) -> ConsentState:
    if decision is None:
        return "waiting"
    return "expired" if decision.until and datetime.now(UTC) >= decision.until else decision.verdict


def latest(account: ledger.Ledger, mark: str) -> tuple[StudyDecision | None, list[ledger.LedgerEntry]]:
    """The decision about a run that holds now, and the entries since it."""
    for at in reversed(range(len(account.entries))):
        if (decision := account.entries[at].decision) and mark in decision.runs:
            return decision, account.entries[at + 1 :]
    return None, []


def state(site_dir: Path, mark: str) -> ConsentState:
    return state_of(latest(_intact(site_dir), mark)[0])


def require(site_dir: Path, mark: str, request: Request, site: str) -> StudyDecision:
    """The approval under which the site may answer this request once more. Raises if there is none."""
    decision, since = latest(_intact(site_dir), mark)
    if state_of(decision) in ("refused", "withdrawn"):
        raise SiteFault(Fault.DECLINED)
    if decision is None or state_of(decision) == "expired":
        raise SiteFault(Fault.AWAITS_CONSENT)
    handler, key = HANDLERS[type(request)], request.study.key
    if (counts := handler.counts(request.study, site)) is not None:
        given = sum((entry.study_key, entry.kind) == (key, handler.kind) for entry in since)
        if given >= counts.most or getattr(request, "round", 0) >= counts.needed:
            raise SiteFault(Fault.BEYOND_APPROVAL)
    return decision


def _intact(site_dir: Path) -> ledger.Ledger:
    """A line that is gone may have been a withdrawal."""
    if (account := ledger.read(site_dir)).problems:
        raise SiteFault(Fault.LEDGER_BROKEN)
    return account
