"""What a profile measures."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from curvgraph.errors import CurvgraphError, require_integer
from curvgraph.geometry.grc import require_grc
from curvgraph.geometry.sampling import EdgeChoice
from curvgraph.geometry.spec import DEFAULT_SPEC, GraphSpec


@dataclass(frozen=True)
class Settings:
    spec: GraphSpec
    graph: str
    edges: EdgeChoice
    seed: int
    layers: list[int] | None
    heads: list[int] | None
    threads: int
    save_edges: bool

    def __post_init__(self) -> None:
        if not isinstance(self.spec, GraphSpec):
            raise CurvgraphError(f"spec is {self.spec!r}: give a curvgraph.GraphSpec.")
        if self.graph not in ("attention", "grc"):
            raise CurvgraphError(f"graph is {self.graph!r}: choose from attention, grc.")
        if self.graph == "grc":
            if replace(self.spec, drop_special=False) != DEFAULT_SPEC or self.edges == "geodesic":
                raise CurvgraphError(
                    "--graph grc builds its own graph: leave out --length, --measure, --laziness, "
                    "--min-weight, --top-k and --edges geodesic."
                )
            require_grc()


def selection(name: str, numbers: int | Iterable[int] | None) -> list[int] | None:
    """Chosen layers or heads, in order; None for all."""
    if numbers is None:
        return None
    listed = (
        numbers if isinstance(numbers, Iterable) and not isinstance(numbers, str) else [numbers]
    )
    chosen = sorted({require_integer(f"One of the {name}", number, 0) for number in listed})
    if not chosen:
        raise CurvgraphError(f"No {name} are chosen: name at least one, or leave the option out.")
    return chosen


def require_present(name: str, chosen: list[int] | None, present: set[int]) -> None:
    if absent := sorted(set(chosen or ()) - present):
        listed = f"0 to {max(present)}" if len(present) > max(present) else str(sorted(present))
        raise CurvgraphError(f"The model has no {name} {absent[0]}: choose {name}s from {listed}.")
