"""The result of comparing two profiles."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from curvgraph.columns import HEAD_COLUMNS, TableSchema
from curvgraph.comparing import COMPARISON
from curvgraph.comparing.answer import answer
from curvgraph.comparing.columns import HEADS, LAYERS, MEASURE_NAME_COLUMN
from curvgraph.comparing.differences import rows_of_measure
from curvgraph.comparing.explorer import comparison_explorer
from curvgraph.comparing.methods import methods
from curvgraph.comparing.record import ComparisonRecord
from curvgraph.profiling.record import shown_measures
from curvgraph.profiling.terms import labels_with_a_meaning, profile_terms
from curvgraph.reporting.page import CURVATURE_SCALE, NO_VALUE, Answer, Page, Plot
from curvgraph.reporting.phrases import counted
from curvgraph.reporting.terminal import Listing, listing
from curvgraph.runs.result import Result, table_property

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_HEADS_ON_PAGE = 20
_HEADS_PRINTED = 6
_NUMBERS_PRINTED = HEADS.select("difference", "ci_low", "p_adjusted", "wasserstein")
# The measures differ in scale, so their table shows significant digits.
_NUMBERS_BY_MEASURE = [
    replace(HEADS["mean_a"], format="#.3g"),
    replace(HEADS["mean_b"], format="#.3g"),
    replace(HEADS["difference"], format="+#.2g"),
    replace(HEADS["significant"], heading="that differ"),
]


class Comparison(Result[ComparisonRecord]):
    """B minus A, for two profiles or two sets of them, from `compare` or `Comparison.load`.

    Attributes:
        run: What `compare.json` holds: both sides, and whether they were paired.

    Example:
        >>> change = cg.compare(cg.profile(name), cg.profile(name, attention="twicing"))
        >>> changed = change.heads.query("significant")[["layer", "head", "entropy_difference"]]
    """

    _KIND = COMPARISON
    _RECORD_CLASS = ComparisonRecord

    heads: pd.DataFrame = table_property(HEADS)
    layers: pd.DataFrame = table_property(LAYERS)

    @classmethod
    def _measure_names(cls, record: ComparisonRecord) -> Iterable[str]:
        return record.measures

    @classmethod
    def _attachment_names(cls, record: ComparisonRecord) -> list[str]:
        return [] if record.examples is None else ["examples"]

    @property
    def _examples(self) -> list[Any]:
        return list(self._attachments.get("examples", ()))

    def _shown_measures(self) -> dict[str, str]:
        return shown_measures(self.record.measures, self.layers, "_a")

    def __repr__(self) -> str:
        return f"<Comparison: {self._verdict()}>"

    def plot(self, kind: str = "depth") -> "Figure":
        """Return the figure `"depth"`, `"heads"` or `"measures"`."""
        return super().plot(kind)

    def _verdict(self) -> str:
        """A clause on how many heads and layers differ significantly."""
        counts = [
            f"{rows.significant.sum()} of {counted(len(rows), noun)}"
            for noun, rows in (("head", self.heads), ("layer", self.layers))
            if len(rows)
        ]
        pairing = "paired" if self.record.paired else "unpaired"
        units = f"over {pairing} runs" if self.record.sets else f"on {pairing} inputs"
        return f"{' and '.join(counts)} differ significantly, {units}"

    def _heads_that_differ_most(self, count: int) -> pd.DataFrame:
        return self.heads.loc[self.heads.difference.abs().dropna().nlargest(count).index]

    def _rows_by_measure(self) -> dict[str, pd.DataFrame]:
        """The heads, or else the layers, for curvature and for each shown measure."""
        rows = self.heads if len(self.heads) else self.layers
        measures = {name: rows_of_measure(rows, name) for name in self._shown_measures()}
        return {"curvature": rows} | measures

    def _measure_overview(self) -> tuple[str, pd.DataFrame]:
        """A title, and a table with a row for curvature and for each shown measure."""
        by_measure = self._rows_by_measure()
        count = counted(len(by_measure["curvature"]), "head" if len(self.heads) else "layer")
        pooling = {"mean_a": "mean", "mean_b": "mean", "difference": "mean", "significant": "sum"}
        overview = pd.DataFrame(
            [{"measure": name, **rows.agg(pooling)} for name, rows in by_measure.items()]
        )
        return f"Each measure, over {count}", overview.astype({"significant": int})

    def _methods(self) -> list[str]:
        return methods(self.record)

    def _answer(self) -> Answer:
        return answer(self.record, self._rows_by_measure())

    def _listings(self) -> list[Listing]:
        layer_keys = LAYERS.select("stack", "layer_a", "layer_b")
        tables = [listing("Layers", self.layers, layer_keys, _NUMBERS_PRINTED)]
        heads = self._heads_that_differ_most(_HEADS_PRINTED).query("difference != 0")
        if len(heads):
            tables.append(
                listing("Heads with the largest differences", heads, HEAD_COLUMNS, _NUMBERS_PRINTED)
            )
        overview_title, overview = self._measure_overview()
        tables.append(listing(overview_title, overview, [MEASURE_NAME_COLUMN], _NUMBERS_BY_MEASURE))
        return tables

    def _page(self) -> Page:
        from curvgraph.comparing import plots as draw
        from curvgraph.reporting.canvas import MEAN_CURVATURE

        record = self.record
        names = record.a.name, record.b.name
        plots = {
            "depth": Plot(
                "Curvature over depth",
                "Bars are 95% intervals of single layers. A filled point is significant at 5% "
                "after the correction for the number of layers.",
                lambda: draw.depth({MEAN_CURVATURE: self.layers}, names),
                ["Wasserstein distance"],
            )
        }
        overview_title, overview = self._measure_overview()
        tables = {overview_title: overview, "Layers": self.layers[_shown_columns(LAYERS)]}
        if len(self.heads):
            plots["heads"] = Plot(
                "Each head",
                f"{CURVATURE_SCALE} The difference is purple where B is higher, and "
                "orange where it is lower. A dot marks one that is significant at 5% after the "
                "correction for the number of heads. The distance runs from dark at 0 to yellow. "
                f"{NO_VALUE}",
                lambda: draw.heads(self.heads, names),
                ["Wasserstein distance"],
            )
            largest = self._heads_that_differ_most(_HEADS_ON_PAGE)
            tables["Heads with the largest differences"] = largest[_shown_columns(HEADS)]
        if measures := self._shown_measures():
            by_label = {
                label: rows_of_measure(self.layers, name) for name, label in measures.items()
            }
            plots["measures"] = Plot(
                "The other measures over depth",
                "On the same maps as the curvature. Bars are 95% intervals, and a filled point is "
                "significant. Each measure is tested on its own.",
                lambda: draw.depth(by_label, names),
                labels_with_a_meaning(measures),
            )
        explorer = partial(comparison_explorer, record, self.heads, self._examples)
        return Page(
            title=f"{record.b.name} against {record.a.name}",
            answer=self._answer(),
            facts={"Graph": record.a.describe_graph()},
            columns=[*HEADS, *LAYERS, MEASURE_NAME_COLUMN],
            terms=profile_terms(record.a.curvature, record.measures)
            | {"Wasserstein distance": HEADS["wasserstein"].meaning},
            plots=plots,
            tables=tables,
            explorer=explorer if len(self.heads) else None,
        )


def _shown_columns(schema: TableSchema) -> list[str]:
    return [name for name in schema.names if not name.startswith("n_inputs")]
