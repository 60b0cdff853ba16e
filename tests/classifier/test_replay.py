import numpy as np
import pytest
import torch

from fedward.classifier import replay
from fedward.classifier.features import feature_source
from fedward.classifier.network import Classifier
from fedward.classifier.train import site_batches, train
from fedward.images import ImageSet
from support.phantoms import drawn
from support.studies import tiny_study


@pytest.mark.card
@pytest.mark.parametrize("blocks", [3, "all"])
def test_replayed_training_gives_the_weights_and_statistics_of_plain_training(blocks, monkeypatch):
    study = tiny_study(f"network.train_blocks={blocks}", "network.mixed_precision=false", "training.epochs=3")
    images = ImageSet(drawn(20)[0], np.arange(20) % 2, np.arange(20))
    recorded, record = [], torch.cuda.make_graphed_callables
    monkeypatch.setattr(
        torch.cuda, "make_graphed_callables", lambda *a, **k: recorded.append(1) or record(*a, **k)
    )

    def trained(room):
        monkeypatch.setattr(replay, "_has_room", lambda device: room)
        torch.manual_seed(0)
        model = Classifier(study.network, 2).cuda()
        examples, first = feature_source(images, model), model.weights(trained=True)
        for _ in range(2):  # a later round loads weights into the recorded network
            model.load(first)
            train(model, site_batches(examples, None, study, 0), [1e-3] * 9, study.training, seed=0, mu=0.1)
        return {name: it - first[name] for name, it in model.weights(trained=True).items()}

    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        plain, replayed = trained(False), trained(True)
    assert len(recorded) == 2
    assert any(change.any() for name, change in plain.items() if name.startswith("backbone"))
    for name, change in plain.items():
        assert np.linalg.norm(replayed[name] - change) <= 0.02 * np.linalg.norm(change) + 1e-6, name
