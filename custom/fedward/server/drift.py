"""A model's test on later patients beside its first test."""

from typing import Any

from fedward.metrics.across_sites import FIGURES, combined
from fedward.metrics.intervals import auc_difference, share_change
from fedward.metrics.summaries import Metrics
from fedward.protocol.messages import Evaluation
from fedward.server.participants import Answers
from fedward.storage.model_folder import ModelCard


def drift(test: Answers[Evaluation], card: ModelCard) -> dict[str, Any]:
    """By site. One that was not in the first test is set beside the sites that trained the model."""
    trainers: list[Metrics] = [it for site, it in card.first_test.items() if site in card.cohorts]
    found = {}
    for site, answer in test.given.items():
        first: list[Metrics] = [card.first_test[site]] if site in card.first_test else trainers
        if first:
            changes = {name: _change([answer.metrics], first, name) for name in FIGURES}
            found[site] = {"same_site": site in card.first_test, **changes}
    return found


def _change(later: list[Metrics], first: list[Metrics], name: str) -> dict[str, Any] | None:
    """The two tests are taken to be of different patients. If they share some, the interval is too wide."""
    now, before = combined(later, name), combined(first, name)
    if now is None or before is None:
        return None
    change = auc_difference(now, before, 0) if name == "auc" else share_change(now, before)
    return {"first": before.value, "now": now.value, "value": change.value, "interval": change[1:]}
