"""The arms of a comparison, each as the studies that make it up."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass

from fedward.config.presets import with_changes
from fedward.config.study import StudyConfig
from fedward.errors import InputError
from fedward.storage.comparison_plan import ARM_TITLES, PHANTOM_YARDSTICKS

HEAVY_FACTOR = 10
_SYNTHETIC_ARMS = ("fedavg", "fedavg+synthetic", "fedprox", "fedprox+synthetic", "heavy-synthetic")


@dataclass(frozen=True)
class Trial:
    """One study of an arm."""

    name: str
    study: StudyConfig
    sites: tuple[str, ...]
    scored: tuple[str, ...]  # the sites whose test figures count for the arm
    centralised: tuple[str, ...] = ()  # the sites whose images train as one


def choose_arms(study: StudyConfig, given: Sequence[str], *, one_machine: bool) -> list[str]:
    asked = [name.strip().lower() for words in given for name in words.split(",") if name.strip()]
    arms = [name.replace("ized", "ised") for name in asked]
    if unknown := [name for name in arms if name not in ARM_TITLES]:
        raise InputError(f"There is no arm '{unknown[0]}'. The arms are: {', '.join(ARM_TITLES)}.")
    if study.synthetic.source != "phantom" and (
        unfit := [name for name in arms if name in PHANTOM_YARDSTICKS]
    ):
        raise InputError(f"The arm '{unfit[0]}' needs synthetic.source=phantom. Leave it out of --arms.")
    if any(name.startswith("centralised") for name in arms) and not one_machine:
        raise InputError("The centralised arm needs all the images on one machine. Leave it out of --arms.")
    usual: Sequence[str] = ("fedavg", "histogram", "harmonised") if study.harmonised else _SYNTHETIC_ARMS
    if study.network.head == "probe":
        usual = ("fedavg",)
        if unfit := [
            name for name in arms if name not in ("alone", "centralised", "fedavg", "leave-one-out")
        ]:
            raise InputError(
                f"The private recipe always starts from phantoms, and has no arm '{unfit[0]}'. Leave it out of --arms."
            )
    return [
        name for name in ARM_TITLES if name in (arms or ["alone", *["centralised"] * one_machine, *usual])
    ]


def own_arm(study: StudyConfig) -> str:
    """The arm that is nearest to the study as it was given."""
    if study.harmonised:
        return "histogram" if study.harmonisation.method == "histogram" else "harmonised"
    if study.network.head == "probe":
        return "fedavg"
    return study.strategy.algorithm + ("+synthetic" if study.synthetic.source != "none" else "")


def trials_of(arm: str, study: StudyConfig, sites: Sequence[str]) -> list[Trial]:
    """Every arm tests on the same split, so a site that only evaluates never uses all its images."""
    synthetic, sites = study.synthetic, tuple(sites)
    trainers = tuple(filter(study.trains_at, sites))
    kind = arm.removesuffix("+synthetic") if arm in PHANTOM_YARDSTICKS else arm
    plain = {
        "strategy.algorithm": "fedprox" if arm.startswith("fedprox") else "fedavg",
        "harmonisation.method": {"histogram": "histogram", "harmonised": "cyclegan"}.get(arm, "none"),
        "harmonisation.target": study.harmonisation.target if arm in ("histogram", "harmonised") else None,
        "evaluation.images": "test",
        "synthetic.source": "phantom" if study.network.head == "probe" or kind != arm else "none",
        "synthetic.folder": None,
    }

    def trial(
        name: str, members: tuple[str, ...], scored: tuple[str, ...], changes: dict[str, object]
    ) -> Trial:
        varied = with_changes(
            study, [f"{key}={json.dumps(value)}" for key, value in (plain | changes).items()]
        )
        # A server knows a study by its name.
        mark = hashlib.sha256(f"{varied.key} {members}".encode()).hexdigest()[:8]
        named = with_changes(varied, [f"name={study.name[:30]}-{arm.replace('+', '-')}-{mark}"])
        return Trial(name, named, members, scored, trainers if kind == "centralised" else ())

    changes: dict[str, object] = {}
    if kind == "alone":
        changes = {"evaluation.only": [], "federation.quorum": "all"}
        return [
            trial(f"{arm}-{s}", (s,), (s,), {**changes, "label_fraction": study.labelled_at(s)})
            for s in trainers
        ]
    if kind == "leave-one-out":
        if len(trainers) < 2:
            raise InputError("The leave-one-out arm needs two sites that train. Leave it out of --arms.")
        guests = list(study.evaluation.only)
        prefix = arm.replace(kind, "without")
        return [trial(f"{prefix}-{s}", sites, (s,), {"evaluation.only": [*guests, s]}) for s in trainers]
    if kind == "centralised":
        fractions = {site: study.labelled_at(site) for site in trainers}
        changes = {"evaluation.only": sites, "label_fraction": fractions, "federation.quorum": "all"}
        if study.training.max_steps:  # it may take as many steps as the sites together
            changes["training.max_steps"] = study.training.max_steps * len(trainers)
    if "synthetic" in kind:
        usual = "phantom" if study.network.head == "mass" and study.has_phantom_classes else "sites"
        source = usual if synthetic.source == "none" else synthetic.source
        changes = {"synthetic.source": source, "synthetic.folder": synthetic.folder}
    if arm == "heavy-synthetic":
        changes |= {
            "synthetic.amount": "fixed",
            "synthetic.step_images": HEAVY_FACTOR * synthetic.step_images,
        }
    return [trial(arm, sites, sites, changes)]
