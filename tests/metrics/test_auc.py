import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from fedward.metrics.auc import auc


def two_classes(scores):
    return np.stack([1 - np.array(scores), np.array(scores)], axis=1)


def test_auc_is_the_share_of_pairs_in_the_right_order():
    assert auc(np.array([0, 0, 1, 1]), two_classes([0.1, 0.4, 0.35, 0.8])) == 0.75


def test_auc_of_one_class_is_undefined():
    labels, probabilities = np.array([1, 1]), two_classes([0.2, 0.9])
    assert auc(labels, probabilities) is None


@given(st.integers(0, 10**6), st.integers(2, 4))
def test_auc_agrees_with_scikit_learn_ties_included(seed, classes):
    random = np.random.default_rng(seed)
    labels, counts = np.arange(30) % classes, random.integers(1, 4, (30, classes))
    probabilities = counts / counts.sum(axis=1, keepdims=True)
    expected = roc_auc_score(
        labels, probabilities[:, 1] if classes == 2 else probabilities, multi_class="ovr"
    )
    assert auc(labels, probabilities) == pytest.approx(expected)
