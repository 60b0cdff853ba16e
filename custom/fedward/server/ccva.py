"""CCVA-FL's stages: choose the target site, take its screened images as the pool, and have the others translate."""

from fedward.harmonisation.sharpness import blurred_sites
from fedward.protocol.messages import Complexity, Harmonise, Harmonised, ScoreComplexity, Translation
from fedward.protocol.progress import Progress, ProgressCallback, StudyStopped
from fedward.server.checkpoints import Checkpoints
from fedward.server.participants import Participants
from fedward.server.pool import Pool, gather, why_withheld
from fedward.storage.packing import Stored


class ComplexityScores(Stored):
    scores: dict[str, float | None]
    blurred: tuple[str, ...] = ()

    def ranked(self) -> list[str]:
        """The sites that can be the target, best first. A blurred one is the last resort."""
        ranks = [
            (site in self.blurred, score, site) for site, score in self.scores.items() if score is not None
        ]
        return [site for *_, site in sorted(ranks)]


class Translations(Stored):
    sites: dict[str, Translation]


def target_pool(
    participants: Participants, checkpoints: Checkpoints, report: ProgressCallback, *, features: str
) -> Pool:
    """From the named site, or else from the best-ranked one that can release every class."""
    study = participants.study
    rated = ComplexityScores(scores={})
    if study.harmonisation.target:
        candidates = [study.harmonisation.target]
    else:
        report(Progress(stage="Training a generator at each site"))
        rated = checkpoints.once(
            "ratings",
            ComplexityScores,
            lambda: _score_complexity(participants, features),
            key=participants.enrolment.key,
        )
        candidates = rated.ranked()
    tried = Pool()
    for site in candidates:
        report(Progress(stage=f"Making the synthetic pool at {site}"))
        pool = gather(participants, [site], report, features=features, generator={})
        tried = Pool(
            arrays=pool.arrays,
            sites=tried.sites | pool.sites,
            target=site,
            complexity=rated.scores,
            blurred=rated.blurred,
        )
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
    details = {site: answer.detail for site, answer in answers.given.items() if answer.detail is not None}
    scores = {site: answer.score for site, answer in answers.given.items()}
    return ComplexityScores(scores=scores, blurred=tuple(blurred_sites(details)))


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
