"""The Markdown tables of docs/findings.md. A part has one once all its runs are there."""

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
# What is shown of each arm of the parts that train.
ARM_COLUMNS = {
    "vit": "curvature entropy accuracy log_training_loss drop_pgd drop_corruptions similarity",
    "sst2": "curvature entropy variance_total variance_queries sink_mass accuracy",
    "forgetting": "first_curvature curvature entropy first_before first_after accuracy",
}
_PER_REPLICATE = {"smoothing": "models", "heads": "models", "squad": "questions"}


def of_study(ledger: Ledger, verdicts: pd.DataFrame) -> Iterator[str]:
    yield _markdown(pd.DataFrame(map(_verdict_row, verdicts.to_dict("records"))).set_index("Claim"))
    for part, trials in PARTS.items():
        if not ledger.left(trials()) and (table := ledger.table(part)) is not None:
            yield _markdown(_summary(part, table))


def _verdict_row(row: Mapping) -> dict[str, str]:
    unit, is_judged = row["unit"], isinstance(row["verdict"], str)
    ends = (_in_unit(row[name], unit) for name in ("value", "ci_low", "ci_high"))
    count = f"{row['planned']}" if is_judged else f"{row['done']} of {row['planned']}"
    return {
        "Claim": row["claim"],
        "Verdict": f"**{row['verdict'].capitalize()}**" if is_judged else "Runs not complete",
        "Effect": "{} ({} to {})".format(*ends) if is_judged else "",
        "Margin": _in_unit(row["margin"], unit).lstrip("+") + f" {unit}" * (unit != "log ratio"),
        "From": f"{count} {_PER_REPLICATE.get(row['part'], 'seeds')}",
    }


def _in_unit(value: float, unit: str) -> str:
    """What rounds to 0 keeps its sign, since a verdict can rest on it."""
    special = {"points": f"{100 * value:+.1f}", "log ratio": f"{np.expm1(value):+.1%}"}
    return special.get(unit, f"{value:+.{3 if unit == 'AUROC' else 2}f}").replace("-", "−")


def _summary(part: str, table: pd.DataFrame) -> pd.DataFrame:
    if part in ARM_COLUMNS:
        means = table.groupby("arm")[ARM_COLUMNS[part].split()].mean()
        return means.map(_number, digits=3).rename_axis("Run")
    if part == "smoothing":
        return _correlations(table)
    if part == "heads":
        return _shares_of_random(table)
    if part == "squad":
        rows = table.set_index("arm").rename_axis("Measure").sort_values("auroc", ascending=False)
        gains = rows.filter(like="curvature_adds").to_numpy()
        aurocs = rows[["auroc", "ci_low", "ci_high"]].to_numpy()
        cells = {"auroc": map(_cell, aurocs), "curvature_adds": (_cell(own, 3) for own in gains)}
        return pd.DataFrame({name: list(own) for name, own in cells.items()}, rows.index)
    if part == "atlas":
        values = table.pivot(index="model", columns="measure", values="value").rename_axis("Model")
        return values[[name for name in LABELS if name in values]].map(_number, digits=2)
    cells = table.assign(cell=list(map(_cell, table[["value", "ci_low", "ci_high"]].to_numpy())))
    wide = cells.pivot(index="measure", columns="model", values="cell")
    return wide.loc[table.measure.unique(), table.model.unique()].rename(LABELS).rename_axis("")


def _correlations(table: pd.DataFrame) -> pd.DataFrame:
    values = table.pivot(index="replicate", columns="arm", values="correlation")
    ranked = values.mean().sort_values(ascending=False).index
    cells = [_cell(np.array(mean_of(values[name].to_numpy()))) for name in ranked]
    return pd.DataFrame({"correlation": cells}, ranked).rename_axis("By")


def _shares_of_random(table: pd.DataFrame) -> pd.DataFrame:
    values = table.pivot(index="replicate", columns="arm", values="log_kl")
    ratios = values.sub(values.pop("random"), axis=0)
    rows = {name: np.exp(mean_of(own.to_numpy())) for name, own in ratios.items()}
    columns = {
        "KL, as a share of random's": {name: _cell(own) for name, own in rows.items()},
        "Models in which it beats random": (ratios < 0).sum().astype(str),
    }
    return pd.DataFrame(columns).loc[ratios.mean().sort_values().index].rename_axis("By")


def _number(value: float, digits: int) -> str:
    return f"{value:z.{digits}f}".replace("-", "−")


def _cell(estimate: np.ndarray, digits: int = 2) -> str:
    value, low, high = (_number(own, digits) for own in estimate)
    return "" if np.isnan(estimate[0]) else f"{value} ({low} to {high})"


def _markdown(table: pd.DataFrame) -> str:
    names = (table.index.name, *(LABELS.get(name, name) for name in table.columns))
    header, *body = (f"| {' | '.join(cells)} |" for cells in [names, *table.itertuples()])
    return "\n".join([header, "|---" * len(names) + "|", *body])
