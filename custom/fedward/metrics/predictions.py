"""One set of predictions, and the metrics about it that stand on enough patients."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from fedward.metrics import predictions
from fedward.metrics.auc import Labels, Statistic, auc, weighted_auc
from fedward.metrics.bins import binned, log_odds
from fedward.metrics.intervals import Estimate, auc_interval, effective_size, share_estimate
from fedward.metrics.lesions import is_dismissed, without_verdict
from fedward.metrics.pooling import numbered, pool
from fedward.metrics.summaries import RESAMPLES, Bin, CalibrationScores, Decision, Metrics, Pooling


def resample(statistics: Sequence[Statistic], groups: Labels, *, seed: int) -> NDArray[np.float64]:
    """Each statistic (S, 1000) over draws of whole groups, all of which must be defined on the full set.

    The draws depend on the labels, groups and seed alone, so they show how two models' errors go together.
    """
    names, group_of = np.unique(groups, return_inverse=True)
    random, count = np.random.default_rng(seed), len(names)
    rows: list[list[float | None]] = []
    while len(rows) < RESAMPLES:
        weights = np.bincount(random.integers(count, size=count), minlength=count)[group_of].astype(float)
        if None not in (row := [statistic(weights) for statistic in statistics]):
            rows.append(row)
    return np.array(rows, float).T


def predicted(probabilities: NDArray[np.float64], threshold: float) -> Labels:
    if probabilities.shape[1] == 2:
        return (probabilities[:, 1] >= threshold).astype(np.int64)
    return probabilities.argmax(axis=1)


@dataclass(frozen=True)
class Predictions:
    labels: Labels
    probabilities: NDArray[np.float64]  # (N, K)
    groups: Labels
    min_patients: int = 1
    threshold: float = 0.5
    seed: int = 0
    pooling: Pooling = "highest"
    views: Sequence[tuple[str, str]] = ()  # each image's exam and side, if they are needed
    dismissed: Sequence[bool] = ()  # whether the model finds no lesion in each, if it can say so

    def select(self, which: NDArray[np.bool_]) -> Predictions:
        return replace(
            self,
            labels=self.labels[which],
            probabilities=self.probabilities[which],
            groups=self.groups[which],
            views=list(itertools.compress(self.views, which)),
            dismissed=list(itertools.compress(self.dismissed, which)),
        )

    def under(self, decision: Decision, presence: NDArray[np.float32] | None = None) -> Predictions:
        """Uncalibrated predictions of two classes, as a model with this decision gives them."""
        positive = expit(decision.slope * log_odds(self.probabilities[:, 1]) + decision.intercept)
        calibrated = np.column_stack([1 - positive, positive])
        own = replace(self, probabilities=calibrated, threshold=decision.threshold, pooling=decision.pooling)
        return own.dismissing(is_dismissed(presence, decision, len(positive)))

    def dismissing(self, dismissed: NDArray[np.bool_]) -> Predictions:
        probabilities = without_verdict(self.probabilities, dismissed, self.threshold)
        return replace(self, probabilities=probabilities, dismissed=dismissed.tolist())

    def per_patient(self) -> Predictions:
        return self._per_case(np.unique(self.groups, return_inverse=True)[1])

    def per_exam(self) -> Predictions:
        """`groups` are still the patients."""
        return self._per_case(numbered(zip(self.groups, (exam for exam, _ in self.views), strict=True)))

    @property
    def _lesions(self) -> Labels:
        return numbered(zip(self.groups, self.views or [("", "")] * len(self.groups), strict=True))

    def _per_case(self, cases: Labels) -> Predictions:
        """A case has the last class that any of its images has."""
        labels, groups = np.zeros((2, cases.max() + 1), np.int64)
        np.maximum.at(labels, cases, self.labels)
        groups[cases] = self.groups
        probabilities = pool(self.probabilities, cases, self._lesions, self.pooling, self.dismissed)
        return replace(
            self, labels=labels, probabilities=probabilities, groups=groups, views=(), dismissed=()
        )

    def patients(self, which: NDArray[np.bool_] | slice = slice(None)) -> int:
        return len(np.unique(self.groups[which]))

    def widened(self, rest: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Images to leave out of a figure. The whole less that figure gives theirs, so they must not be few.

        Patients drawn in secret join them until each class has enough.
        """
        random, wider = np.random.default_rng(self.seed), rest.copy()
        for label in np.unique(self.labels) if rest.any() else ():
            own = self.labels == label
            for patient in random.permutation(np.unique(self.groups[own])):
                if self.patients(own & wider) >= self.min_patients:
                    break
                wider |= own & (self.groups == patient)
        return wider

    @cached_property
    def _smallest_class(self) -> int:
        return min(self.patients(self.labels == label) for label in np.unique(self.labels))

    @property
    def auc(self) -> float | None:
        """With one patient in a class, it would be that patient's rank."""
        return (
            auc(self.labels, self.probabilities)
            if self._smallest_class >= min(self.min_patients, 2)
            else None
        )

    @property
    def loss(self) -> float:
        return float(
            -np.log(self.probabilities[np.arange(len(self.labels)), self.labels].clip(min=1e-12)).mean()
        )

    @property
    def likeliest_is_right(self) -> NDArray[np.bool_]:
        return self.probabilities.argmax(axis=1) == self.labels

    @cached_property
    def resamples(self) -> dict[str, NDArray[np.float64]]:
        if self.auc is None:
            return {}
        right = self.likeliest_is_right
        statistics = [
            weighted_auc(self.labels, self.probabilities),
            lambda weights: weights @ right / weights.sum(),
        ]
        return dict(
            zip(
                ("auc", "accuracy"),
                predictions.resample(statistics, self.groups, seed=self.seed),
                strict=True,
            )
        )

    def class_bins(self, label: int, *, min_cell: int = 1) -> tuple[Bin, ...]:
        own, fewest = self.labels == label, max(min_cell, self.min_patients)
        if self.probabilities.shape[1] != 2:
            return ()
        return tuple(
            binned(label, log_odds(self.probabilities[own, 1]), self.groups[own], min_patients=fewest)
        )

    def bins(self, *, min_cell: int) -> tuple[Bin, ...]:
        """Of both classes, or of neither if one has too few patients."""
        negatives, positives = (self.class_bins(label, min_cell=min_cell) for label in (0, 1))
        return negatives + positives if negatives and positives else ()

    def calibration_scores(self) -> CalibrationScores:
        negatives, positives = (self.class_bins(label) for label in (0, 1))
        own, cases = self.labels == 1, 0.0
        if positives:  # rounded, because it depends on the scores
            cases = round(
                min(effective_size(self.probabilities[own, 1], self.groups[own]), self.patients(own))
            )
        return CalibrationScores(bins=negatives + positives, cases=cases, pooled=self._bins_by_pooling())

    def _bins_by_pooling(self) -> dict[Pooling, tuple[Bin, ...]]:
        """Of the patients for whom the rule matters, if there are enough of both classes."""
        lesions = self._lesions
        several = self.select(np.isin(self.groups, self.groups[np.bincount(lesions)[lesions] > 1]))
        if not len(several.labels):
            return {}
        found = {
            rule: replace(several, pooling=rule).per_patient().bins(min_cell=1) for rule in get_args(Pooling)
        }
        return found if all(found.values()) else {}

    def rates(self) -> Metrics:
        said, classes = predicted(self.probabilities, self.threshold), self.probabilities.shape[1]
        right = said == self.labels
        among = {
            "sensitivity": self.labels == 1,
            "specificity": self.labels == 0,
            "ppv": said == 1,
            "npv": said == 0,
        }
        sizes = [self.patients(which) for which in among.values()]
        # Any three of the four, with the accuracy, give the fourth. So they leave together or not at all.
        shown = classes == 2 and not any(0 < size < self.min_patients for size in sizes)
        shares = {name: self._share(right, which) for name, which in among.items() if shown and which.any()}
        figures: dict[str, Any] = {name: share.value for name, share in shares.items()}
        figures |= {f"{name}_interval": share[1:] for name, share in shares.items()}
        if classes == 2 and not any(0 < size < self.min_patients for size in sizes[:2]):
            figures |= {"positives": int(self.labels.sum()), "negatives": int((1 - self.labels).sum())}
        errors = (self.probabilities - np.eye(classes)[self.labels]) ** 2
        return Metrics(
            auc=self.auc,
            auc_interval=None
            if self.auc is None
            else auc_interval(self.labels, self.probabilities, self.groups),
            accuracy=right.mean(),
            brier=errors.sum(axis=1).mean() / (2 if classes == 2 else 1),
            images=len(self.labels),
            patients=self.patients(),
            **figures,
        )

    def _share(self, right: NDArray[np.bool_], which: NDArray[np.bool_]) -> Estimate:
        """Several images of one patient count for less. Their worth is rounded, because it depends on the scores."""
        patients = np.unique(self.groups[which], return_inverse=True)[1]
        return share_estimate(
            right[which].mean(), round(effective_size(self.probabilities[which, 1], patients))
        )
