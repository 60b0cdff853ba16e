"""One round of the private recipe: a noisy sum from each site, and one step at the server."""

import math

import numpy as np

from fedward.classifier import probe
from fedward.protocol.messages import Update
from fedward.server.aggregate import aggregate
from fedward.server.site_classifiers import SiteClassifiers
from fedward.server.state import RunState, ServerStep, record_round

# In standard deviations. Honest noise is longer than this less than once in a billion answers.
NOISE_REACH = 7.0


def run_probe_round(state: RunState, sites: SiteClassifiers) -> RunState:
    study, updates = sites.study, sites.train(state.weights, state.round, ())
    given = [_within_reach(update) for update in updates.given.values()]
    mean = aggregate(given, study.strategy)[probe.SUM]
    if state.round:
        noise = math.hypot(*map(_noise_of, given)) / sum(update.image_count for update in given)
        weights = probe.descended(
            state.weights, mean, noise=noise, left=(study.rounds - state.round) / (study.rounds - 1)
        )
    else:
        weights = probe.centred(state.weights, mean)
    validation = sites.validate(weights, state.round)
    return record_round(state, study, weights, {}, ServerStep(), updates.without_arrays(), validation)


def _noise_of(update: Update) -> float:
    return update.spend.noise if update.spend else 0.0


def _within_reach(update: Update) -> Update:
    """The sum for each image, cut to the length that clipping and the site's noise allow."""
    total = update.arrays[probe.SUM].astype(np.float64)
    reach = update.image_count + _noise_of(update) * (math.sqrt(len(total)) + NOISE_REACH)
    total *= reach / max(reach, float(np.linalg.norm(total)))
    return update.model_copy(update={"arrays": {probe.SUM: (total / update.image_count).astype(np.float32)}})
