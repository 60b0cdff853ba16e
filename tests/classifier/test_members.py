import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fedward.classifier.devices import quick_float32
from fedward.classifier.features import feature_source
from fedward.classifier.members import MAP_SIZE, MemberHead
from fedward.classifier.network import Classifier, calibrated
from fedward.classifier.prediction import examine
from fedward.classifier.schedule import first_candidate, lead_rounds, rate_factor, site_rates
from fedward.classifier.second_stage import train_members, train_presence
from fedward.classifier.train import site_batches
from fedward.errors import InputError
from fedward.images import ImageSet
from fedward.metrics.auc import auc
from fedward.metrics.summaries import Decision
from support.ensembles import ENSEMBLE
from support.phantoms import drawn
from support.studies import tiny_study

STUDY = tiny_study(*ENSEMBLE)


@pytest.fixture
def model():
    torch.manual_seed(0)
    return Classifier(STUDY.network, 2).eval()


def test_the_networks_count_alike_in_log_odds():
    lead, members = torch.tensor([[[0.0, 3.0]]]), [torch.tensor([[0.0, -1.0]]), torch.tensor([[0.0, 1.0]])]
    assert calibrated(lead, members, Decision())[0, 1] == pytest.approx(1 / (1 + np.exp(-1)))


def test_a_member_on_the_leads_backbone_adds_no_weights_but_its_head(model):
    own = [name for name in model.state_dict() if name.startswith("members.0.")]
    assert own == ["members.0.head.classify.weight", "members.0.head.classify.bias"]


def test_omitting_too_many_stages_is_refused():
    with pytest.raises(InputError, match="cannot omit 9 stages"):
        Classifier(tiny_study("network.omit_stages=9").network, 2)


@given(st.integers(0, 1000), st.integers(1, 20))
def test_standardising_changes_neither_the_function_nor_the_weights(seed, count):
    torch.manual_seed(seed)
    head, vectors = MemberHead(4, 1).eval(), torch.randn(count, 12) * torch.rand(12) + 1
    head.classify.reset_parameters()
    before = head(vectors)
    with head.standardised(vectors):
        torch.testing.assert_close(head(vectors), before, atol=1e-4, rtol=0)
    torch.testing.assert_close(head(vectors), before, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("row", "column"), [(20, 44), (32, 32), (44, 20)])
def test_a_close_up_centres_and_enlarges_the_lesion(model, row, column):
    lesion = torch.zeros(1, 1, MAP_SIZE, MAP_SIZE)
    lesion[..., row - 4 : row + 4, column - 4 : column + 4] = 1
    image, guide = model.ensemble[0].view(lesion.repeat_interleave(4, 2).repeat_interleave(4, 3), lesion)[0]
    assert (image - guide).abs().mean() < 0.02
    assert (image > 0.5).nonzero().float().mean(dim=0).tolist() == pytest.approx([31.5, 31.5], abs=0.5)
    assert image.mean() > 5 * lesion.mean()


def test_members_learn_a_class_that_the_lead_has_not(model):
    images, labels = drawn(32)[0], np.arange(32) % 2
    images = np.where(labels[:, None, None], 255 - images // 2, images // 2)
    own = feature_source(ImageSet.synthetic({"images": images, "labels": labels}), model)
    batches = [list(site_batches(own, None, STUDY, 3))[at % 4] for at in range(12)]
    train_members(model, lambda: batches, [1e-3] * 12, STUDY.training, typical=own, seed=0)
    assert auc(labels, examine(model, own, Decision()).probabilities) > 0.95
    assert auc(labels, examine(model, own, Decision(), members=False).probabilities) == 0.5


def test_the_finder_of_presence_learns_from_normal_scans(model):
    (images, masks), labels = drawn(24), np.zeros(24, np.int64)
    pools = [(images, masks), (np.full_like(images, 200), 0 * masks)]
    own, normal = (
        feature_source(ImageSet.synthetic({"images": i, "masks": m, "labels": labels}), model)
        for i, m in pools
    )
    config = STUDY.training.model_copy(update={"augment": "none"})
    train_presence(model, own, normal, [1e-3] * 60, config, worst_class=1, seed=0, mu=0)
    lesions, normals = (examine(model, it, Decision()).presence for it in (own, normal))
    assert normals.max() + 1 < lesions.min()


@given(st.integers(1, 40), st.sampled_from([0.1, 0.33, 0.5]))
def test_the_lead_always_trains_and_the_model_comes_from_the_last_stage(rounds, share):
    study = STUDY.model_copy(
        update={"rounds": rounds, "training": STUDY.training.model_copy(update={"second_stage": share})}
    )
    lead = lead_rounds(study)
    assert 1 <= lead <= rounds and first_candidate(study) <= rounds
    assert rate_factor(study, lead - 1e-6) == pytest.approx(0, abs=1e-6)
    if lead < rounds:
        assert first_candidate(study) > lead and rate_factor(
            study, lead + 0.08 * (rounds - lead)
        ) == pytest.approx(1)


def test_max_steps_cuts_a_large_sites_round(model):
    study = tiny_study("training.max_steps=3", "training.epochs=2")
    own = feature_source(ImageSet.unlabelled(drawn(16)[0]), Classifier(study.network, 2))
    assert len(site_rates(study, 0, 16)) == len(list(site_batches(own, None, study, 0))) == 3


@torch.no_grad()
def test_linear_layers_give_the_same_as_convolutions():
    layer, tokens = torch.nn.Linear(8, 5), torch.randn(2, 3, 4, 8)
    with quick_float32(torch.device("cpu")):
        found = layer(tokens)
    torch.testing.assert_close(found, layer(tokens))
