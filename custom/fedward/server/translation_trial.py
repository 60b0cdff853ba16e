"""A harmonised study trains with its translators and without them, and keeps them only if they validate better.

A site's own checks can show that translation destroys nothing. Whether it helps shows only in the federated model.
"""

import shutil
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from fedward.protocol.faults import Reason
from fedward.protocol.messages import Translation
from fedward.protocol.progress import Progress, ProgressCallback
from fedward.server.checkpoints import Checkpoints
from fedward.server.site_classifiers import SiteClassifiers
from fedward.server.state import RunState, Validation, mean_of

# Two trainings differ by chance too, and a model that needs translators is harder to use.
MIN_AUC_GAIN = 0.01
UNTRANSLATED = "untranslated"
RunRounds = Callable[[SiteClassifiers, Path, ProgressCallback], tuple[RunState, list[str]]]


class KeptTraining(NamedTuple):
    sites: SiteClassifiers  # without a `translator_id` if the model needs no translator
    state: RunState
    notes: list[str]
    translations: dict[str, Translation]


def train_and_choose(
    sites: SiteClassifiers,
    translations: dict[str, Translation],
    run_rounds: RunRounds,
    folder: Path,
    report: ProgressCallback,
) -> KeptTraining:
    """Without translators, it is the very training that the study would have had without harmonisation."""
    rounds = sites.study.rounds
    reasons = [translations[site].reason for site in sites.participants.trainers if site in translations]
    second = folder / "stages" / f"{UNTRANSLATED}-{sites.participants.enrolment.key[:16]}"
    # A study that has rounds and no such folder began under an earlier release, and goes on as it began.
    if sites.study.harmonisation.trains_twice and None in reasons and not Checkpoints(folder).history():
        second.mkdir(parents=True, exist_ok=True)
    if not (rounds and second.is_dir()):
        return KeptTraining(sites, *run_rounds(sites, folder, report), translations)

    plain_sites = replace(sites, translator_id=None)
    dropped = {
        site: one.model_copy(update={"reason": one.reason or Reason.NO_GAIN})
        for site, one in translations.items()
    }
    if Reason.PRIVATE in reasons:
        state, notes = run_rounds(plain_sites, folder, report)
        note = "Translation was not used. To show that it helps, a site would have to spend its privacy budget twice."
        return KeptTraining(plain_sites, state, [*notes, note], dropped)

    def report_both(progress: Progress, *, before: int, way: str) -> None:
        detail = ", ".join(filter(None, [f"{way} translation", progress.detail]))
        report(Progress(stage=progress.stage, done=before + progress.done, total=2 * rounds, detail=detail))

    state, notes = run_rounds(sites, folder, partial(report_both, before=0, way="with"))
    plain_state, plain_notes = run_rounds(
        plain_sites, second, partial(report_both, before=rounds, way="without")
    )
    shutil.copytree(second / "tensorboard", folder / "tensorboard" / UNTRANSLATED, dirs_exist_ok=True)
    helps, note = verdict(*(it.history[it.best_round - 1].validation for it in (state, plain_state)))
    if helps:
        return KeptTraining(sites, state, [*notes, note], translations)
    return KeptTraining(plain_sites, plain_state, [*plain_notes, note], dropped)


def verdict(translated: Mapping[str, Validation], plain: Mapping[str, Validation]) -> tuple[bool, str]:
    """Whether translation helps at the sites that validated both models, and a note that gives the evidence."""
    shared = sorted(translated.keys() & plain.keys())
    auc, plain_auc = (mean_of([scores[site].auc for site in shared]) for scores in (translated, plain))
    if auc is None or plain_auc is None:
        return (
            False,
            "Translation was not kept, since no site gave a validation AUC both with it and without it.",
        )
    loss, plain_loss = (fmean(scores[site].loss for site in shared) for scores in (translated, plain))
    helps = auc - plain_auc >= MIN_AUC_GAIN and loss < plain_loss
    return helps, (
        f"Translation was {'kept' if helps else 'not kept'}. The mean validation AUC is {auc:.3f} with it and "
        f"{plain_auc:.3f} without it, and the loss is {loss:.3f} and {plain_loss:.3f}. "
        f"It must raise the AUC by {MIN_AUC_GAIN} and lower the loss."
    )
