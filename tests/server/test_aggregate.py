import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedward.config.recipe import StrategyConfig
from fedward.protocol.messages import Update
from fedward.server.aggregate import aggregate, fedadam
from fedward.server.state import Validation, beats


def update(values, image_count=1, **more):
    return Update(cohort="0" * 64, image_count=image_count, loss=0, arrays={"w": np.float32(values), **more})


def test_sites_count_in_proportion_to_their_images():
    mean = aggregate([update([0, 8], 10), update([4, 0], 30)], StrategyConfig())
    assert mean["w"].tolist() == [3, 2]  # a quarter of the first and three quarters of the second


def test_no_site_counts_for_more_than_the_limit():
    mean = aggregate([update([0, 8], 10), update([4, 0], 9000)], StrategyConfig(max_counted_images=30))
    assert mean["w"].tolist() == [3, 2]


@pytest.mark.parametrize(("rule", "expected"), [("median", 2), ("trimmed_mean", 3)])
def test_robust_rules_ignore_an_outlier_and_its_claimed_size(rule, expected):
    updates = [update([0]), update([1]), update([2]), update([6]), update([1000], 10**9)]
    assert aggregate(updates, StrategyConfig(aggregate=rule))["w"].tolist() == [expected]


@given(
    st.lists(st.tuples(st.floats(-1e3, 1e3), st.integers(1, 10**6)), min_size=1, max_size=9),
    st.sampled_from(["mean", "median", "trimmed_mean"]),
)
def test_every_rule_stays_between_the_sites_and_keeps_types(sites, rule):
    updates = [update([value], count, steps=np.array(count)) for value, count in sites]
    merged = aggregate(updates, StrategyConfig(aggregate=rule))
    values = [u.arrays["w"][0] for u in updates]
    assert min(values) - 1e-3 <= merged["w"][0] <= max(values) + 1e-3
    assert (merged["w"].dtype, merged["steps"].dtype, merged["steps"].shape) == (np.float32, np.int64, ())


def test_fedadam_moves_parameters_and_leaves_buffers_averaged():
    before = {"w": np.float32([1]), "running_var": np.float32([1]), "steps": np.array(0)}
    merged = {"w": np.float32([1.09]), "running_var": np.float32([3]), "steps": np.array(7)}
    weights, moments = fedadam(before, merged, {}, parameters={"w"}, rate=0.5)
    # m = 0.009 and √v = 0.009, so the step is 0.5 × 0.009 / (0.009 + 0.001).
    assert weights["w"] == pytest.approx([1.45], abs=1e-5)
    assert (weights["w"].dtype, weights["running_var"], weights["steps"]) == (np.float32, 3, 7)
    assert moments.keys() == {"first/w", "second/w"}


def scores(**aucs):
    return {site: Validation(auc=auc, loss=0.5) for site, auc in aucs.items()}


def test_a_round_gains_nothing_from_a_hard_site_being_away():
    everyone, without_the_hard_one = scores(easy=0.9, hard=0.6), scores(easy=0.85)
    assert not beats(without_the_hard_one, everyone)
    assert beats(everyone, without_the_hard_one)


def test_an_undefined_auc_is_left_out_and_loss_breaks_ties():
    assert beats(scores(a=0.8, one_class=None), scores(a=0.7, one_class=None))
    assert beats({"a": Validation(auc=None, loss=0.2)}, {"a": Validation(auc=None, loss=0.3)})
