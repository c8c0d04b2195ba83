"""The choices that turn an attention map into a graph.

This module imports no numpy, so that `--help` stays fast.
"""

from dataclasses import dataclass
from typing import Any, Literal

from curvgraph.errors import CurvgraphError, OptionError
from curvgraph.options.declaring import Options, checked, documented, option

Length = Literal["inverse", "log", "hop", "values"]
EdgeChoice = Literal["auto", "all", "geodesic"] | int

MAX_TOKENS = 8192  # of a map that is held whole
MAX_TILED_TOKENS = 32768  # of a map that is read tile by tile


@documented
@dataclass(frozen=True, kw_only=True)
class GraphSpec(Options):
    """How an attention map A becomes a graph with weights W = (A + Aᵀ)/2.

    Args:
        {options}

    Example:
        >>> spec = cg.GraphSpec(length="hop", laziness=0.5)
        >>> kappa = cg.ollivier_ricci(np.full((3, 3), 1 / 3), spec)
    """

    length: Length = option(
        "inverse",
        "An edge's length: 1/W, 1 - ln W, 1, or the distance of its tokens' values.",
        "Curvature",
    )
    measure: Literal["rows", "symmetric"] = option(
        "rows", "A token's mass follows its row of A, or its row of W.", "Curvature"
    )
    laziness: float = option(
        0.0, "The share of mass that stays on its token.", "Curvature", low=0, high=1
    )
    min_weight: float = option(
        1e-9, "Pairs with a weight above this are edges.", "Curvature", low=0, high=1
    )
    top_k: int | None = option(
        None, "Keep only each token's k heaviest edges, and any ties.", "Curvature", low=1
    )
    drop_special: bool = option(
        False,
        "Remove CLS, SEP, BOS, registers and a causal model's first token, and renormalise the "
        "rows.",
        "Curvature",
    )

    @property
    def is_in_value_space(self) -> bool:
        """Whether distances are those between the head's value vectors."""
        return self.length == "values"


DEFAULT_SPEC = GraphSpec()


def read_edges(name: str, edges: Any) -> Any:
    """Check an `EdgeChoice`."""
    if not isinstance(edges, str) or edges.isdecimal():
        return checked(name, edges, int, low=1)
    if edges not in ("auto", "all", "geodesic"):
        raise OptionError(name, edges, "give auto, all, geodesic, or how many to draw per map")
    return edges


def require_token_limit(n: int, limit: int = MAX_TOKENS) -> None:
    if n > limit:
        raise CurvgraphError(
            f"A graph of {n:,} tokens is past the limit of {limit:,}: "
            "use shorter texts (--max-length) or smaller images."
        )
