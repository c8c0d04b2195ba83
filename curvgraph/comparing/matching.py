"""Which heads and layers of two sides are compared with each other."""

from fractions import Fraction
from typing import Any, NamedTuple

from curvgraph.columns import HEAD, Head
from curvgraph.comparing.sides import Side
from curvgraph.errors import CurvgraphError


class Match(NamedTuple):
    """What one row of a comparison compares."""

    place: dict[str, Any]  # the row's leading columns
    heads_a: list[Head]
    heads_b: list[Head]


def match_heads_and_layers(first: Side, second: Side) -> tuple[list[Match], list[Match]]:
    """The matches of heads, in stacks of the same shape, and those of layers, by their depth."""
    stacks_a, stacks_b = list(first.record.stacks), list(second.record.stacks)
    if len(stacks_a) == len(stacks_b) == 1:
        stack_pairs = [(stacks_a[0], stacks_b[0])]
    else:
        stack_pairs = [(stack, stack) for stack in stacks_a if stack in stacks_b]
    head_matches: list[Match] = []
    layer_matches: list[Match] = []
    for stack_a, stack_b in stack_pairs:
        counts_a, counts_b = first.head_counts(stack_a), second.head_counts(stack_b)
        if not counts_a or not counts_b:
            continue
        has_same_shape = stack_a == stack_b and counts_a == counts_b
        stack = stack_a if stack_a == stack_b else f"{stack_a} and {stack_b}"
        depths_a, depths_b = first.depths(stack_a), second.depths(stack_b)
        # Each layer of the deeper stack gets a row.
        for depth in max(depths_a, depths_b, key=len).values():
            layer_a = _layer_nearest(depth, depths_a)
            layer_b = _layer_nearest(depth, depths_b)
            heads_a = first.heads_of(stack_a, layer_a)
            heads_b = second.heads_of(stack_b, layer_b)
            if has_same_shape:
                heads_a = heads_b = [head for head in heads_a if head in heads_b]
                head_matches += [
                    Match(dict(zip(HEAD, head, strict=True)), [head], [head]) for head in heads_a
                ]
            if heads_a and heads_b:
                place = {"stack": stack, "layer_a": layer_a, "layer_b": layer_b}
                layer_matches.append(Match(place | {"depth": float(depth)}, heads_a, heads_b))
    if not layer_matches:
        raise CurvgraphError(
            "The runs have no stack, layer and head in common: "
            "profile both on the same kind of data, with the same --layers and --heads."
        )
    return head_matches, layer_matches


def _layer_nearest(depth: Fraction, depths: dict[int, Fraction]) -> int:
    """The layer that lies nearest to `depth`. Of two that are equally near, the later one."""
    return min(depths, key=lambda layer: (abs(depths[layer] - depth), -layer))
