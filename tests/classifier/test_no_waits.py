import numpy as np
import pytest
import torch

from fedward.classifier.features import feature_source
from fedward.classifier.network import Classifier
from fedward.classifier.train import LeadObjective
from fedward.images import ImageSet
from support.cards import CARD, Copies
from support.studies import tiny_study


@pytest.mark.parametrize("augment", ["full", "mirror"])
def test_a_training_step_neither_waits_for_the_card_nor_sends_it_images(augment, monkeypatch):
    monkeypatch.setattr(torch.optim.AdamW, "step", lambda self: None)  # its fused kernel needs a real device
    study = tiny_study(f"training.augment={augment}", "network.mixed_precision=false")
    pixels = np.random.default_rng(0).integers(0, 256, (8, 64, 64), np.uint8)
    model = Classifier(study.network, 2).to(CARD).train()
    own = feature_source(ImageSet(pixels, np.arange(8) % 2, np.arange(8), pixels, np.arange(8) < 5), model)
    objective, batch = LeadObjective(model, study.training, mu=0.1), [(own, torch.arange(2, 8))]
    objective.descend([batch], [1e-3])
    with Copies() as copies:
        objective.descend([batch], [1e-3])
    assert copies.queued and not copies.waiting
    assert torch.uint8 not in {copy.dtype for copy in copies.queued}
