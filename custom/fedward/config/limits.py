"""The largest study that a server runs and a site takes part in."""

from operator import attrgetter

from fedward.config.study import StudyConfig

MAX_MESSAGE_BYTES = 2_000_000_000
MAX_CLASSES = 100
# They are not the config's own bounds, so that a model from a study beyond them still opens.
MOST = {
    "rounds": 10_000,
    "training.epochs": 1000,
    "training.batch_size": 4096,
    "training.views": 100,
    "synthetic.step_images": 1_000_000,
    "synthetic.generator.epochs": 100_000,
    "synthetic.generator.batch_size": 4096,
    "synthetic.generator.rounds": 10_000,
    "harmonisation.translator.epochs": 100_000,
    "harmonisation.translator.batch_size": 4096,
}


def limit_problems(study: StudyConfig) -> list[str]:
    if study.evaluation.model:  # its keys describe a training that is over
        return []
    problems = [
        f"{key}: the limit is {most:,}." for key, most in MOST.items() if attrgetter(key)(study) > most
    ]
    if len(study.classes) > MAX_CLASSES:
        problems.append(f"classes: the limit is {MAX_CLASSES}.")
    synthetic, generator = study.synthetic, study.synthetic.generator
    if synthetic.per_class * len(study.classes) * generator.image_size**2 > MAX_MESSAGE_BYTES:
        problems.append(f"synthetic.per_class: {too_large('the pool')}")
    # A block has 18 · width² weights. They travel beside their running average, at four bytes each.
    dit_bytes = 18 * generator.dit.width**2 * generator.dit.depth * 2 * 4
    if synthetic.source == "federated" and generator.kind == "dit" and dit_bytes > MAX_MESSAGE_BYTES:
        problems.append(f"synthetic.generator.dit: {too_large('a federated DiT of this width and depth')}")
    return problems


def too_large(what: str) -> str:
    return f"{what} is past the limit of {MAX_MESSAGE_BYTES:,} bytes for one message. Make it smaller."
