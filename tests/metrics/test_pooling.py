import numpy as np
import pytest
from scipy.special import expit, logit

from fedward.metrics.predictions import Predictions
from fedward.metrics.summaries import Decision
from fedward.metrics.threshold import decide


def predictions(labels, logits, groups, **more):
    return Predictions(
        np.array(labels), np.column_stack([expit(-np.array(logits)), expit(logits)]), np.array(groups), **more
    )


def test_the_mean_is_of_one_exam_and_side_and_never_dilutes_the_other_breast():
    views = [("a", "left"), ("a", "left"), ("a", "right"), ("b", "left")]
    found = predictions([1, 1, 0, 0], [1.0, 3.0, -4.0, -1.0], [7] * 4, views=views, pooling="mean")

    assert logit(found.per_exam().probabilities[:, 1]) == pytest.approx([2, -1])
    assert (found.per_exam().labels.tolist(), found.per_exam().patients()) == ([1, 0], 1)
    assert logit(found.per_patient().probabilities[:, 1]) == pytest.approx([2])
    assert logit(found.under(Decision()).per_patient().probabilities[:, 1]) == pytest.approx([3])


@pytest.mark.parametrize(
    ("telling_views", "patients", "rule"), [(4, 200, "mean"), (1, 200, "highest"), (4, 8, "highest")]
)
def test_validation_patients_choose_the_rule(telling_views, patients, rule):
    """Four noisy views of each lesion. In the second case, only one of them shows the cancer."""
    groups = np.repeat(np.arange(patients), 4)
    labels, telling = groups % 2, np.arange(len(groups)) % 4 < telling_views
    logits = np.random.default_rng(0).normal(0, 1, len(groups)) + labels * telling * (
        0.9 if telling_views > 1 else 3
    )
    scores = predictions(labels, logits, groups, min_patients=5).calibration_scores()
    assert decide([scores], sensitivity=0.9).pooling == rule
