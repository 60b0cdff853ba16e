"""Figures for several sites together, from what each of them released."""

from collections.abc import Mapping, Sequence
from typing import Any

from fedward.config.subgroups import Groups, group_names
from fedward.metrics.intervals import Estimate, mean_auc, mean_difference, pooled_share
from fedward.metrics.summaries import Metrics, SiteMetrics

_COUNTED_IN = {"sensitivity": "positives", "specificity": "negatives"}
FIGURES = ("auc", *_COUNTED_IN)


def combined(tests: Sequence[Metrics], figure: str) -> Estimate | None:
    """The mean of the AUCs, or a share of all the images, over the tests that gave that figure."""
    given = [test for test in tests if getattr(test, f"{figure}_interval")]
    parts = [Estimate(getattr(test, figure), *getattr(test, f"{figure}_interval")) for test in given]
    if len(parts) < 2:
        return parts[0] if parts else None
    if figure == "auc":
        return mean_auc(parts)
    return pooled_share(parts, [getattr(test, _COUNTED_IN[figure]) or 1 for test in given])


def pooled_subgroups(sites: Mapping[str, SiteMetrics], declared: Mapping[str, Groups]) -> dict[str, Any]:
    """By name and group. Each group rests on the sites that could release it, and lists them."""
    found: dict[str, Any] = {name: {} for name in declared}
    for name, groups in declared.items():
        own = {
            site: it.declared_subgroups[name] for site, it in sites.items() if name in it.declared_subgroups
        }
        for group in group_names(groups):
            if cells := {site: it.cells[group] for site, it in own.items() if group in it.cells}:
                found[name][group] = _pooled_cell(cells)
    return found


def _pooled_cell(cells: Mapping[str, Metrics]) -> dict[str, Any]:
    tests = list(cells.values())
    pooled: dict[str, Any] = {
        "sites": list(cells),
        "sites_with_rates": [
            site for site, it in cells.items() if it.sensitivity_interval or it.specificity_interval
        ],
        "images": sum(test.images for test in tests),
        "positives": None
        if any(test.positives is None for test in tests)
        else sum(test.positives or 0 for test in tests),
    }
    for figure in FIGURES:
        estimate = combined(tests, figure)
        pooled |= {figure: estimate and estimate.value, f"{figure}_interval": estimate and estimate[1:]}
    return pooled


def pooled_radiologist(sites: Mapping[str, SiteMetrics]) -> dict[str, Any] | None:
    """The means over the sites that have BI-RADS categories, under the same keys as a site's."""
    if not (own := {site: it.radiologist for site, it in sites.items() if it.radiologist}):
        return None
    tests = own.values()
    model = mean_auc([Estimate(it.model_auc, *it.model_auc_interval) for it in tests])
    radiologist = mean_auc([Estimate(it.radiologist_auc, *it.radiologist_auc_interval) for it in tests])
    difference = mean_difference(
        [Estimate(it.model_auc - it.radiologist_auc, *it.difference_interval) for it in tests]
    )
    return {
        "sites": list(own),
        "images": sum(it.images for it in tests),
        "model_auc": model.value,
        "model_auc_interval": model[1:],
        "radiologist_auc": radiologist.value,
        "radiologist_auc_interval": radiologist[1:],
        "difference_interval": difference[1:],
    }
