"""bfloat16 arithmetic, where the hardware has it. Emulated, it is slower than float32."""

from contextlib import AbstractContextManager, nullcontext

import torch


def mixed_precision(device: torch.device, *, wanted: bool) -> AbstractContextManager[object]:
    return torch.autocast(device.type, torch.bfloat16) if wanted and has_bfloat16(device) else nullcontext()


def has_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))
