"""The options of a profile."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from typing import Any, Literal

from curvgraph.errors import CurvgraphError, OptionError
from curvgraph.geometry.spec import (
    DEFAULT_SPEC,
    MAX_TILED_TOKENS,
    EdgeChoice,
    GraphSpec,
    read_edges,
    require_token_limit,
)
from curvgraph.options.common import (
    DataOptions,
    HeadOptions,
    InferenceOptions,
    ModelAndData,
    Numbers,
    OutputOptions,
    distributed_option,
)
from curvgraph.options.declaring import option
from curvgraph.options.values import read_columns, read_heads, read_inputs


@dataclass(frozen=True, kw_only=True)
class ProfileKeywords(OutputOptions, HeadOptions, InferenceOptions, DataOptions):
    spec: GraphSpec = option(DEFAULT_SPEC, "How an attention map becomes a graph.", write=asdict)
    edges: EdgeChoice = option(
        "auto",
        "The edges to solve in each map: auto for a few well-chosen ones, a number to draw "
        "uniformly, all, or geodesic.",
        "Curvature",
        read=read_edges,
    )
    graph: Literal["attention", "grc"] = option(
        "attention", "grc runs GraphRicciCurvature on the raw directed attention.", "Curvature"
    )
    keep: str | Iterable[str] | None = option(
        None,
        "Columns of the data to keep in inputs.csv and the features, as in id,label.",
        "Data",
        read=read_columns,
    )
    save_edges: bool = option(False, "Also keep every computed edge, in edges.csv.", "Output")
    save_tokens: bool = option(
        False, "Also keep a row for each token or patch in each head, in tokens.csv.", "Output"
    )
    mean_of_heads: bool = option(
        False, "Save the tokens of each layer's mean map, and not those of each head.", "Output"
    )
    examples: int = option(
        3, "How many inputs, the first ones, to show as graphs on the page.", "Examples", low=0
    )
    show: Numbers = option(
        None,
        "Also show these inputs, by their numbers in inputs.csv, as in 17,40-42. With --resume, "
        "they are added to a finished run.",
        "Examples",
        read=read_inputs,
        is_recorded=False,
    )
    show_heads: Any = option(
        None,
        "Draw only these heads on the inputs of --show, as in 3.7,5.0, and solve their edges "
        "along the whole of a long input.",
        "Examples",
        read=read_heads,
        is_recorded=False,
    )
    extremes: Any = option(
        None,
        "Also show the inputs on which these heads are most and least curved: all, or as in "
        "3.7,5.0 for LAYER.HEAD. With --resume, they are added to a finished run.",
        "Examples",
        read=lambda name, heads: heads if heads == "all" else read_heads(name, heads),
        is_recorded=False,
    )
    distributed: bool = distributed_option()

    def __post_init__(self) -> None:
        super().__post_init__()
        require_token_limit(self.max_length or 0, MAX_TILED_TOKENS)
        if not isinstance(self.spec, GraphSpec):
            raise OptionError("spec", self.spec, "give a curvgraph.GraphSpec")
        if self.show_heads and not self.show:
            raise CurvgraphError("--show-heads needs inputs to draw them on: give --show too.")
        if self.mean_of_heads:
            object.__setattr__(self, "save_tokens", True)
            if self.graph == "grc" or self.spec.is_in_value_space:
                raise CurvgraphError(
                    "--mean-of-heads takes neither --length values nor --graph grc: give "
                    "--save-tokens in its place."
                )
        has_default_graph = replace(self.spec, drop_special=False) == DEFAULT_SPEC
        if self.graph == "grc" and (not has_default_graph or self.edges == "geodesic"):
            raise CurvgraphError(
                "--graph grc builds its own graph: leave out --length, --measure, --laziness, "
                "--min-weight, --top-k and --edges geodesic."
            )


@dataclass(frozen=True)
class ProfileOptions(ProfileKeywords, ModelAndData):
    """The arguments of `profile`."""
