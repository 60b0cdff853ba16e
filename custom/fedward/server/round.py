"""One round of Pan et al., Algorithm 1."""

from collections.abc import Sequence
from dataclasses import replace

from fedward.classifier.features import FeatureSource
from fedward.classifier.network import Classifier, in_stage, presence_from_lead
from fedward.classifier.schedule import in_second_stage, lead_rounds
from fedward.server.aggregate import average
from fedward.server.site_classifiers import SiteClassifiers
from fedward.server.state import RunState, record_round
from fedward.server.synthetic_step import synthetic_step
from fedward.storage.packing import Arrays


def run_round(
    state: RunState, sites: SiteClassifiers, network: Classifier, pools: Sequence[FeatureSource]
) -> RunState:
    """While the lead trains, only its weights travel. In the second stage, only the others come back."""
    study, whole = sites.study, state.weights
    second = in_second_stage(study, state.round)
    if state.round == lead_rounds(study) and study.network.scores_presence:
        whole = presence_from_lead(whole)

    def needed(weights: Arrays) -> Arrays:
        return weights if second else in_stage(weights, second=False)

    whole, step = synthetic_step(
        replace(state, weights=whole),
        study,
        network,
        pools,
        lambda it: sites.validate(needed(it), state.round).given,
    )
    sent = in_stage(whole, second=second)
    parameters = network.trained_parameters & sent.keys()
    updates = sites.train(needed(whole), state.round, parameters)
    weights, moments = average(sent, updates.given.values(), state.moments, study.strategy, parameters)
    updates, whole = updates.without_arrays(), whole | weights  # a copy of the weights for each site
    validation = sites.validate(needed(whole), state.round)

    return record_round(state, study, whole, moments, step, updates, validation)
