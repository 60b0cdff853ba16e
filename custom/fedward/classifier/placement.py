"""Which device a site computes on, and how tensors reach it without making the host wait."""

import torch
from torch import Tensor

from fedward.classifier.devices import best_device
from fedward.protocol.faults import Fault, SiteFault


def site_device(setting: str) -> torch.device:
    """The device that a site.yaml names. A card that is missing is a fault, since a CPU could take days longer."""
    if setting == "auto":
        return best_device()
    device = torch.device(setting)
    if device.type == "cuda":
        if (device.index or 0) >= torch.cuda.device_count():
            raise SiteFault(Fault.NO_DEVICE)
        torch.cuda.set_device(device.index or 0)  # or pinned memory would take room on the first card
    return device


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """A plain `to` waits until the card has finished all that it was given. This one joins the queue."""
    if device.type == "cuda" and not tensor.is_cuda:
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=device.type != "cpu")


def is_gpu_error(error: Exception) -> bool:
    """After most such errors, CUDA refuses all further work in the process. Lack of memory is not one of them."""
    if isinstance(error, torch.OutOfMemoryError) or not isinstance(error, RuntimeError):
        return False
    # cuBLAS and cuDNN raise a plain RuntimeError.
    return isinstance(error, torch.AcceleratorError) or str(error).startswith(("CUDA", "cuDNN"))
