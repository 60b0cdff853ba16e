"""The hospital's privacy budget. The ledger is its only account, so it holds across restarts and studies."""

from pathlib import Path

from fedward.core.faults import Fault, SiteFault
from fedward.core.release import Budget, Spend
from fedward.core.study import StudyConfig
from fedward.site import ledger


def allowance(study: StudyConfig, budget: Budget | None) -> Budget | None:
    """What the study's noise is set for: the study's epsilon or the whole budget, whichever is less."""
    if study.privacy.epsilon is None:
        return budget
    if budget is None:
        return Budget(epsilon=study.privacy.epsilon)
    return Budget(epsilon=min(study.privacy.epsilon, budget.epsilon), delta=budget.delta)


def charge(site_dir: Path, spend: Spend, budget: Budget | None, *, delta: float) -> float:
    """The site's epsilon with this spend added. Raises if the budget cannot bear it."""
    from fedward.privacy.accounting import epsilon_of  # Opacus is slow to import

    account = ledger.read(site_dir)
    if account.problems:
        raise SiteFault(Fault.LEDGER_BROKEN)
    epsilon = epsilon_of([*account.spends, spend], delta)
    if budget and epsilon > budget.epsilon:
        raise SiteFault(Fault.BUDGET_SPENT)
    return epsilon
