"""The study's figures, which show the runs that have finished."""

from collections.abc import Iterator

import pandas as pd
import seaborn as sns
from matplotlib.figure import Figure

from study.ledger import Ledger
from study.tables import LABELS

# These columns of each part's table get a panel that compares the arms.
_PLOTTED_COLUMNS = {
    "vit": "curvature accuracy log_training_loss drop_pgd similarity",
    "sst2": "curvature variance_total accuracy",
    "smoothing": "correlation",
    "heads": "log_kl",
}


def study_figures(ledger: Ledger) -> Iterator[tuple[str, Figure]]:
    """Yield the name and the figure of each table that exists."""
    for part, columns in _PLOTTED_COLUMNS.items():
        if (table := ledger.table(part)) is not None:
            yield part, _draw_arms(table, columns.split())
    for name, draw in (("forgetting-steps", _draw_forgetting), ("atlas-heads", _draw_atlas)):
        if (table := ledger.table(name)) is not None:
            yield name, draw(table)


def _draw_arms(table: pd.DataFrame, columns: list[str]) -> Figure:
    """A grey line joins the arms of one seed or model, and a dot is the mean."""
    figure = Figure(figsize=(2.5 + 2.2 * len(columns), 3), layout="constrained")
    axes = figure.subplots(1, len(columns), sharey=True, squeeze=False)[0]
    for axis, column in zip(axes, columns, strict=True):
        by_replicate = table.pivot(index="arm", columns="replicate", values=column)
        axis.plot(
            by_replicate.to_numpy(), by_replicate.index.tolist(), ".-", color="0.7", linewidth=0.6
        )
        axis.plot(by_replicate.mean(axis=1), by_replicate.index.tolist(), "o", color="C0")
        axis.set_xlabel(LABELS[column])
        axis.locator_params("x", nbins=4)
    return figure


def _draw_forgetting(steps: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(5.5, 3), layout="constrained")
    axis = figure.subplots()
    style = {"palette": "colorblind", "markers": True, "errorbar": "se"}
    sns.lineplot(steps, x="step", y="followed_score", hue="arm", style="arm", ax=axis, **style)
    axis.set(xlabel="Step on SST-2", ylabel="Accuracy on Banking77")
    axis.legend(frameon=False)
    return figure


def _draw_atlas(heads: pd.DataFrame) -> Figure:
    panels = {
        "sink_mass": "Sink mass",
        "variance_queries": "Variance across queries",
        "curvature_drop-special": "κ without special tokens",
    }
    model_count = heads.model.nunique()
    figure = Figure(figsize=(2.3 * model_count, 2.1 * len(panels)), layout="constrained")
    grid = figure.subplots(len(panels), model_count, sharey=True, squeeze=False)
    for axes, (model, model_heads) in zip(grid.T, heads.groupby("model"), strict=True):
        depth = model_heads.layer / model_heads.layer.max()
        axes[0].set_title(model)
        for axis, (measure, label) in zip(axes, panels.items(), strict=True):
            dots = axis.scatter(
                model_heads[measure],
                model_heads.curvature_default,
                s=7,
                c=depth,
                cmap="flare",
                linewidths=0,
            )
            axis.set_xlabel(label)
    for axis in grid[:, 0]:
        axis.set_ylabel("A head's mean κ")
    figure.colorbar(dots, ax=grid, label="Relative depth", shrink=0.5, pad=0.01)
    return figure
