"""What a site tells `fedward status`, with or without a study: fixed codes. It loads no PyTorch."""

from pathlib import Path

from fedward.config.site_policy import Budget
from fedward.config.site_settings import load_site_config
from fedward.config.study import SplitConfig
from fedward.errors import InputError
from fedward.intake.cohort.splits import SPLITS
from fedward.intake.site_data import open_site_data
from fedward.protocol.faults import Fault
from fedward.site import ledger

# Noise is set a little short of what is left, so a budget that is spent is never quite reached.
SPENT_SHARE = 0.99


def readiness(site_dir: Path) -> tuple[list[Fault], list[Fault]]:
    """What keeps the site from training on its own classes and the default split, and what only weakens a study."""
    try:
        config = load_site_config(site_dir)
    except InputError:
        return [Fault.NO_CONFIG], []
    policy, account = config.release, ledger.read(site_dir)
    cautions: list[Fault] = []
    faults = [
        Fault(f"refuses_{kind}") for kind in ("classifier_weights", "metrics") if kind not in policy.allow
    ]
    if account.problems and (config.privacy or policy.review_studies):
        faults.append(Fault.LEDGER_BROKEN)
    if config.privacy and _is_spent(account, config.privacy):
        faults.append(Fault.BUDGET_SPENT)
    try:
        data = open_site_data(site_dir, classes=config.classes, split=SplitConfig())
    except InputError:
        return [*faults, Fault.NOT_CHECKED], []
    if not data.has_patient_ids:
        (faults if config.privacy else cautions).append(Fault.NO_PATIENT_IDS)
    if min(map(data.patient_count, SPLITS)) < policy.min_patients:
        faults.append(Fault.TOO_FEW_PATIENTS)
    if sum(count > 0 for count in data.counts("train")) < 2:
        faults.append(Fault.ONE_CLASS)
    elif min(min(data.counts(split)) for split in ("train", "test")) < policy.min_patients:
        cautions.append(Fault.FEW_OF_A_CLASS)
    return faults, cautions


def _is_spent(account: ledger.Ledger, budget: Budget) -> bool:
    if not (paid := [entry for entry in account.entries if entry.spend]):
        return False
    if (epsilon := paid[-1].epsilon) is None:  # release 0.1 did not note it
        from fedward.classifier.accounting import epsilon_of

        epsilon = epsilon_of(account.spends, budget.delta)
    return epsilon >= SPENT_SHARE * budget.epsilon
