"""The private recipe: logistic regression on one short vector for each image.

All that is fitted to phantoms costs no privacy: the lesion finder, the projection and the first weights. Patients
reach the model only through sums over all of them, one in each round. Round one sums their vectors, to find the mean.
Each later round sums their gradients.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from fedward.classifier.heads import ProbeHead
from fedward.images import ImageSet
from fedward.storage.packing import Arrays

SUM = "sum"  # the one array of a site's answer
# Whitening stops at the variance of this component, or the faintest would be blown up with their noise.
FLOOR_COMPONENT = 64
# The phantoms' components have a length of about 1 together. These scale the other columns beside them.
SCORE_SCALE, BIAS_SCALE, COUNT_SCALE = 0.2, 0.3, 0.5
FIRST_SLOPE = 1.2  # log odds for one standard deviation of the phantom classifier's score
CENTRING_CLIP = 1.3
# The rate lets each step's noise move a weight by this much. With little noise, MAX_RATE keeps the steps stable.
NOISE_STEP, MAX_RATE = 0.25, 30.0


def fit_to_phantoms(vectors: Tensor, classifier: Tensor) -> Arrays:
    """A probe's own weights, from the phantoms' vectors (N, D) and the weights (D,) of their classifier."""
    origin = vectors.mean(dim=0)
    centred = vectors - origin
    variances, axes = (part.flip(-1) for part in torch.linalg.eigh(centred.T.double().cov()))
    kept = min(ProbeHead.COMPONENTS, len(variances))
    floor = variances[min(FLOOR_COMPONENT, kept - 1, len(vectors) // 2)].clamp(min=1e-8)
    whitened = (axes[:, :kept] / (variances[:kept].relu() + floor).sqrt()).float()
    whitened = functional.pad(
        whitened / (centred @ whitened).norm(dim=1).mean(), (0, ProbeHead.COMPONENTS - kept)
    )
    score = SCORE_SCALE * classifier / (centred @ classifier).std()
    slopes = functional.pad(torch.tensor([[FIRST_SLOPE / SCORE_SCALE]]), (ProbeHead.COMPONENTS, 0))
    own = {
        "origin": origin,
        "projection": torch.cat([whitened, score[:, None]], dim=1),
        "centre": torch.zeros(ProbeHead.COMPONENTS + 1),
        "classify.weight": slopes,
        "classify.bias": torch.zeros(1),
    }
    return {f"head.{name}": value.contiguous().numpy() for name, value in own.items()}


@torch.no_grad()
def patient_rows(
    head: ProbeHead, vectors: NDArray[np.float32], images: ImageSet, *, centring: bool
) -> Tensor:
    """(patients, D + 1): what each patient adds to the round's sum, as the mean over their images."""
    rows = torch.from_numpy(vectors)
    if centring:
        rows = functional.pad(rows, (0, 1), value=COUNT_SCALE)
    else:
        rows = rows.to(head.centre.device) - head.centre
        errors = head.classify(rows).sigmoid().cpu() - torch.from_numpy(images.labels)[:, None]
        rows = errors * functional.pad(rows.cpu(), (0, 1), value=BIAS_SCALE)
    _, patients, counts = torch.from_numpy(images.groups).unique(return_inverse=True, return_counts=True)
    return torch.zeros(len(counts), rows.shape[1]).index_add_(0, patients, rows) / counts[:, None]


def centred(weights: Arrays, mean: NDArray[np.float32]) -> Arrays:
    """After round one. The last column counted the patients, and noise may have made that count tiny."""
    centre = mean[:-1] * COUNT_SCALE / max(float(mean[-1]), 0.05)
    return weights | {"head.centre": centre.astype(np.float32)}


def descended(weights: Arrays, gradient: NDArray[np.float32], *, noise: float, left: float) -> Arrays:
    """After a later round, given its gradient's standard deviation, and the share of the rounds that is `left`.

    The rate falls to nothing, which evens out the noise as averaging the last steps would.
    """
    step = (left * NOISE_STEP / max(noise, NOISE_STEP / MAX_RATE) * gradient).astype(np.float32)
    return weights | {
        "head.classify.weight": weights["head.classify.weight"] - step[:-1],
        "head.classify.bias": weights["head.classify.bias"] - np.float32(BIAS_SCALE) * step[-1:],
    }
