import numpy as np
import pytest
import torch
from torch import nn

from fedward.config.presets import load_study
from fedward.config.synthetic import GeneratorConfig
from fedward.images import ImageSet
from fedward.synthetic import dcgan, dit, training_loop
from fedward.synthetic.dcgan import diff_augment
from fedward.synthetic.generators import ImageGenerator
from fedward.synthetic.real_batches import RealBatches

CPU = torch.device("cpu")
KINDS = [{"kind": "dit"}, {"kind": "dcgan"}, {"kind": "dcgan", "one_per_class": True, "conditioning": "none"}]


def boxes(count=24):
    """A dark box on a ground that is bright in class 1."""
    masks, labels = np.zeros((count, 32, 32), np.uint8), np.arange(count) % 2
    for mask, (y, x, high, wide) in zip(
        masks, np.random.default_rng(0).integers(5, 15, (count, 4)), strict=True
    ):
        mask[y : y + high, x : x + wide] = 255
    images = (130 + 90 * labels[:, None, None] - masks // 2).astype(np.uint8)
    return ImageSet(images, labels, np.arange(count), masks, np.ones(count, bool))


def generator(steps, **settings):
    small = {"width": 8, "learning_rate": 2e-3, "dit": {"width": 64, "depth": 2, "patch": 4}}
    config = GeneratorConfig(image_size=32, max_steps=steps, batch_size=8, **small, **settings)
    return ImageGenerator(boxes(), config, class_count=2, seed=1, device=CPU)


def test_the_papers_generator_has_six_transposed_convolutions_up_to_128_px():
    size = load_study("breast-ultrasound-paper").synthetic.generator.image_size
    drawer, critic = (
        dcgan.DcganGenerator(size, 4, conditions=1),
        dcgan.DcganDiscriminator(size, 4, conditions=1),
    )
    masks = torch.zeros(2, 1, 128, 128)
    images = drawer(torch.zeros(2, 128), masks)
    assert (images.shape, critic(images, masks).shape) == ((2, 1, 128, 128), (2,))
    assert sum(isinstance(layer, nn.ConvTranspose2d) for layer in drawer.modules()) == 6
    assert sum(isinstance(layer, nn.Conv2d) for layer in critic.modules()) == 6


def test_the_papers_dit_is_a_dit_b():
    config = load_study("pneumonia-ccva-paper").synthetic.generator
    with torch.device("meta"):
        network = dit.Dit(config.image_size, config.dit, class_count=2, masked=False)
    assert sum(p.numel() for p in network.parameters()) == pytest.approx(130e6, rel=0.02)


@pytest.mark.parametrize("settings", KINDS, ids=str)
def test_a_resumed_generator_gives_the_same_samples(tmp_path, settings, monkeypatch):
    whole, first, resumed = (generator(8, **settings) for _ in range(3))
    whole.fit(tmp_path / "whole")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        step = first._kind.step
        patch.setattr(training_loop, "SAVE_EVERY_SECONDS", -1)
        patch.setattr(first._kind, "step", lambda index, total: step(index, total) or 1 / (index - 4))
        first.fit(tmp_path / "broken")
    resumed.fit(tmp_path / "broken")
    assert np.array_equal(resumed.sample(1, 4), whole.sample(1, 4))
    assert not np.array_equal(first.sample(1, 4), whole.sample(1, 4))


def test_a_finished_checkpoint_holds_only_the_averaged_generators_and_a_whole_one_still_opens(tmp_path):
    trained, from_small, from_whole = (generator(3, **KINDS[2]) for _ in range(3))
    trained.fit(tmp_path / "small")
    training_loop._save(trained._kind, tmp_path / "whole", 3)  # as release 0.1 left it
    assert (tmp_path / "small").stat().st_size < (tmp_path / "whole").stat().st_size / 4
    for opened, name in ((from_small, "small"), (from_whole, "whole")):
        opened._kind.step = None
        opened.fit(tmp_path / name)
        assert np.array_equal(opened.sample(1, 4), trained.sample(1, 4))


@pytest.mark.parametrize("settings", KINDS[:2], ids=str)
@pytest.mark.slow
def test_a_generator_learns_the_class_and_draws_the_lesion_where_the_mask_is(tmp_path, settings):
    trained = generator(250, **settings)
    trained.fit(tmp_path / "checkpoint")
    assert trained.sample(1, 16).mean() > trained.sample(0, 16).mean() + 30
    masks = torch.from_numpy(boxes().masks)[:, None] / 255
    images = trained._kind.draw(1, masks)
    assert images[masks == 1].mean() < images[masks == 0].mean() - 0.2


def test_samples_are_drawn_for_blended_masks_that_are_no_patients():
    torch.manual_seed(0)
    real = torch.from_numpy(boxes().masks)[:, None] / 255
    blended = RealBatches(boxes(), CPU).blended_masks(0, 50)
    assert not (blended[:, None] == real[None]).flatten(2).all(2).any()
    assert blended.sum((1, 2, 3)).median() == pytest.approx(real.sum((1, 2, 3)).median().item(), rel=0.3)


def test_the_masks_of_two_patients_are_never_blended():
    two = ImageSet(**{**vars(boxes()), "groups": np.arange(24) % 4})
    assert not RealBatches(two, CPU).blended_masks(0, 10).any()


def test_the_critics_augmentation_passes_gradients_to_the_generator():
    images = torch.rand(4, 1, 32, 32, requires_grad=True)
    diff_augment(images, torch.zeros(4, 1, 32, 32))[0].square().sum().backward()
    assert (images.grad.flatten(1).abs().sum(1) > 0).all()
