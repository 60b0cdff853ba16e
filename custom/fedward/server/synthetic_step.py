"""The server's step on synthetic images before each round (Pan et al., arXiv:2506.23334)."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import fmean

from fedward.classifier.features import FeatureSource
from fedward.classifier.network import Classifier, is_head
from fedward.classifier.schedule import in_second_stage, server_rates
from fedward.classifier.second_stage import train_members
from fedward.classifier.train import server_batches, train
from fedward.config.study import StudyConfig
from fedward.protocol.messages import Scores
from fedward.protocol.progress import StudyStopped
from fedward.sampling import derive_seed
from fedward.server.state import RunState, ServerStep, Validation, mean_of
from fedward.server.vetting import weights_problem
from fedward.storage.packing import Arrays

# The least gain in mean validation AUC for which synthetic images are kept.
MIN_GAIN = 0.001
SiteScores = Mapping[str, Scores | Validation]


def synthetic_step(
    state: RunState,
    study: StudyConfig,
    network: Classifier,
    pools: Sequence[FeatureSource],
    validate: Callable[[Arrays], SiteScores],
) -> tuple[Arrays, ServerStep]:
    """The weights to send to the sites, and a record of the step.

    The amount is fixed in the paper, and for phantoms. Otherwise the server tries a quarter of `step_images` and then
    all of them, for as long as more does better on the sites' validation images.
    """
    most, weights = study.synthetic.step_images, state.weights
    if not pools or not most:
        return weights, ServerStep()
    if study.synthetic.amount == "fixed" or not study.synthetic.uses_generator:
        weights, steps = train_on_pool(state, study, network, pools, most)
        return weights, ServerStep(steps=steps, images=most)
    scores: SiteScores = state.history[-1].validation if state.history else validate(weights)
    steps, kept, gain = 0, 0, 0.0
    for count in sorted({min(max(most // 4, 2), most), most}):
        tried, taken = train_on_pool(state, study, network, pools, count)
        found, steps = validate(tried), steps + taken
        if not (more := _improvement(found, scores)):
            break
        weights, scores, kept, gain = tried, found, count, gain + more
    return weights, ServerStep(steps=steps, images=kept, auc_gain=gain)


def train_on_pool(
    state: RunState, study: StudyConfig, network: Classifier, pools: Sequence[FeatureSource], image_count: int
) -> tuple[Arrays, int]:
    """The weights after training on so many pool images, and the number of optimiser steps taken."""
    rates, seed = (
        server_rates(study, state.round, image_count),
        derive_seed(study.seed, "synthetic step", state.round),
    )
    second, config = in_second_stage(study, state.round), study.training
    if not rates or (second and not network.members):
        return state.weights, 0
    network.load(state.weights)
    batches = partial(server_batches, pools, image_count, config)
    if second:
        train_members(network, batches, rates, config, typical=pools[0], seed=seed)
    else:
        train(network, batches(), rates, config, seed=seed)
    stepped = network.weights(trained=True)
    problem = weights_problem(
        stepped, state.weights, parameters=network.trained_parameters, rates=rates, config=study.training
    )
    if problem:
        raise StudyStopped(
            "failed",
            f"The result of the server's synthetic step in round {state.round + 1} {problem}. "
            "Start a new study with a lower synthetic.step_rate.",
        )
    if study.synthetic.uses_phantoms:  # a backbone that has learned on phantoms does worse on real images
        stepped = state.weights | {name: value for name, value in stepped.items() if is_head(name)}
    return stepped, len(rates)


def _improvement(new: SiteScores, old: SiteScores) -> float:
    """The gain in mean AUC on the sites that scored both. 0 if it is too small, or comes with a higher loss."""
    pairs = [(new[site], old[site]) for site in sorted(new.keys() & old.keys())]
    gain = mean_of([a.auc - b.auc for a, b in pairs if a.auc is not None and b.auc is not None]) or 0.0
    return gain if gain >= MIN_GAIN and fmean(a.loss - b.loss for a, b in pairs) <= 0 else 0.0
