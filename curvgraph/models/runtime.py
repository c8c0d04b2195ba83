"""How a model runs: its device and precision, and temporary changes that are undone afterwards."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedConfig
from transformers.utils.logging import set_tqdm_hook

from curvgraph.errors import CurvgraphError, reraise_as_user_error
from curvgraph.models.transformers_internals import ATTENTION_IMPLEMENTATION

_DTYPES = ("float32", "float64", "bfloat16", "float16")
# A model has this attribute while its attention needs whole maps, which a key-value cache lacks.
NEEDS_WHOLE_MAPS = "_curvgraph_needs_whole_maps"
_ABSENT = object()
_attribute_lock = threading.RLock()
# What each open `temporary_attribute` block replaced, by the owner's id and the attribute's name.
_replaced_attributes: dict[tuple[int, str], list["_Replaced"]] = {}
_stance_lock = threading.Lock()
_stances: list[Any] = []  # one compiler stance for each open `uncompiled` block, in any thread


def choose_device(name: str | torch.device | None) -> torch.device:
    """Return the named device. By default, that is an accelerator if there is one."""
    if name is None or name == "auto":
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    with reraise_as_user_error(f"The device {name} cannot be used", "give auto or cpu"):
        probe = torch.zeros(1, device=name)
        probe.cpu()
    return probe.device


def device_of_this_rank(name: str | torch.device | None) -> torch.device:
    """Return the accelerator of this process's rank, unless a numbered device is named."""
    device = choose_device(name)
    if device.type == "cpu" or ":" in str(name):
        return device
    number = int(os.environ.get("LOCAL_RANK", 0)) % torch.accelerator.device_count()
    return torch.device(device.type, number)


def choose_dtype(name: str | torch.dtype) -> torch.dtype:
    short_name = str(name).removeprefix("torch.")
    if short_name not in _DTYPES:
        raise CurvgraphError(f"dtype is {short_name!r}: choose from {', '.join(_DTYPES)}.")
    dtype: torch.dtype = getattr(torch, short_name)
    return dtype


def at_least_float32(values: torch.Tensor) -> torch.Tensor:
    """Convert a tensor to float32, unless it is more precise already."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def in_backward_pass() -> bool:
    """Whether a forward pass is being repeated for gradient checkpointing."""
    return bool(torch._C._current_graph_task_id() != -1)


def is_checkpointing(model: nn.Module) -> bool:
    """Whether any part of the model is training with gradient checkpointing."""
    return any(
        getattr(module, "gradient_checkpointing", False) and module.training
        for module in model.modules()
    )


def keeping_random_state(device: torch.device) -> AbstractContextManager[None]:
    """Restore torch's random generators after a block, as if it had drawn nothing."""
    return torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type)


@dataclass(eq=False)
class _Replaced:
    value: Any


@contextmanager
def temporary_attribute(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Set an attribute for the length of a block. Overlapping blocks may end in any order."""
    key = id(owner), name
    with _attribute_lock:
        replaced = _Replaced(vars(owner).get(name, _ABSENT))
        setattr(owner, name, value)
        _replaced_attributes.setdefault(key, []).append(replaced)
    try:
        yield
    finally:
        with _attribute_lock:
            open_blocks = _replaced_attributes[key]
            position = open_blocks.index(replaced)
            del open_blocks[position]
            if position < len(open_blocks):  # A later block is still open, and restores it instead.
                open_blocks[position].value = replaced.value
            elif replaced.value is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, replaced.value)
            if not open_blocks:
                del _replaced_attributes[key]


@contextmanager
def eager_attention(model: nn.Module) -> Iterator[None]:
    """Switch every part of the model to eager attention, whose map can be changed."""
    candidates = (getattr(module, "config", None) for module in model.modules())
    configs = {id(config): config for config in candidates if isinstance(config, PreTrainedConfig)}
    with ExitStack() as undo:
        for config in configs.values():
            undo.enter_context(temporary_attribute(config, ATTENTION_IMPLEMENTATION, "eager"))
        for module in model.modules():
            if getattr(module, "fused_attn", None) is True:  # timm has a switch of its own.
                undo.enter_context(temporary_attribute(module, "fused_attn", False))
        yield


@contextmanager
def uncompiled() -> Iterator[None]:
    """Suspend torch.compile, since a graph that was compiled earlier would skip new hooks.

    The whole process shares one compiler stance, so the last block to end restores it.
    """
    problem = "Attention cannot be reached from compiled code"
    remedy = "enter the block outside it"
    with _stance_lock, reraise_as_user_error(problem, remedy, RuntimeError):
        _stances.append(torch.compiler.set_stance("force_eager"))
    try:
        yield
    finally:
        with _stance_lock:
            _stances.pop().__exit__(None, None, None)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Put the model in evaluation mode for a block, and then restore each module's mode."""
    with ExitStack() as undo:
        for module in model.modules():
            undo.callback(setattr, module, "training", module.training)
        model.eval()
        yield


@contextmanager
def hiding_transformers_bars() -> Iterator[None]:
    """Hide the progress bar that transformers draws for each checkpoint that it loads or saves."""
    previous_hook = set_tqdm_hook(
        lambda make_bar, args, kwargs: make_bar(*args, **kwargs | {"disable": True})
    )
    try:
        yield
    finally:
        set_tqdm_hook(previous_hook)


@contextmanager
def hiding_load_report() -> Iterator[None]:
    """Hide transformers' report on the loaded weights, since curvgraph checks them itself.

    A user who has raised the verbosity of transformers still gets the report.
    """
    logger = logging.getLogger("transformers.modeling_utils")

    def is_wanted(record: logging.LogRecord) -> bool:
        return "LOAD REPORT" not in str(record.msg) or logger.isEnabledFor(logging.INFO)

    logger.addFilter(is_wanted)
    try:
        with hiding_transformers_bars():
            yield
    finally:
        logger.removeFilter(is_wanted)


@contextmanager
def torch_threads(limit: int) -> Iterator[None]:
    """Let torch use at most `limit` threads for the length of a block."""
    previous_count = torch.get_num_threads()
    if limit >= previous_count:  # Setting even the same count turns MKL's dynamic threading off.
        yield
        return
    try:
        torch.set_num_threads(limit)
        yield
    finally:
        torch.set_num_threads(previous_count)
