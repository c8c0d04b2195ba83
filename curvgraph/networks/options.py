"""The options for any graph. This module imports no numpy, so that `--help` answers at once."""

import math
from dataclasses import dataclass
from typing import Literal

from curvgraph.options.common import TableOptions
from curvgraph.options.declaring import Options, option

Forman = Literal["augmented", "1d", "balanced"]


@dataclass(frozen=True, kw_only=True)
class Walk(Options):
    """One step of a random walk from a node."""

    alpha: float = option(
        0.5, "The share of its mass that a node keeps.", "Curvature", low=0, high=1
    )
    base: float = option(
        math.e,
        "The rest goes to its neighbours, by base ^ -(length ^ power).",
        "Curvature",
        low=0,
        exclusive=True,
        shown="e",
    )
    exp_power: float = option(2.0, "That power. With 0, all get equal shares.", "Curvature")


@dataclass(frozen=True, kw_only=True)
class FlowOptions(Options):
    """How far a Ricci flow goes."""

    iterations: int = option(
        20, "Steps of Ricci flow. 0 leaves out the flow and the communities.", "Curvature", low=0
    )
    step: float = option(
        1.0, "A step multiplies a length by 1 - step × κ.", "Curvature", low=0, exclusive=True
    )
    delta: float = option(1e-4, "A component stops once its curvatures are this close.", low=0)


@dataclass(frozen=True, kw_only=True)
class Weights(Options):
    """What a graph's weights mean."""

    invert: bool | None = option(
        None,
        "Whether the weights are strengths, where larger is closer, or lengths.",
        "Data",
        flag="--invert/--no-invert",
        shown="lengths if they are named length, distance or cost",
    )
    unit: float | None = option(
        None, "The length that counts as 1.", "Data", low=0, exclusive=True, shown="the mean length"
    )


@dataclass(frozen=True, kw_only=True)
class FileOptions(TableOptions, Weights):
    """How a file is read as a graph."""

    columns: str | None = option(
        None,
        "An edge list's columns of sources and targets, by name or number, as in from,to.",
        "Data",
        shown="by the header, or the first two",
    )
    weight: str | None = option(
        None,
        "The column or edge attribute with the weights, or none.",
        "Data",
        shown="length, weight, distance, cost, or an unnamed third column",
    )
    directed: bool | None = option(
        None,
        "Whether the edges lead from source to target.",
        "Data",
        flag="--directed/--undirected",
        shown="as the file says, or else undirected",
    )
    comments: bool | None = option(
        None,
        "Whether a line that starts with # or % is a comment.",
        "Files",
        flag="--comments/--no-comments",
        shown="detected",
    )
