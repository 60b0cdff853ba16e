"""The pool of synthetic images, gathered from the sites as each one approves its own."""

import math
import time
from collections.abc import Sequence

import numpy as np

from fedward.config.study import StudyConfig
from fedward.protocol.faults import Fault, Reason
from fedward.protocol.messages import Generate, Samples, Screening
from fedward.protocol.progress import AWAITING, Progress, ProgressCallback
from fedward.server.invitation import APPROVAL_WAIT_SECONDS
from fedward.server.participants import Participants
from fedward.storage.packing import Arrays, Stored

# A site that answers so gives no images, and the pool is made without it.
REFUSALS = (Fault.DECLINED, Fault.REFUSES_SYNTHETIC_IMAGES, Fault.REFUSES_GENERATOR_WEIGHTS)


class Contribution(Screening):
    released: int


class Pool(Stored):
    """`arrays` are `images` and `labels`, or empty when the study has no pool."""

    sites: dict[str, Contribution] = {}  # noqa: RUF012 (pydantic copies it)
    target: str | None = None
    complexity: dict[str, float | None] = {}  # noqa: RUF012
    blurred: tuple[str, ...] = ()  # the sites that came last as targets, whatever their complexity
    held_out: bool = False  # a folder's generator is known to have seen no test patient

    @property
    def size(self) -> int:
        return len(self.arrays.get("labels", ()))


def gather(
    participants: Participants,
    sites: Sequence[str],
    report: ProgressCallback,
    *,
    features: str,
    generator: Arrays,
) -> Pool:
    """Each site gives in proportion to its size. A pool that lacks a class would only mislead, and is empty."""
    study, sizes = participants.study, {site: participants.members[site].image_count for site in sites}
    shares = {
        site: math.ceil(study.synthetic.per_class * size / sum(sizes.values()))
        for site, size in sizes.items()
    }
    request = Generate(study=study, features=features, per_class=shares, arrays=generator)
    given = dict(sorted(_await_samples(participants, request, report).items()))
    arrays = {
        key: np.concatenate([reply.arrays[key] for reply in given.values()]) for key in ("images", "labels")
    }
    return Pool(
        arrays=arrays if len(np.unique(arrays["labels"])) == len(study.classes) else {},
        sites={
            site: Contribution(released=len(r.arrays["labels"]), **dict(r.screening))
            for site, r in given.items()
        },
    )


def _await_samples(
    participants: Participants, request: Generate, report: ProgressCallback
) -> dict[str, Samples]:
    study, waiting = participants.study, list(request.per_class)
    patience = study.federation.generator_deadline
    ends = time.monotonic() + study.federation.approval_deadline
    given: dict[str, Samples] = {}

    def vet(site: str, samples: Samples) -> str | None:
        return None if _well_formed(samples, study, request.per_class[site]) else "sent malformed images."

    while True:
        answers = participants.ask(request, Samples, vet=vet, sites=waiting, deadline=patience + request.wait)
        given |= answers.given
        refused = answers.with_fault(*REFUSALS)
        given |= {site: _nothing(study, participants.members[site].cohort) for site in refused}
        waiting, left = answers.with_fault(Fault.AWAITS_APPROVAL), ends - time.monotonic()
        if not waiting or len(waiting) + len(refused) < len(answers.missed) or (request.wait and left <= 0):
            # The pool serves the whole study, so a site that is away now would lose more than a round.
            answers.require_all("Making the synthetic pool", excused=REFUSALS)
            if request.wait:
                report(Progress(stage="Making the synthetic pool"))
            return given
        report(Progress(stage=AWAITING, waiting_for=tuple(waiting)))
        request = request.model_copy(update={"wait": float(np.clip(left, 0.1, APPROVAL_WAIT_SECONDS))})


def _nothing(study: StudyConfig, cohort: str) -> Samples:
    size, withheld = (
        study.synthetic.generator.image_size,
        dict.fromkeys(range(len(study.classes)), Reason.DECLINED),
    )
    arrays = {"images": np.zeros((0, size, size), np.uint8), "labels": np.zeros(0, np.int64)}
    return Samples(cohort=cohort, screening=Screening(withheld=withheld), arrays=arrays)


def _well_formed(samples: Samples, study: StudyConfig, per_class: int) -> bool:
    if samples.arrays.keys() != {"images", "labels"}:
        return False
    images, labels, size = (
        samples.arrays["images"],
        samples.arrays["labels"],
        study.synthetic.generator.image_size,
    )
    return (
        (images.dtype, labels.dtype, labels.ndim) == (np.uint8, np.int64, 1)
        and images.shape == (len(labels), size, size)
        and len(labels) <= per_class * len(study.classes)
        and bool(np.isin([*labels, *samples.screening.withheld], range(len(study.classes))).all())
    )


def why_withheld(pool: Pool, study: StudyConfig) -> list[str]:
    lines = [
        f"{site} was passed over as the target, because its images are blurred or of low contrast."
        for site in pool.blurred
        if site not in pool.sites
    ]
    for site, share in pool.sites.items():
        for reason in dict.fromkeys(share.withheld.values()):
            names = " or ".join(
                study.classes[label] for label, why in sorted(share.withheld.items()) if why == reason
            )
            lines.append(f"{site} released no synthetic {names} image: {reason.explanation}.")
    return lines
