from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedward.classifier import devices
from fedward.classifier import features as examples_module
from fedward.classifier.augment import random_augment
from fedward.classifier.features import feature_source, view_index
from fedward.classifier.heads import MarginHead
from fedward.classifier.network import Classifier
from fedward.classifier.prediction import examine, predict
from fedward.classifier.train import add_proximal_gradient, site_batches, train
from fedward.images import ImageSet
from fedward.metrics.summaries import Decision
from fedward.storage.array_cache import ArrayCache
from fedward.storage.packing import digest
from support.phantoms import drawn
from support.studies import tiny_study


def phantoms(count):
    images, masks = drawn(count)
    return ImageSet(images, np.arange(count) % 2, np.arange(count), masks, np.ones(count, bool))


def trained(study, images, *, mu=0.0, rate=1e-3):
    torch.manual_seed(0)
    model = Classifier(study.network, 2)
    before = model.weights(trained=True) | model.weights(trained=False)
    examples = feature_source(images, model)
    rates = [rate] * (len(images) // 8 * study.training.epochs)
    train(model, site_batches(examples, None, study, 0), rates, study.training, seed=0, mu=mu)
    return model, examples, before


def test_the_proximal_gradient_is_that_of_half_mu_times_the_squared_distance():
    weights = [torch.tensor([4.0, 1.0], requires_grad=True), torch.tensor([6.0], requires_grad=True)]
    weights[0].sum().backward()
    add_proximal_gradient(weights, [torch.tensor([1.0, 1.0]), torch.tensor([2.0])], mu=0.2)
    assert weights[0].grad.tolist() == pytest.approx([1.6, 1])  # 1, and μ × the difference
    assert weights[1].grad is None


def test_fedprox_keeps_a_site_nearer_the_global_weights():
    def distance(mu):
        model, _, before = trained(tiny_study("training.epochs=4"), phantoms(16), mu=mu)
        now = {name: p.detach().numpy() for name, p in model.named_parameters()}
        return sum(np.square(now[name] - before[name]).sum() for name in now)

    assert distance(100.0) < distance(0.0) / 2


def test_frozen_weights_and_their_batchnorm_statistics_never_move():
    model, _, before = trained(tiny_study(), phantoms(16))
    frozen = model.weights(trained=False)
    assert any(name.endswith("running_mean") for name in frozen)
    assert digest(frozen) == digest({name: before[name] for name in frozen})
    assert all(
        (value != before[name]).any() for name, value in model.weights(trained=True).items() if "head" in name
    )


def test_masks_teach_the_head_where_the_lesion_is():
    study = tiny_study("network.backbone=test_vit", "network.image_size=128", "training.epochs=12")
    model, examples, _ = trained(study, phantoms(32))
    pictures = examples.pictures(torch.arange(32))
    scores = model.classify(model.eval().features(pictures[:, :1]))[1].sigmoid()
    inside = torch.nn.functional.adaptive_avg_pool2d(pictures[:, 1:], 8).flatten(1) > 0.5
    assert scores[inside].mean() > 3 * scores[~inside].mean()


def test_cached_features_predict_as_the_whole_network_does():
    model, examples, _ = trained(tiny_study("network.train_blocks=0", "training.augment=none"), phantoms(16))
    direct = model.eval()(examples.pictures(torch.arange(16))[:, :1]).softmax(1).detach().numpy()
    np.testing.assert_allclose(predict(model, examples), direct, atol=1e-3)


def test_a_transformers_frozen_blocks_run_once_and_change_no_prediction():
    model, examples, _ = trained(tiny_study("network.backbone=test_vit"), phantoms(16))
    assert 0 < model.trunk_depth < len(model.backbone.blocks)
    predict(model, examples)
    model.backbone.blocks[-1].mlp.fc2.weight.data.normal_()
    direct = model(examples.pictures(torch.arange(16))[:, :1]).softmax(1).detach().numpy()
    model.backbone.blocks[0] = None
    np.testing.assert_allclose(predict(model, examples), direct, atol=1e-6)


def test_a_mixed_epoch_has_each_real_image_once_and_the_set_share_of_the_pool():
    study = tiny_study("synthetic.site_share=0.25")
    own, pool = (feature_source(phantoms(count), Classifier(study.network, 2)) for count in (12, 6))
    batches = list(site_batches(own, pool, study, 0))
    assert sorted(row for batch in batches for row in batch[0][1].tolist()) == list(range(12))
    assert sum(len(batch[1][1]) for batch in batches) == 4


def test_augmentation_moves_an_image_and_its_mask_together():
    torch.manual_seed(0)
    masks = torch.from_numpy(phantoms(8).masks)[:, None] / 255
    images, moved = random_augment(masks.repeat(1, 2, 1, 1)).split(1, dim=1)
    assert not torch.equal(moved, masks)
    assert ((images > 0.5) == (moved > 0.5)).float().mean() > 0.99


def test_a_close_up_keeps_the_lesion_in_the_frame():
    torch.manual_seed(0)
    pictures = torch.zeros(200, 2, 64, 64)
    pictures[:, :, 10:20, 38:48] = 1
    growth = random_augment(pictures)[:, 1].sum(dim=(1, 2)) / 100
    assert (growth > 3).float().mean() > 0.2
    assert growth.min() > 0.3
    assert not random_augment(torch.cat([pictures[:, :1], 0 * pictures[:, 1:]], dim=1))[:, 1].any()


def test_a_view_depends_on_its_own_image_alone_and_leaves_the_random_state(monkeypatch):
    monkeypatch.setattr(examples_module, "MAX_HELD_IMAGES", 8)
    model, images = (
        Classifier(tiny_study("network.image_size=32", "network.train_blocks=0").network, 2),
        phantoms(6),
    )
    images = replace(images, images=images.images[:, :32, :32], masks=images.masks[:, :32, :32])
    every, some = feature_source(images, model), feature_source(images.select(slice(4, 6)), model)
    state = torch.get_rng_state()
    first, second, again = (every.view(index, "full").images for index in (1, 2, 1))
    assert torch.equal(torch.get_rng_state(), state)
    assert first is not again  # it was dropped for the second
    assert first.digest == again.digest != second.digest
    assert first.select(slice(4, 6)).digest == some.view(1, "full").images.digest


@given(views=st.integers(1, 9), epochs=st.integers(1, 5))
def test_each_round_adds_one_view_until_all_are_used(views, epochs):
    study, seen = tiny_study("network.train_blocks=0", f"training.views={views}"), set()
    for round_index in range(12):
        seen |= {view_index(study.training, round_index, epoch) for epoch in range(epochs)}
        assert seen == set(range(min(round_index + 1, views)))


@pytest.mark.parametrize("outlined", [True, False])
def test_labels_teach_the_lesion_finder_only_where_there_is_no_mask(outlined):
    torch.manual_seed(0)
    head = MarginHead(8, 1)
    head.classify.weight.data.normal_()
    head(torch.randn(4, 1 + 25, 8), torch.full((4,), outlined))[0].sum().backward()
    assert bool(head.score.weight.grad.any()) != outlined


def test_a_transformer_keeps_only_its_first_blocks():
    model = Classifier(tiny_study("network.backbone=test_vit", "network.blocks=2").network, 2)
    names = model.weights(trained=True) | model.weights(trained=False)
    assert {name.split(".")[2] for name in names if ".blocks." in name} == {"0", "1"}


@pytest.mark.parametrize("allowed", [True, False])
def test_bfloat16_touches_training_views_and_never_what_is_tested(monkeypatch, tmp_path, allowed):
    monkeypatch.setattr(devices, "has_bfloat16", lambda device: True)
    keys = ("backbone=test_vit", "image_size=32", "train_blocks=0", f"mixed_precision={allowed}")
    model, rows = Classifier(tiny_study(*(f"network.{key}" for key in keys)).network, 2), torch.arange(4)
    examples = feature_source(phantoms(4), model.eval(), ArrayCache(tmp_path))
    exact = model.features(examples.pictures(rows)[:, :1])
    bf16 = feature_source(examples.images, model, ArrayCache(tmp_path), bf16=True).features(rows)
    assert torch.allclose(bf16, exact, atol=0.2)
    assert torch.allclose(bf16, exact, atol=1e-5) != allowed
    assert torch.allclose(examples.features(rows), exact, atol=1e-5)
    assert sum(path.is_file() for path in tmp_path.rglob("*")) == (8 if allowed else 4)


@pytest.mark.parametrize("blocks", [0, "all"])
def test_a_finished_model_forbids_a_gpus_short_convolutions_only_while_it_runs(blocks):
    model, allowed = Classifier(tiny_study(f"network.train_blocks={blocks}").network, 2), set()
    for layer in (model.backbone.conv1, model.head):
        layer.register_forward_hook(lambda *_: allowed.add(torch.backends.cudnn.conv.fp32_precision))
    examine(model, feature_source(phantoms(2), model), Decision())
    assert (allowed, torch.backends.cudnn.conv.fp32_precision) == ({"ieee"}, "tf32")
