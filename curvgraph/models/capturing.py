"""Seeing each attention map as a model computes it, with no change to the model's code."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from curvgraph.errors import CurvgraphError
from curvgraph.models.attention_map import AttentionMap, read_softmax
from curvgraph.models.hooks import SiteHooks, is_cross_attention, softmax_logits
from curvgraph.models.stacks import Site, find_sites

Listener = Callable[[torch.Tensor, torch.Tensor], None]  # takes the logits and the map

# By thread, while a variant runs a module. Its map is not the softmax, so it hands the map on.
VARIANT_LISTENERS: dict[int, list[Listener]] = {}


@dataclass
class LeftOut:
    """The paths of attention modules that ran but gave no map."""

    cross_attention: set[str] = field(default_factory=set)
    without_softmax: set[str] = field(default_factory=set)


class _SoftmaxWatch(TorchFunctionMode):
    """Active during one call of an attention module."""

    def __init__(self, site: Site, on_softmax: Listener):
        super().__init__()
        self.site, self.on_softmax, self.seen = site, on_softmax, False

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        logits = softmax_logits(self.site, func, args, kwargs, is_first=not self.seen)
        result = func(*args, **kwargs)
        if logits is not None:
            self.seen = True
            self.on_softmax(logits, result)
        return result


class _Capture(SiteHooks):
    def __init__(self, on_map: Callable[[AttentionMap], object]) -> None:
        super().__init__()
        self.on_map = on_map
        self.left_out = LeftOut()
        self.watches: dict[int, _SoftmaxWatch] = {}  # torch's modes are per thread

    def enter(self, site: Site, arguments: dict[str, Any]) -> None:
        deliver, thread = partial(self.deliver, site, arguments), threading.get_ident()
        if is_cross_attention(site.module, arguments):
            self.left_out.cross_attention.add(site.path)
        elif thread in VARIANT_LISTENERS:
            VARIANT_LISTENERS[thread].append(deliver)
        else:
            self.watches[thread] = _SoftmaxWatch(site, deliver).__enter__()

    def deliver(
        self, site: Site, arguments: dict[str, Any], logits: torch.Tensor, result: torch.Tensor
    ) -> None:
        self.on_map(read_softmax(site, self.count_layer(site), arguments, logits, result))

    def leave(self, has_returned: bool) -> None:
        if (watch := self.watches.pop(threading.get_ident(), None)) is not None:
            watch.__exit__(None, None, None)
            if has_returned and not watch.seen:
                self.left_out.without_softmax.add(watch.site.path)


@contextmanager
def capture(model: nn.Module, on_map: Callable[[AttentionMap], object]) -> Iterator[LeftOut]:
    """Call `on_map` with each self-attention map at the moment that `model` computes it.

    The model runs eager attention inside the block and is handed back as it came. Nothing keeps a
    map unless `on_map` does. The block's value lists the attention modules that gave no map.
    """
    require_module(model, "capture")
    hooks = _Capture(on_map)
    with hooks.attached(model, find_sites(model)):
        yield hooks.left_out


def require_module(model: object, function: str) -> None:
    if not isinstance(model, nn.Module):
        raise CurvgraphError(
            f"{function} got a {type(model).__name__}: give it a loaded model, "
            "such as transformers.AutoModel.from_pretrained(name)."
        )
