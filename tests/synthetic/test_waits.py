import numpy as np
import pytest
import torch

from fedward.config.harmonisation import TranslatorConfig
from fedward.config.synthetic import GeneratorConfig
from fedward.harmonisation.cyclegan import CycleGan
from fedward.images import ImageSet
from fedward.synthetic.generators import GENERATORS
from fedward.synthetic.real_batches import RealBatches
from support.cards import CARD, Copies

PIXELS = np.random.default_rng(0).integers(0, 256, (8, 32, 32), np.uint8)
IMAGES = ImageSet.synthetic({"images": PIXELS, "labels": np.arange(8) % 2, "masks": PIXELS})


def trainable(kind):
    if kind == "cyclegan":
        return CycleGan(IMAGES, IMAGES, [0, 1], TranslatorConfig(width=2, blocks=0), CARD)
    small = {"width": 32, "depth": 1, "mixed_precision": False}
    config = GeneratorConfig(image_size=32, width=2, batch_size=4, dit=small)
    return GENERATORS[kind](RealBatches(IMAGES, CARD, mirrored=True), config, class_count=2, device=CARD)


@pytest.mark.parametrize("kind", [*GENERATORS, "cyclegan"])
@pytest.mark.slow
def test_a_step_neither_waits_for_the_card_nor_sends_it_images(kind, monkeypatch):
    monkeypatch.setattr(torch.optim.Adam, "step", lambda self: None)  # its fused kernel needs a real device
    networks = trainable(kind)
    with Copies() as copies:
        networks.step(0, 2)
    assert copies.queued and not copies.waiting
    assert torch.uint8 not in {copy.dtype for copy in copies.queued}
