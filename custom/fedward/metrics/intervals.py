"""95% intervals that keep their promise with few cases, a high AUC and several images of each patient.

A bootstrap cannot: with five cancers it has seen too few of the hard ones, and at an AUC of 1 it has no width.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import chdtrc, ndtr, ndtri, owens_t, stdtrit

from fedward.metrics.auc import Labels

Z = float(ndtri(0.975))
Floats = NDArray[np.float64]
_AUCS = ndtr(np.linspace(-6, 6, 4001))
# Between two pairs that share a patient: midway between that of normal scores, and Hanley and McNeil's for skewed ones.
_COVARIANCES = _AUCS * (1 - _AUCS) * (
    1 + ((1 - _AUCS) / (2 - _AUCS) + _AUCS / (1 + _AUCS)) / 2
) / 2 - owens_t(ndtri(_AUCS), 3**-0.5)
# How many patients' worth of belief go to the model's variance, and to a patient's images being all alike.
_VARIANCE_PRIOR, _LIKENESS_PRIOR = 8, 6
# Errors come from the tails, where a patient's images agree less than their scores do overall.
_TAIL_POWER = 1.4


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def auc_interval(labels: Labels, probabilities: Floats, groups: Labels) -> tuple[float, float]:
    """For the mean over the present classes of each one's AUC against the rest."""
    patients = np.unique(groups, return_inverse=True)[1]
    classes = [1] if probabilities.shape[1] == 2 else np.unique(labels).tolist()
    found = [_score_interval(labels == k, probabilities[:, k], patients) for k in classes]
    # Classes are compared on the same patients, so their errors go together.
    together = correlations(np.array([influence for _, influence in found]), unknown=1)
    return mean_auc([estimate for estimate, _ in found], together=together)[1:]


def _score_interval(positive: NDArray[np.bool_], scores: Floats, patients: Labels) -> tuple[Estimate, Floats]:
    """Newcombe's score interval (Stat Med 2006, 25:559), and each patient's influence on the AUC.

    It holds every AUC from which the observed one is within Z standard errors, each at its own variance. That
    variance is scaled towards the observed one (Obuchowski, Biometrics 1997, 53:567) as the cases grow in number.
    """
    cases, controls = scores[positive], scores[~positive]
    placements = _share_below(cases, controls), 1 - _share_below(controls, cases)
    auc, influence, counts, sizes = float(placements[0].mean()), np.zeros(patients.max() + 1), [], []
    for side, own in zip((positive, ~positive), placements, strict=True):
        counts.append(count := len(np.unique(patients[side])))
        sizes.append(effective_size(scores[side], patients[side]))
        sums = np.bincount(patients[side], own - auc, len(influence))
        influence += sums / len(own) * np.sqrt(count / max(count - 1, 1))
    scale = 1.0
    if evidence := (min(counts) - 1) * 4 * auc * (1 - auc):
        observed = float(influence @ influence / _variance(auc, *sizes))
        scale = (_VARIANCE_PRIOR + evidence * observed) / (_VARIANCE_PRIOR + evidence)
    return _inverted(auc, scale * _variance(_AUCS, *sizes)), influence


def paired_aucs(
    labels: Labels, one: Floats, other: Floats, groups: Labels
) -> tuple[Estimate, Estimate, Estimate]:
    """Two scores' AUCs on the same images of two classes, and their difference, with DeLong's correlation."""
    patients = np.unique(groups, return_inverse=True)[1]
    (first, own), (second, theirs) = (_score_interval(labels == 1, it, patients) for it in (one, other))
    return (
        first,
        second,
        auc_difference(first, second, correlations(np.array([own, theirs]), unknown=0)[0, 1]),
    )


def auc_interval_from_counts(auc: float, cases: float, controls: float) -> Estimate:
    """For when the scores themselves are gone."""
    return _inverted(auc, _variance(_AUCS, cases, controls))


def _inverted(auc: float, variances: Floats) -> Estimate:
    """With `variances` for each AUC of the grid."""
    inside = _AUCS[(_AUCS - auc) ** 2 <= Z**2 * variances]
    return Estimate(auc, float(inside.min(initial=auc)), float(inside.max(initial=auc)))


def _variance(auc: ArrayLike, cases: float = 20, controls: float = 40) -> Floats:
    """Of an observed AUC. The sizes set its scale, and hardly change its shape."""
    auc = np.asarray(auc)
    shared = _COVARIANCES if auc is _AUCS else np.interp(auc, _AUCS, _COVARIANCES)
    return (auc * (1 - auc) + (cases + controls - 2) * shared) / (cases * controls)


def _standard_error(auc: Estimate) -> float:
    """The one that its interval implies, for a true AUC at the interval's centre."""
    far = auc.low if auc.value >= 0.5 else auc.high
    return float(
        abs(auc.value - far) / Z * np.sqrt(_variance(_centre(auc)) / max(float(_variance(far)), 1e-12))
    )


def _centre(auc: Estimate) -> float:
    return (auc.low + 4 * auc.value + auc.high) / 6


def _share_below(scores: Floats, others: Floats) -> Floats:
    """A tie counts half."""
    ordered = np.sort(others)
    return (ordered.searchsorted(scores, "left") + ordered.searchsorted(scores, "right")) / (2 * len(others))


def effective_size(scores: Floats, patients: Labels) -> float:
    """How many independent images these are worth, by Kish's design effect."""
    sizes, normal = np.bincount(patients), ndtri(_share_below(scores, scores))
    pairs, count, squares = int(sizes @ (sizes - 1)), np.count_nonzero(sizes), normal @ normal
    likeness = 1.0
    if pairs and squares:
        sums = np.bincount(patients, normal)
        found = np.clip((sums @ sums - squares) / pairs / (squares / len(scores)), 0, 1)
        likeness = (_LIKENESS_PRIOR + count * found**_TAIL_POWER) / (_LIKENESS_PRIOR + count)
    return float(len(scores) ** 2 / (len(scores) + likeness * pairs))


def correlations(rows: Floats, *, unknown: float) -> Floats:
    """Between the rows, with `unknown` where one of two does not vary."""
    varies = np.ptp(rows, axis=1) > 0
    found = np.full((len(rows), len(rows)), float(unknown))
    if varies.sum() > 1:
        found[np.ix_(varies, varies)] = np.corrcoef(rows[varies])
    np.fill_diagonal(found, 1)
    return found


def mean_auc(
    parts: Sequence[Estimate], *, weights: Sequence[float] | None = None, together: Floats | None = None
) -> Estimate:
    """The score interval of a mean. `together` holds the correlations of the parts' errors, if there are any."""
    if len(parts) == 1:
        return parts[0]
    shares = np.ones(len(parts)) if weights is None else np.array(weights)
    errors = np.array([_standard_error(part) for part in parts]) * shares / shares.sum()
    variance = errors @ errors if together is None else errors @ together @ errors
    usual = float(np.average(_variance([_centre(part) for part in parts]), weights=shares))
    mean = float(np.average([part.value for part in parts], weights=shares))
    return _inverted(mean, variance / max(usual, 1e-12) * _variance(_AUCS))


def heterogeneity(parts: Sequence[Estimate]) -> tuple[float, float]:
    """Higgins's I² for two or more independent AUCs, and the p-value of Cochran's Q."""
    values = np.array([part.value for part in parts])
    weights = np.array([max(_standard_error(part), 1e-6) for part in parts]) ** -2.0
    q, freedom = float(weights @ (values - np.average(values, weights=weights)) ** 2), len(parts) - 1
    return max(1 - freedom / q, 0.0) if q else 0.0, float(chdtrc(freedom, q))


def auc_difference(one: Estimate, other: Estimate, correlation: float) -> Estimate:
    """Of two models on the same patients."""
    return _difference(one.value - other.value, _standard_error(one), _standard_error(other), correlation)


def share_difference(one: Estimate, other: Estimate, correlation: float) -> Estimate:
    first, second = ((it.high - it.low) / (2 * Z) for it in (one, other))
    return _difference(one.value - other.value, first, second, correlation)


def _difference(value: float, first: float, second: float, correlation: float) -> Estimate:
    """From the two standard errors."""
    reach = Z * float(np.sqrt((first - second) ** 2 + 2 * (1 - correlation) * first * second))
    return Estimate(value, max(value - reach, -1), min(value + reach, 1))


def mean_difference(parts: Sequence[Estimate]) -> Estimate:
    """Of independent differences, each with a normal interval."""
    errors = np.array([max(it.high - it.value, it.value - it.low) / Z for it in parts])
    return _difference(
        float(np.mean([it.value for it in parts])), np.linalg.norm(errors).item() / len(parts), 0, 0
    )


def with_luck_of_training(difference: Estimate, by_seed: Sequence[float]) -> Estimate:
    """Widened by how much the difference varies between seeds, with Welch and Satterthwaite's degrees of freedom."""
    if len(by_seed) < 2 or not (luck := float(np.var(by_seed, ddof=1)) / len(by_seed)):
        return difference
    value, low, high = difference
    total = (max(high - value, value - low) / Z) ** 2 + luck
    reach = float(stdtrit((len(by_seed) - 1) * (total / luck) ** 2, 0.975)) * total**0.5
    return Estimate(value, max(value - reach, -1), min(value + reach, 1))


def share_change(now: Estimate, before: Estimate) -> Estimate:
    """Newcombe's interval for the difference between two independent shares (Stat Med 1998, 17:873)."""
    value = now.value - before.value
    down = np.hypot(now.value - now.low, before.high - before.value)
    return Estimate(
        value, float(value - down), float(value + np.hypot(now.high - now.value, before.value - before.low))
    )


def pooled_share(parts: Sequence[Estimate], counts: Sequence[int]) -> Estimate:
    """Over all their images. Each part's Wilson interval tells how many independent images it is worth."""
    weights, sizes = np.array(counts) / sum(counts), []
    for share, low, high in parts:
        far = low if share >= 0.5 else high
        sizes.append(Z**2 * far * (1 - far) / max((share - far) ** 2, 1e-12))
    return share_estimate(float(weights @ [it.value for it in parts]), 1 / float((weights**2 / sizes).sum()))


def share_estimate(share: float, size: float) -> Estimate:
    """Wilson's interval. SciPy's takes only whole counts, and an effective `size` is none."""
    centre, scale = share + Z**2 / (2 * size), 1 + Z**2 / size
    reach = Z * (share * (1 - share) / size + Z**2 / (4 * size**2)) ** 0.5
    return Estimate(
        share, min(max((centre - reach) / scale, 0), share), max(min((centre + reach) / scale, 1), share)
    )
