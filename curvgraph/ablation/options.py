"""The options of an ablation."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from curvgraph.options.common import (
    DataOptions,
    Folder,
    InferenceOptions,
    ModelAndData,
    OutputOptions,
    distributed_option,
    measures_file_option,
)
from curvgraph.options.declaring import option
from curvgraph.options.values import read_columns, read_heads, read_shares

DEFAULT_CRITERIA = (
    "influence gradient value-curvature contraction curvature sink-mass entropy".split()
)


@dataclass(frozen=True, kw_only=True)
class AblationKeywords(OutputOptions, InferenceOptions, DataOptions):
    by: str | Iterable[str] | None = option(
        None,
        "What ranks the heads, with commas: value-curvature, curvature, any measure, influence, "
        "gradient or random. A name such as entropy:highest takes one order only.",
        "Ablation",
        shown=f"{','.join(DEFAULT_CRITERIA)}; with --heads, none",
        read=read_columns,
        compared_by="the criteria with their orders",
    )
    shares: str | float | Iterable[float] = option(
        "0.1,0.2,0.4", "The shares of the heads to remove.", "Ablation", read=read_shares
    )
    heads: Any = option(
        None, "Remove these heads, as in 3.7,5.0 for LAYER.HEAD.", "Ablation", read=read_heads
    )
    each: bool = option(False, "Also remove each head alone, or each of --heads.", "Ablation")
    replacement: Literal["mean", "zero"] = option(
        "mean", "What a removed head gives in place of its output.", "Ablation"
    )
    calibration: int = option(
        16,
        "How many inputs give the means and the rankings; at most half. The others are scored.",
        "Ablation",
        low=1,
    )
    draws: int = option(5, "How many random orders stand beside the others.", "Ablation", low=1)
    measures: Folder | None = measures_file_option()
    distributed: bool = distributed_option()


@dataclass(frozen=True)
class AblationOptions(AblationKeywords, ModelAndData):
    """The arguments of `ablate`."""
