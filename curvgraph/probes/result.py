"""The result of probing a model, and of comparing two such results."""

from dataclasses import replace
from functools import partial

import pandas as pd

from curvgraph.probes import PROBE_COMPARISON, PROBING
from curvgraph.probes.answer import answer, are_significant, comparison_answer
from curvgraph.probes.columns import (
    ATTACKS,
    COMPARED_SUMMARY,
    INPUTS,
    KEY_COLUMNS,
    METRICS,
    PROBE_KEY,
    SAMPLES,
    SIGNIFICANT,
    SUMMARY,
)
from curvgraph.probes.methods import comparison_methods, methods
from curvgraph.probes.options import PROBE_CLASSES
from curvgraph.probes.record import ProbeComparisonRecord, ProbeRecord
from curvgraph.reporting.page import Answer, Page, Plot
from curvgraph.reporting.terminal import Listing, listing
from curvgraph.runs.result import Result, table_property

_SECTIONS = {
    "attacks": (
        "Attacks",
        "No pixel changes by more than ε, on a scale of 0 to 1. FGSM takes one step along the "
        "gradient, PGD takes several, and SPSA does without the gradient.",
    ),
    "corruptions": ("Corruptions", "Severity grows from 1 to 5. A flip has one severity."),
    "word-swap": ("Changed words", "A share of the words is replaced by AAA, or swapped."),
    "edge-dropout": (
        "Removed attention edges",
        "The candidates are each token's strongest edges, or all with edges_per_token=0. "
        "Curved edges may also be heavy ones: read the score beside the attention removed.",
    ),
    "oversmoothing": ("Oversmoothing", "Hidden state 0 holds the embeddings."),
    "calibration": ("Calibration", "Above the diagonal, the model is underconfident."),
    "trajectory": (
        "Trajectory of the features",
        "The input walks a straight line, and its features move with each step.",
    ),
    "boundary": (
        "Distance to the decision boundary",
        "Along the sign of the loss's gradient, from the clean input and after a random jump.",
    ),
    "topolip": (
        "Topology over depth",
        "Each input is a point, and each hidden state a cloud of them.",
    ),
}
# Any other probe gets a section with its name as the title, and no caption.
_SECTIONS |= {name: (name, "") for name in PROBE_CLASSES if name not in (*_SECTIONS, *ATTACKS)}


class ProbeReport(Result[ProbeRecord]):
    """The measurements of `probe`, or from `ProbeReport.load`.

    Attributes:
        run: What `probe.json` holds: the model, the data, and each probe's options.

    Example:
        >>> probed = cg.probe(name, probes="oversmoothing")
        >>> rows, figure = probed.summary, probed.plot("oversmoothing")
    """

    _KIND = PROBING
    _RECORD_CLASS = ProbeRecord

    summary: pd.DataFrame = table_property(SUMMARY)
    samples: pd.DataFrame = table_property(SAMPLES)
    inputs: pd.DataFrame = table_property(INPUTS)

    def __repr__(self) -> str:
        return f"<ProbeReport of {self.record.model.name}: {', '.join(self.record.probes)}>"

    def _methods(self) -> list[str]:
        return methods(self.record)

    def _answer(self) -> Answer:
        return answer(self.record, self.summary)

    def _listings(self) -> list[Listing]:
        numbers = SUMMARY.select("value", "ci_low")
        return [listing("Probes", _main_rows(self.summary), KEY_COLUMNS, numbers)]

    def _page(self) -> Page:
        return Page(
            title=f"Probes of {self.record.model.full_name}",
            answer=self._answer(),
            columns=SUMMARY.columns,
            terms=METRICS,
            plots=_plots(self.summary.assign(run="")),
            tables={"Summary": _main_rows(self.summary)},
        )


class ProbeComparison(Result[ProbeComparisonRecord]):
    """Two probe runs side by side, from `compare` or `ProbeComparison.load`.

    Attributes:
        run: What `compare-probes.json` holds: both runs, and whether their inputs were paired.

    Example:
        >>> plain, twiced = cg.probe(name), cg.probe(name, attention="twicing")
        >>> differences = cg.compare(plain, twiced).summary.difference
    """

    _KIND = PROBE_COMPARISON
    _RECORD_CLASS = ProbeComparisonRecord

    summary: pd.DataFrame = table_property(COMPARED_SUMMARY)

    def __repr__(self) -> str:
        return f"<ProbeComparison of {self.record.a.name} and {self.record.b.name}>"

    def _methods(self) -> list[str]:
        return comparison_methods(self.record)

    def _answer(self) -> Answer:
        return comparison_answer(self.record, _main_rows(self.summary))

    def _marked_rows(self) -> pd.DataFrame:
        """Return the main rows with a column `significant`, which is empty without an interval."""
        rows = _main_rows(self.summary)
        significant = are_significant(rows).astype("boolean").where(rows.ci_low.notna())
        rows = rows.assign(significant=significant)
        return rows.sort_values("significant", ascending=False, kind="stable")

    def _listings(self) -> list[Listing]:
        interval = replace(COMPARED_SUMMARY["ci_low"], heading="B - A, 95%", format="+#.2g")
        numbers = [*COMPARED_SUMMARY.select("value_a", "value_b"), interval]
        rows = self._marked_rows()
        titles = rows.significant.map(
            {True: "Significant differences", False: "No significant difference"}
        ).fillna("Not tested, since there is no interval")
        return [
            listing(str(title), section, KEY_COLUMNS, numbers)
            for title, section in rows.groupby(titles, sort=False)
        ]

    def _page(self) -> Page:
        record = self.record
        sides = [
            self.summary[PROBE_KEY].assign(
                run=f"{side.upper()}: {name}",
                **{
                    column: self.summary[f"{column}_{side}"]
                    for column in ("value", "ci_low", "ci_high")
                },
            )
            for side, name in (("a", record.a.name), ("b", record.b.name))
        ]
        table_columns = [*PROBE_KEY, "value_a", "value_b", "difference", "ci_low", "ci_high"]
        return Page(
            title=f"Probes of {record.b.name} against {record.a.name}",
            answer=self._answer(),
            columns=[*COMPARED_SUMMARY, SIGNIFICANT],
            terms=METRICS,
            plots=_plots(pd.concat(sides, ignore_index=True)),
            tables={"B minus A": self._marked_rows()[[*table_columns, "significant"]]},
        )


def _main_rows(summary: pd.DataFrame) -> pd.DataFrame:
    """Return the summary without its long curves, which the figures show."""
    is_detail = summary.metric.isin(["angle", "wasserstein", "loss", "drop"])
    is_detail |= summary.condition.eq("bin")
    is_detail |= summary.probe.eq("calibration") & summary.metric.eq("accuracy")
    return summary[~is_detail]


def _plots(rows: pd.DataFrame) -> dict[str, Plot]:
    from curvgraph.probes.plots import section

    sections = rows.probe.replace(dict.fromkeys(ATTACKS, "attacks"))
    # A language model's loss is shown as its perplexity, and a drop only for corruptions.
    is_shown = rows.metric.ne("loss") & (rows.metric.ne("drop") | rows.probe.eq("corruptions"))
    metrics = rows.metric[is_shown].groupby(sections).unique()
    return {
        name: Plot(
            title,
            f"{caption} Bars are 95% intervals.",
            partial(section, name, rows),
            [metric for metric in metrics[name] if metric in METRICS],
        )
        for name, (title, caption) in _SECTIONS.items()
        if name in metrics
    }
