"""Choosing where, and in what precision, a model runs."""

import os

import torch

from curvgraph.errors import CurvgraphError, first_line

_DTYPES = ("float32", "float64", "bfloat16", "float16")


def choose_device(name: str | torch.device | None) -> torch.device:
    """An accelerator if there is one, unless a device is named."""
    if name is None or name == "auto":
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        probe = torch.zeros(1, device=name)
        probe.cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        raise CurvgraphError(
            f"The device {name} cannot be used ({first_line(error)[:120]}): give auto or cpu."
        ) from error
    return probe.device


def own_device(name: str | torch.device | None) -> torch.device:
    """For one of several processes: its own accelerator, unless a numbered one is named."""
    device = choose_device(name)
    if device.type == "cpu" or ":" in str(name):
        return device
    number = int(os.environ.get("LOCAL_RANK", 0)) % torch.accelerator.device_count()
    return torch.device(device.type, number)


def choose_dtype(name: str | torch.dtype | None) -> torch.dtype:
    """float32 by default: in half precision the maps change with the batch around an input."""
    short = str(name or "float32").removeprefix("torch.")
    if short not in _DTYPES:
        raise CurvgraphError(f"dtype is {short!r}: choose from {', '.join(_DTYPES)}.")
    dtype: torch.dtype = getattr(torch, short)
    return dtype
