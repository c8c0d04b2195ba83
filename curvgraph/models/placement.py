"""Where a model's weights lie: on one device, offloaded, or sharded by FSDP2."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import psutil
import torch
from accelerate.utils import align_module_device
from torch import nn
from torch.distributed.fsdp import FSDPModule

from curvgraph.errors import CurvgraphError
from curvgraph.models.runtime import temporary_attribute
from curvgraph.models.transformers_internals import offloaded_execution_device

# Weights may take this share of the memory. The rest is for activations and for the solver.
_SHARE_FOR_WEIGHTS = 0.6
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def room_for_weights(device: torch.device, is_spread: bool) -> float:
    """Return how many bytes a model's weights may take on a device, or spread over all like it.

    This follows from the whole memory and not from the free part, so that every run chooses alike.
    """
    if device.type in ("cuda", "xpu"):
        backend = torch.get_device_module(device)
        devices = range(backend.device_count()) if is_spread else [device]
        total = sum(backend.get_device_properties(number).total_memory for number in devices)
        return float(_SHARE_FOR_WEIGHTS * total)
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):  # The file is absent, or it says "max".
        total = min(total, int(_CONTAINER_LIMIT.read_text()))
    return float(_SHARE_FOR_WEIGHTS * total / int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


def running_device(model: nn.Module) -> torch.device:
    """Find the device of a module's first weights while it runs. Offloaded ones rest on `meta`."""
    device = next(model.parameters()).device
    if device.type != "meta":
        return device
    for module in model.modules():
        execution_device = offloaded_execution_device(module)
        if execution_device is not None:
            return torch.device(execution_device)
    raise CurvgraphError(
        f"{type(model).__name__} is on the meta device, where it has no weights: load them."
    )


def moves_weights(model: nn.Module) -> bool:
    """Whether weights are fetched for each layer and released after it, by offloading or FSDP."""
    return any(weight.is_meta for weight in model.parameters()) or any(
        isinstance(module, FSDPModule) for module in model.modules()
    )


def full_weights(model: nn.Module) -> Iterator[torch.Tensor]:
    """Yield each parameter's values, read from the disk or the other processes if need be."""
    for name, weight in model.named_parameters():
        if weight.is_meta:
            module_path, _, attribute = name.rpartition(".")
            module = model.get_submodule(module_path)
            with align_module_device(module):
                values = getattr(module, attribute).detach()
        else:
            values = weight.detach()
        yield values.full_tensor() if hasattr(values, "full_tensor") else values


def require_unsharded(model: nn.Module, processes: int) -> None:
    """Refuse a sharded model if the processes divide the inputs among themselves.

    They would wait for each other's weights for ever.
    """
    if processes > 1 and any(isinstance(module, FSDPModule) for module in model.modules()):
        raise CurvgraphError(
            "A sharded model must run the same batches in every process: leave out distributed, "
            "and give out= in one of them."
        )


def call_part(model: nn.Module, part: nn.Module, **arguments: Any) -> Any:
    """Call a module inside `model`. The sharded ones around it must run too, to gather weights."""
    sharded_ancestors = [
        module
        for module in model.modules()
        if isinstance(module, FSDPModule) and module is not part and part in module.modules()
    ]
    outermost: Any = part
    with ExitStack() as undo:
        for module in reversed(sharded_ancestors):
            undo.enter_context(temporary_attribute(module, "forward", outermost.__call__))
            outermost = module
        if isinstance(outermost, FSDPModule) and not torch.is_grad_enabled():
            # The root would otherwise keep its gathered weights for a backward pass.
            undo.callback(outermost.reshard)
        return outermost(**arguments)
