"""What a profile measures."""

from dataclasses import dataclass, replace

from curvgraph.errors import CurvgraphError
from curvgraph.geometry.grc import require_grc
from curvgraph.geometry.sampling import EdgeChoice
from curvgraph.geometry.spec import DEFAULT_SPEC, GraphSpec
from curvgraph.models.selection import Selection


@dataclass(frozen=True)
class Settings:
    spec: GraphSpec
    graph: str
    edges: EdgeChoice
    seed: int
    selection: Selection
    threads: int
    save_edges: bool
    examples: int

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
