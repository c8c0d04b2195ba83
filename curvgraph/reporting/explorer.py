"""The data for a page's interactive explorer: each head's numbers, and as many graphs as fit."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from curvgraph.columns import HEAD
from curvgraph.reporting.drawings import Drawing
from curvgraph.reporting.examples import Examples, JsonObject, head_of, tokens_of

# The rest of the room is for sketches of the graphs that do not fit whole.
_SHARE_FOR_WHOLE_GRAPHS = 0.9
_OVERHEAD_BYTES_PER_GRAPH = 16
_HISTOGRAM_BINS = 32


class HeadValue(NamedTuple):
    """A number of each head that the explorer can show."""

    name: str
    label: str
    meaning: str = ""
    scale: Literal["curvature", "amount", "difference"] = "amount"
    listed: bool = True  # whether the table shows it even when it is not chosen
    interval: tuple[str, str] | None = None  # the columns that hold its interval's two ends
    significant: str | None = None  # the column that tells whether it is significant


@dataclass(frozen=True)
class Explorer:
    """The part of a page in which a reader chooses a head, and sees its numbers and graphs."""

    heads: pd.DataFrame
    columns: Sequence[HeadValue]  # at the start, the first is shown against the second
    start: int = 0  # the row of the head that is chosen at the start
    runs: Sequence[str] = ("",)  # the runs' names, if two runs are compared
    examples: Examples = ()
    without_examples: str = ""  # why there are no examples, and the remedy
    slices: pd.DataFrame | None = None  # the slices of each head's distribution of curvature
    extremes: pd.DataFrame | None = None  # some samples of each head, with their inputs' `name`
    is_directed: bool = False
    input_count: int = 0  # of the run, examples or not
    can_run_again: bool = False  # whether `curvgraph plot` can draw further inputs

    @cached_property
    def _row_of_head(self) -> Mapping[Any, int]:
        places = self.heads[HEAD].itertuples(index=False, name=None)
        return {place: row for row, place in enumerate(places)}

    def data(self, room: int) -> dict[str, Any]:
        """Return all that the page's script reads, in at most about `room` bytes of JSON."""
        columns = [column for column in self.columns if self.heads[column.name].notna().any()]
        if not columns:
            columns = [self.columns[0]]
        names = []
        for column in columns:
            names.append(column.name)
            if column.interval:
                names.extend(column.interval)
        names += [column.significant for column in columns if column.significant]
        content = {
            "heads": {name: self.heads[name].tolist() for name in HEAD},
            "values": {name: _rounded(self.heads[name].astype(float), 6) for name in names},
            "columns": [column._asdict() for column in columns],
            "start": self.start,
            "runs": self.runs,
            "directed": self.is_directed,
            "inputCount": self.input_count,
            "canRunAgain": self.can_run_again,
            "histograms": self._histograms(),
            "palettes": _palettes(),
            "withoutExamples": self.without_examples,
            **self._extremes(),
        }
        examples = list(self._examples_that_fit(room - _json_size(content)))
        left_out = [sides[0]["input"] for sides in self.examples[len(examples) :]]
        return content | {"examples": examples, "leftOut": left_out}

    def _histograms(self) -> dict[int, Any]:
        """Return for each head's row the two outer bounds, the number of slices, and the counts."""
        if self.slices is None:
            return {}
        histograms = {}
        for head, curvatures in self.slices.groupby(HEAD).curvature:
            shares, bounds = slice_histogram(curvatures.to_numpy())
            counts = np.rint(shares * len(curvatures)).astype(int).tolist()
            outer_bounds = _rounded(bounds[[0, -1]], 6)
            histograms[self._row_of_head[head]] = [*outer_bounds, len(curvatures), *counts]
        return histograms

    def _extremes(self) -> dict[str, Any]:
        """Return the extreme samples of each head's row, and the names of their inputs."""
        samples = self.extremes
        if samples is None:
            return {"extremes": {}, "names": {}}
        samples_by_row: dict[int, list[Any]] = {}
        heads = samples[HEAD].itertuples(index=False, name=None)
        means = samples["mean"].round(3)
        for head, input_number, mean in zip(heads, samples.input.tolist(), means, strict=True):
            samples_by_row.setdefault(self._row_of_head[head], []).append([input_number, mean])
        input_names = dict(zip(samples.input, samples["name"], strict=True))
        return {"extremes": samples_by_row, "names": input_names}

    def _interest_of_heads(self) -> Any:
        """Score each head by its distance from the median. The starting head scores highest."""
        values = self.heads[self.columns[0].name].fillna(0).to_numpy()
        interest = np.abs(values - np.median(values))
        interest[self.start] = np.inf
        return interest

    def _examples_that_fit(self, room: int) -> Iterator[dict[str, Any]]:
        """Yield the examples in order: whole graphs while they fit, then sketches, then none."""
        interest = self._interest_of_heads()
        all_fit = _json_size(self.examples) < room
        room_for_whole_graphs = room if all_fit else _SHARE_FOR_WHOLE_GRAPHS * room
        bytes_used = 0
        for sides in self.examples:
            example = _without_graphs(sides)
            bytes_used += _json_size(example)
            views_of_sides = [
                {self._row_of_head[head_of(view)]: view for view in side["heads"]} for side in sides
            ]
            kept_views: dict[int, Any] = {}
            # A head that the user had solved along the whole input comes first.
            priorities = {
                row: (view.get("is_solved_whole", False), interest[row])
                for row, view in views_of_sides[0].items()
            }
            for row in sorted(priorities, key=priorities.__getitem__, reverse=True):
                views = [view_of_row[row] for view_of_row in views_of_sides]
                whole_drawings = [view["drawing"] for view in views]
                drawings = whole_drawings
                if bytes_used + _drawings_size(whole_drawings) > room_for_whole_graphs:
                    room_for_whole_graphs = 0  # All later graphs are sketches too.
                    drawings = [
                        _packed_sketch(side, view) for side, view in zip(sides, views, strict=True)
                    ]
                bytes_used += _drawings_size(drawings)
                if bytes_used > room:
                    break
                is_sketch = drawings != whole_drawings
                layouts = (view["layout"] for view in views)
                kept_views[row] = [int(is_sketch), *zip(layouts, drawings, strict=True)]
            if kept_views:
                yield example | {"views": kept_views}
            if bytes_used > room:
                return


def row_of_highest(values: pd.Series) -> int:
    return int(values.fillna(-math.inf).argmax())


def slice_histogram(slices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the share of a head's edges in each bin, and the bins' bounds.

    The `slices` are in ascending order. A far lower tail is left out.
    """
    lowest, highest = slices[0], slices[-1]
    floor = lowest if lowest > -2 else min(np.quantile(slices, 0.05), -2)
    lower_bound = min(floor, highest - 0.01)
    counts, bounds = np.histogram(slices, _HISTOGRAM_BINS, (lower_bound, highest))
    return counts / len(slices), bounds


def _without_graphs(sides: Sequence[JsonObject]) -> dict[str, Any]:
    """Return what the page's script reads of an example, apart from its heads' graphs."""
    return {
        "input": sides[0]["input"],
        "name": sides[0]["name"],
        "headCount": len(sides[0]["heads"]),
        "sides": [
            {"image": side["image"], "layouts": list(map(tokens_of, side["layouts"]))}
            for side in sides
        ],
    }


def _packed_sketch(example: JsonObject, view: JsonObject) -> str:
    return Drawing.sketched(example["layouts"][view["layout"]], view).packed()


def _drawings_size(drawings: Sequence[str]) -> int:
    """Return about how many bytes these packed drawings take in the page."""
    return sum(len(drawing) + _OVERHEAD_BYTES_PER_GRAPH for drawing in drawings)


def _json_size(content: Any) -> int:
    """Return how many bytes the content takes as JSON in the page."""
    text = json.dumps(content, separators=(",", ":"))
    return len(text) + 5 * sum(map(text.count, "<>&'"))  # The page escapes these characters.


def _rounded(values: Any, digits: int) -> list[float | None]:
    """Round to so many significant digits. A value that is not finite becomes None."""
    return [float(f"{value:.{digits}g}") if math.isfinite(value) else None for value in values]


def _palettes() -> dict[str, list[str]]:
    """Sample the figures' colour maps, so that the explorer uses the same colours."""
    from matplotlib.colors import to_hex

    from curvgraph.reporting import canvas

    layer_colours, _ = canvas.layer_colours(pd.Series([0]))
    colour_maps = {
        "curvature": canvas.COLOURS,
        "amount": canvas.AMOUNTS,
        "difference": canvas.DIFFERENCES,
        "layers": layer_colours,
        "lines": canvas.LINE_COLOURS,
    }
    steps = np.linspace(0, 1, 65)
    return {
        name: [to_hex(colour) for colour in colour_map(steps)]
        for name, colour_map in colour_maps.items()
    }
