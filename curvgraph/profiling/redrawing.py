"""Adding graphs to a finished profile for `curvgraph plot`, by running its model again."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from curvgraph.columns import HEAD
from curvgraph.errors import CurvgraphError, OptionError
from curvgraph.options.values import HeadAddress
from curvgraph.profiling import PROFILE
from curvgraph.profiling.result import Report
from curvgraph.reporting.examples import head_of
from curvgraph.runs.locations import recalled_locations


def inputs_without_graphs(report: Report, inputs: Sequence[int]) -> list[int]:
    """Return those of the inputs on which the run lacks the graph of some head."""
    if absent := set(inputs) - set(report.inputs.input):
        raise OptionError("show", min(absent), "choose an input from inputs.csv")
    all_heads = set(report.heads[HEAD].itertuples(index=False, name=None))
    drawn_heads = {
        example["input"]: set(map(head_of, example["heads"])) for example in report._examples
    }
    return [number for number in inputs if not all_heads <= drawn_heads.get(number, set())]


def add_graphs(
    report: Report,
    folder: Path,
    inputs: Sequence[int],
    heads: Sequence[HeadAddress] | None,
    **options: Any,
) -> Report:
    """Run the model on these inputs again. `options` may name the model and the data anew."""
    names = report.record.repeated_with
    if names is None and not {"model", "data"} <= options.keys():
        raise CurvgraphError(
            "This run does not know where its model and its data are: repeat its command with "
            f"--resume --show {inputs[0]}, or its call with resume=True and show={inputs[0]}."
        )
    arguments: dict[str, Any] = dict(names or {}) | recalled_locations(folder, PROFILE) | options
    from curvgraph.profiling.run import profile  # It is imported late, since it needs torch.

    try:
        return profile(
            **arguments, out=folder, resume=True, show=inputs, show_heads=heads, progress=True
        )
    except OptionError as error:
        if error.name == "show_heads":
            error.name = "heads"
        raise
    except CurvgraphError as error:
        raise CurvgraphError(
            f"The run cannot be repeated. {error} If its files have moved, give --model or --data."
        ) from error
