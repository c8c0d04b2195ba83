"""Putting a variant in place of the product of an attention map and its values.

Inside an attention module, a torch function mode notes the keys, the logits and the dropout rate
as they pass. It follows the softmax to the product that uses it, and replaces that product.
"""

import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from curvgraph.errors import CurvgraphError
from curvgraph.models.capture import VARIANT_LISTENERS, Listener, by_head, read_softmax
from curvgraph.models.hooks import (
    PRODUCTS,
    SiteHooks,
    Softmaxes,
    is_cross_attention,
)
from curvgraph.models.layers import Site
from curvgraph.models.runtime import is_checkpointing
from curvgraph.models.variants.base import AttentionCall, Variant

Edit = Callable[[AttentionCall, torch.Tensor], torch.Tensor]

_Tensor = torch.Tensor
_KEEP_VALUES = (
    *(_Tensor.to, _Tensor.type, _Tensor.type_as, _Tensor.float),
    *(_Tensor.view, _Tensor.reshape, _Tensor.contiguous),
)
_PLAIN = Variant()


def parameter_prefix(stack: str, layer: int) -> str:
    return f"{stack.replace('.', '_')}-{layer}-"


class VariantHooks(SiteHooks):
    def __init__(self, model: nn.Module, variant: Variant) -> None:
        super().__init__()
        self.model, self.variant = model, variant
        self.edit: Edit | None = None  # changes the map of every layer, after the variant
        # By thread and stack, for each softmax of the first layer.
        self._first_values: dict[tuple[int, str], list[torch.Tensor]] = {}
        self._running: dict[int, _Interception] = {}

    def start_stack(self, stack: str) -> None:
        super().start_stack(stack)
        self._first_values.pop((threading.get_ident(), stack), None)
        if self.variant.needs_first_values and is_checkpointing(self.model):
            raise CurvgraphError(
                f"{self.variant.name} carries values from layer to layer, which gradient "
                "checkpointing cannot replay: turn that off."
            )

    def enter(self, site: Site, arguments: dict[str, Any]) -> None:
        if is_cross_attention(site.module, arguments):
            return
        thread, layer = threading.get_ident(), self.count_layer(site)
        is_chosen = self.variant.layers is None or layer in self.variant.layers
        is_chosen &= site.module.training or not self.variant.only_in_training
        gives_values = (
            self.variant.needs_first_values and (thread, site.stack) not in self._first_values
        )
        if is_chosen or gives_values or self.edit:
            mode = _Interception(
                self, self.variant if is_chosen else _PLAIN, site, layer, arguments
            )
            VARIANT_LISTENERS[thread] = mode.listeners
            self._running[thread] = mode.__enter__()

    def leave(self, has_returned: bool) -> None:
        if (mode := self._running.pop(threading.get_ident(), None)) is None:
            return
        del VARIANT_LISTENERS[threading.get_ident()]
        mode.__exit__(None, None, None)
        if has_returned and not mode.is_done:
            raise CurvgraphError(
                f"{self.variant.name} cannot be put into {type(mode.site.module).__name__}, which "
                "does not multiply a plain softmax by its values: use another model."
            )

    def first_values(self, stack: str, number: int, values: torch.Tensor) -> torch.Tensor | None:
        """The values that went with the softmax of this `number`, from 0, in the first layer."""
        if not self.variant.needs_first_values:
            return None
        known = self._first_values.setdefault((threading.get_ident(), stack), [])
        known += [values] * (number == len(known))
        if (first := known[number]).shape != values.shape:
            raise CurvgraphError(
                f"{self.variant.name} needs the same tokens and heads in every layer, which this "
                "model does not have: choose another variant."
            )
        return first.to(values.device)

    def parameters(self, stack: str, layer: int) -> Mapping[str, torch.Tensor]:
        prefix, learned = parameter_prefix(stack, layer), self.variant.learned
        return {key.removeprefix(prefix): learned[key] for key in learned if key.startswith(prefix)}


class _Interception(TorchFunctionMode):
    """Replaces the product of the map and the values during one call of an attention module."""

    def __init__(
        self,
        hooks: VariantHooks,
        variant: Variant,
        site: Site,
        layer: int,
        arguments: dict[str, Any],
    ) -> None:
        super().__init__()
        self.hooks, self.variant, self.site = hooks, variant, site
        self.layer, self.arguments = layer, arguments
        self.listeners: list[Listener] = []
        self.is_done = False
        self._softmaxes = Softmaxes(site, arguments)
        self._keys: torch.Tensor | None = None
        self._softmax: tuple[torch.Tensor, torch.Tensor] | None = None  # its logits and its result
        self._map: torch.Tensor | None = None  # that result, as the module has cast or reshaped it
        self._dropout = 0.0

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if args and self._map is not None and args[0] is self._map:
            if func is nn.functional.dropout:  # It is applied later, to the variant's map.
                self._dropout = kwargs["p"] * kwargs["training"]
                return args[0]
            if func in PRODUCTS:
                self._map, self.is_done = None, True
                output = self._attend(args[0], args[1])
                self._keys = self._softmax = None
                return output
            if func in _KEEP_VALUES:
                self._map = func(*args, **kwargs)
                return self._map
            if getattr(func, "__name__", "").rstrip("_") in ("mul", "__imul", "masked_fill"):
                self._map = None  # The module changes its map, perhaps in place.
        elif func in PRODUCTS and self._keys is None and self._awaits_softmax():
            args = (args[0], self._see_keys(args[1].mT).mT)
        logits = self._softmaxes.logits(func, args, kwargs)
        result = func(*args, **kwargs)
        if logits is not None:
            self._softmax, self._map, self.is_done = (logits, result), result, False
        return result

    def _awaits_softmax(self) -> bool:
        return self._softmax is None and not self._softmaxes.are_complete

    def _see_keys(self, keys: torch.Tensor) -> torch.Tensor:
        self._keys = self.variant.keys(keys)
        if self._keys is not keys and keys.ndim != 4:
            raise self._cannot("change the keys, which it may already have scaled")
        return self._keys

    def _attend(self, own_map: torch.Tensor, own_values: torch.Tensor) -> torch.Tensor:
        call = self._call(own_values)
        weights = self.variant.weights(call)
        if weights.shape != call.probabilities.shape:
            raise self._wrong_shape("weights", weights, call.probabilities)
        if self.hooks.edit is not None:
            if self._softmaxes.count > 1:
                raise self._cannot("edit the maps of several images or windows")
            weights = self.hooks.edit(call, weights)
        if self.listeners:
            is_plain = weights is call.probabilities
            rows = weights if is_plain else nn.functional.normalize(weights, 1, -1, 1e-30)
            for listener in self.listeners:
                listener(call.logits, rows, call.values)
        if call.training:
            weights = self.variant.training_weights(call, weights)
        dropped = nn.functional.dropout(weights.to(own_map.dtype), self._dropout)
        output = self.variant.output(call, dropped)
        if output.shape != call.values.shape:
            raise self._wrong_shape("output", output, call.values)
        return output.to(own_values.dtype).reshape(*own_map.shape[:-1], own_values.shape[-1])

    def _call(self, own_values: torch.Tensor) -> AttentionCall:
        assert self._softmax is not None
        logits, probabilities = self._softmax
        found = read_softmax(self.site, self.layer, self.arguments, logits, probabilities)
        shape = found.probabilities.shape
        if (values := by_head(own_values, shape)) is None:
            raise self._cannot("tell the values of each head")
        call = AttentionCall(
            stack=self.site.stack,
            layer=self.layer,
            logits=logits.reshape(shape),
            probabilities=found.probabilities,
            keys=by_head(self._keys, shape),
            values=values,
            first_values=self.hooks.first_values(
                self.site.stack, self._softmaxes.count - 1, values
            ),
            allowed=found.allowed[:, None],
            parameters={},
            training=self.site.module.training,
        )
        if self.variant is _PLAIN:
            return call
        if self._keys is None and self.variant.keys(values) is not values:
            raise self._cannot("find the keys")
        if not self.variant.works_when_causal and call.is_causal:
            raise causal_refusal(self.variant)
        return replace(call, parameters=self.hooks.parameters(self.site.stack, self.layer))

    def _cannot(self, what: str) -> CurvgraphError:
        return CurvgraphError(
            f"In {type(self.site.module).__name__}, {self.hooks.variant.name} cannot {what}: "
            "use another model or other options."
        )

    def _wrong_shape(self, method: str, found: torch.Tensor, like: torch.Tensor) -> CurvgraphError:
        return CurvgraphError(
            f"{method} of {self.variant.name} gave the shape {tuple(found.shape)}: "
            f"return {tuple(like.shape)}."
        )


def causal_refusal(variant: Variant) -> CurvgraphError:
    return CurvgraphError(
        f"{variant.name} is fitted on all tokens at once, so in a causal model later tokens would "
        "change earlier outputs: choose another variant, such as rkde-huber."
    )
