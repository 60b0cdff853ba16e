"""CCVA-FL's stages: choose the target site, take its screened images as the pool, and have the others translate."""

from fedward.core.harmonisation import Translation
from fedward.core.messages import Complexity, Harmonise, Harmonised, Rate
from fedward.core.packing import Stored
from fedward.core.progress import Progress, Report, StudyStopped
from fedward.server.checkpoints import Checkpoints
from fedward.server.pool import Pool, gather, why_withheld
from fedward.server.roster import Roster


class Ratings(Stored):
    scores: dict[str, float | None]


class Translations(Stored):
    sites: dict[str, Translation]


def target_pool(roster: Roster, checkpoints: Checkpoints, report: Report, *, features: str) -> Pool:
    """From the named site, or else from the one with the lowest complexity score that can release every class."""
    study = roster.study
    scores: dict[str, float | None] = {}
    if study.harmonisation.target:
        candidates = [study.harmonisation.target]
    else:
        report(Progress(stage="Training a generator at each site"))
        scores = checkpoints.once(
            "ratings", Ratings, lambda: _rate(roster, features), key=roster.enrolment.key
        ).scores
        candidates = [
            site for _, site in sorted((score, site) for site, score in scores.items() if score is not None)
        ]
    tried = Pool()
    for site in candidates:
        report(Progress(stage=f"Making the synthetic pool at {site}"))
        pool = gather(roster, [site], report, features=features, generator={})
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


def _rate(roster: Roster, features: str) -> Ratings:
    deadline = roster.study.federation.generator_deadline
    answers = roster.ask(Rate(study=roster.study, features=features), Complexity, deadline=deadline)
    answers.require(len(roster.trainers), "Choosing the target site")
    return Ratings(scores={site: answer.score for site, answer in answers.given.items()})


def harmonise(roster: Roster, request: Harmonise, checkpoints: Checkpoints) -> dict[str, Translation]:
    """Sites are asked again when a study resumes, in case one has lost its translator. Then any may be away."""
    sites, deadline = roster.federation.sites, roster.study.federation.generator_deadline
    answers = roster.ask(request, Harmonised, sites=sites, deadline=deadline)

    def record() -> Translations:
        answers.require(len(sites), "Fitting the translators")
        return Translations(sites={site: answer.translation for site, answer in answers.given.items()})

    return checkpoints.once("translations", Translations, record, key=roster.enrolment.key).sites
