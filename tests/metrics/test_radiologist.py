import numpy as np
import pytest
from scipy.special import expit
from scipy.stats import bootstrap
from sklearn.metrics import roc_auc_score, roc_curve

from fedward.config.study import SplitConfig
from fedward.intake.labels.exam_facts import birads_in
from fedward.intake.site_data import open_site_data
from fedward.metrics.predictions import Predictions
from fedward.metrics.radiologist import CATEGORIES, beside_radiologist
from support.exports import CLASSES, prepare


def readings(count=300):
    random = np.random.default_rng(0)
    labels = (random.random(count) < 0.4).astype(np.int64)
    look = 1.6 * labels + random.normal(0, 0.7, count)
    scores = expit(look + random.normal(0, 0.5, count) - 1)
    categories = np.array(["2", "3", "4a", "4b", "4c", "5"])[
        np.digitize(look + random.normal(0, 0.8, count), [-0.5, 0.2, 1, 1.6, 2.2])
    ]
    return Predictions(
        labels, np.column_stack([1 - scores, scores]), np.arange(count), 5
    ), categories.tolist()


def test_the_aucs_their_difference_and_the_biopsies_agree_with_scikit_learn_and_scipy():
    tested, categories = readings()
    labels, scores, ranks = (
        tested.labels,
        tested.probabilities[:, 1],
        np.array([CATEGORIES[it] for it in categories]),
    )
    found = beside_radiologist(tested, categories)

    assert (found.model_auc, found.radiologist_auc) == pytest.approx(
        (roc_auc_score(labels, scores), roc_auc_score(labels, ranks))
    )
    drawn = bootstrap(
        (labels, scores, ranks),
        lambda y, one, other: roc_auc_score(y, one) - roc_auc_score(y, other),
        paired=True,
        n_resamples=300,
        method="percentile",
        random_state=0,
    )
    assert np.ptp(found.difference_interval) / 2 == pytest.approx(1.96 * drawn.standard_error, rel=0.15)
    false, true, _ = roc_curve(labels, scores, drop_intermediate=False)
    biopsies = found.biopsies
    assert biopsies.benign_by_radiologist == (ranks[labels == 0] >= 4).sum()
    assert biopsies.benign_by_model == round(
        false[true >= (ranks[labels == 1] >= 4).mean()][0] * (labels == 0).sum()
    )
    low, high = biopsies.spared_interval
    assert low < biopsies.benign_by_radiologist - biopsies.benign_by_model < high


def test_one_unrated_patient_cannot_be_found_by_subtraction_and_too_few_give_nothing():
    tested, categories = readings()
    assert beside_radiologist(tested, ["", *categories[1:]]).images == 290
    assert beside_radiologist(tested, categories[:6] + [""] * 294) is None


@pytest.mark.parametrize(
    ("cell", "category"),
    [
        ("4A", "4a"),
        ("BI-RADS 4 b", "4b"),
        ("IVc", "4c"),
        ("3.0", "3"),
        ("V", "5"),
        ("0", ""),
        ("6", ""),
        ("3/4", ""),
        ("2a", ""),
    ],
)
def test_a_category_is_read_as_people_write_it(cell, category):
    assert birads_in(cell) == category


def test_breast_has_its_published_auc(shared_data, tmp_path):
    prepare(tmp_path, shared_data / "ultrasound" / "breast")
    data = open_site_data(tmp_path, classes=CLASSES, split=SplitConfig()).all_for_testing()
    images = data.images("test", size=16)
    found = beside_radiologist(
        Predictions(images.labels, np.full((252, 2), 0.5), images.groups), data.birads("test")
    )
    assert (found.images, found.radiologist_auc) == (252, pytest.approx(0.930, abs=0.001))
