"""One set of predictions, and the figures about it that stand on enough patients."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fedward.core.figures import Bin, Rates
from fedward.metrics import bootstrap
from fedward.metrics.auc import Labels, auc, weighted_auc
from fedward.metrics.bins import binned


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

    def select(self, which: NDArray[np.bool_]) -> "Predictions":
        return replace(
            self,
            labels=self.labels[which],
            probabilities=self.probabilities[which],
            groups=self.groups[which],
        )

    def per_patient(self) -> "Predictions":
        """Each patient's mean probabilities, against the last class that any of their images has."""
        names, patient, counts = np.unique(self.groups, return_inverse=True, return_counts=True)
        labels, means = np.zeros(len(names), np.int64), np.zeros((len(names), self.probabilities.shape[1]))
        np.maximum.at(labels, patient, self.labels)
        np.add.at(means, patient, self.probabilities)
        return replace(self, labels=labels, probabilities=means / counts[:, None], groups=names)

    def patients(self, which: NDArray[np.bool_] | slice = slice(None)) -> int:
        return len(np.unique(self.groups[which]))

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
            zip(("auc", "accuracy"), bootstrap.resample(statistics, self.groups, seed=self.seed), strict=True)
        )

    def bins(self, *, min_cell: int) -> tuple[Bin, ...]:
        """None if a class is so small that its counts would place single patients."""
        if self.probabilities.shape[1] != 2 or self._smallest_class < self.min_patients:
            return ()
        fewest = max(min_cell, self.min_patients)
        return tuple(binned(self.labels, self.probabilities[:, 1], self.groups, min_patients=fewest))

    def rates(self) -> Rates:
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
        errors = (self.probabilities - np.eye(classes)[self.labels]) ** 2
        return Rates(
            auc=self.auc,
            auc_interval=bootstrap.interval(self.resamples["auc"]) if self.resamples else None,
            accuracy=right.mean(),
            brier=errors.sum(axis=1).mean() / (2 if classes == 2 else 1),
            images=len(self.labels),
            patients=self.patients(),
            **{name: right[which].mean() for name, which in among.items() if shown and which.any()},
        )
