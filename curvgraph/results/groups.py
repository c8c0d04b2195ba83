"""The result of comparing the groups of inputs in one profile."""

from typing import TYPE_CHECKING

import pandas as pd

from curvgraph.reporting.page import Page, Plot
from curvgraph.reporting.phrases import counted, describe_graph, describe_inputs, model_name
from curvgraph.reporting.terminal import Summary, table
from curvgraph.results.comparison import of_measure
from curvgraph.results.result import Result, table_property
from curvgraph.storage.records import GROUPS
from curvgraph.storage.schema import COMPARED, GROUP_COLUMNS, HEAD

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_HEADS_ON_PAGE, _HEADS_PRINTED, _GROUPS_SHOWN = 20, 8, 6
_CONTROLS = {"length": "Length", "confidence": "Confidence"}
_SEPARATION = {
    "auroc": ("AUROC", ".3f"),
    "ci_low": ("95% interval", ".2f"),
    "over_length": ("adds to length", "+.3f"),
    "curvature_adds": ("curvature adds", "+.3f"),
    "heads_that_differ": ("heads that differ", ".0f"),
}
_DIFFERENCE = {
    "difference": ("group - rest", "+#.2g"),
    "ci_low": ("95% interval", "+#.2g"),
    "p_adjusted": ("adjusted p", ".4f"),
}


class GroupComparison(Result):
    """Each group of a profile's inputs against the rest, from `compare(report, by=...)`.

    Attributes:
        run: What `groups.json` holds: the profile, the column, and the size of each group.

    Example:
        >>> report = cg.profile(name, "data/support-tickets.csv", keep="label")
        >>> groups = cg.compare(report, by="label")
        >>> groups.separation.measure.tolist()
        ['curvature', 'entropy', 'variance_total', 'variance_queries', 'sink_mass', \
'log_self_attention', 'contraction', 'length']
    """

    _KIND = GROUPS
    _COLUMNS = GROUP_COLUMNS
    _MEASURE_ENDINGS = tuple(COMPARED)
    _PLOTS = ("separation", "heads")

    heads: pd.DataFrame = table_property("heads", "One row per group and head.")
    separation: pd.DataFrame = table_property(
        "separation", "One row per measure, and for length and confidence."
    )

    def __repr__(self) -> str:
        return f"<GroupComparison by {self.run['by']}: {self._verdict()}>"

    def plot(self, kind: str = "separation") -> "Figure":
        """Return the figure `"separation"` or `"heads"`."""
        return super().plot(kind)

    def _labels(self) -> dict[str, str]:
        measures = {name: own["label"] for name, own in self.run["measures"].items()}
        return {"curvature": "Curvature"} | measures | _CONTROLS

    def _by_measure(self) -> dict[str, pd.DataFrame]:
        """Each measure's rows. Of two groups one is enough, since the other mirrors it."""
        rows, groups = self.heads, self.run["groups"]
        if len(groups) == 2:
            rows = rows[rows.group == groups[1]["name"]]
        return {"curvature": rows} | {name: of_measure(rows, name) for name in self.run["measures"]}

    def _ranked(self) -> pd.DataFrame:
        """The separation from best to worst, with the number of heads that differ."""
        counts = {
            name: len(rows[rows.significant].drop_duplicates(HEAD))
            for name, rows in self._by_measure().items()
        }
        rows = self.separation.assign(heads_that_differ=self.separation.measure.map(counts))
        return rows.sort_values("auroc", ascending=False, kind="stable")

    def _separation_in_words(self) -> pd.DataFrame:
        rows = self._ranked()
        shown = {"measure": rows.measure}
        for name in ("auroc", "over_length", "curvature_adds"):
            prefix = "" if name == "auroc" else f"{name}_"
            numbers = rows[[name, f"{prefix}ci_low", f"{prefix}ci_high"]].dropna()
            texts = ["{:.3f} ({:.2f} to {:.2f})".format(*own) for own in numbers.to_numpy()]
            shown[_SEPARATION[name][0]] = pd.Series(texts, numbers.index)
        shown["heads that differ"] = rows.heads_that_differ.astype("Int64")
        return pd.DataFrame(shown, rows.index)

    def _clearest(self, count: int) -> pd.DataFrame:
        """The significant differences of any measure, the clearest first."""
        rows = pd.concat(own.assign(measure=name) for name, own in self._by_measure().items())
        rows = rows[rows.significant]
        rows = rows.assign(blur=(rows.ci_high - rows.ci_low) / rows.difference.abs())
        return rows.sort_values(["p_adjusted", "blur"], kind="stable").head(count)

    def _verdict(self) -> str:
        rows = self._ranked().set_index("measure")
        best, own = rows.iloc[0], rows.loc["curvature"]

        def score(row: pd.Series) -> str:
            return f"{row.auroc:.2f} ({row.ci_low:.2f} to {row.ci_high:.2f})"

        if not best.ci_low > 0.5:
            parts = [f"No measure separates the groups clearly: the best AUROC is {score(best)}"]
        else:
            name = str(best.name).replace("_", " ").capitalize()
            parts = [f"{name} separates the groups best, with an AUROC of {score(best)}"]
        others = [name for name in ("curvature", *_CONTROLS) if name in rows.index[1:]]
        scores = ", ".join(f"{name} scores {rows.auroc[name]:.2f}" for name in others)
        heads = counted(len(self.heads) // len(self.run["groups"]), "head")
        parts.append(scores.capitalize())
        parts.append(
            f"At equal length, curvature differs in {own.heads_that_differ:.0f} of {heads}"
        )
        return ". ".join(parts) + "."

    def _groups(self) -> str:
        groups = self.run["groups"]
        shown = [f"{own['name']} ({own['inputs']:,})" for own in groups[:_GROUPS_SHOWN]]
        more = f" and {len(groups) - _GROUPS_SHOWN} more" * (len(groups) > _GROUPS_SHOWN)
        cluster = self.run["cluster"]
        together = f", from {self.run['sources']:,} sources by {cluster}" if cluster else ""
        return f"{self.run['by']}: {', '.join(shown)}{more}{together}"

    def _summary(self) -> Summary:
        tables = [table("How well each measure separates the groups", self._ranked(), _SEPARATION)]
        if len(heads := self._clearest(_HEADS_PRINTED)):
            tables.append(table("The clearest differences, at equal length", heads, _DIFFERENCE))
        headline = f"{self.run['profile']['name']} by {self._groups()}\n{self._verdict()}"
        return Summary(headline, tables, self.run["notes"])

    def _page(self) -> Page:
        from curvgraph.reporting.plots import groups as draw

        run, profile, labels = self.run, self.run["profile"], self._labels()
        parts = self._by_measure()
        found = sum(rows.groupby("group").significant.sum() for rows in parts.values())
        groups = list(pd.Series(found).nlargest(_GROUPS_SHOWN).index)
        shown = {labels[name]: parts[name] for name in ("curvature", *self._shown_measures("_a"))}
        cut = f" These are the {len(groups)} groups that differ most." * (
            len(run["groups"]) > _GROUPS_SHOWN
        )
        plots = {
            "separation": Plot(
                "How well each measure separates the groups",
                "A linear classifier reads one measure of every head, and is scored on inputs that "
                "it has not seen. An AUROC of 0.5 is chance, and 1 is perfect. The other panels "
                "show the gain in AUROC from two sources of information over one. Bars are 95% "
                "intervals, each for its row alone. Length and confidence need no attention maps.",
                lambda: draw.separation(self._ranked(), labels, list(_CONTROLS)),
            ),
            "heads": Plot(
                "Which heads differ",
                "The group's mean minus that of the rest, at equal length. A dot marks a "
                "difference that is significant at 5% after the correction for all groups, heads "
                f"and measures.{cut}",
                lambda: draw.heads(shown, run["by"], groups),
            ),
        }
        sizes = [{"group": g["name"], "inputs": g["inputs"], **g["tokens"]} for g in run["groups"]]
        tables = {"Each measure, with 95% intervals": self._separation_in_words()}
        if len(heads := self._clearest(_HEADS_ON_PAGE)):
            columns = [
                "measure",
                "group",
                *HEAD,
                "mean_a",
                "mean_b",
                "difference",
                "ci_low",
                "ci_high",
                "p_adjusted",
            ]
            names = {"mean_a": "rest", "mean_b": "in the group", "difference": "at equal length"}
            tables["The clearest differences"] = heads[columns].rename(columns=names)
        tables["The groups, with their median lengths"] = pd.DataFrame(sizes).convert_dtypes()
        facts = {
            "Result": self._verdict(),
            "Groups": self._groups(),
            "Data": describe_inputs(profile),
            "Graph": describe_graph(profile),
        }
        title = f"The heads of {model_name(profile)}, by {run['by']}"
        return Page(title, facts, run["notes"], plots, tables)
