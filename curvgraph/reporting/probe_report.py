"""The result of probing a model, and of comparing two such results."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import pandas as pd

from curvgraph.reporting.folders import PROBE_COMPARISON_FILE, PROBE_FILE
from curvgraph.reporting.page import Page, Plot
from curvgraph.reporting.phrases import counted, model_name
from curvgraph.reporting.result import Result
from curvgraph.reporting.schema import ATTACKS, PROBE_COLUMNS, PROBE_COMPARISON_COLUMNS, PROBE_KEY

_SECTIONS = {
    "attacks": ("Attacks", "Within an L∞ budget, on pixels from 0 to 1."),
    "corruptions": ("Corruptions", "The drop from the clean inputs. A flip has one severity."),
    "word-swap": ("Changed words", "A share of the words is replaced by AAA, or swapped."),
    "edge-dropout": (
        "Removed attention edges",
        "Curved edges may also be heavy ones: read the score beside the attention removed.",
    ),
    "oversmoothing": ("Oversmoothing", "The mean cosine similarity of distinct tokens."),
    "calibration": ("Calibration", "Above the diagonal, the model is underconfident."),
    "trajectory": (
        "Trajectory of the features",
        "The angle between successive moves as the input walks a straight line.",
    ),
    "boundary": ("Distance to the decision boundary", "Along the sign of the loss's gradient."),
    "topolip": (
        "Topology over depth",
        "TopoLip is the largest relative jump from one of these distances to the next.",
    ),
}


class ProbeReport(Result):
    """The measurements of `probe`, or from `ProbeReport.load`.

    Attributes:
        run: What `probe.json` holds: the model, the data, and each probe's options.
    """

    _RECORD_FILE = PROBE_FILE
    _COLUMNS = PROBE_COLUMNS
    _PLOTS = tuple(_SECTIONS)

    @property
    def summary(self) -> pd.DataFrame:
        """One row per probe, condition, level and metric, with its interval."""
        return self._frame("summary")

    @property
    def samples(self) -> pd.DataFrame:
        """The same for each input. `input` joins with a profile of the same data."""
        return self._frame("samples")

    @property
    def inputs(self) -> pd.DataFrame:
        """One row per input, with its label and the model's clean prediction."""
        return self._frame("inputs")

    def __repr__(self) -> str:
        return f"<ProbeReport of {self.run['model']['name']}: {', '.join(self.run['probes'])}>"

    def _page(self) -> Page:
        return Page(
            title=f"Probes of {model_name(self.run)}",
            facts={"Data": _data(self.run)},
            notes=self.run["notes"],
            plots=_plots(self.summary.assign(run="")),
            tables={"Summary": headlines(self.summary)},
            explains_curvature=False,
        )


class ProbeComparison(Result):
    """Two probe runs side by side, from `compare` or `ProbeComparison.load`.

    Attributes:
        run: What `compare-probes.json` holds: both runs, and whether their inputs were paired.
    """

    _RECORD_FILE = PROBE_COMPARISON_FILE
    _COLUMNS = PROBE_COMPARISON_COLUMNS
    _PLOTS = tuple(_SECTIONS)

    @property
    def summary(self) -> pd.DataFrame:
        """The rows of the probes that both runs have, with B less A and its interval."""
        return self._frame("summary")

    def __repr__(self) -> str:
        return f"<ProbeComparison of {self.run['a']['name']} and {self.run['b']['name']}>"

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
        return Page(
            title=f"Probes of {run['b']['name']} against {run['a']['name']}",
            facts={side.upper(): f"{model_name(run[side])} on {_data(run[side])}" for side in "ab"},
            notes=run["notes"],
            plots=_plots(pd.concat(sides, ignore_index=True)),
            tables={"B less A": headlines(self.summary)[shown]},
            explains_curvature=False,
        )


def headlines(summary: pd.DataFrame) -> pd.DataFrame:
    """Without the long curves, which the figures show."""
    is_detail = summary.metric.isin(["angle", "wasserstein", "loss", "drop"])
    is_detail |= summary.condition.eq("bin")
    is_detail |= summary.probe.eq("calibration") & summary.metric.eq("accuracy")
    return summary[~is_detail]


def _data(run: Mapping[str, Any]) -> str:
    return f"{counted(run['inputs']['probed'], 'input')} from {run['data']['name']}"


def _plots(rows: pd.DataFrame) -> dict[str, Plot]:
    from curvgraph.reporting.plots.probes import section

    present = {"attacks" if name in ATTACKS else name for name in rows.probe}
    return {
        name: Plot(title, f"{caption} Bars are 95% intervals.", partial(section, name, rows))
        for name, (title, caption) in _SECTIONS.items()
        if name in present
    }
