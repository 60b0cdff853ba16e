"""PyTorch's meta device stands in for a card. It holds no values, so any step that reads one back fails."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

CARD = torch.device("meta")


class Copies(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.waiting, self.queued = [], []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        result = operation(*args, **(kwargs or {}))
        if operation == torch.ops.aten._to_copy.default and args[0].device != result.device:
            (self.queued if kwargs.get("non_blocking") else self.waiting).append(result)
        return result
