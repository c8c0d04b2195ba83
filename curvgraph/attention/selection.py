"""The layers and heads that a user has chosen, and checking them against a model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from curvgraph.columns import Head, Layer
from curvgraph.errors import CurvgraphError
from curvgraph.options.common import Numbers
from curvgraph.options.values import HeadAddress, read_head_choice, read_numbers


@dataclass(frozen=True)
class Selection:
    """The chosen layers and heads. None stands for all."""

    layers: list[int] | None
    # These are either numbers, which stand for those heads of every layer, or single heads.
    heads: list[int] | list[HeadAddress] | None

    @classmethod
    def of(cls, layers: Numbers, heads: Any) -> "Selection":
        selection = cls(read_numbers("layers", layers), read_head_choice("heads", heads))
        named_layers = sorted({layer for _, layer, _ in selection.addresses})
        if not named_layers:
            return selection
        if selection.layers not in (None, named_layers):
            raise CurvgraphError("--heads names its own layers: leave out --layers.")
        return cls(named_layers, selection.heads)

    @property
    def addresses(self) -> list[HeadAddress]:
        """The heads that are named with their layers."""
        return [head for head in self.heads or () if not isinstance(head, int)]

    def has(self, stack: str, layer: int, head: int) -> bool:
        if self.layers is not None and layer not in self.layers:
            return False
        names = head, (None, layer, head), (stack, layer, head)
        return self.heads is None or any(name in self.heads for name in names)

    def heads_of(self, stack: str, layer: int, head_count: int) -> list[int]:
        """List the chosen heads of a layer. A layer that is not chosen has none."""
        return [head for head in range(head_count) if self.has(stack, layer, head)]

    def among(self, head_counts: Mapping[Layer, int]) -> list[Head]:
        """List the chosen heads of a model, given the head count of each stack and layer."""
        return [
            (stack, layer, head)
            for (stack, layer), count in head_counts.items()
            for head in self.heads_of(stack, layer, count)
        ]

    def require_present(self, head_counts: Mapping[Layer, int]) -> None:
        """Refuse layers or heads that are absent, given the head count of each stack and layer."""
        _require_among("layer", self.layers, {layer for _, layer in head_counts})
        find_heads(self.addresses, head_counts)
        counts_in_chosen_layers = [
            count
            for (_, layer), count in head_counts.items()
            if not self.layers or layer in self.layers
        ]
        numbers = [head for head in self.heads or () if isinstance(head, int)]
        _require_among("head", numbers, set(range(max(counts_in_chosen_layers))))


def _require_among(name: str, chosen: list[int] | None, present: set[int]) -> None:
    absent = sorted(set(chosen or ()) - present)
    if absent:
        has_no_gaps = len(present) > max(present)
        choices = f"0 to {max(present)}" if has_no_gaps else str(sorted(present))
        raise CurvgraphError(f"The model has no {name} {absent[0]}: choose {name}s from {choices}.")


def find_heads(named: Iterable[HeadAddress], counts: Mapping[Layer, int]) -> list[Head]:
    """Give each named head its stack. Raises if the model lacks one."""
    stacks = list(dict.fromkeys(stack for stack, _ in counts))
    heads = []
    for stack, layer, head in named:
        if stack not in stacks and (stack is not None or len(stacks) > 1):
            raise CurvgraphError(
                f"The model has the stacks {', '.join(stacks)}: name a head as in "
                f"{stacks[-1]}.{layer}.{head}."
            )
        stack = stack or stacks[0]
        if head >= counts.get((stack, layer), 0):
            layers = sorted(number for name, number in counts if name == stack)
            if layer not in layers and layer < layers[-1]:
                raise CurvgraphError(
                    f"Layer {layer} has no attention: choose from the layers {layers}."
                )
            last_layer = layers[-1]
            last_head = counts[stack, last_layer] - 1
            raise CurvgraphError(
                f"The model has no head {layer}.{head}: its last is {last_layer}.{last_head}."
            )
        heads.append((stack, layer, head))
    return heads
