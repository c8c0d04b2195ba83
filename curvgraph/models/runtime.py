"""How a model runs: its device and precision, and temporary changes that are undone afterwards."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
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
_stance_lock = threading.Lock()
_stances: list[Any] = []  # one for each block that is open, in any thread


def choose_device(name: str | torch.device | None) -> torch.device:
    """An accelerator if there is one, unless a device is named."""
    if name is None or name == "auto":
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    with reraise_as_user_error(f"The device {name} cannot be used", "give auto or cpu"):
        probe = torch.zeros(1, device=name)
        probe.cpu()
    return probe.device


def own_device(name: str | torch.device | None) -> torch.device:
    """The accelerator of this rank, unless a numbered device is named."""
    device = choose_device(name)
    if device.type == "cpu" or ":" in str(name):
        return device
    number = int(os.environ.get("LOCAL_RANK", 0)) % torch.accelerator.device_count()
    return torch.device(device.type, number)


def choose_dtype(name: str | torch.dtype | None) -> torch.dtype:
    """Choose the dtype. The default is float32, since half-precision maps vary with the batch."""
    short = str(name or "float32").removeprefix("torch.")
    if short not in _DTYPES:
        raise CurvgraphError(f"dtype is {short!r}: choose from {', '.join(_DTYPES)}.")
    dtype: torch.dtype = getattr(torch, short)
    return dtype


def precise(values: torch.Tensor) -> torch.Tensor:
    """In float32, unless they have more already."""
    return values.to(torch.promote_types(values.dtype, torch.float32))


def in_backward_pass() -> bool:
    """Whether a forward pass is being repeated for gradient checkpointing."""
    return bool(torch._C._current_graph_task_id() != -1)


def is_checkpointing(model: nn.Module) -> bool:
    return any(getattr(m, "gradient_checkpointing", False) and m.training for m in model.modules())


def keeping_random_state(device: torch.device) -> AbstractContextManager[None]:
    """torch's generators go on after the block as if it had drawn nothing."""
    return torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type)


@contextmanager
def setting(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Set an attribute for the length of a block."""
    before = vars(owner).get(name, _ABSENT)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if before is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, before)


@contextmanager
def eager_attention(model: nn.Module) -> Iterator[None]:
    """Fused attention kernels never form the map, so switch every part of the model to eager."""
    found = (getattr(module, "config", None) for module in model.modules())
    configs = {id(config): config for config in found if isinstance(config, PreTrainedConfig)}
    with ExitStack() as undo:
        for config in configs.values():
            undo.enter_context(setting(config, ATTENTION_IMPLEMENTATION, "eager"))
        for module in model.modules():
            if getattr(module, "fused_attn", None) is True:  # timm's own switch
                undo.enter_context(setting(module, "fused_attn", False))
            if hasattr(module, "set_attention_type"):  # BigBird changes it on a short text.
                undo.enter_context(setting(module, "attention_type", module.attention_type))
        yield


@contextmanager
def uncompiled() -> Iterator[None]:
    """Suspend torch.compile, since a graph that was compiled earlier would skip new hooks.

    The stance is one for the whole process, so the last block to end restores it.
    """
    problem, remedy = "Attention cannot be reached from compiled code", "enter the block outside it"
    with _stance_lock, reraise_as_user_error(problem, remedy, RuntimeError):
        _stances.append(torch.compiler.set_stance("force_eager"))
    try:
        yield
    finally:
        with _stance_lock:
            _stances.pop().__exit__(None, None, None)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    with ExitStack() as undo:
        for module in model.modules():
            undo.callback(setattr, module, "training", module.training)
        model.eval()
        yield


@contextmanager
def hiding_transformers_bars() -> Iterator[None]:
    """transformers draws a progress bar for each checkpoint that it loads or saves."""
    before = set_tqdm_hook(lambda make, args, kwargs: make(*args, **kwargs | {"disable": True}))
    try:
        yield
    finally:
        set_tqdm_hook(before)


@contextmanager
def hiding_load_report() -> Iterator[None]:
    """curvgraph checks the weights itself. A user who has asked transformers for more gets it."""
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
def torch_threads(most: int) -> Iterator[None]:
    before = torch.get_num_threads()
    if most >= before:  # Setting even the same count turns MKL's dynamic threading off.
        yield
        return
    try:
        torch.set_num_threads(most)
        yield
    finally:
        torch.set_num_threads(before)
