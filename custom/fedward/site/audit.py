"""The privacy officer's page: what left the hospital, what never can, and what was spent."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from fedward.config.site_policy import Budget
from fedward.config.site_settings import load_site_config
from fedward.site import ledger
from fedward.site.handlers import HANDLERS
from fedward.storage.pages import write_page

PAGE = "ledger.html"
ENTRIES_SHOWN = 2000
WHAT = {handler.kind: handler.wording for handler in HANDLERS.values()} | {"failure": "A fixed fault code"}


@dataclass(frozen=True)
class Audit:
    account: ledger.Ledger
    problems: list[str]
    budget: Budget | None
    epsilon: float | None
    delta: float

    @property
    def sent(self) -> list[ledger.LedgerEntry]:
        return [entry for entry in self.account.entries if entry.bytes]


def audit(site_dir: Path, *, earlier_seal: str | None = None) -> Audit:
    """Verify the ledger and write its page. A seal noted earlier exposes even a ledger that was wholly rewritten."""
    config, account = load_site_config(site_dir), ledger.read(site_dir)
    problems = list(account.problems)
    if earlier_seal is not None and earlier_seal.strip().lower() not in account.seals:
        problems.append(
            "The seal that you gave is not in this ledger: it was rewritten, or the seal is mistyped."
        )
    delta, epsilon = (config.privacy or Budget(epsilon=1)).delta, None
    if account.spends:
        from fedward.classifier.accounting import epsilon_of

        epsilon = epsilon_of(account.spends, delta)
    found = Audit(account, problems, config.privacy, epsilon, delta)
    studies: dict[str, dict[str, list[ledger.LedgerEntry]]] = defaultdict(lambda: defaultdict(list))
    for entry in found.sent:
        studies[entry.study][entry.kind].append(entry)
    write_page(
        site_dir / PAGE,
        "fedward.site",
        "ledger.html.j2",
        name=site_dir.resolve().name,
        now=datetime.now(UTC).isoformat(timespec="seconds"),
        audit=found,
        policy=config.release,
        studies=studies,
        what=WHAT,
        shown=ENTRIES_SHOWN,
    )
    return found
