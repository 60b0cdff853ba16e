"""Whether a finished model betrays who trained it: the loss test of Yeom et al. (arXiv:1709.01604), run at the site.

An attacker who holds a patient's images and diagnosis guesses that they trained the model if it is sure of them.
"""

import numpy as np

from fedward.metrics.auc import auc
from fedward.metrics.intervals import auc_interval
from fedward.metrics.predictions import Predictions
from fedward.site.ledger import MembershipTest

FEWEST_PATIENTS = 5
# Below this AUC, the test is right about fewer than six pairs of patients in ten.
SLIGHT = 0.6


def membership_test(trained: Predictions, others: Predictions) -> MembershipTest:
    """`others` are patients of the same hospital who neither trained nor tuned the model."""
    from scipy.stats import rankdata  # slow to import, and `site ledger` never needs it

    counts = {"trained": trained.patients(), "others": others.patients()}
    if min(counts.values()) < FEWEST_PATIENTS:
        return MembershipTest(auc=None, interval=None, **counts)
    labels, groups = (
        np.concatenate([getattr(it, name) for it in (trained, others)]) for name in ("labels", "groups")
    )
    sureness = np.concatenate([trained.probabilities, others.probabilities])[np.arange(len(labels)), labels]
    # Ranked within its class, so that a class which the model finds easy does not pass for membership.
    for label in np.unique(labels):
        sureness[labels == label] = (rankdata(sureness[labels == label]) - 0.5) / np.sum(labels == label)
    patients, patient = np.unique(groups, return_inverse=True)
    scores = np.bincount(patient, sureness) / np.bincount(patient)
    is_member, both = (
        np.isin(patients, trained.groups).astype(np.int64),
        np.stack([1 - scores, scores], axis=1),
    )
    return MembershipTest(
        auc=auc(is_member, both), interval=auc_interval(is_member, both, patients), **counts
    )


def in_words(test: MembershipTest) -> str:
    if test.auc is None or test.interval is None:
        return f"There are too few patients for the test: {test.trained} trained the model, and {test.others} did not."
    low, high = test.interval
    if low <= 0.5:
        verdict = "The test found no sign that the model reveals who trained it."
        if high >= SLIGHT:
            verdict += " With so few patients, it could have missed a moderate leak."
    else:
        verdict = f"The model {'slightly' if test.auc < SLIGHT else 'clearly'} reveals who trained it."
    return (
        f"{verdict} Given one of the {test.trained} patients who trained it and one of {test.others} who did not, "
        f"the test picks the first {test.auc:.0%} of the time (95% interval {low:.0%} to {high:.0%}). Chance is 50%."
    )
