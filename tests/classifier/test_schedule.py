import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedward.classifier.schedule import (
    batch_sizes,
    mixed_in,
    rate_factor,
    server_rates,
    site_epochs,
    site_rates,
)
from fedward.config.presets import load_study

PAPER = load_study("breast-ultrasound-paper")


@pytest.mark.parametrize(("round_index", "rate"), [(0, 1e-3), (29, 1e-3), (30, 1e-4), (60, 1e-5), (99, 1e-6)])
def test_the_papers_rates_fall_tenfold_every_thirty_rounds(round_index, rate):
    assert site_rates(PAPER, round_index, 70) == pytest.approx([rate] * 3)  # batches of 32, 32 and 6
    assert server_rates(PAPER, round_index, PAPER.synthetic.step_images) == pytest.approx(
        [rate / 10] * 5
    )  # 160 images


@pytest.mark.parametrize(("position", "factor"), [(0, 0), (1, 0.5), (2, 1), (6, 0.5), (10, 0)])
def test_the_cosine_schedule_warms_up_then_falls_to_zero(position, factor):
    study = load_study("breast-ultrasound-quick", ["rounds=10", "training.warmup=0.2"])
    assert rate_factor(study, position) == pytest.approx(factor)


def test_a_quarter_share_adds_one_pool_image_to_every_three():
    assert (
        mixed_in(load_study("breast-ultrasound", ["synthetic.source=sites", "synthetic.site_share=0.25"]), 30)
        == 10
    )


@given(st.integers(2, 5000), st.integers(2, 200))
def test_batches_hold_every_image_and_never_just_one(count, size):
    sizes = batch_sizes(count, size)
    assert sum(sizes) == count
    assert 2 <= min(sizes) <= max(sizes) <= size + 1


def test_small_sites_make_more_passes_up_to_a_limit():
    study = load_study("breast-ultrasound", ["training.epochs=2", "training.min_steps=32"])
    assert [site_epochs(study, images) for images in (8, 48, 128, 256, 5000)] == [1, 3, 4, 2, 2]
    assert site_epochs(load_study("breast-ultrasound", ["synthetic.source=none"]), 8) == 6
