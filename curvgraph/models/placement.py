"""Models whose weights are not simply on one device: offloaded, or sharded by FSDP2."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import torch
from accelerate.utils import align_module_device
from torch import nn
from torch.distributed.fsdp import FSDPModule

from curvgraph.errors import CurvgraphError
from curvgraph.models.runtime import setting
from curvgraph.models.transformers_internals import offloaded_execution_device


def running_device(model: nn.Module) -> torch.device:
    """Where a module's first weights are while it runs. Offloaded ones rest on `meta`."""
    if (device := next(model.parameters()).device).type != "meta":
        return device
    for module in model.modules():
        if (execution_device := offloaded_execution_device(module)) is not None:
            return torch.device(execution_device)
    raise CurvgraphError(
        f"{type(model).__name__} is on the meta device, where it has no weights: load them."
    )


def whole_weights(model: nn.Module) -> Iterator[torch.Tensor]:
    """Each parameter's values in turn, read from the disk or the other processes if need be."""
    for name, weight in model.named_parameters():
        if weight.is_meta:
            path, _, own = name.rpartition(".")
            with align_module_device(module := model.get_submodule(path)):
                values = getattr(module, own).detach()
        else:
            values = weight.detach()
        yield values.full_tensor() if hasattr(values, "full_tensor") else values


def require_unsharded(model: nn.Module, processes: int) -> None:
    """Processes that share out the inputs would wait for each other's weights for ever."""
    if processes > 1 and any(isinstance(module, FSDPModule) for module in model.modules()):
        raise CurvgraphError(
            "A sharded model must run the same batches in every process: leave out distributed, "
            "and give out= in one of them."
        )


def call_part(model: nn.Module, part: nn.Module, **arguments: Any) -> Any:
    """Call a module inside `model`. The sharded ones around it must run too, to gather weights."""
    around = [
        module
        for module in model.modules()
        if isinstance(module, FSDPModule) and module is not part and part in module.modules()
    ]
    call: Any = part
    with ExitStack() as undo:
        for module in reversed(around):
            undo.enter_context(setting(module, "forward", call.__call__))
            call = module
        if isinstance(call, FSDPModule) and not torch.is_grad_enabled():
            undo.callback(call.reshard)  # The root keeps its weights for a backward pass.
        return call(**arguments)
