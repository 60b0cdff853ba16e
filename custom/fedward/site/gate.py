"""What may leave a site. Anything that is not listed here, and in the site's policy, stays."""

import errno
from pathlib import Path

import torch

from fedward.config.site_policy import Budget, ReleaseKind, ReleasePolicy
from fedward.config.site_settings import SiteConfig
from fedward.config.study import StudyConfig
from fedward.intake.site_data import ClassMismatch, NotChecked
from fedward.protocol.faults import Fault, SiteFault
from fedward.protocol.messages import (
    Answer,
    Evaluate,
    Generate,
    Request,
    Samples,
    Train,
    TrainGenerator,
    Update,
)
from fedward.site import budget, ledger
from fedward.site.handlers import HANDLERS
from fedward.storage.packing import pack

# Differential privacy covers the classifier's training alone.
OUTSIDE_BUDGET: set[ReleaseKind] = {"generator_weights", "synthetic_images"}


def refusals(kinds: tuple[ReleaseKind, ...], policy: ReleasePolicy, allowance: Budget | None) -> list[Fault]:
    if allowance and OUTSIDE_BUDGET & set(kinds):
        return [Fault.OUTSIDE_BUDGET]
    return [Fault(f"refuses_{kind}") for kind in dict.fromkeys(kinds) if kind not in policy.allow]


def require(kinds: tuple[ReleaseKind, ...], policy: ReleasePolicy, allowance: Budget | None) -> None:
    if refused := refusals(kinds, policy, allowance):
        raise SiteFault(refused[0])


def kinds_needed(study: StudyConfig, site: str, *, private: bool) -> tuple[ReleaseKind, ...]:
    """A private site adds nothing to a pool that the others can make."""
    requests: list[type[Request]] = [Evaluate]
    if study.trains_at(site):
        requests.insert(0, Train)
        if study.synthetic.source == "federated":
            requests += [Generate, TrainGenerator]
        elif (
            study.harmonisation.target == site
            if study.harmonised
            else study.synthetic.source == "sites" and not private
        ):
            requests.append(Generate)
    return tuple(kind for request in requests for kind in HANDLERS[request].releases)


def release(
    answer: Answer,
    releases: tuple[ReleaseKind, ...],
    site_dir: Path,
    config: SiteConfig,
    study: StudyConfig,
    *,
    patient_count: int,
    reviewed: bool,
) -> bytes:
    """The packed answer, once the policy and the budget allow it and the ledger holds it."""
    images = len(answer.arrays["labels"]) if isinstance(answer, Samples) else 0
    kinds = tuple(kind for kind in releases if images or kind != "synthetic_images")
    allowance = budget.allowance(study, config.privacy)
    require(kinds, config.release, allowance)
    if patient_count < config.release.min_patients:
        raise SiteFault(Fault.TOO_FEW_PATIENTS)
    with ledger.lock(site_dir):
        spend = None
        if config.privacy:
            budget.limit_answers(site_dir, study, answer.kind)
        if isinstance(answer, Update) and allowance:
            if (spend := answer.spend) is None:
                raise SiteFault(Fault.BUDGET_SPENT)
            epsilon = budget.charge(site_dir, spend, config.privacy, delta=allowance.delta)
            answer = answer.model_copy(
                update={
                    "epsilon": epsilon,
                    "delta": allowance.delta,
                    "uncovered": bool(ledger.read(site_dir).uncovered),
                }
            )
        blob = pack(answer)
        ledger.record(
            site_dir,
            study=study.name,
            kind=answer.kind,
            blob=blob,
            releases=kinds,
            images=images,
            spend=spend,
            study_key=study.key,
            reviewed=reviewed if images else None,
        )
    return blob


def fault_of(error: Exception) -> Fault:
    """An exception's text may name a patient, so only its kind is looked at."""
    match error:
        case SiteFault():
            return error.fault
        case NotChecked():
            return Fault.NOT_CHECKED
        case ClassMismatch():
            return Fault.CLASSES
        case OSError(errno=errno.ENOSPC | errno.EDQUOT):
            return Fault.DISK_FULL
        case MemoryError() | torch.OutOfMemoryError():
            return Fault.OUT_OF_MEMORY
        case ImportError():
            return Fault.CANNOT_START
    return Fault.ERROR
