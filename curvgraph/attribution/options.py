"""The options of `sources`."""

from dataclasses import dataclass
from typing import Any, Literal

from curvgraph.errors import CurvgraphError, OptionError
from curvgraph.options.common import (
    DataOptions,
    InferenceOptions,
    ModelAndData,
    OutputOptions,
    distributed_option,
)
from curvgraph.options.declaring import option
from curvgraph.options.values import read_heads

DEFAULT_CHECKS = 16


@dataclass(frozen=True, kw_only=True)
class SourcesKeywords(OutputOptions, InferenceOptions, DataOptions):
    field: str | None = option(
        None,
        "The context whose spans are scored: a field of the template, a role of a chat such as "
        "system, image, or prompt for all text.",
        "Sources",
        shown="the images, the template's context, or else the prompt",
    )
    spans: Literal["sentences", "lines", "paragraphs"] | None = option(
        None, "How a text is cut into spans.", "Sources", shown="a list's items, or else sentences"
    )
    heads: Any = option(
        None,
        "Use these heads, as in 18.6,23.2 for LAYER.HEAD, and choose none.",
        "Sources",
        read=read_heads,
        shown="chosen on the calibration inputs",
    )
    calibration: int = option(
        8, "How many inputs choose the heads, by removal; at most half.", "Sources", low=1
    )
    checks: int | None = option(
        None,
        "On how many other inputs the scores are checked by removal.",
        "Sources",
        low=0,
        shown=f"{DEFAULT_CHECKS}; with --heads, none",
    )
    examples: int = option(
        20, "How many inputs, the first ones, to show on the page.", "Examples", low=0
    )
    distributed: bool = distributed_option()
    # These two options of every run have no meaning here, and so no flags.
    segment: str | None = option(None, "Not used here: see `field`.")
    pair_column: str | None = option(None, "Not used here: see `template`.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.segment is not None:
            raise OptionError("segment", self.segment, "name the context with field in its place")
        if self.pair_column is not None:
            raise CurvgraphError("A pair is no prompt: join its texts with a template.")
        if self.heads == []:
            raise OptionError("heads", self.heads, "name at least one, or leave the option out")

    @property
    def wanted_checks(self) -> int:
        if self.checks is not None:
            return self.checks
        return 0 if self.heads else DEFAULT_CHECKS


@dataclass(frozen=True)
class SourcesOptions(SourcesKeywords, ModelAndData):
    """The arguments of `sources`."""
