import torch

from fedward.classifier.heads import gelu


def test_the_heads_activation_is_gelu_without_denormal_gradients():
    values = torch.linspace(-40, 40, 8001, requires_grad=True)
    found = gelu(values)
    found.backward(torch.full_like(found, 1e-20))
    assert torch.allclose(found, torch.nn.functional.gelu(values), rtol=0, atol=1e-6)
    assert values.grad[values.grad != 0].abs().min() >= torch.finfo().tiny
