"""A choice of layers and heads."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from curvgraph.errors import CurvgraphError, require_integer

Numbers = int | Iterable[int] | None


@dataclass(frozen=True)
class Selection:
    """None stands for all."""

    layers: list[int] | None
    heads: list[int] | None

    @classmethod
    def of(cls, layers: Numbers, heads: Numbers) -> "Selection":
        return cls(_ordered("layers", layers), _ordered("heads", heads))

    def heads_of(self, layer: int, head_count: int) -> list[int]:
        if self.layers is not None and layer not in self.layers:
            return []
        return [head for head in self.heads or range(head_count) if head < head_count]

    def require_present(self, head_counts: Mapping[tuple[str, int], int]) -> None:
        """`head_counts` has the stack and layer of each map of one forward pass."""
        _require_among("layer", self.layers, {layer for _, layer in head_counts})
        chosen = [n for (_, layer), n in head_counts.items() if layer in (self.layers or [layer])]
        _require_among("head", self.heads, set(range(max(chosen))))


def _ordered(name: str, numbers: Numbers) -> list[int] | None:
    if numbers is None:
        return None
    listed = (
        numbers if isinstance(numbers, Iterable) and not isinstance(numbers, str) else [numbers]
    )
    chosen = sorted({require_integer(f"One of the {name}", number, 0) for number in listed})
    if not chosen:
        raise CurvgraphError(f"No {name} are chosen: name at least one, or leave the option out.")
    return chosen


def _require_among(name: str, chosen: list[int] | None, present: set[int]) -> None:
    if absent := sorted(set(chosen or ()) - present):
        listed = f"0 to {max(present)}" if len(present) > max(present) else str(sorted(present))
        raise CurvgraphError(f"The model has no {name} {absent[0]}: choose {name}s from {listed}.")
