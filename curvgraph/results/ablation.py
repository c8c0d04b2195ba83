"""The result of an ablation."""

from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from curvgraph.reporting import glossary
from curvgraph.reporting.answers.ablation import answer, verdict
from curvgraph.reporting.correlation import rank_correlation
from curvgraph.reporting.page import Page, Plot
from curvgraph.reporting.phrases import counted, headline, model_name
from curvgraph.reporting.terminal import Summary, table
from curvgraph.results.explorers import ablation_explorer
from curvgraph.results.result import Result, table_property
from curvgraph.storage.records import ABLATION, Record
from curvgraph.storage.schema import ABLATION_COLUMNS, HEAD

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_HEADS_ON_PAGE, _HEADS_PRINTED = 20, 6
_SCORES = {
    "kl": ("KL", "#.3g"),
    "ci_low": ("95% interval", "#.2g"),
    "loss": ("loss", ".3f"),
    "accuracy": ("accuracy", ".3f"),
}


class Ablation(Result):
    """What it costs to remove heads, from `ablate` or `Ablation.load`.

    Attributes:
        run: What `ablation.json` holds: the model, the criteria and the calibration inputs.

    Example:
        >>> ablated = cg.ablate(name, by="contraction:highest", shares=0.5, each=True)
        >>> most_needed = ablated.heads.nlargest(1, "kl")
    """

    _KIND = ABLATION
    _COLUMNS = ABLATION_COLUMNS
    _PLOTS = ("curves", "criteria", "each")

    curves: pd.DataFrame = table_property("curves", "One row per criterion, order and share.")
    heads: pd.DataFrame = table_property("heads", "One row per head, with its criteria.")
    samples: pd.DataFrame = table_property("samples", "One row per input and set of heads.")
    inputs: pd.DataFrame = table_property("inputs", "One row per scored input.")

    @classmethod
    def _own_columns(cls, run: Record, name: str) -> dict[str, str]:
        return dict.fromkeys(run["criteria"] if name == "heads" else (), "float64")

    def __repr__(self) -> str:
        return f"<Ablation of {self.run['model']['name']}: {self._verdict()}>"

    def plot(self, kind: str = "curves") -> "Figure":
        """Return the figure `"curves"`, `"criteria"` or `"each"`."""
        return super().plot(kind)

    def _labels(self) -> dict[str, str]:
        return {name: own["label"] for name, own in self.run["criteria"].items()}

    def _verdict(self) -> str:
        return verdict(self.curves, self.heads)

    def _agreement(self) -> pd.DataFrame:
        """Each criterion's rank correlation with the KL of removing a head alone."""
        heads = self.heads.dropna(subset="kl")
        names = [name for name in self.run["criteria"] if heads[[name, "kl"]].nunique().min() > 2]
        found = [rank_correlation(heads[name], heads.kl) for name in names]
        return pd.DataFrame({"by": [own.replace("_", "-") for own in names], "correlation": found})

    def _summary(self) -> Summary:
        curves, tables = self.curves.dropna(axis="columns", how="all"), []
        ranked = curves[(curves.order != "") | (curves.by == "random")]
        for score in (
            ("kl", "accuracy") if self.run["criteria"] or self.run["heads"] is None else ()
        ):
            if score in ranked:
                wide = ranked.pivot_table(score, ["by", "order"], "share").sort_index(axis=1)
                rows = wide.sort_values(wide.columns[-1], ascending=score == "kl").reset_index()
                shown = {share: (f"{100 * share:.3g}%", _SCORES[score][1]) for share in wide}
                title = "KL" if score == "kl" else f"Accuracy ({curves[score].iloc[0]:.3f} intact)"
                tables.append(table(f"{title}, by the share of heads removed", rows, shown))
        if len(named := curves[curves.by == "named"]):
            rows = curves[curves.by.isin(["intact", "named", "random"])]
            rows = rows[rows.share.isin([0, *named.share])].drop(columns="order")
            tables.append(table("The named heads", rows, _SCORES))
        if len(alone := self.heads.dropna(axis="columns", how="all")) and "kl" in alone:
            most = alone.dropna(subset="kl").nlargest(_HEADS_PRINTED, "kl")
            tables.append(table("The heads that cost most alone", most, _SCORES))
            if len(agreement := self._agreement()):
                shown = {"correlation": ("rank correlation with that KL", "+.2f")}
                tables.append(table("The criteria", agreement, shown))
        first = headline(model_name(self.run), self.run, "scored")
        return Summary(f"{first}\n{self._verdict()}", tables, [self._method(), *self.run["notes"]])

    def _method(self) -> str:
        run = self.run
        fill = "its mean output" if run["replacement"] == "mean" else "zero"
        inputs = counted(len(run["calibration_inputs"]), "other input")
        return (
            f"A removed head gives {fill}. The calibration is on {inputs}, and the KL is that of "
            f"{run['scored']}."
        )

    def _page(self) -> Page:
        from curvgraph.reporting.plots import ablation as draw

        run, labels = self.run, self._labels()
        explained = glossary.explained(labels)
        plots = {
            "curves": Plot(
                "What removing heads costs",
                "The KL divergence of the predictions from the intact model's, in nats; lower is "
                "closer. Bars are 95% intervals over the inputs. The grey band is that of the mean "
                f"of {counted(run['draws'], 'random order')}.",
                lambda: draw.curves(self.curves, labels),
                explained,
            )
        }
        tables = {"Each set of heads": self.curves.dropna(axis="columns", how="all")}
        if labels:
            plots["criteria"] = Plot(
                "Each head's criteria",
                "On the calibration inputs. Each panel has its own scale, from dark for its lowest "
                f"value to yellow for its highest. {glossary.NO_VALUE}",
                lambda: draw.criteria(self.heads, labels),
                explained,
            )
        if len(alone := self.heads.dropna(subset="kl")):
            plots["each"] = Plot(
                "Each head removed alone",
                "The KL divergence that removing each head causes, from dark for the lowest to "
                "yellow for the highest."
                + (
                    " Then a dot for each head: a criterion is of use if the KL rises or falls "
                    f"with it, so that the rank correlation is far from 0. {glossary.LAYER_SCALE}"
                )
                * bool(labels),
                lambda: draw.each(alone, labels),
                explained,
            )
            most = alone.nlargest(_HEADS_ON_PAGE, "kl").dropna(axis="columns", how="all")
            tables["The heads that cost most alone"] = most[
                [*HEAD, *(c for c in (*_SCORES, "ci_high", *labels) if c in most)]
            ]
        said, terms = answer(run, self.curves, self.heads), glossary.ablation_terms(run)
        explorer = partial(ablation_explorer, self.heads, labels, terms)
        return Page(
            f"Removing heads of {model_name(run)}",
            {"Method": self._method()},
            said.notes,
            plots,
            tables,
            answer=said.paragraphs,
            terms=terms,
            leading=1,
            explorer=explorer if labels or len(alone) else None,
        )
