"""Choosing where, and in what precision, a model runs."""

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


def choose_dtype(name: str | torch.dtype | None) -> torch.dtype:
    """float32 by default: in half precision the maps change with the batch around an input."""
    short = str(name or "float32").removeprefix("torch.")
    if short not in _DTYPES:
        raise CurvgraphError(f"dtype is {short!r}: choose from {', '.join(_DTYPES)}.")
    dtype: torch.dtype = getattr(torch, short)
    return dtype
