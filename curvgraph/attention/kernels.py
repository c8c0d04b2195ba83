"""Calls of fused attention kernels, which give their output without ever forming a map.

A torch function mode sees `scaled_dot_product_attention` by itself. Flash attention, flex attention
and users' own kernels are functions in transformers' `AttentionInterface`, and are wrapped here so
that the mode sees them too.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import handle_torch_function, has_torch_function
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from curvgraph.models.runtime import temporary_attribute
from curvgraph.models.transformers_internals import LOCAL_ATTENTION_FUNCTIONS, implementation_of

SDPA = nn.functional.scaled_dot_product_attention


@dataclass(frozen=True, eq=False, kw_only=True)
class KernelCall:
    """What a fused kernel was given, and what it returned."""

    name: str  # "sdpa", or the kernel's name in the `AttentionInterface`
    queries: Tensor  # (batch, heads, n, d)
    keys: Tensor  # (batch, groups of heads, n, d)
    values: Tensor
    output: Tensor  # (batch, heads, n, d)
    # With dropout the output is random. This then runs the kernel again without it.
    without_dropout: Callable[[], Tensor] | None
    scale: float | None
    # Booleans or an additive bias that broadcast to the map, a mask (batch, n) of the real tokens,
    # or flex attention's BlockMask.
    mask: Any
    is_causal: bool
    window: tuple[int, int] | None = None
    # Whether the kernel, like flash attention, itself keeps the sequences of a packed row apart.
    separates_sequences: bool = False
    position_bias: Tensor | None = None
    softcap: float | None = None
    sinks: Tensor | None = None  # (heads,): the logit of a learned sink that has no value


def sdpa_call(
    output: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> KernelCall:
    """Describe a call of `scaled_dot_product_attention`, given its output and its arguments."""
    repeat = partial(SDPA, query, key, value, attn_mask, 0.0, is_causal, **options)
    if attn_mask is not None:
        attn_mask = attn_mask[(None,) * (4 - attn_mask.ndim)]
    return KernelCall(
        name="sdpa",
        queries=query,
        keys=key,
        values=value,
        output=output,
        without_dropout=repeat if dropout_p else None,
        scale=options.get("scale"),
        mask=attn_mask,
        is_causal=is_causal,
    )


@dataclass(frozen=True)
class InterfaceKernel:
    """A function of the `AttentionInterface`, which a torch function mode sees as one call."""

    __name__ = "attention_interface"

    name: str
    function: Callable[..., Any]

    def __call__(self, module: nn.Module, query: Tensor, *args: Any, **kwargs: Any) -> Any:
        if has_torch_function((query,)):
            return handle_torch_function(self, (query,), module, query, *args, **kwargs)
        # Compilation is suspended for the sake of the hooks, but flex attention needs it.
        with torch.compiler.set_stance("default"):
            return self.function(module, query, *args, **kwargs)

    def describe_call(
        self,
        output: Tensor,
        module: nn.Module,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        attention_mask: Any = None,
        **options: Any,
    ) -> KernelCall:
        """Describe a call by transformers' conventions, given its output (batch, n, heads, d)."""

        def repeat() -> Tensor:
            plain_options = options | {"dropout": 0.0}
            plain_output: Tensor = self(module, query, key, value, attention_mask, **plain_options)[
                0
            ]
            return plain_output.transpose(1, 2)

        # Without a mask of pairs, the kernel follows the options below, as flash attention does.
        follows_options = attention_mask is None or getattr(attention_mask, "ndim", 4) == 2
        is_causal = options.get("is_causal")
        if is_causal is None:
            is_causal = getattr(module, "is_causal", True)
        return KernelCall(
            name=self.name,
            queries=query,
            keys=key,
            values=value,
            output=output.transpose(1, 2),
            without_dropout=repeat if options.get("dropout") else None,
            scale=options.get("scaling"),
            mask=attention_mask,
            is_causal=follows_options and bool(is_causal),
            window=_window(options.get("sliding_window"), key) if follows_options else None,
            separates_sequences=follows_options,
            position_bias=options.get("position_bias"),
            softcap=options.get("softcap"),
            sinks=options.get("s_aux"),
        )


def _window(size: int | tuple[int, int] | None, keys: Tensor) -> tuple[int, int] | None:
    """Read flash attention's window. A size counts the query itself, and -1 means no limit."""
    if size is None:
        return None
    if isinstance(size, int):
        return size - 1, size - 1
    before, after = (reach if reach >= 0 else keys.shape[-2] for reach in size)
    return before, after


def visible_interface_kernels(model: nn.Module) -> AbstractContextManager[None]:
    """Wrap the functions of the `AttentionInterface` that a model uses, for a block."""
    wrapped = dict(getattr(ALL_ATTENTION_FUNCTIONS, LOCAL_ATTENTION_FUNCTIONS))
    names = {implementation_of(module) for module in model.modules()}
    for name, function in ALL_ATTENTION_FUNCTIONS.items():
        is_seen_already = function is sdpa_attention_forward or isinstance(
            function, InterfaceKernel
        )
        if name in names and not is_seen_already:
            wrapped[name] = InterfaceKernel(name, function)
    return temporary_attribute(ALL_ATTENTION_FUNCTIONS, LOCAL_ATTENTION_FUNCTIONS, wrapped)
