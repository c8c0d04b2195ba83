"""Putting a variant in place of the product of an attention map and its values."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import nn

from curvgraph.attention.eager_maps import by_head, read_softmax
from curvgraph.attention.interceptor import Participant
from curvgraph.attention.stages import ModuleCall, Outcome, Replacement, Softmax, Stages
from curvgraph.attention.variants.base import AttentionCall, Variant
from curvgraph.errors import CurvgraphError
from curvgraph.models.runtime import is_checkpointing

Edit = Callable[[AttentionCall, torch.Tensor], torch.Tensor]

_PLAIN = Variant()


def parameter_prefix(stack: str, layer: int) -> str:
    """Return the prefix of the names of one layer's learned parameters."""
    return f"{stack.replace('.', '_')}-{layer}-"


class VariantParticipant(Participant):
    """Runs a variant in the chosen layers of a model."""

    needs_eager_attention = True

    def __init__(self, model: nn.Module, variant: Variant) -> None:
        super().__init__()
        self.model = model
        self.variant = variant
        self.edit: Edit | None = None  # changes the map of every layer, after the variant
        # For each thread and stack, this lists the values of each softmax of the first layer.
        self._first_values: dict[tuple[int, str], list[torch.Tensor]] = {}

    def start_stack(self, stack: str) -> None:
        super().start_stack(stack)
        self._first_values.pop((threading.get_ident(), stack), None)
        if self.variant.needs_first_values and is_checkpointing(self.model):
            raise CurvgraphError(
                f"{self.variant.name} carries values from layer to layer, which gradient "
                "checkpointing cannot replay: turn that off."
            )

    def stages(self, call: ModuleCall) -> Stages | None:
        variant = self.variant
        site = call.site
        layer = self.count_layer(site)
        is_chosen = variant.layers is None or layer in variant.layers
        is_active = is_chosen and (site.module.training or not variant.only_in_training)
        has_first_values = (threading.get_ident(), site.stack) in self._first_values
        gives_first_values = variant.needs_first_values and not has_first_values
        if not (is_active or gives_first_values or self.edit):
            return None
        varied = _VariedCall(self, variant if is_active else _PLAIN, call, layer)
        return Stages(keys=varied.keys, weights=varied.weights, finish=varied.finish)

    def first_values(self, stack: str, number: int, values: torch.Tensor) -> torch.Tensor | None:
        """Return the first layer's values for the softmax of this `number`, counted from 0."""
        if not self.variant.needs_first_values:
            return None
        recorded = self._first_values.setdefault((threading.get_ident(), stack), [])
        if number == len(recorded):  # This is the first layer.
            recorded.append(values)
        first = recorded[number]
        if first.shape != values.shape:
            raise CurvgraphError(
                f"{self.variant.name} needs the same tokens and heads in every layer, which this "
                "model does not have: choose another variant."
            )
        return first.to(values.device)

    def parameters(self, stack: str, layer: int) -> Mapping[str, torch.Tensor]:
        prefix = parameter_prefix(stack, layer)
        learned = self.variant.learned
        return {key.removeprefix(prefix): learned[key] for key in learned if key.startswith(prefix)}


@dataclass(frozen=True)
class _VariedCall:
    """A variant's stages during one call of an attention module."""

    participant: VariantParticipant
    variant: Variant  # the plain one in a layer that is not chosen
    module_call: ModuleCall
    layer: int

    def keys(self, keys: torch.Tensor) -> torch.Tensor:
        new_keys = self.variant.keys(keys)
        if new_keys is not keys and keys.ndim != 4:
            raise self._cannot("change the keys, which it may already have scaled")
        return new_keys

    def weights(
        self, softmax: Softmax, keys: torch.Tensor | None, values: torch.Tensor
    ) -> Replacement:
        call = self._attention_call(softmax, keys, values)
        weights = self.variant.weights(call)
        if weights.shape != call.probabilities.shape:
            raise self._wrong_shape("weights", weights, call.probabilities)
        if self.participant.edit is not None:
            if softmax.number > 0:
                raise self._cannot("edit the maps of several images or windows")
            weights = self.participant.edit(call, weights)

        def observed() -> Softmax:
            if weights is call.probabilities:
                return Softmax(call.logits, weights, softmax.number)
            normalised = nn.functional.normalize(weights, p=1, dim=-1, eps=1e-30)
            return Softmax(call.logits, normalised, softmax.number)

        return Replacement(observed, call.values, partial(self._attend, call, weights))

    def finish(self, outcome: Outcome) -> None:
        if not outcome.has_met_values:
            raise CurvgraphError(
                f"{self.participant.variant.name} cannot be put into {self._module_name}, which "
                "does not multiply a plain softmax by its values: use another model."
            )

    def _attend(
        self, call: AttentionCall, weights: torch.Tensor, dropout_rate: float, dtype: torch.dtype
    ) -> torch.Tensor:
        if call.training:
            weights = self.variant.training_weights(call, weights)
        output = self.variant.output(call, nn.functional.dropout(weights.to(dtype), dropout_rate))
        if output.shape != call.values.shape:
            raise self._wrong_shape("output", output, call.values)
        return output

    def _attention_call(
        self, softmax: Softmax, keys: torch.Tensor | None, module_values: torch.Tensor
    ) -> AttentionCall:
        site = self.module_call.site
        attention = read_softmax(self.module_call, self.layer, softmax)
        shape = attention.probabilities.shape
        values = by_head(module_values, shape)
        if values is None:
            raise self._cannot("tell the values of each head")
        call = AttentionCall(
            stack=site.stack,
            layer=self.layer,
            logits=softmax.logits.reshape(shape),
            probabilities=attention.probabilities,
            keys=by_head(keys, shape),
            values=values,
            first_values=self.participant.first_values(site.stack, softmax.number, values),
            allowed=attention.allowed[:, None],
            parameters={},
            training=site.module.training,
        )
        if self.variant is _PLAIN:
            return call
        # Passing the values in place of the keys shows whether the variant would change keys.
        if keys is None and self.variant.keys(values) is not values:
            raise self._cannot("find the keys")
        if not self.variant.works_when_causal and call.is_causal:
            raise causal_refusal(self.variant)
        return replace(call, parameters=self.participant.parameters(site.stack, self.layer))

    @property
    def _module_name(self) -> str:
        return type(self.module_call.site.module).__name__

    def _cannot(self, action: str) -> CurvgraphError:
        return CurvgraphError(
            f"In {self._module_name}, {self.participant.variant.name} cannot {action}: "
            "use another model or other options."
        )

    def _wrong_shape(
        self, method: str, returned: torch.Tensor, expected: torch.Tensor
    ) -> CurvgraphError:
        return CurvgraphError(
            f"{method} of {self.variant.name} gave the shape {tuple(returned.shape)}: "
            f"return {tuple(expected.shape)}."
        )


def causal_refusal(variant: Variant) -> CurvgraphError:
    """Make the error for a variant that does not work in a causal model."""
    return CurvgraphError(
        f"{variant.name} is fitted on all tokens at once, so in a causal model later tokens would "
        "change earlier outputs: choose another variant, such as rkde-huber."
    )
