import numpy as np
import pytest
import torch

from fedward.config.harmonisation import HarmonisationConfig
from fedward.harmonisation.cyclegan import fit_translator
from fedward.harmonisation.translators import translate
from fedward.images import ImageSet
from fedward.synthetic.phantom.exports import HOSPITAL_SCANNERS
from support.phantoms import drawn

RANDOM = np.random.default_rng(0)
IMAGES = drawn(130, size=80, scanner=HOSPITAL_SCANNERS[1])[0]


def labelled(images, labels=None):
    return ImageSet.synthetic(
        {"images": images, "labels": np.arange(len(images)) % 2 if labels is None else labels}
    )


def shifted(images):
    return (60 + 180 * (images / 255) ** 0.6).astype(np.uint8)


def fitted(method, own, pool, tmp_path):
    config = HarmonisationConfig(method=method, translator={"epochs": 1000})
    network = fit_translator(own, pool, config, seed=0, checkpoint=tmp_path / "c", device=torch.device("cpu"))
    return lambda images: translate(network, torch.from_numpy(images)[:, None].float())[:, 0].detach().numpy()


@pytest.mark.parametrize("method", ["cyclegan", "histogram"])
@pytest.mark.slow
def test_a_known_shift_is_undone_and_a_planted_lesion_survives(method, tmp_path):
    undo = fitted(method, labelled(shifted(IMAGES[:60])), labelled(IMAGES[60:120]), tmp_path)
    true = IMAGES[120:]
    assert np.abs(undo(shifted(true)) - true).mean() < np.abs(shifted(true) - true.astype(float)).mean() / 8

    # A small dark spot, where no training image has one.
    planted, spot = true.copy(), (slice(None), slice(6, 12), slice(66, 72))
    planted[spot] //= 3
    change = undo(shifted(true)) - undo(shifted(planted))
    assert change[spot].mean() == pytest.approx((true[spot] - planted[spot]).mean(), rel=0.35)
    change[spot] = 0
    assert np.abs(change).mean() < 0.5


@pytest.mark.slow
def test_the_cyclegan_learns_a_shading_that_histogram_matching_cannot_undo(tmp_path):
    def shaded(images):
        return (images * np.linspace(0.55, 1.3, images.shape[-1])).clip(0, 255).astype(np.uint8)

    own, pool, true = labelled(shaded(IMAGES[:60])), labelled(IMAGES[60:120]), IMAGES[120:]
    learned, matched = (
        np.abs(fitted(method, own, pool, tmp_path)(shaded(true)) - true).mean()
        for method in ("cyclegan", "histogram")
    )
    assert learned < 0.7 * matched


def test_a_difference_in_class_balance_is_not_taken_for_a_scanners_look(tmp_path):
    def site(sick):
        labels = (np.arange(60) < sick).astype(np.int64)
        alike = np.tile(IMAGES[:6], (10, 1, 1))  # so that the sites differ in nothing else
        return labelled((alike // 2 + 100 * labels[:, None, None]).astype(np.uint8), labels)

    own = site(6)
    assert np.abs(fitted("histogram", own, site(54), tmp_path)(own.images) - own.images).mean() < 4
