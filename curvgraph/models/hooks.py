"""Hooks around a model's innermost attention modules, which know the layer that is running."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import nn

from curvgraph.errors import CurvgraphError
from curvgraph.models.layers import Site, refuse_blocks
from curvgraph.models.packed_rows import PackedRows
from curvgraph.models.runtime import eager_attention, in_backward_pass, uncompiled

PRODUCTS = (torch.matmul, torch.bmm, torch.Tensor.matmul, torch.Tensor.__matmul__, torch.Tensor.bmm)
# Among a call's arguments as the hooks get them: the batch's mask of real tokens, or None.
REAL_TOKENS = "curvgraph_real_tokens"
_SOFTMAX = (nn.functional.softmax, torch.softmax, torch.Tensor.softmax)
_OTHER_SEQUENCE = ("key_value_states", "encoder_hidden_states", "cross_attention_states", "context")


class Softmaxes:
    """Picks out the softmaxes during one call of an attention module.

    Most compute one. Qwen2-VL packs its images or their windows into one sequence, and computes
    one for each.
    """

    def __init__(self, site: Site, arguments: dict[str, Any]) -> None:
        self.site, self.count, self._queries_seen = site, 0, 0
        ends = arguments.get("cu_seqlens")
        # The last softmax is the one that brings their queries up to this number.
        self.queries = int(ends[-1]) if isinstance(ends, torch.Tensor) else 1

    @property
    def are_complete(self) -> bool:
        return self._queries_seen >= self.queries

    def logits(
        self, func: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> torch.Tensor | None:
        """The logits, if this call is a softmax."""
        if func is nn.functional.scaled_dot_product_attention:
            raise CurvgraphError(
                f"{self.site.path} runs a fused kernel that yields no map: "
                "load the model with attn_implementation='eager'."
            )
        if func not in _SOFTMAX:
            return None
        logits: torch.Tensor = args[0] if args else kwargs["input"]
        dim = kwargs.get("dim", args[1] if len(args) > 1 else None)
        if self.are_complete or logits.ndim < 2 or dim not in (-1, logits.ndim - 1):
            raise CurvgraphError(
                f"{self.site.path} does not compute one softmax over its keys: "
                "use a model with plain softmax self-attention."
            )
        if logits.dtype == torch.float16 and not logits.detach().amax(-1).isfinite().all():
            raise CurvgraphError(
                f"The attention logits of {self.site.path} overflow in float16 under eager "
                "attention, which curvgraph needs: run the model in bfloat16 or float32."
            )
        self.count += 1
        self._queries_seen += logits.shape[-2]
        return logits


def is_cross_attention(module: nn.Module, arguments: dict[str, Any]) -> bool:
    if isinstance(module, nn.MultiheadAttention):  # SigLIP pools its tokens with one.
        return bool(arguments["query"].shape != arguments["key"].shape)
    return "Cross" in type(module).__name__ or any(
        arguments.get(name) is not None for name in _OTHER_SEQUENCE
    )


class SiteHooks(ABC):
    def __init__(self) -> None:
        self._next_layer: dict[str, int] = {}
        self._last_layer: dict[str, int] = {}

    @abstractmethod
    def enter(self, site: Site, arguments: dict[str, Any]) -> None: ...

    @abstractmethod
    def leave(self, has_returned: bool) -> None: ...

    def start_stack(self, stack: str) -> None:
        self._next_layer[stack] = 0

    def count_layer(self, site: Site) -> int:
        """This call's layer number. Counting calls also suits a model that reuses a module."""
        if not (in_backward_pass() and site.path in self._last_layer):
            self._last_layer[site.path] = max(site.block, self._next_layer.get(site.stack, 0))
            self._next_layer[site.stack] = self._last_layer[site.path] + 1
        return self._last_layer[site.path]

    @contextmanager
    def attached(
        self, model: nn.Module, sites: Sequence[Site], first: bool = False
    ) -> Iterator[None]:
        """Install the hooks for the length of a block. With `first`, they run before any others."""

        def start(stack: str, *_: object) -> None:
            self.start_stack(stack)

        def enter(site: Site, names: list[str], _: nn.Module, args: Any, kwargs: Any) -> Any:
            self.leave(has_returned=False)
            refuse_blocks(site)
            positional = dict(zip(names, args, strict=False))
            changes = {}
            if not is_cross_attention(site.module, positional | kwargs):
                changes = self.packed_rows.separated(site, positional | kwargs)
            is_real = self.packed_rows.of(site).is_real
            self.enter(site, positional | kwargs | changes | {REAL_TOKENS: is_real})
            if changes.keys() & positional.keys():
                return (*(positional | changes).values(), *args[len(positional) :]), kwargs
            return args, kwargs | changes

        def leave(_: nn.Module, args: Any, output: Any) -> None:
            self.leave(has_returned=output is not None)

        def hook(site: Site) -> None:
            module = site.module
            before = partial(enter, site, list(inspect.signature(module.forward).parameters))
            undo.enter_context(
                module.register_forward_pre_hook(before, with_kwargs=True, prepend=first)
            )
            undo.enter_context(module.register_forward_hook(leave, always_call=True))
            hooked.add(module)

        def follow(site: Site, name: str, parent: nn.Module, _: Any) -> None:
            """BigBird replaces its attention modules in the middle of a pass."""
            if (module := getattr(parent, name)) not in hooked:
                undo.callback(setattr, parent, name, site.module)
                hook(replace(site, module=module))

        hooked: set[nn.Module] = set()
        self.packed_rows = PackedRows(model, sites)
        with ExitStack() as undo:
            undo.enter_context(uncompiled())
            undo.enter_context(eager_attention(model))
            undo.enter_context(self.packed_rows.attached())
            undo.callback(self.leave, has_returned=False)  # Ctrl-C skips the leaving hook.
            for stack, container in {site.stack: site.container for site in sites}.items():
                undo.enter_context(container.register_forward_pre_hook(partial(start, stack)))
            for site in sites:
                hook(site)
                path, _, name = site.path.rpartition(".")
                if hasattr(parent := model.get_submodule(path), "set_attention_type"):
                    undo.enter_context(
                        parent.register_forward_pre_hook(partial(follow, site, name))
                    )
            yield
