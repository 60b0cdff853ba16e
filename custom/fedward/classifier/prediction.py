"""What a model says about a set of images: quickly, for choosing between rounds, or exactly as it is delivered."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fedward.classifier.devices import full_float32
from fedward.classifier.features import FeatureSource
from fedward.classifier.guidance import guided
from fedward.classifier.network import Classifier, calibrated
from fedward.metrics.summaries import Decision


class Findings(NamedTuple):
    probabilities: NDArray[np.float64]  # (N, K)
    embeddings: NDArray[np.float32]  # (N, D)
    patch_logits: NDArray[np.float32]  # (N, side, side): the lead's lesion is where they are above 0
    # (N,): the log-odds that there is any lesion, if the model scores that
    presence: NDArray[np.float32] | None


@torch.no_grad()
def predict(model: Classifier, examples: FeatureSource, *, members: bool = False) -> NDArray[np.float64]:
    """Class probabilities (N, K) of the lead, or of the whole ensemble, without the mirror images."""
    model.eval()
    lead = torch.cat([model.classify(features)[0] for features in examples.for_validation()])
    others = _member_logits(model, examples, bf16=True) if members else []
    return calibrated(lead[None], others, Decision()).cpu().numpy()


@torch.no_grad()
@full_float32()
def examine(
    model: Classifier, examples: FeatureSource, decision: Decision, *, members: bool = True
) -> Findings:
    """As the finished model would. Without the `members` it is quicker, but its probabilities are the lead's alone."""
    model.eval()
    readings, embeddings, presence = [], [], []
    for rows in examples.batches():
        features, embedded = examples.with_embedding(rows)
        views = [examples.features(rows, mirrored=True) if mirrored else features for mirrored in model.views]
        readings.append(model.read(views))
        embeddings.append(embedded)
        if (found := model.lesion_presence(views)) is not None:
            presence.append(found)
    others = _member_logits(model, examples, bf16=False) if members else []
    return Findings(
        calibrated(torch.cat([it.logits for it in readings], dim=1), others, decision).cpu().numpy(),
        torch.cat(embeddings).cpu().numpy(),
        torch.cat([it.patch_logits[:, 0] for it in readings]).cpu().numpy(),
        torch.cat(presence).cpu().numpy() if presence else None,
    )


def _member_logits(model: Classifier, examples: FeatureSource, *, bf16: bool) -> list[Tensor]:
    """(N, K) for each member. One that has not trained yet says 0, whatever it sees."""
    found = []
    for member in model.ensemble:
        if any(parameter.any() for parameter in member.head.parameters()):
            images = guided(model, examples)
            vectors = torch.cat([images.vectors(member, rows, bf16=bf16) for rows in examples.batches()])
        else:
            vectors = model.mean.new_zeros(len(examples), member.head.classify.in_features)
        found.append(member.head(vectors))
    return found
