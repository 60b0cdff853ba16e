import dp_accounting
import numpy as np
import pytest
import torch

from fedward.classifier import private, probe
from fedward.classifier.accounting import epsilon_of, probe_spend, round_spend
from fedward.classifier.features import feature_source
from fedward.classifier.heads import ProbeHead
from fedward.classifier.network import Classifier
from fedward.config.presets import PRESETS, load_study
from fedward.config.site_policy import Budget, Spend
from fedward.images import ImageSet
from support.studies import tiny_study

STUDY = tiny_study("training.augment=none", "privacy.clip=0.01")


def images(groups, size=64):
    pixels = np.random.default_rng(0).integers(0, 256, (len(groups), size, size), np.uint8)
    return ImageSet(pixels, np.ones(len(groups), np.int64), np.array(groups))


def gradient(own, monkeypatch, *, noise, rate=1.0):
    """What reaches Adam in one private step."""
    torch.manual_seed(0)
    model, seen = Classifier(STUDY.network, 2), []

    def step(self):
        seen.append(torch.cat([p.grad.flatten() for group in self.param_groups for p in group["params"]]))

    monkeypatch.setattr(torch.optim.AdamW, "step", step)
    spend = Spend(noise=noise, rate=rate, steps=1)
    private.train_privately(model, feature_source(own, model), None, [1e-3], STUDY, spend=spend, mu=0)
    (found,) = seen
    return found


@pytest.mark.parametrize("rate", [1.0, 1e-12], ids=["everybody", "nobody"])
def test_the_noise_is_gaussian_of_the_stated_size_and_no_seed_repeats_it(monkeypatch, rate):
    own = images([0, 1, 2])
    signal = gradient(own, monkeypatch, noise=1e-12, rate=rate)
    one, other = (gradient(own, monkeypatch, noise=2.0, rate=rate) - signal for _ in range(2))
    assert one.std() == pytest.approx(2.0 * 0.01, rel=0.02)
    assert (one.abs() < 0.02).float().mean() == pytest.approx(0.683, abs=0.01)
    assert torch.corrcoef(torch.stack([one, other]))[0, 1].abs() < 0.03


def test_a_patient_with_many_images_moves_the_sum_by_one_clip(monkeypatch):
    everybody = images([0, 1, 2, 2, 2, 2, 2, 2])
    without = gradient(everybody.select(everybody.groups < 2), monkeypatch, noise=1e-12)
    assert (gradient(everybody, monkeypatch, noise=1e-12) - without).norm() == pytest.approx(0.01, rel=0.01)


def test_patients_are_drawn_at_the_stated_rate():
    assert (private.secret_uniform(200_000) < 0.2).float().mean() == pytest.approx(0.2, abs=0.006)


@pytest.mark.parametrize("backbone", sorted({load_study(name).network.backbone for name in PRESETS}))
def test_every_presets_backbone_trains_privately_and_records_no_statistics(backbone):
    study = tiny_study(f"network.backbone={backbone}", "network.image_size=56", "network.train_blocks=2")
    model = Classifier(study.network, 2)
    before, spend = model.weights(trained=True), Spend(noise=1, rate=1, steps=1)
    private.train_privately(
        model, feature_source(images([0, 0], 56), model), None, [1e-3], study, spend=spend, mu=0.1
    )
    changed = {name for name, value in model.weights(trained=True).items() if (value != before[name]).any()}
    assert changed == {name for name, value in model.named_parameters() if value.requires_grad}


@pytest.mark.parametrize("epsilon", [1, 3, 8])
def test_googles_accountants_agree_on_epsilon(epsilon):
    study = load_study("pneumonia", ["rounds=8", "training.epochs=1", "training.batch_size=64"])
    spend = round_spend(study, Budget(epsilon=epsilon), 315)
    step = dp_accounting.PoissonSampledDpEvent(spend.rate, dp_accounting.GaussianDpEvent(spend.noise))
    renyi, tight = (
        accountant.compose(step, spend.steps * study.rounds).get_epsilon(1e-5)
        for accountant in (dp_accounting.rdp.RdpAccountant(), dp_accounting.pld.PLDAccountant())
    )
    ours = epsilon_of([spend] * study.rounds, 1e-5)
    assert epsilon - 0.02 < ours <= epsilon
    assert ours == pytest.approx(renyi, rel=0.01)
    assert 0.85 * ours < tight <= ours


@pytest.mark.parametrize("epsilon", [1, 3, 8])
def test_googles_accountants_agree_on_the_private_presets_epsilon(epsilon):
    study = load_study("breast-ultrasound-private")
    spends = [probe_spend(study, Budget(epsilon=epsilon), index) for index in range(study.rounds)]
    rounds = dp_accounting.ComposedDpEvent([dp_accounting.GaussianDpEvent(spend.noise) for spend in spends])
    ours = epsilon_of(spends, 1e-5)
    assert epsilon - 0.02 < ours <= epsilon
    assert ours == pytest.approx(
        dp_accounting.rdp.RdpAccountant().compose(rounds).get_epsilon(1e-5), rel=0.01
    )
    # Together, the rounds are one Gaussian mechanism, whose epsilon is known exactly.
    exact = dp_accounting.get_epsilon_gaussian(sum(spend.noise**-2 for spend in spends) ** -0.5, 1e-5)
    assert 0.85 * ours < exact <= ours


def test_a_probes_sum_has_the_stated_noise():
    found = private.noisy_sum(torch.zeros(3, 40_000), clip=0.25, noise=2.0)
    assert (found.mean(), found.std()) == (pytest.approx(0, abs=0.05), pytest.approx(2.0, rel=0.02))


@pytest.mark.parametrize("centring", [True, False])
@pytest.mark.parametrize("scale", [0.01, 1e6, np.inf])
def test_no_patient_moves_a_probes_sum_by_more_than_one_clip(centring, scale):
    torch.manual_seed(0)
    head, everybody = ProbeHead(8, 1), images([0, 1, 2, 2, 2, 2], size=2)
    vectors = np.random.default_rng(0).normal(size=(6, ProbeHead.COMPONENTS + 1)).astype(np.float32)
    vectors[2:] *= scale

    def total(rows):
        own = probe.patient_rows(head, vectors[rows], everybody.select(rows), centring=centring)
        return private.noisy_sum(own, clip=0.25, noise=1e-12)

    assert (total(slice(6)) - total(slice(2))).norm() <= 1.0001
    assert total(slice(1)).norm() == pytest.approx(1, abs=1e-3)
