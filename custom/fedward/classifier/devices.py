"""Where networks run, and at which precision: bfloat16 for training, and true float32 for what is tested."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import torch


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def mixed_precision(device: torch.device, *, wanted: bool) -> AbstractContextManager[object]:
    return torch.autocast(device.type, torch.bfloat16) if wanted and has_bfloat16(device) else nullcontext()


def has_bfloat16(device: torch.device) -> bool:
    """Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@contextmanager
def full_float32() -> Iterator[None]:
    """By default, a GPU's convolutions keep only three digits of a float32, so its answers would not be a CPU's."""
    # Not `cudnn.flags`, which raises in a program that has set `fp32_precision` itself.
    convolutions = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = before
