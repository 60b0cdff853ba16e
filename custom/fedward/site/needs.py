"""How many answers of each kind a study needs from one site. The request page shows these, and the gate keeps to them."""

from typing import NamedTuple

from fedward.config.study import StudyConfig


class AnswerCounts(NamedTuple):
    needed: int

    @property
    def most(self) -> int:
        """An interruption makes the server ask again for what it has lost."""
        return self.needed and self.needed + max(3, self.needed // 4)


def once(study: StudyConfig, site: str) -> int:
    return 1


def once_if_training(study: StudyConfig, site: str) -> int:
    return int(study.trains_at(site))


def _trainings(study: StudyConfig, site: str) -> int:
    return study.trains_at(site) * (1 + study.harmonisation.trains_twice)


def updates(study: StudyConfig, site: str) -> int:
    return study.rounds * _trainings(study, site)


def validations(study: StudyConfig, site: str) -> int:
    """The server may validate its first weights, and two synthetic steps before each round."""
    synthetic = study.synthetic
    tries = synthetic.source not in ("none", "phantom") and synthetic.amount == "validated"
    first = bool(synthetic.uses_phantoms or study.start_from) * study.trains_at(site)
    return ((3 if tries else 1) * study.rounds + tries) * _trainings(study, site) + first


def generator_updates(study: StudyConfig, site: str) -> int:
    federated = study.synthetic.source == "federated"
    return study.synthetic.generator.rounds * (federated and study.trains_at(site))


def samples(study: StudyConfig, site: str) -> int:
    if study.harmonised:
        return int(study.trains_at(site) and study.harmonisation.target in (None, site))
    return int(study.trains_at(site) and study.synthetic.source in ("sites", "federated"))


def complexity_scores(study: StudyConfig, site: str) -> int:
    return int(study.trains_at(site) and study.harmonised and not study.harmonisation.target)


def translations(study: StudyConfig, site: str) -> int:
    return int(study.harmonised)
