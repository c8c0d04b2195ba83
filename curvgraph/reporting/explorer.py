"""What the explorer on a page is given: each head's numbers, and as many graphs as fit."""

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
from curvgraph.reporting.examples import Examples, JsonObject, place_of, tokens_of

# The rest of the room is for sketches of the graphs that do not fit whole.
_SHARE_FOR_WHOLE_GRAPHS = 0.9
_BYTES_BESIDE_A_GRAPH = 16
_BINS = 32


class HeadValue(NamedTuple):
    """A number of each head that the explorer can show."""

    name: str
    label: str
    meaning: str = ""
    scale: Literal["curvature", "amount", "difference"] = "amount"
    listed: bool = True  # in the table, even when it is not chosen
    interval: tuple[str, str] | None = None  # the columns of its ends
    significant: str | None = None  # the column that tells


@dataclass(frozen=True)
class Explorer:
    heads: pd.DataFrame
    columns: Sequence[HeadValue]  # the first is shown at the start, against the second
    start: int = 0  # the row of the head that is chosen at the start
    runs: Sequence[str] = ("",)  # their names, if there are two
    examples: Examples = ()
    without_examples: str = ""  # why there are none, and the remedy
    slices: pd.DataFrame | None = None  # of each head's distribution
    extremes: pd.DataFrame | None = None  # some samples of each head, with their inputs' `name`
    is_directed: bool = False

    @cached_property
    def _rows(self) -> Mapping[Any, int]:
        places = self.heads[HEAD].itertuples(index=False, name=None)
        return {place: row for row, place in enumerate(places)}

    def data(self, room: int) -> dict[str, Any]:
        """All that the page's script reads, in about `room` bytes of JSON at most."""
        columns = [own for own in self.columns if self.heads[own.name].notna().any()]
        columns = columns or [self.columns[0]]
        names = [name for own in columns for name in (own.name, *(own.interval or ()))]
        names += [own.significant for own in columns if own.significant]
        found = {
            "heads": {name: self.heads[name].tolist() for name in HEAD},
            "values": {name: _rounded(self.heads[name].astype(float), 6) for name in names},
            "columns": [own._asdict() for own in columns],
            "start": self.start,
            "runs": self.runs,
            "directed": self.is_directed,
            "histograms": self._histograms(),
            "palettes": _palettes(),
            "withoutExamples": self.without_examples,
            **self._extremes(),
        }
        examples = list(self._fitting_examples(room - _size(found)))
        return found | {"examples": examples, "leftOut": len(self.examples) - len(examples)}

    def _histograms(self) -> dict[int, Any]:
        found = {}
        for place, values in () if self.slices is None else self.slices.groupby(HEAD).curvature:
            shares, bounds = slice_histogram(values.to_numpy())
            counts = np.rint(shares * len(values)).astype(int).tolist()
            found[self._rows[place]] = [*_rounded(bounds[[0, -1]], 6), len(values), *counts]
        return found

    def _extremes(self) -> dict[str, Any]:
        if (rows := self.extremes) is None:
            return {"extremes": {}, "names": {}}
        found: dict[int, list[Any]] = {}
        places = rows[HEAD].itertuples(index=False, name=None)
        for place, *sample in zip(places, rows.input.tolist(), rows["mean"].round(3), strict=True):
            found.setdefault(self._rows[place], []).append(sample)
        return {"extremes": found, "names": dict(zip(rows.input, rows["name"], strict=True))}

    def _fitting_examples(self, room: int) -> Iterator[dict[str, Any]]:
        """The examples in order: whole graphs while they fit, then sketches, then none."""
        values = self.heads[self.columns[0].name].fillna(0).to_numpy()
        interest = np.abs(values - np.median(values))
        interest[self.start] = np.inf
        whole_room = room if _size(self.examples) < room else _SHARE_FOR_WHOLE_GRAPHS * room
        used = 0
        for records in self.examples:
            sides = [
                {"image": own["image"], "layouts": list(map(tokens_of, own["layouts"]))}
                for own in records
            ]
            entry = {"input": records[0]["input"], "name": records[0]["name"], "sides": sides}
            used += _size(entry)
            views: dict[int, Any] = {}
            by_row = [{self._rows[place_of(v)]: v for v in own["heads"]} for own in records]
            for row in sorted(by_row[0], key=lambda row: -interest[row]):
                stored = [(own, of[row]) for own, of in zip(records, by_row, strict=True)]
                packed = whole = [view["drawing"] for _, view in stored]
                if used + _bytes(whole) > whole_room:
                    whole_room, packed = 0, [_sketch(example, view) for example, view in stored]
                if (used := used + _bytes(packed)) > room:
                    break
                is_cut = packed != whole
                layouts = (view["layout"] for _, view in stored)
                views[row] = [int(is_cut), *zip(layouts, packed, strict=True)]
            if views:
                yield entry | {"views": views}
            if used > room:
                return


def row_of_highest(values: pd.Series) -> int:
    return int(values.fillna(-math.inf).argmax())


def slice_histogram(slices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The share of a head's edges in each bin, and the bins' bounds. A far tail is left out."""
    floor = slices[0] if slices[0] > -2 else min(np.quantile(slices, 0.05), -2)
    low = min(floor, slices[-1] - 0.01)
    counts, bounds = np.histogram(slices, _BINS, (low, slices[-1]))
    return counts / len(slices), bounds


def _sketch(example: JsonObject, view: JsonObject) -> str:
    return Drawing.sketched(example["layouts"][view["layout"]], view).packed()


def _bytes(packed: Sequence[str]) -> int:
    return sum(len(own) + _BYTES_BESIDE_A_GRAPH for own in packed)


def _size(content: Any) -> int:
    text = json.dumps(content, separators=(",", ":"))
    return len(text) + 5 * sum(map(text.count, "<>&'"))  # A page escapes those.


def _rounded(values: Any, digits: int) -> list[float | None]:
    return [float(f"{own:.{digits}g}") if math.isfinite(own) else None for own in values]


def _palettes() -> dict[str, list[str]]:
    from matplotlib.colors import to_hex

    from curvgraph.reporting import canvas

    maps = {
        "curvature": canvas.COLOURS,
        "amount": canvas.AMOUNTS,
        "difference": canvas.DIFFERENCES,
        "layers": canvas.layer_colours(pd.Series([0]))[0],
        "lines": canvas.LINE_COLOURS,
    }
    steps = np.linspace(0, 1, 65)
    return {name: [to_hex(c) for c in own(steps)] for name, own in maps.items()}
