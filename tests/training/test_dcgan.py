import numpy as np
import pytest
import torch
from torch import nn

from fedward.core.imageset import ImageSet
from fedward.core.presets import load_study
from fedward.core.study import GeneratorConfig
from fedward.nets.dcgan import Discriminator, Generator
from fedward.training.dcgan import Dcgan, blend_masks


def squares(count):
    masks = np.zeros((count, 32, 32), np.uint8)
    for mask, (y, x) in zip(masks, np.random.default_rng(0).integers(4, 18, (count, 2)), strict=True):
        mask[y : y + 10, x : x + 10] = 255
    return ImageSet(
        200 - masks // 2, np.zeros(count, np.int64), np.arange(count), masks, np.ones(count, bool)
    )


def gan(steps, conditioning="mask"):
    config = GeneratorConfig(
        image_size=32, width=8, max_steps=steps, batch_size=8, conditioning=conditioning, learning_rate=2e-3
    )
    return Dcgan(squares(20), config, seed=1, device=torch.device("cpu"))


@pytest.mark.parametrize("masked", [False, True])
def test_the_papers_generator_has_six_transposed_convolutions_up_to_128_px(masked):
    size = load_study("breast-ultrasound-paper").synthetic.generator.image_size
    generator, critic = Generator(size, 4, masked=masked), Discriminator(size, 4, masked=masked)
    masks = torch.zeros(2, 1, 128, 128) if masked else None
    images = generator(torch.zeros(2, 128), masks)
    assert (images.shape, critic(images, masks).shape) == ((2, 1, 128, 128), (2,))
    assert sum(isinstance(layer, nn.ConvTranspose2d) for layer in generator.modules()) == 6
    assert sum(isinstance(layer, nn.Conv2d) for layer in critic.modules()) == 6


@pytest.mark.parametrize("conditioning", ["none", "mask"])
def test_a_generator_resumed_in_mid_epoch_gives_the_same_samples(tmp_path, conditioning):
    whole, first, resumed = gan(8, conditioning), gan(4, conditioning), gan(8, conditioning)
    whole.fit(tmp_path / "whole")
    first.fit(tmp_path / "broken")
    resumed.fit(tmp_path / "broken")
    assert np.array_equal(resumed.sample(4), whole.sample(4))
    assert not np.array_equal(first.sample(4), whole.sample(4))


def test_a_conditioned_generator_learns_to_draw_the_lesion_where_the_mask_is(tmp_path):
    trained = gan(250)
    trained.fit(tmp_path / "checkpoint")
    masks = torch.from_numpy(squares(20).masks)[:, None] / 255
    images = trained.generator.eval()(torch.randn(20, 128), masks)
    assert images[masks == 1].mean() < images[masks == 0].mean() - 0.2


def test_samples_are_drawn_for_blended_masks_that_are_no_patients():
    torch.manual_seed(0)
    real = torch.from_numpy(squares(20).masks)[:, None]
    blended = blend_masks(real, 50)
    assert not (blended[:, None] == (real / 255)[None]).flatten(2).all(2).any()
    assert blended.sum((1, 2, 3)).median() == pytest.approx(100, abs=20)
