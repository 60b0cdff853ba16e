"""Where networks run, and at which precision: bfloat16 for training, and true float32 for what is tested."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode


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


class _LinearAsConvolution(TorchFunctionMode):
    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if func is not functional.linear or len(args) != 3 or args[0].ndim < 3:
            return func(*args, **(kwargs or {}))
        tokens, weight, bias = args
        column = tokens.reshape(len(tokens), -1, 1, tokens.shape[-1]).permute(0, 3, 1, 2)
        found = functional.conv2d(column, weight[:, :, None, None], bias)
        return found.permute(0, 2, 3, 1).reshape(*tokens.shape[:-1], -1)


def quick_float32(device: torch.device) -> AbstractContextManager[object]:
    """On a CPU, PyTorch gives linear layers to MKL, which leaves AVX-512 unused on AMD's, and convolutions to oneDNN.

    The same sums as 1 x 1 convolutions make a backbone nearly twice as fast there, and no slower with AVX2 alone.
    """
    plain = device.type != "cpu" or torch.is_grad_enabled() or torch.compiler.is_compiling()
    return nullcontext() if plain or torch.is_autocast_enabled("cpu") else _LinearAsConvolution()
