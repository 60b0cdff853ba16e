"""The privacy officer's page: what left the hospital, what never can, and what was spent."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from fedward.core.pages import write_page
from fedward.core.release import Budget
from fedward.data.config import load_site_config
from fedward.site import ledger

PAGE = "ledger.html"
ENTRIES_SHOWN = 2000
WHAT = {
    "status": "The number of training images, and one hash of the cohort",
    "generator_update": "A generator's weights",
    "complexity": "One complexity score",
    "samples": "Screened synthetic images, and counts from the screening",
    "harmonised": "Whether translation passed its checks, with three figures",
    "update": "The classifier's weights",
    "scores": "Validation AUC and loss",
    "calibration": "Binned validation scores, and two numbers on how the images look (in release 0.1, their mean feature vector)",
    "figures": "Test figures, binned scores, resampled AUCs and accuracies, and the names of the label column and of subgroups",
    "failure": "A fixed fault code",
}


@dataclass(frozen=True)
class Audit:
    account: ledger.Ledger
    problems: list[str]
    budget: Budget | None
    epsilon: float | None
    delta: float

    @property
    def sent(self) -> list[ledger.Entry]:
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
        from fedward.privacy.accounting import epsilon_of  # Opacus is slow to import

        epsilon = epsilon_of(account.spends, delta)
    found = Audit(account, problems, config.privacy, epsilon, delta)
    studies: dict[str, dict[str, list[ledger.Entry]]] = defaultdict(lambda: defaultdict(list))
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
