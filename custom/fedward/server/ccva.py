"""CCVA-FL's stages: choose the target site, take its screened images as the pool, and have the others translate."""

from fedward.protocol.messages import Complexity, Harmonise, Harmonised, ScoreComplexity, Translation
from fedward.protocol.progress import Progress, ProgressCallback, StudyStopped
from fedward.server.checkpoints import Checkpoints
from fedward.server.participants import Participants
from fedward.server.pool import Pool, gather, why_withheld
from fedward.storage.packing import Stored


class ComplexityScores(Stored):
    scores: dict[str, float | None]


class Translations(Stored):
    sites: dict[str, Translation]


def target_pool(
    participants: Participants, checkpoints: Checkpoints, report: ProgressCallback, *, features: str
) -> Pool:
    """From the named site, or else from the one with the lowest complexity score that can release every class."""
    study = participants.study
    scores: dict[str, float | None] = {}
    if study.harmonisation.target:
        candidates = [study.harmonisation.target]
    else:
        report(Progress(stage="Training a generator at each site"))
        scores = checkpoints.once(
            "ratings",
            ComplexityScores,
            lambda: _score_complexity(participants, features),
            key=participants.enrolment.key,
        ).scores
        candidates = [
            site for _, site in sorted((score, site) for site, score in scores.items() if score is not None)
        ]
    tried = Pool()
    for site in candidates:
        report(Progress(stage=f"Making the synthetic pool at {site}"))
        pool = gather(participants, [site], report, features=features, generator={})
        tried = Pool(arrays=pool.arrays, sites=tried.sites | pool.sites, target=site, complexity=scores)
        if pool.size:
            return tried
    reasons = why_withheld(tried, study) or [
        "Each has a privacy budget, too few patients, or releases no images."
    ]
    raise StudyStopped(
        "failed",
        "\n  ".join(["No site can supply the pool for harmonisation:", *reasons])
        + "\nTrain the generators for longer, or start a new study with harmonisation.method=none.",
    )


def _score_complexity(participants: Participants, features: str) -> ComplexityScores:
    deadline = participants.study.federation.generator_deadline
    answers = participants.ask(
        ScoreComplexity(study=participants.study, features=features), Complexity, deadline=deadline
    )
    answers.require_all("Choosing the target site")
    return ComplexityScores(scores={site: answer.score for site, answer in answers.given.items()})


def harmonise(
    participants: Participants, request: Harmonise, checkpoints: Checkpoints
) -> dict[str, Translation]:
    """Sites are asked again when a study resumes, in case one has lost its translator. Then any may be away."""
    sites, deadline = participants.sites, participants.study.federation.generator_deadline
    answers = participants.ask(request, Harmonised, sites=sites, deadline=deadline)

    def record() -> Translations:
        answers.require_all("Fitting the translators")
        return Translations(sites={site: answer.translation for site, answer in answers.given.items()})

    return checkpoints.once("translations", Translations, record, key=participants.enrolment.key).sites
