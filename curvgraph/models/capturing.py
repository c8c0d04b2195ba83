"""Seeing each attention map as a model computes it, with no change to the model's code."""

import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from curvgraph.errors import CurvgraphError
from curvgraph.models.attention_map import AttentionMap, read_softmax
from curvgraph.models.stacks import Site, find_sites
from curvgraph.models.state import eager_attention

_SOFTMAX = (nn.functional.softmax, torch.softmax, torch.Tensor.softmax)
_OTHER_SEQUENCE = ("key_value_states", "encoder_hidden_states", "cross_attention_states", "context")


@dataclass
class LeftOut:
    """The paths of attention modules that ran but gave no map."""

    cross_attention: set[str] = field(default_factory=set)
    without_softmax: set[str] = field(default_factory=set)


def in_backward_pass() -> bool:
    """Whether a forward pass is being repeated for gradient checkpointing."""
    return bool(torch._C._current_graph_task_id() != -1)


class _SoftmaxWatch(TorchFunctionMode):
    """Active during one call of an attention module."""

    def __init__(self, site: Site, on_softmax: Callable[[torch.Tensor, torch.Tensor], None]):
        super().__init__()
        self.site, self.on_softmax, self.seen = site, on_softmax, False

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is nn.functional.scaled_dot_product_attention:
            raise CurvgraphError(
                f"{self.site.path} runs a fused kernel that yields no map: "
                "load the model with attn_implementation='eager'."
            )
        result = func(*args, **kwargs)
        if func in _SOFTMAX:
            dim = kwargs.get("dim", args[1] if len(args) > 1 else None)
            if self.seen or dim not in (-1, result.ndim - 1):
                raise CurvgraphError(
                    f"{self.site.path} does not compute one softmax over its keys: "
                    "use a model with plain softmax self-attention."
                )
            self.seen = True
            self.on_softmax(args[0] if args else kwargs["input"], result)
        return result


class _Hooks:
    def __init__(self, on_map: Callable[[AttentionMap], object]) -> None:
        self.on_map = on_map
        self.left_out = LeftOut()
        self.next_layer: dict[str, int] = {}
        self.last_layer: dict[str, int] = {}
        self.watches: dict[int, _SoftmaxWatch] = {}  # torch's modes are per thread

    def start_stack(self, stack: str, *_: object) -> None:
        self.next_layer[stack] = 0

    def enter(
        self, site: Site, names: list[str], module: nn.Module, args: Any, kwargs: Any
    ) -> None:
        self.stop_watching()
        arguments = dict(zip(names, args, strict=False)) | kwargs
        if _is_cross_attention(module, arguments):
            self.left_out.cross_attention.add(site.path)
            return
        watch = _SoftmaxWatch(site, partial(self.deliver, site, arguments))
        self.watches[threading.get_ident()] = watch
        watch.__enter__()

    def deliver(
        self, site: Site, arguments: dict[str, Any], logits: torch.Tensor, result: torch.Tensor
    ) -> None:
        if not (in_backward_pass() and site.path in self.last_layer):
            # Counting calls also numbers the layers of a model that reuses one module.
            self.last_layer[site.path] = max(site.block, self.next_layer.get(site.stack, 0))
            self.next_layer[site.stack] = self.last_layer[site.path] + 1
        self.on_map(read_softmax(site, self.last_layer[site.path], arguments, logits, result))

    def leave(self, *_: object) -> None:
        watch = self.stop_watching()
        if watch is not None and not watch.seen:
            self.left_out.without_softmax.add(watch.site.path)

    def stop_watching(self) -> _SoftmaxWatch | None:
        watch = self.watches.pop(threading.get_ident(), None)
        if watch is not None:
            watch.__exit__(None, None, None)
        return watch


def _is_cross_attention(module: nn.Module, arguments: dict[str, Any]) -> bool:
    return "Cross" in type(module).__name__ or any(
        arguments.get(name) is not None for name in _OTHER_SEQUENCE
    )


@contextmanager
def capture(model: nn.Module, on_map: Callable[[AttentionMap], object]) -> Iterator[LeftOut]:
    """Call `on_map` with each self-attention map at the moment that `model` computes it.

    The model runs eager attention inside the block and is handed back as it came. Nothing keeps a
    map unless `on_map` does. The block's value lists the attention modules that gave no map.
    """
    if not isinstance(model, nn.Module):
        raise CurvgraphError(
            f"capture got a {type(model).__name__}: give it a loaded model, "
            "such as transformers.AutoModel.from_pretrained(name)."
        )
    sites = find_sites(model)
    hooks = _Hooks(on_map)
    with ExitStack() as undo:
        undo.enter_context(eager_attention(model))
        undo.callback(hooks.stop_watching)  # Ctrl-C skips the leaving hook.
        for stack, container in {site.stack: site.container for site in sites}.items():
            undo.enter_context(
                container.register_forward_pre_hook(partial(hooks.start_stack, stack))
            )
        for site in sites:
            names = list(inspect.signature(site.module.forward).parameters)
            enter = partial(hooks.enter, site, names)
            undo.enter_context(site.module.register_forward_pre_hook(enter, with_kwargs=True))
            undo.enter_context(site.module.register_forward_hook(hooks.leave, always_call=True))
        yield hooks.left_out
