"""The Markdown tables of docs/findings.md. A part gets its table once all its runs are done."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from study.estimates import mean_of
from study.ledger import Ledger
from study.parts import PARTS

LABELS = {
    "curvature": "κ",
    "first_curvature": "κ, first task",
    "entropy": "Entropy",
    "variance_total": "σ² total",
    "variance_queries": "σ² queries",
    "sink_mass": "Sink mass",
    "accuracy": "Accuracy",
    "first_before": "First task, before",
    "first_after": "First task, after",
    "forgotten": "Accuracy forgotten",
    "log_training_loss": "Log training loss",
    "drop_pgd": "Drop, PGD",
    "drop_corruptions": "Drop, corruptions",
    "similarity": "Token similarity",
    "correlation": "Rank correlation with smoothing",
    "log_kl": "Log KL",
    "auroc": "AUROC",
    "curvature_adds": "Curvature adds",
    "r2_sink_mass": "R², sink mass",
    "r2_variance_queries": "R², σ² queries",
    "r2_all_default": "R², all four",
    "r2_all_drop-special": "The same without special tokens",
    "rank_drop-special": "ρ, `--drop-special`",
    "rank_log": "ρ, `--length log`",
    "first_angle": "First angle",
    "mean_angle": "Mean angle",
    "confidence": "Confidence",
    "signed_ece": "Signed ECE",
    "topolip": "TopoLip",
    "topolip_5_states": "TopoLip, 5 states each",
    "vit": "ViT-B/16",
    "resnet": "ResNet-50",
    "difference": "ViT − ResNet",
}
# The parts that train show these columns for each arm.
ARM_COLUMNS = {
    "vit": "curvature entropy accuracy log_training_loss drop_pgd drop_corruptions similarity",
    "sst2": "curvature entropy variance_total variance_queries sink_mass accuracy",
    "forgetting": "first_curvature curvature entropy first_before first_after accuracy",
}
# A replicate is a seed, except in these parts.
_REPLICATE_NOUNS = {"smoothing": "models", "heads": "models", "squad": "questions"}


def markdown_tables(ledger: Ledger, verdicts: pd.DataFrame) -> Iterator[str]:
    """Yield the table of verdicts, and then the summary of each finished part."""
    yield _markdown(pd.DataFrame(map(_verdict_row, verdicts.to_dict("records"))).set_index("Claim"))
    for part, trials in PARTS.items():
        if ledger.left(trials()):
            continue
        table = ledger.table(part)
        if table is not None:
            yield _markdown(_summary(part, table))


def _verdict_row(row: Mapping) -> dict[str, str]:
    unit = row["unit"]
    is_judged = isinstance(row["verdict"], str)
    value, low, high = (_in_unit(row[name], unit) for name in ("value", "ci_low", "ci_high"))
    margin = _in_unit(row["margin"], unit).lstrip("+")
    count = f"{row['planned']}" if is_judged else f"{row['done']} of {row['planned']}"
    return {
        "Claim": row["claim"],
        "Verdict": f"**{row['verdict'].capitalize()}**" if is_judged else "Runs not complete",
        "Effect": f"{value} ({low} to {high})" if is_judged else "",
        "Margin": margin if unit == "log ratio" else f"{margin} {unit}",
        "From": f"{count} {_REPLICATE_NOUNS.get(row['part'], 'seeds')}",
    }


def _in_unit(value: float, unit: str) -> str:
    """Format an effect. One that rounds to 0 keeps its sign, since a verdict can rest on it."""
    if unit == "points":
        text = f"{100 * value:+.1f}"
    elif unit == "log ratio":
        text = f"{np.expm1(value):+.1%}"
    elif unit == "AUROC":
        text = f"{value:+.3f}"
    else:
        text = f"{value:+.2f}"
    return text.replace("-", "−")


def _summary(part: str, table: pd.DataFrame) -> pd.DataFrame:
    if part in ARM_COLUMNS:
        means = table.groupby("arm")[ARM_COLUMNS[part].split()].mean()
        return means.map(_format_number, digits=3).rename_axis("Run")
    if part == "smoothing":
        return _smoothing_summary(table)
    if part == "heads":
        return _heads_summary(table)
    if part == "squad":
        return _squad_summary(table)
    if part == "atlas":
        return _atlas_summary(table)
    return _classifiers_summary(table)


def _smoothing_summary(table: pd.DataFrame) -> pd.DataFrame:
    """Give each predictor's mean correlation over the models, the highest first."""
    correlations = table.pivot(index="replicate", columns="arm", values="correlation")
    ranked = correlations.mean().sort_values(ascending=False).index
    cells = [_format_estimate(np.array(mean_of(correlations[name].to_numpy()))) for name in ranked]
    return pd.DataFrame({"correlation": cells}, ranked).rename_axis("By")


def _heads_summary(table: pd.DataFrame) -> pd.DataFrame:
    """Compare the cost of each ranking of the heads with that of a random one."""
    log_kl = table.pivot(index="replicate", columns="arm", values="log_kl")
    random_log_kl = log_kl.pop("random")
    log_ratios = log_kl.sub(random_log_kl, axis=0)
    shares = {
        ranking: _format_estimate(np.exp(mean_of(by_model.to_numpy())))
        for ranking, by_model in log_ratios.items()
    }
    columns = {
        "KL, as a share of random's": shares,
        "Models in which it beats random": (log_ratios < 0).sum().astype(str),
    }
    return pd.DataFrame(columns).loc[log_ratios.mean().sort_values().index].rename_axis("By")


def _squad_summary(table: pd.DataFrame) -> pd.DataFrame:
    rows = table.set_index("arm").rename_axis("Measure").sort_values("auroc", ascending=False)
    aurocs = rows[["auroc", "ci_low", "ci_high"]].to_numpy()
    gains = rows.filter(like="curvature_adds").to_numpy()
    cells = {
        "auroc": [_format_estimate(auroc) for auroc in aurocs],
        "curvature_adds": [_format_estimate(gain, digits=3) for gain in gains],
    }
    return pd.DataFrame(cells, rows.index)


def _atlas_summary(table: pd.DataFrame) -> pd.DataFrame:
    values = table.pivot(index="model", columns="measure", values="value").rename_axis("Model")
    return values[[name for name in LABELS if name in values]].map(_format_number, digits=2)


def _classifiers_summary(table: pd.DataFrame) -> pd.DataFrame:
    estimates = table[["value", "ci_low", "ci_high"]].to_numpy()
    cells = table.assign(cell=[_format_estimate(estimate) for estimate in estimates])
    by_model = cells.pivot(index="measure", columns="model", values="cell")
    return by_model.loc[table.measure.unique(), table.model.unique()].rename(LABELS).rename_axis("")


def _format_number(value: float, digits: int) -> str:
    return f"{value:z.{digits}f}".replace("-", "−")


def _format_estimate(estimate: np.ndarray, digits: int = 2) -> str:
    """Format a value with the two ends of its interval. A missing value gives an empty text."""
    value, low, high = (_format_number(number, digits) for number in estimate)
    return "" if np.isnan(estimate[0]) else f"{value} ({low} to {high})"


def _markdown(table: pd.DataFrame) -> str:
    names = (table.index.name, *(LABELS.get(name, name) for name in table.columns))
    header, *body = (f"| {' | '.join(cells)} |" for cells in [names, *table.itertuples()])
    return "\n".join([header, "|---" * len(names) + "|", *body])
