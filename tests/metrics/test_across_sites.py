import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import binomtest, ttest_1samp
from sklearn.metrics import recall_score, roc_auc_score

from fedward.config.subgroups import OTHER, group_of
from fedward.metrics.across_sites import pooled_subgroups
from fedward.metrics.intervals import Estimate, share_change, share_estimate, with_luck_of_training
from fedward.metrics.predictions import Predictions
from fedward.site.suppression import site_metrics

AGES = (50.0,)


def site(seed, count, unknown=0):
    random = np.random.default_rng(seed)
    labels, ages = random.integers(0, 2, count), random.integers(30, 70, count)
    scores = expit(2 * labels - 1 + random.normal(0, 1, count))
    metrics = site_metrics(
        Predictions(labels, np.column_stack([1 - scores, scores]), np.arange(count), 5),
        {"Age": list(map(str, ages))},
        min_cell=5,
        patient_ids=True,
        held_out=True,
        label_source=None,
        declared={"age": [OTHER] * unknown + [group_of(str(age), AGES) for age in ages[unknown:]]},
    )
    return metrics, labels[ages < 50], scores[ages < 50]


def test_a_pooled_subgroup_is_that_of_the_pooled_predictions_at_the_sites_that_could_release_it():
    sites = {"a": site(0, 120), "b": site(1, 80), "small": site(2, 14)}
    found = pooled_subgroups({name: it[0] for name, it in sites.items()}, {"age": AGES})["age"]["under 50"]
    labels, scores = (np.concatenate([sites[name][at] for name in "ab"]) for at in (1, 2))

    assert (found["sites"], found["images"], sites["a"][0].subgroups) == (["a", "b"], len(labels), {})
    assert found["auc"] == pytest.approx(np.mean([roc_auc_score(*sites[name][1:]) for name in "ab"]))
    assert found["sensitivity"] == pytest.approx(recall_score(labels, scores >= 0.5))
    wilson = binomtest(int((scores[labels == 0] < 0.5).sum()), int((labels == 0).sum())).proportion_ci(
        method="wilson"
    )
    assert found["specificity_interval"] == pytest.approx(tuple(wilson))


def test_one_missing_age_is_hidden_among_others_and_withholds_no_group():
    found = site(0, 120, unknown=1)[0].declared_subgroups["age"]
    assert (set(found.cells), found.withheld) == ({"under 50", "50 and over"}, 1)
    assert sum(cell.patients for cell in found.cells.values()) == 110


@pytest.mark.parametrize(
    ("value", "groups", "group"),
    [
        ("049Y", (40.0, 50.0), "40 to under 50"),
        ("50", (50.0, 40.0), "50 and over"),
        ("018M", (2.0,), "under 2"),
        ("39,5", (40.0,), "under 40"),
        ("not available", (40.0,), OTHER),
        (" DENSE", ("fatty", "dense"), "dense"),
        ("Mrs Smith", ("fatty", "dense"), OTHER),
    ],
)
def test_a_value_falls_in_a_declared_group_or_in_none(value, groups, group):
    assert group_of(value, groups) == group


def test_a_change_in_a_share_has_newcombes_published_interval():
    assert share_change(share_estimate(56 / 70, 70), share_estimate(48 / 80, 80)) == pytest.approx(
        (0.2, 0.0524, 0.3339), abs=1e-4
    )


def test_the_luck_of_training_alone_gives_students_interval():
    seeds = [0.01, 0.03, 0.026]
    mean = float(np.mean(seeds))
    found = with_luck_of_training(Estimate(mean, mean, mean), seeds)
    assert found[1:] == pytest.approx(tuple(ttest_1samp(seeds, 0).confidence_interval()))
