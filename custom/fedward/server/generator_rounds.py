"""One generator for all sites, trained by federated rounds."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from fedward.images import ImageSet
from fedward.protocol.messages import GeneratorUpdate, TrainGenerator
from fedward.protocol.progress import ProgressCallback
from fedward.sampling import derive_seed
from fedward.server.aggregate import aggregate
from fedward.server.checkpoints import Checkpoints
from fedward.server.participants import Participants
from fedward.server.state import RoundRecord, RunState
from fedward.server.vetting import form_problem
from fedward.storage.packing import Arrays
from fedward.synthetic.generators import ImageGenerator


def federated_generator(participants: Participants, folder: Path, report: ProgressCallback) -> Arrays:
    study, config = participants.study, participants.study.synthetic.generator
    nothing = ImageSet.unlabelled(np.zeros((0, 1, 1), np.uint8))
    seed = derive_seed(study.seed, "federated generator")
    first = ImageGenerator(
        nothing, config, class_count=len(study.classes), seed=seed, device=torch.device("cpu")
    )

    def run_round(state: RunState) -> RunState:
        updates = participants.ask_to_train(
            TrainGenerator(study=study, round=state.round, arrays=state.weights),
            GeneratorUpdate,
            lambda trained, image_count: form_problem(trained, state.weights),
            deadline=study.federation.generator_deadline,
        )
        record = RoundRecord(
            round=state.round + 1,
            trained=dict.fromkeys(updates.given),
            validation={},
            missed_training=updates.missed,
            missed_validation={},
        )
        weights = aggregate(list(updates.given.values()), study.strategy)
        return replace(state, weights=weights, history=(*state.history, record))

    key = participants.enrolment.key
    checkpoints = Checkpoints(folder / "stages" / f"generator-{key[:16]}")
    for state in checkpoints.run_rounds(run_round, first.weights(), total=config.rounds, inputs=key):
        report(state.progress("Training the generator", config.rounds))
    return state.weights
