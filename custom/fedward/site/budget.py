"""The hospital's privacy budget. The ledger is its only account, so it holds across restarts and studies."""

from collections import Counter
from pathlib import Path

from fedward.config.site_policy import Budget, Spend
from fedward.config.study import SplitConfig, StudyConfig
from fedward.protocol.faults import Fault, SiteFault
from fedward.site import ledger
from fedward.storage.files import read_json, write_json

PINNED_SPLIT = "pinned-split.json"
SPARE_ANSWERS = 5


def allowance(study: StudyConfig, budget: Budget | None) -> Budget | None:
    """What the study's noise is set for: the study's epsilon or the whole budget, whichever is less."""
    if study.privacy.epsilon is None:
        return budget
    if budget is None:
        return Budget(epsilon=study.privacy.epsilon)
    return Budget(epsilon=min(study.privacy.epsilon, budget.epsilon), delta=budget.delta)


def wastes_budget(study: StudyConfig, budget: Budget | None) -> bool:
    """Whether the study is an ultrasound recipe that was not made for noise, and would spend the budget for little."""
    if budget is None or study.privacy.epsilon or not (study.rounds and study.has_phantom_classes):
        return False
    return (
        study.synthetic.uses_phantoms or study.network.head == "mass" or study.network.train_blocks == "all"
    )


def charge(site_dir: Path, spend: Spend, budget: Budget | None, *, delta: float) -> float:
    """The site's epsilon with this spend added. Raises if the budget cannot bear it."""
    from fedward.classifier.accounting import epsilon_of

    account = ledger.read(site_dir)
    if account.problems:
        raise SiteFault(Fault.LEDGER_BROKEN)
    epsilon = epsilon_of([*account.spends, spend], delta)
    if budget and epsilon > budget.epsilon:
        raise SiteFault(Fault.BUDGET_SPENT)
    return epsilon


def pin_split(site_dir: Path, split: SplitConfig, *, now: bool) -> None:
    """Raise if the site keeps to another split. With `now`, a site that keeps to none yet takes this one.

    Figures are exact. If the server could choose the split, it could ask for them about the training patients.
    """
    path = site_dir / PINNED_SPLIT
    with ledger.lock(site_dir):
        if path.exists():
            if read_json(path, format_version=1).get("split") != split.model_dump():
                raise SiteFault(Fault.SPLIT_PINNED)
        elif now:
            write_json(path, {"format_version": 1, "split": split.model_dump()})


def limit_answers(site_dir: Path, study: StudyConfig, kind: str) -> None:
    """Raise if the study has had all the figures of this kind that it can need, repeats after faults included."""
    sent = Counter(entry.kind for entry in ledger.read(site_dir).entries if entry.study_key == study.key)
    # The server may validate two synthetic steps, and the average, for each update.
    most = {
        "scores": 3 * sent["update"] + SPARE_ANSWERS,
        "calibration": SPARE_ANSWERS,
        "figures": SPARE_ANSWERS,
    }
    if kind in most and sent[kind] >= most[kind]:
        raise SiteFault(Fault.TOO_MANY_ANSWERS)
