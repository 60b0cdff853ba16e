"""The page on which an officer reads what a study asks for. All of it but the purpose is worked out at the site."""

import shlex
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from datetime import UTC, datetime
from typing import Any

from fedward.config.site_policy import PICTURE_KINDS, ReleaseKind
from fedward.config.study import StudyConfig
from fedward.intake.cohort.splits import SPLITS
from fedward.intake.reasons import NORMAL
from fedward.intake.site_data import SiteData
from fedward.protocol.messages import StudyPlan
from fedward.site import budget, consent, ledger, proposals
from fedward.site.handlers import HANDLERS, Handler
from fedward.site.proposals import Proposal
from fedward.site.site_study import SiteStudy
from fedward.storage.pages import write_page


def propose(
    site: SiteStudy, plan: StudyPlan | None, open_data: Callable[[StudyConfig], SiteData]
) -> Proposal:
    """Ask for consent to the site's study, and with it to the other runs that `plan` has for this site."""
    own = {run.study.key: run.study for run in (plan.runs if plan else ()) if site.name in run.sites}
    studies = list((own if site.study.key in own else {site.study.key: site.study}).values())
    cohorts = {key: open_data(study) for key, study in {_cohort_key(it): it for it in studies}.items()}
    data = [cohorts[_cohort_key(it)] for it in studies]
    leaving = _leaving(site, studies)
    proposal = Proposal(
        name=plan.name if plan and len(studies) > 1 else site.study.name,
        site=site.name,
        submitter=site.submitter,
        asked=datetime.now(UTC),
        studies=tuple(studies),
        marks=tuple(site.mark_of(study, cohort) for study, cohort in zip(studies, data, strict=True)),
        releases=tuple(sorted({kind for handler in leaving for kind in _released(site, handler, studies)})),
        days=site.config.release.approval_days,
    )
    account = ledger.read(site.folder)
    write_page(
        proposals.page_of(site.folder, proposal),
        "fedward.site",
        "request.html.j2",
        proposal=proposal,
        study=studies[0],
        site_dir=shlex.quote(str(site.folder)),
        reference_standard=site.config.reference_standard,
        policy=site.config.release,
        others=sorted({name for run in (plan.runs if plan else ()) for name in run.sites} - {site.name}),
        cohort=_cohort(data[0], studies[0]),
        several_splits=len({(it.classes, it.split) for it in studies}) > 1,
        normal_scans=max(sum(map(it.normal_count, SPLITS)) for it in cohorts.values()),
        trains=any(study.trains_at(site.name) for study in studies),
        leaving=[
            (it, *counts, _released(site, it, studies) != it.releases) for it, counts in leaving.items()
        ],
        cost=_cost(site, studies, data, account),
        changes=_changes(site, proposal, account),
    )
    proposals.keep(site.folder, proposal)  # last, so that a request that is listed has its page
    return proposal


def _cohort_key(study: StudyConfig) -> Hashable:
    return study.classes, study.split, study.network.scores_presence, study.start_from


def _leaving(site: SiteStudy, studies: Sequence[StudyConfig]) -> dict[Handler, tuple[int, int]]:
    """How many answers of each kind the studies need, and the most that they can get."""
    needed: Counter[Handler] = Counter()
    most: Counter[Handler] = Counter()
    for handler in HANDLERS.values():
        for study in studies:
            if (counts := handler.counts(study, site.name)) and counts.needed:
                needed[handler] += counts.needed
                most[handler] += counts.most
    return {handler: (count, most[handler]) for handler, count in needed.items()}


def _released(site: SiteStudy, handler: Handler, studies: Sequence[StudyConfig]) -> tuple[ReleaseKind, ...]:
    private = all(budget.allowance(study, site.config.privacy) for study in studies)
    barred = PICTURE_KINDS if private else frozenset()
    return tuple(k for k in handler.releases if k in site.config.release.allow and k not in barred)


def _cohort(data: SiteData, study: StudyConfig) -> dict[str, Any]:
    everyone = data.all_for_testing()
    declared = [name for name in study.evaluation.subgroups if everyone.mapped_subgroup("test", name)]
    normal = int(any(map(data.normal_count, SPLITS)))
    return {
        "splits": {
            split: (
                data.patients_with_normals(split),
                data.counts(split) + [data.normal_count(split)] * normal,
            )
            for split in SPLITS
        },
        "classes": [*study.classes, *[NORMAL] * normal],
        "patient_ids": data.has_patient_ids,
        "label_source": data.label_source,
        "subgroups": list(dict.fromkeys([*declared, *everyone.subgroups("test")])),
        "unmapped": [name for name in study.evaluation.subgroups if name not in declared],
        "birads": study.is_benign_or_malignant and any(everyone.birads("test")),
    }


def _cost(
    site: SiteStudy, studies: Sequence[StudyConfig], data: Sequence[SiteData], account: ledger.Ledger
) -> dict[str, Any]:
    """The ε of the dearest run, of all of them, and of the site before and after."""
    whole = site.config.privacy
    training = [
        (it, cohort)
        for it, cohort in zip(studies, data, strict=True)
        if it.trains_at(site.name) and it.rounds
    ]
    private = [(it, cohort, grant) for it, cohort in training if (grant := budget.allowance(it, whole))]
    cost: dict[str, Any] = {"budget": whole, "private": len(private), "plain": len(training) - len(private)}
    if not private:
        return cost
    from fedward.classifier.accounting import epsilon_of

    spends, delta = [], private[0][2].delta
    for study, cohort, grant in private:
        labelled = cohort.with_labels(study.labelled_at(site.name), seed=study.split.seed)
        spends += budget.planned_spends(study, grant, sum(labelled.counts("train")))
    return cost | {
        "each": max(grant.epsilon for *_, grant in private),
        "delta": delta,
        "before": epsilon_of(account.spends, delta) if account.spends else 0.0,
        "after": epsilon_of([*account.spends, *spends], delta),
    }


def _changes(site: SiteStudy, proposal: Proposal, account: ledger.Ledger) -> list[str]:
    """How it differs from the last request of the same name that was approved."""
    for earlier in reversed(proposals.proposals(site.folder)):
        approved = consent.state_of(earlier.decision(account)) in ("approved", "expired")
        if approved and earlier.name == proposal.name and earlier.id != proposal.id:
            changes = proposal.studies[0].differences(earlier.studies[0])
            if earlier.submitter != proposal.submitter:
                changes.append(f"the submitter was {earlier.submitter}")
            if len(earlier.studies) != len(proposal.studies):
                changes.append(f"the number of runs was {len(earlier.studies)}")
            return changes or ["this hospital's cohort, policy or budget has changed"]
    return []
