"""Where models run, and in which precision."""

import torch

from ravla.core.errors import ConfigError


def choose_device(name: str | torch.device | None) -> torch.device:
    """`name`, or for None and "auto" a CUDA device or Apple's GPU if there is one."""
    if name is None or name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "mps" if torch.mps.is_available() else "cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ConfigError(
            f"The device {name!r} cannot be used ({str(error).splitlines()[0]:.200}). Try cpu."
        ) from error


def fast_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware computes it directly, which is several times faster than float32."""
    if torch.jit.is_tracing():  # for ONNX Runtime, which has no bfloat16 on a CPU
        return torch.float32
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def fast_math(device: torch.device) -> torch.autocast:
    return torch.autocast(device.type, torch.bfloat16, enabled=fast_dtype(device) == torch.bfloat16)
