"""One round of Pan et al., Algorithm 1."""

from collections.abc import Sequence

from fedward.classifier.features import FeatureSource
from fedward.classifier.network import Classifier
from fedward.server.aggregate import average
from fedward.server.site_classifiers import SiteClassifiers
from fedward.server.state import RunState, record_round
from fedward.server.synthetic_step import synthetic_step


def run_round(
    state: RunState, sites: SiteClassifiers, network: Classifier, pools: Sequence[FeatureSource]
) -> RunState:
    study, parameters = sites.study, network.trained_parameters

    sent, step = synthetic_step(
        state, study, network, pools, lambda weights: sites.validate(weights, state.round).given
    )
    updates = sites.train(sent, state.round, parameters)
    weights, moments = average(sent, updates.given.values(), state.moments, study.strategy, parameters)
    updates = updates.without_arrays()  # a copy of the weights for each site
    validation = sites.validate(weights, state.round)

    return record_round(state, study, weights, moments, step, updates, validation)
