"""What may leave a site. Anything that is not listed here, and in the site's policy, stays."""

import errno

import torch

from fedward.core.faults import Fault, SiteFault
from fedward.core.messages import Answer, Samples, Scores, Status, Update
from fedward.core.release import ReleaseKind, ReleasePolicy
from fedward.core.study import StudyConfig
from fedward.data.dataset import ClassMismatch, NotChecked

RELEASES: dict[type[Answer], tuple[ReleaseKind, ...]] = {
    Status: ("metrics",),
    Samples: ("synthetic_images",),
    Update: ("classifier_weights", "metrics"),
    Scores: ("metrics",),
}


def refusals(kinds: tuple[ReleaseKind, ...], policy: ReleasePolicy) -> list[Fault]:
    return [Fault(f"refuses_{kind}") for kind in kinds if kind not in policy.allow]


def kinds_needed(study: StudyConfig) -> tuple[ReleaseKind, ...]:
    return RELEASES[Update] + (RELEASES[Samples] if study.synthetic.source == "sites" else ())


def check_release(answer: Answer, policy: ReleasePolicy, *, patient_count: int) -> None:
    if refused := refusals(RELEASES[type(answer)], policy):
        raise SiteFault(refused[0])
    if patient_count < policy.min_patients:
        raise SiteFault(Fault.TOO_FEW_PATIENTS)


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
