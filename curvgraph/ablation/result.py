"""The result of an ablation."""

from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd

from curvgraph.ablation import ABLATION
from curvgraph.ablation.answer import answer, removed_heads
from curvgraph.ablation.columns import CURVES, HEADS, INPUTS, SAMPLES
from curvgraph.ablation.criteria import criterion_meaning
from curvgraph.ablation.methods import methods
from curvgraph.ablation.record import AblationRecord
from curvgraph.columns import HEAD, HEAD_COLUMNS, Column
from curvgraph.profiling.columns import measure_columns
from curvgraph.profiling.terms import terms_of
from curvgraph.reporting.explorer import Explorer, HeadValue, row_of_highest
from curvgraph.reporting.page import LAYER_SCALE, NO_VALUE, Answer, Page, Plot
from curvgraph.reporting.phrases import counted
from curvgraph.reporting.terminal import Listing, listing
from curvgraph.runs.result import Result, table_property
from curvgraph.statistics.correlation import rank_correlation

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_HEADS_ON_PAGE = 20
_HEADS_PRINTED = 6
_SCORES = CURVES.select("kl", "ci_low", "loss", "accuracy")
_KEYS = [*CURVES.select("by", "order"), *HEAD_COLUMNS]
_CORRELATION = Column("correlation", "", format="+.2f", heading="rank correlation with that KL")


class Ablation(Result[AblationRecord]):
    """What it costs to remove heads, from `ablate` or `Ablation.load`.

    Attributes:
        run: What `ablation.json` holds: the model, the criteria and the calibration inputs.

    Example:
        >>> ablated = cg.ablate(name, by="contraction:highest", shares=0.5, each=True)
        >>> most_needed = ablated.heads.nlargest(1, "kl")
    """

    _KIND = ABLATION
    _RECORD_CLASS = AblationRecord

    curves: pd.DataFrame = table_property(CURVES)
    heads: pd.DataFrame = table_property(HEADS)
    samples: pd.DataFrame = table_property(SAMPLES)
    inputs: pd.DataFrame = table_property(INPUTS)

    @classmethod
    def _further_columns(cls, record: AblationRecord, table: str) -> dict[str, str]:
        return dict.fromkeys(record.criteria, "float64") if table == "heads" else {}

    def __repr__(self) -> str:
        return f"<Ablation of {self.record.model.name}: {self._answer().findings[0]}>"

    def plot(self, kind: str = "curves") -> "Figure":
        """Return the figure `"curves"`, `"criteria"` or `"each"`."""
        return super().plot(kind)

    def _labels(self) -> dict[str, str]:
        return {name: criterion.label for name, criterion in self.record.criteria.items()}

    def _methods(self) -> list[str]:
        return methods(self.record, self.curves)

    def _answer(self) -> Answer:
        return answer(self.record, self.curves, self.heads)

    def _correlations(self) -> pd.DataFrame:
        """Return each criterion's rank correlation with the KL of removing a head alone."""
        heads = self.heads.dropna(subset="kl")
        names = [name for name in self.record.criteria if heads[[name, "kl"]].nunique().min() > 2]
        return pd.DataFrame(
            {
                "by": [name.replace("_", "-") for name in names],
                "correlation": [rank_correlation(heads[name], heads.kl) for name in names],
            }
        )

    def _listings(self) -> list[Listing]:
        record = self.record
        curves = self.curves.dropna(axis="columns", how="all")
        heads = self.heads.dropna(axis="columns", how="all")
        tables = []
        if record.criteria or record.heads is None:
            tables += [
                _listing_by_share(curves, CURVES[score])
                for score in ("kl", "accuracy")
                if score in curves
            ]
        named = curves[curves.by == "named"]
        if len(named):
            rows = curves[curves.by.isin(["intact", "named", "random"])]
            rows = rows[rows.share.isin([0, *named.share])].drop(columns="order")
            tables.append(listing("The named heads", rows, _KEYS, _SCORES))
        if "kl" in heads:
            costliest = heads.dropna(subset="kl").nlargest(_HEADS_PRINTED, "kl")
            tables.append(listing("The heads that cost most alone", costliest, _KEYS, _SCORES))
            correlations = self._correlations()
            if len(correlations):
                tables.append(listing("The criteria", correlations, _KEYS, [_CORRELATION]))
        return tables

    def _explorer(self) -> Explorer:
        values = [
            HeadValue(name, label, criterion_meaning(name))
            for name, label in self._labels().items()
        ]
        if self.heads.kl.notna().any():
            alone = HeadValue(
                "kl", "KL without the head", HEADS["kl"].meaning, interval=("ci_low", "ci_high")
            )
            values.insert(0, alone)
        return Explorer(self.heads, values, start=row_of_highest(self.heads[values[0].name]))

    def _page(self) -> Page:
        from curvgraph.ablation import plots as draw

        record = self.record
        labels = self._labels()
        terms = {"heads": "The removed heads as LAYER.HEAD, in the form that --heads takes."}
        for name, label in labels.items():
            terms |= terms_of(name, label, criterion_meaning(name))
        explained = [label for label in labels.values() if label in terms]
        plots = {
            "curves": Plot(
                "What removing heads costs",
                "The KL divergence of the predictions from the intact model's, in nats; lower is "
                "closer. Bars are 95% intervals over the inputs. The grey band is that of the mean "
                f"of {counted(record.draws, 'random order')}.",
                lambda: draw.curves(self.curves, labels),
                explained,
            )
        }
        tables = {"Each set of heads": self.curves.dropna(axis="columns", how="all")}
        sets = self.curves[(self.curves.order != "") | (self.curves.by == "named")]
        # In a small model, several shares round to the same number of heads.
        sets = sets.drop_duplicates(["by", "order", "n_heads"])
        if len(sets):
            addresses = [removed_heads(record, self.heads, row) for _, row in sets.iterrows()]
            tables["The heads in each set"] = sets[["by", "order", "n_heads", "kl"]].assign(
                heads=addresses
            )
        if labels:
            plots["criteria"] = Plot(
                "Each head's criteria",
                "On the calibration inputs. Each panel has its own scale, from dark for its lowest "
                f"value to yellow for its highest. {NO_VALUE}",
                lambda: draw.criteria(self.heads, labels),
                explained,
            )
        removed_alone = self.heads.dropna(subset="kl")
        if len(removed_alone):
            caption = (
                "The KL divergence that removing each head causes, from dark for the lowest to "
                "yellow for the highest."
            )
            if labels:
                caption += (
                    " Then a dot for each head: a criterion is of use if the KL rises or falls "
                    f"with it, so that the rank correlation is far from 0. {LAYER_SCALE}"
                )
            plots["each"] = Plot(
                "Each head removed alone",
                caption,
                lambda: draw.each(removed_alone, labels),
                explained,
            )
            costliest = removed_alone.nlargest(_HEADS_ON_PAGE, "kl")
            costliest = costliest.dropna(axis="columns", how="all")
            columns = [*HEAD, "kl", "ci_low", "ci_high", "loss", "accuracy", *labels]
            tables["The heads that cost most alone"] = costliest.filter(columns)
        return Page(
            title=f"Removing heads of {record.model.full_name}",
            answer=self._answer(),
            columns=[*CURVES, *HEAD_COLUMNS, *measure_columns(labels)],
            terms=terms,
            plots=plots,
            tables=tables,
            leading=1,
            explorer=self._explorer if labels or len(removed_alone) else None,
        )


def _listing_by_share(curves: pd.DataFrame, score: Column) -> Listing:
    """List one score, with a row for each order, from best to worst, and a column per share."""
    ranked = curves[(curves.order != "") | (curves.by == "random")]
    wide = ranked.pivot_table(score.name, index=["by", "order"], columns="share").sort_index(axis=1)
    largest_share = wide.columns[-1]
    rows = wide.sort_values(largest_share, ascending=score.name == "kl")
    rows = rows.rename(columns=str).reset_index()
    shares = [replace(score, name=str(share), heading=f"{100 * share:.3g}%") for share in wide]
    title = "KL" if score.name == "kl" else f"Accuracy ({curves[score.name].iloc[0]:.3f} intact)"
    return listing(f"{title}, by the share of heads removed", rows, _KEYS, shares)
