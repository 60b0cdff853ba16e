"""What may leave a site. Anything that is not listed here, and in the site's policy, stays."""

import errno
from typing import TYPE_CHECKING, Any

import torch

from fedward.config.site_policy import PICTURE_KINDS, Budget, ReleaseKind, ReleasePolicy
from fedward.config.site_settings import SiteConfig
from fedward.config.study import StudyConfig
from fedward.intake.checked_samples import NoDates
from fedward.intake.site_data import ClassMismatch, NotChecked
from fedward.protocol.faults import Fault, SiteFault
from fedward.protocol.messages import (
    Answer,
    Evaluate,
    Evaluation,
    Generate,
    Request,
    Samples,
    Train,
    TrainGenerator,
    Update,
)
from fedward.site import budget, consent, ledger
from fedward.site.handlers import HANDLERS
from fedward.storage.packing import pack

if TYPE_CHECKING:
    from fedward.site.site_study import SiteStudy


def refusals(kinds: tuple[ReleaseKind, ...], policy: ReleasePolicy, allowance: Budget | None) -> list[Fault]:
    if allowance and PICTURE_KINDS & set(kinds):
        return [Fault.OUTSIDE_BUDGET]
    return [Fault(f"refuses_{kind}") for kind in dict.fromkeys(kinds) if kind not in policy.allow]


def require(kinds: tuple[ReleaseKind, ...], policy: ReleasePolicy, allowance: Budget | None) -> None:
    if refused := refusals(kinds, policy, allowance):
        raise SiteFault(refused[0])


def kinds_needed(study: StudyConfig, site: str, *, private: bool) -> tuple[ReleaseKind, ...]:
    """What the site cannot take part without. It may keep its pictures, unless harmonisation names it as the target."""
    requests: list[type[Request]] = [Evaluate]
    if study.trains_at(site):
        if study.rounds:
            requests.insert(0, Train)
        if study.synthetic.source == "federated" and private:
            requests.append(TrainGenerator)
        elif study.harmonised and study.harmonisation.target == site:
            requests.append(Generate)
    return tuple(kind for request in requests for kind in HANDLERS[request].releases)


def terms(site: SiteStudy, request: Request) -> tuple[SiteConfig, str]:
    """The site's settings, narrowed to what its officer approved, and that approval's id. Raises without one."""
    if not site.reviews_studies:
        return site.config, ""
    decision = consent.require(site.folder, site.mark, request, site.name)
    allow = tuple(kind for kind in site.config.release.allow if kind in decision.releases)
    policy = site.config.release.model_copy(update={"allow": allow})
    return site.config.model_copy(update={"release": policy}), decision.request


def origin(site: str, study: StudyConfig, submitter: str, one_machine: bool) -> dict[str, Any]:
    """What every line of the ledger says about who asked whom."""
    return {
        "site": site,
        "study": study.name,
        "study_key": study.key,
        "submitter": submitter,
        "one_machine": one_machine,
    }


def release(
    answer: Answer, request: Request, site: SiteStudy, *, patient_count: int, reviewed: bool
) -> bytes:
    """The packed answer, once the officer, the policy and the budget allow it and the ledger holds it."""
    images = len(answer.arrays["labels"]) if isinstance(answer, Samples) else 0
    kinds = tuple(kind for kind in HANDLERS[type(request)].releases if images or kind != "synthetic_images")
    # Decisions take the same lock, so nothing leaves after a withdrawal has returned.
    with ledger.lock(site.folder):
        config, approval = terms(site, request)
        require(kinds, config.release, site.allowance)
        if patient_count < config.release.min_patients:
            raise SiteFault(Fault.TOO_FEW_PATIENTS)
        if config.privacy:
            budget.limit_answers(site.folder, site.study, answer.kind)
        cost: dict[str, Any] = {}
        if isinstance(answer, Update) and site.allowance:
            answer = _charged(answer, site, site.allowance)
            cost = {"spend": answer.spend, "epsilon": answer.epsilon}
        blob = pack(answer)
        ledger.record(
            site.folder,
            **origin(site.name, site.study, site.submitter, site.one_machine),
            **cost,
            kind=answer.kind,
            blob=blob,
            releases=kinds,
            images=images,
            reviewed=reviewed if images else None,
            approval=approval,
            names=_names_in(answer),
        )
    return blob


def _charged(update: Update, site: SiteStudy, allowance: Budget) -> Update:
    if update.spend is None:
        raise SiteFault(Fault.BUDGET_SPENT)
    epsilon = budget.charge(site, allowance, update.spend)
    uncovered = bool(ledger.read(site.folder).uncovered)
    return update.model_copy(update={"epsilon": epsilon, "delta": allowance.delta, "uncovered": uncovered})


def _names_in(answer: Answer) -> tuple[str, ...]:
    """The only words of the hospital's own that any answer holds."""
    if not isinstance(answer, Evaluation):
        return ()
    source, columns = (
        answer.metrics.label_source,
        answer.metrics.declared_subgroups | answer.metrics.subgroups,
    )
    subgroups = (f"{column}: {', '.join(it.cells) or 'no subgroup'}" for column, it in columns.items())
    radiologist = ["BI-RADS: the radiologists' figures beside the model's"] * bool(answer.metrics.radiologist)
    standard = [f"Reference standard: {it}" for it in [answer.metrics.reference_standard] if it]
    return (*[f"Labels: {source}"] * bool(source), *standard, *subgroups, *radiologist)


def fault_of(error: Exception) -> Fault:
    """An exception's text may name a patient, so only its kind is looked at."""
    match error:
        case SiteFault():
            return error.fault
        case NotChecked():
            return Fault.NOT_CHECKED
        case NoDates():
            return Fault.NO_DATES
        case ClassMismatch():
            return Fault.CLASSES
        case OSError(errno=errno.ENOSPC | errno.EDQUOT):
            return Fault.DISK_FULL
        case MemoryError() | torch.OutOfMemoryError():
            return Fault.OUT_OF_MEMORY
        case ImportError():
            return Fault.CANNOT_START
    return Fault.ERROR
