"""One generator for all sites, trained by federated rounds."""

from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import torch

from fedward.core.imageset import ImageSet
from fedward.core.messages import GeneratorUpdate, TrainGenerator
from fedward.core.packing import Arrays
from fedward.core.progress import Report
from fedward.core.seeds import derive_seed
from fedward.server.checkpoints import Checkpoints
from fedward.server.roster import Roster
from fedward.server.rounds import report_round, run_rounds, train_and_average
from fedward.server.state import RoundRecord, RunState
from fedward.server.vetting import form_problem
from fedward.training.generators import Generator


def federated_generator(roster: Roster, folder: Path, report: Report) -> Arrays:
    study, config = roster.study, roster.study.synthetic.generator
    nothing = ImageSet.synthetic({"images": np.zeros((0, 1, 1), np.uint8), "labels": np.zeros(0, np.int64)})
    seed = derive_seed(study.seed, "federated generator")
    first = Generator(nothing, config, class_count=len(study.classes), seed=seed, device=torch.device("cpu"))

    def play(state: RunState) -> RunState:
        weights, updates = train_and_average(
            roster,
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
        return replace(state, weights=weights, history=(*state.history, record))

    key = roster.enrolment.key
    checkpoints = Checkpoints(folder / "stages" / f"generator-{key[:16]}")
    start = checkpoints.latest(first.weights(), inputs=key)
    for state in chain([start], run_rounds(play, start, checkpoints, total=config.rounds, inputs=key)):
        report_round(report, "Training the generator", state, config.rounds)
    return state.weights
