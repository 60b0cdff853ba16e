"""A backbone's training pass as a CUDA graph, for a card that computes faster than Python can hand it the work."""

from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor, nn

from fedward.classifier.encoder import Encoder

# A graph keeps its activations' memory for good. So the card must have so many times a plain step's memory free.
ROOM = 4
# Full batches, and an epoch's last one.
MAX_GRAPHS = 2


class _TrainingPass(nn.Module):
    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.encoder = encoder

    def forward(self, images: Tensor) -> Tensor:
        return self.encoder.features(images, bf16=True)


class ReplayedFeatures:
    """An encoder's features for training. A batch size that comes again is recorded, and replayed from then on.

    A result is valid until the next call, and its gradients until the next backward pass.
    """

    def __init__(self, encoder: Encoder) -> None:
        self._encoder, self._plain = encoder, _TrainingPass(encoder)
        self._uses: Counter[torch.Size] = Counter()
        self._graphs: dict[torch.Size, Callable[[Tensor], Tensor]] = {}

    def __call__(self, images: Tensor) -> Tensor:
        if not (images.is_cuda and self._encoder.training and torch.is_grad_enabled()):
            return self._plain(images)
        self._uses[images.shape] += 1
        if self._uses[images.shape] == 2 and len(self._graphs) < MAX_GRAPHS and _has_room(images.device):
            self._graphs[images.shape] = self._record(images)
        return self._graphs.get(images.shape, self._plain)(images)

    def _record(self, images: Tensor) -> Callable[[Tensor], Tensor]:
        """The rehearsal would move BatchNorm's statistics, so they are put back."""
        kept = [(buffer, buffer.clone()) for buffer in self._encoder.buffers()]
        graph = torch.cuda.make_graphed_callables(
            _TrainingPass(self._encoder), (images.clone(),), num_warmup_iters=1, allow_unused_input=True
        )
        for buffer, before in kept:
            buffer.copy_(before)
        return graph  # type: ignore[return-value]


def _has_room(device: torch.device) -> bool:
    return torch.cuda.mem_get_info(device)[0] > ROOM * torch.cuda.max_memory_allocated(device)
