"""How many steps a round has, and at which learning rates. Sites follow it; the server checks against it."""

import math

from fedward.config.study import StudyConfig

# However few its images, a site makes no more than so many times `training.epochs`. It would learn them by heart.
MAX_EPOCH_FACTOR = 3
# A few images would undo more than they add to what phantoms have taught. So passes then grow with the images.
IMAGES_FOR_ALL_EPOCHS = 32


def lead_rounds(study: StudyConfig) -> int:
    """In these first rounds the lead network trains. In the second stage it is fixed, and all that builds on it trains."""
    return study.rounds - round(study.training.second_stage * study.rounds) * study.network.has_second_stage


def in_second_stage(study: StudyConfig, round_index: int) -> bool:
    return round_index >= lead_rounds(study)


def rate_factor(study: StudyConfig, position: float) -> float:
    """The share of the full learning rate at `position`, counted in rounds from 0. Each stage starts afresh."""
    training, length = study.training, lead_rounds(study)
    if position >= length and length < study.rounds:
        position, length = position - length, study.rounds - length
    if training.schedule == "step":
        return 0.1 ** (int(position) // training.decay_every)
    return cosine_factor(position / length, training.warmup)


def cosine_factor(done: float, warmup: float) -> float:
    """Both are shares of the whole training."""
    return done / warmup if done < warmup else 0.5 * (1 + math.cos(math.pi * (done - warmup) / (1 - warmup)))


def first_candidate(study: StudyConfig) -> int:
    """The first round, from 1, that may become the model. On a small validation set, earlier ones win by luck."""
    last_stage = study.rounds - lead_rounds(study) or study.rounds
    return study.rounds + 1 - max(1, min(round(study.training.choose_from_last * study.rounds), last_stage))


def batch_sizes(image_count: int, batch_size: int) -> list[int]:
    """Full batches, then the rest. A lone last image joins the batch before it, for BatchNorm's sake."""
    full, rest = divmod(image_count, batch_size)
    sizes = [batch_size] * full
    if rest == 1 and sizes:
        sizes[-1] += 1
    elif rest:
        sizes.append(rest)
    return sizes


def mixed_in(study: StudyConfig, image_count: int) -> int:
    """How many pool images join a site's epoch, to make up `site_share` of it."""
    share = study.synthetic.site_share if study.synthetic.uses_generator else 0
    return round(image_count * share / (1 - share))


def site_epochs(study: StudyConfig, image_count: int) -> int:
    """A small site makes more passes, so that a large one does not outweigh it in steps as well as in the average."""
    training = study.training
    wanted = math.ceil(training.min_steps / _epoch_steps(study, image_count))
    epochs = min(max(wanted, training.epochs), MAX_EPOCH_FACTOR * training.epochs)
    if study.synthetic.uses_phantoms:
        return max(1, min(epochs, training.epochs * image_count // IMAGES_FOR_ALL_EPOCHS))
    return epochs


def _epoch_steps(study: StudyConfig, image_count: int) -> int:
    return len(batch_sizes(image_count + mixed_in(study, image_count), study.training.batch_size))


def site_rates(study: StudyConfig, round_index: int, image_count: int) -> list[float]:
    """The learning rate of each step of a site's round."""
    steps = _epoch_steps(study, image_count) * site_epochs(study, image_count)
    steps = min(steps, study.training.max_steps or steps)
    return _rates(study, round_index, steps, study.training.learning_rate)


def server_rates(study: StudyConfig, round_index: int, image_count: int) -> list[float]:
    """The learning rate of each step of the server's synthetic training."""
    steps = len(batch_sizes(image_count, study.training.batch_size))
    return _rates(study, round_index, steps, study.synthetic.step_rate)


def _rates(study: StudyConfig, round_index: int, steps: int, full_rate: float) -> list[float]:
    return [full_rate * rate_factor(study, round_index + (step + 0.5) / steps) for step in range(steps)]
