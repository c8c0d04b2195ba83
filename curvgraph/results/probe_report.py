"""The result of probing a model, and of comparing two such results."""

from functools import partial

import pandas as pd

from curvgraph.config import PROBES
from curvgraph.reporting import glossary
from curvgraph.reporting.answers.probes import answer, compared
from curvgraph.reporting.glossary import PROBE_METRICS
from curvgraph.reporting.page import Page, Plot
from curvgraph.reporting.phrases import headline, model_name
from curvgraph.reporting.terminal import Summary, table
from curvgraph.results.result import Result, table_property
from curvgraph.storage.records import PROBE_COMPARISON, PROBING
from curvgraph.storage.schema import ATTACKS, PROBE_COLUMNS, PROBE_COMPARISON_COLUMNS, PROBE_KEY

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
_SECTIONS |= {name: (name, "") for name in PROBES if name not in (*_SECTIONS, *ATTACKS)}


class ProbeReport(Result):
    """The measurements of `probe`, or from `ProbeReport.load`.

    Attributes:
        run: What `probe.json` holds: the model, the data, and each probe's options.

    Example:
        >>> probed = cg.probe(name, probes="oversmoothing")
        >>> rows, figure = probed.summary, probed.plot("oversmoothing")
    """

    _KIND = PROBING
    _COLUMNS = PROBE_COLUMNS
    _PLOTS = tuple(_SECTIONS)

    summary: pd.DataFrame = table_property("summary", "Each measurement, with its interval.")
    samples: pd.DataFrame = table_property("samples", "The same for each input.")
    inputs: pd.DataFrame = table_property("inputs", "Each input's label and clean prediction.")

    def __repr__(self) -> str:
        return f"<ProbeReport of {self.run['model']['name']}: {', '.join(self.run['probes'])}>"

    def _summary(self) -> Summary:
        run, numbers = self.run, {"value": ("value", ".4g"), "ci_low": ("95% interval", ".3g")}
        tables = [table("Probes", _main_rows(self.summary), numbers)]
        return Summary(headline(model_name(run), run, "probed"), tables, run["notes"])

    def _page(self) -> Page:
        said = answer(self.run, self.summary)
        return Page(
            title=f"Probes of {model_name(self.run)}",
            answer=said.paragraphs,
            facts={},
            notes=said.notes,
            terms=glossary.PROBE_COLUMNS | PROBE_METRICS,
            plots=_plots(self.summary.assign(run="")),
            tables={"Summary": _main_rows(self.summary)},
        )


class ProbeComparison(Result):
    """Two probe runs side by side, from `compare` or `ProbeComparison.load`.

    Attributes:
        run: What `compare-probes.json` holds: both runs, and whether their inputs were paired.

    Example:
        >>> plain, twiced = (cg.probe(name, attention=own) for own in ("none", "twicing"))
        >>> differences = cg.compare(plain, twiced).summary.difference
    """

    _KIND = PROBE_COMPARISON
    _COLUMNS = PROBE_COMPARISON_COLUMNS
    _PLOTS = tuple(_SECTIONS)

    summary: pd.DataFrame = table_property("summary", "Both runs' rows, and B minus A.")

    def __repr__(self) -> str:
        return f"<ProbeComparison of {self.run['a']['name']} and {self.run['b']['name']}>"

    def _summary(self) -> Summary:
        run, numbers = self.run, {"value_a": ("A", ".3g"), "value_b": ("B", ".3g")}
        shown = table(
            "Probes", _main_rows(self.summary), numbers | {"ci_low": ("B - A, 95%", ".2g")}
        )
        return Summary(
            f"A is {run['a']['name']} and B is {run['b']['name']}", [shown], run["notes"]
        )

    def _page(self) -> Page:
        run, own = self.run, ("value", "ci_low", "ci_high")
        sides = [
            self.summary[PROBE_KEY].assign(
                run=f"{side.upper()}: {run[side]['name']}",
                **{column: self.summary[f"{column}_{side}"] for column in own},
            )
            for side in "ab"
        ]
        shown = [*PROBE_KEY, "value_a", "value_b", "difference", "ci_low", "ci_high"]
        said = compared(run, _main_rows(self.summary))
        return Page(
            title=f"Probes of {run['b']['name']} against {run['a']['name']}",
            answer=said.paragraphs,
            facts={},
            notes=said.notes,
            terms=glossary.PROBE_COMPARISON_COLUMNS | PROBE_METRICS,
            plots=_plots(pd.concat(sides, ignore_index=True)),
            tables={"B minus A": _main_rows(self.summary)[shown]},
        )


def _main_rows(summary: pd.DataFrame) -> pd.DataFrame:
    """Without the long curves, which the figures show."""
    is_detail = summary.metric.isin(["angle", "wasserstein", "loss", "drop"])
    is_detail |= summary.condition.eq("bin")
    is_detail |= summary.probe.eq("calibration") & summary.metric.eq("accuracy")
    return summary[~is_detail]


def _plots(rows: pd.DataFrame) -> dict[str, Plot]:
    from curvgraph.reporting.plots.probes import section

    sections = rows.probe.replace(dict.fromkeys(ATTACKS, "attacks"))
    # A language model's loss is shown as its perplexity, and a drop only for corruptions.
    is_shown = rows.metric.ne("loss") & (rows.metric.ne("drop") | rows.probe.eq("corruptions"))
    metrics = rows.metric[is_shown].groupby(sections).unique()
    return {
        name: Plot(
            title,
            f"{caption} Bars are 95% intervals.",
            partial(section, name, rows),
            [own for own in metrics[name] if own in PROBE_METRICS],
        )
        for name, (title, caption) in _SECTIONS.items()
        if name in metrics
    }
