"""The hospital's privacy budget. The ledger is its only account, so it holds across restarts and studies."""

import bisect
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fedward.config.site_policy import Budget, Spend
from fedward.config.study import SplitConfig, StudyConfig
from fedward.paths import is_there
from fedward.protocol.faults import Fault, SiteFault
from fedward.site import ledger
from fedward.storage.files import read_json, write_json

if TYPE_CHECKING:
    from fedward.site.site_study import SiteStudy

PINNED_SPLIT = "pinned-split.json"
SPARE_ANSWERS = 5
# Of the budget, for a study that names no epsilon at a site that sets no lower `per_study`.
UNASKED_SHARE = 0.25
# By which a site may raise a study's noise to fit what is left. Past twice, its updates would only harm the model.
NOISE_FACTORS = [1.01**step for step in range(71)]


def allowance(study: StudyConfig, budget: Budget | None) -> Budget | None:
    """The site's grant to one study, which its noise is set for."""
    asked = study.privacy.epsilon
    if budget is None:
        return Budget(epsilon=asked) if asked else None
    most = min(budget.per_study or budget.epsilon, budget.epsilon)
    unasked = most if most < budget.epsilon else UNASKED_SHARE * budget.epsilon
    return budget.model_copy(update={"epsilon": min(asked or unasked, most), "per_study": None})


def planned_spends(study: StudyConfig, grant: Budget, image_count: int) -> list[Spend]:
    """One for each round. Together they cost the grant."""
    from fedward.classifier.accounting import probe_spend, round_spend

    if study.network.head == "probe":
        return [probe_spend(study, grant, index) for index in range(study.rounds)]
    return [round_spend(study, grant, image_count)] * study.rounds


def needs_private_recipe(study: StudyConfig, budget: Budget | None) -> bool:
    """No private training covers a second stage. An ultrasound recipe not made for noise would waste the budget."""
    if allowance(study, budget) and study.rounds and study.network.has_second_stage:
        return True
    if budget is None or study.privacy.epsilon or not (study.rounds and study.has_phantom_classes):
        return False
    return (
        study.synthetic.uses_phantoms or study.network.head == "mass" or study.network.train_blocks == "all"
    )


def next_spend(site: SiteStudy, grant: Budget, round_index: int, image_count: int) -> Spend:
    """A round's spend. Its noise is raised if other studies, or rounds that were lost, have left too little for the rest."""
    account, rest = _account(site), planned_spends(site.study, grant, image_count)[round_index:]

    def noisier(factor: float) -> list[Spend]:
        return [spend.model_copy(update={"noise": factor * spend.noise}) for spend in rest]

    def fits(factor: float) -> bool:
        return _fits(site, grant, account, noisier(factor))

    step = 0 if fits(1) else bisect.bisect_left(NOISE_FACTORS, True, key=fits)
    if not rest or step == len(NOISE_FACTORS):
        raise SiteFault(Fault.BUDGET_SPENT)
    return noisier(NOISE_FACTORS[step])[0]


def charge(site: SiteStudy, grant: Budget, spend: Spend) -> float:
    """The site's epsilon with this spend added. Raises if the budget or the grant cannot bear it."""
    from fedward.classifier.accounting import epsilon_of

    if not _fits(site, grant, account := _account(site), [spend]):
        raise SiteFault(Fault.BUDGET_SPENT)
    return epsilon_of([*account.spends, spend], grant.delta)


def _account(site: SiteStudy) -> ledger.Ledger:
    if (account := ledger.read(site.folder)).problems:
        raise SiteFault(Fault.LEDGER_BROKEN)
    return account


def _fits(site: SiteStudy, grant: Budget, account: ledger.Ledger, more: Sequence[Spend]) -> bool:
    """A site with no budget and no officer has granted nothing: it only trains as the study asks."""
    from fedward.classifier.accounting import epsilon_of

    budget, key = site.config.privacy, site.study.key
    if not (more and (budget or site.reviews_studies)):
        return True
    own = [entry.spend for entry in account.entries if entry.spend and entry.study_key == key]
    return epsilon_of([*own, *more], grant.delta) <= grant.epsilon and (
        budget is None or epsilon_of([*account.spends, *more], grant.delta) <= budget.epsilon
    )


def pin_split(site_dir: Path, split: SplitConfig, *, now: bool) -> None:
    """Raise if the site keeps to another split. With `now`, a site that keeps to none yet takes this one.

    Figures are exact. If the server could choose the split, it could ask for them about the training patients.
    """
    path = site_dir / PINNED_SPLIT
    with ledger.lock(site_dir):
        if is_there(path):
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
