"""The findings as the Markdown tables of docs/findings.md."""

from collections.abc import Iterator

import pandas as pd

from study.trained import DROPS

LABELS = {
    "bert-tiny": "BERT-Tiny",
    "fashion-vit": "Small ViT",
    "curvature": "κ",
    "grc_median": "grc, median",
    "grc_mean": "grc, mean",
    "variance_queries": "σ² queries",
    "variance_total": "σ² total",
    "training_loss": "Training loss",
    "accuracy": "Accuracy",
    "drop_swap": "Drop, words swapped",
    "drop_replace": "Drop, words replaced",
    "drop_corruptions": "Drop, corruptions",
    "drop_pgd": "Drop, PGD",
    "similarity_rise": "Rise of similarity",
    "first_angle": "First angle",
    "mean_angle": "Mean angle",
    "confidence": "Confidence",
    "signed_ece": "Signed ECE",
    "topolip": "TopoLip",
    "topolip_5_states": "TopoLip, 5 states each",
    "entropy": "Entropy",
    "sink_mass": "Sink mass",
    "all_four": "All four",
    "all_four_without_special": "All four, `--drop-special`",
    "other_inputs": "Other inputs",
    "drop-special": "`--drop-special`",
    "log": "`--length log`",
}
_LEVELS = ("curvature", "variance_queries", "variance_total", "training_loss", "accuracy")


def of_runs(runs: pd.DataFrame) -> Iterator[str]:
    """For each model, its arms' means over the seeds."""
    for model, own in runs.groupby("model", sort=False):
        means = own.groupby("arm", sort=False)[[*_LEVELS, *DROPS[model]]].mean()
        yield _markdown(means.map(_number, digits=3), LABELS[model])


def of_findings(findings: pd.DataFrame) -> Iterator[str]:
    findings = findings.fillna({"model": "", "contrast": "", "verdict": ""})
    for name, rows in findings.groupby("table", sort=False):
        digits = 2 if name in ("explained", "rankings") else 3
        rows = rows.assign(cell=[_cell(row, digits) for _, row in rows.iterrows()])
        if name in ("explained", "rankings"):
            yield _markdown(_wide(rows, "model", "measure"), "")
        elif name == "classifiers":
            yield _markdown(_wide(rows, "measure", "contrast"), "")
        else:
            for model, own in rows.groupby("model", sort=False):
                axes = ("contrast", "measure") if name == "variance" else ("measure", "contrast")
                yield _markdown(_wide(own, *axes), LABELS[model])


def _number(value: float, digits: int) -> str:
    return f"{value:z.{digits if abs(value) < 10 else 0}f}".replace("-", "−")


def _cell(row: pd.Series, digits: int) -> str:
    value, low, high = (_number(row[name], digits) for name in ("value", "ci_low", "ci_high"))
    verdict = row.verdict if row.verdict in ("", "undecided") else f"**{row.verdict}**"
    return f"{value} ({low}, {high}) {verdict}".rstrip()


def _wide(rows: pd.DataFrame, down: str, across: str) -> pd.DataFrame:
    table = rows.pivot(index=down, columns=across, values="cell")
    return table.loc[rows[down].unique(), rows[across].unique()]


def _markdown(table: pd.DataFrame, corner: str) -> str:
    table = table.rename(index=LABELS, columns=LABELS)
    header, *body = (
        f"| {' | '.join(cells)} |" for cells in [(corner, *table.columns), *table.itertuples()]
    )
    return "\n".join([header, "|---" * (table.shape[1] + 1) + "|", *body])
