"""The result of comparing the groups of inputs in one profile."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd

from curvgraph.columns import HEAD, HEAD_COLUMNS, interval_columns
from curvgraph.comparing.differences import rows_of_measure
from curvgraph.groups import GROUPS
from curvgraph.groups.answer import (
    CONTROLS,
    GROUPS_SHOWN,
    answer,
)
from curvgraph.groups.columns import HEADS, HEADS_THAT_DIFFER, SEPARATION
from curvgraph.groups.methods import methods
from curvgraph.groups.record import GroupsRecord
from curvgraph.profiling.columns import LENGTH_PREFIX
from curvgraph.profiling.record import shown_measures
from curvgraph.profiling.terms import labels_with_a_meaning, profile_terms
from curvgraph.reporting.page import NO_VALUE, Answer, Page, Plot
from curvgraph.reporting.terminal import Listing, listing
from curvgraph.runs.result import Result, table_property

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_HEADS_ON_PAGE = 20
_HEADS_PRINTED = 8
_MEANS_ON_PAGE = {"mean_a": "rest", "mean_b": "in the group", "difference": "at equal length"}
_TERMS = {
    "length": "The input's number of tokens, on which every measure depends.",
    "confidence": "The probability that the model gave to its own prediction.",
    "inputs": "How many inputs the group has.",
    "n_tokens": "Their median number of tokens.",
}


class GroupComparison(Result[GroupsRecord]):
    """Each group of a profile's inputs against the rest, from `compare(report, by=...)`.

    Attributes:
        run: What `groups.json` holds: the profile, the column, and the size of each group.

    Example:
        >>> report = cg.profile(name, "data/support-tickets.csv", keep="label")
        >>> groups = cg.compare(report, by="label")
        >>> groups.separation.measure.tolist()
        ['curvature', 'entropy', 'variance_total', 'variance_queries', 'sink_mass', \
'log_self_attention', 'contraction', 'forman', 'max_logit', 'length']
    """

    _KIND = GROUPS
    _RECORD_CLASS = GroupsRecord

    heads: pd.DataFrame = table_property(HEADS)
    separation: pd.DataFrame = table_property(SEPARATION)

    @classmethod
    def _measure_names(cls, record: GroupsRecord) -> Iterable[str]:
        return record.measures

    def __repr__(self) -> str:
        return f"<GroupComparison by {self.record.by}: {self._answer().findings[0]}>"

    def plot(self, kind: str = "separation") -> "Figure":
        """Return the figure `"separation"` or `"heads"`."""
        return super().plot(kind)

    def _labels(self) -> dict[str, str]:
        measures = {name: measure.label for name, measure in self.record.measures.items()}
        return {"curvature": "Curvature"} | measures | CONTROLS

    def _by_measure(self) -> dict[str, pd.DataFrame]:
        """Return each measure's rows. Of two groups only one is kept, as the other mirrors it."""
        rows = self.heads
        groups = self.record.groups
        if len(groups) == 2:
            rows = rows[rows.group == groups[1].name]
        return {"curvature": rows} | {
            name: rows_of_measure(rows, name) for name in self.record.measures
        }

    def _ranked(self) -> pd.DataFrame:
        """Return the separation from best to worst, with the number of heads that differ."""
        counts = {
            name: len(rows[rows.significant].drop_duplicates(HEAD))
            for name, rows in self._by_measure().items()
        }
        rows = self.separation.assign(heads_that_differ=self.separation.measure.map(counts))
        return rows.sort_values("auroc", ascending=False, kind="stable")

    def _clearest_differences(self, count: int) -> pd.DataFrame:
        """Return up to `count` significant differences of any measure, the clearest first."""
        rows = pd.concat(table.assign(measure=name) for name, table in self._by_measure().items())
        rows = rows[rows.significant]
        rows = rows.assign(relative_width=(rows.ci_high - rows.ci_low) / rows.difference.abs())
        return rows.sort_values(["p_adjusted", "relative_width"], kind="stable").head(count)

    def _methods(self) -> list[str]:
        return methods(self.record)

    def _answer(self) -> Answer:
        return answer(self.record, self._ranked(), self._by_measure())

    def _listings(self) -> list[Listing]:
        keys = SEPARATION.select("measure")
        scores = [
            *SEPARATION.select("auroc", "ci_low", "over_length", "curvature_adds"),
            replace(HEADS_THAT_DIFFER, heading="heads"),
        ]
        title = "How well each measure separates the groups, and in how many heads it differs"
        tables = [listing(title, self._ranked(), keys, scores)]
        clearest = self._clearest_differences(_HEADS_PRINTED)
        if len(clearest):
            head_keys = [*keys, HEADS["group"], *HEAD_COLUMNS]
            numbers = HEADS.select("difference", "ci_low", "p_adjusted")
            tables.append(
                listing("The clearest differences, at equal length", clearest, head_keys, numbers)
            )
        return tables

    def _page(self) -> Page:
        from curvgraph.groups import plots as draw

        record = self.record
        profile = record.profile
        labels = self._labels()
        by_measure = self._by_measure()
        significant_counts = sum(
            rows.groupby("group").significant.sum() for rows in by_measure.values()
        )
        groups = list(pd.Series(significant_counts).nlargest(GROUPS_SHOWN).index)
        measures = shown_measures(record.measures, self.heads, "_a")
        rows_by_label = {labels[name]: by_measure[name] for name in ("curvature", *measures)}
        controls = [name for name in CONTROLS if name in set(self.separation.measure)]
        which_groups = ""
        if len(record.groups) > GROUPS_SHOWN:
            which_groups = f" These are the {len(groups)} groups that differ most."
        plots = {
            "separation": Plot(
                "How well each measure separates the groups",
                "A linear classifier reads one measure of every head, and is scored on inputs that "
                "it has not seen. The other panels show the gain in AUROC from two sources of "
                "information over one. Bars are 95% intervals, each for its row alone. Curvature "
                "is orange, and what needs no attention maps is grey.",
                lambda: draw.separation(self._ranked(), labels, controls),
                ["AUROC", *labels_with_a_meaning(labels), *controls],
            ),
            "heads": Plot(
                "Which heads differ",
                "The group's mean minus that of the rest, at equal length: purple where it is "
                "higher, and orange where it is lower. A dot marks a difference that is "
                "significant at 5% after the correction for all groups, heads and measures. "
                f"{NO_VALUE}{which_groups}",
                lambda: draw.heads(rows_by_label, record.by, groups),
                labels_with_a_meaning(measures),
            ),
        }
        sizes = [
            {"group": group.name, "inputs": group.inputs, **group.tokens} for group in record.groups
        ]
        tables = {
            "Each measure, with 95% intervals": self._ranked().astype(
                {"heads_that_differ": "Int64"}
            )
        }
        clearest = self._clearest_differences(_HEADS_ON_PAGE)
        if len(clearest):
            columns = [
                "measure",
                "group",
                *HEAD,
                *_MEANS_ON_PAGE,
                "ci_low",
                "ci_high",
                "p_adjusted",
            ]
            tables["The clearest differences"] = clearest[columns].rename(columns=_MEANS_ON_PAGE)
        tables["The groups, with their median lengths"] = pd.DataFrame(sizes).convert_dtypes()
        segments = {
            name: f"The median number of tokens in the segment {name.removeprefix(LENGTH_PREFIX)}."
            for name in sizes[0]
            if name.startswith(LENGTH_PREFIX)
        }
        return Page(
            title=f"The heads of {profile.model.full_name}, by {record.by}",
            answer=self._answer(),
            facts={"Graph": profile.describe_graph()},
            columns=[
                *HEADS,
                *(HEADS[name].named(heading) for name, heading in _MEANS_ON_PAGE.items()),
                *SEPARATION,
                HEADS_THAT_DIFFER,
                SEPARATION["auroc"].named("AUROC"),
                *interval_columns("the number to its left", format="z#.3g"),
            ],
            terms=profile_terms(profile.curvature, record.measures) | _TERMS | segments,
            plots=plots,
            tables=tables,
        )
