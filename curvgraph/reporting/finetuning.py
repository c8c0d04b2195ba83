"""The page of a fine-tuning run."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from curvgraph.reporting.comparison import Comparison
from curvgraph.reporting.page import PAGE_FILE, Page, Plot
from curvgraph.reporting.result import page_of
from curvgraph.reporting.schema import TRAINING_COLUMNS
from curvgraph.reporting.tables import stored_table

LOG_FILE = "training.csv"
PLOTS = ("training", "depth", "heads")


def finetuning_page(folder: Path, record: Mapping[str, Any]) -> Page:
    from curvgraph.reporting.plots.steps import training

    job, results = record["job"], record["results"]
    log = stored_table(folder / LOG_FILE, TRAINING_COLUMNS, None).whole()
    change = page_of(Comparison.load(folder / "change"))
    options = [
        f"{name} {job[name]}"
        for name in ("direction", "strength", "target", "layers", "heads")
        if job[name] is not None
    ]
    curves = Plot(
        "Training",
        "Training curves are means since the point before, with dropout.",
        lambda: training(log, job["target"]),
    )
    return replace(
        change,
        title=f"Fine-tuning {job['model']}",
        facts={
            "Task": f"{record['task']} on {job['data']}, {record['steps']:,} steps",
            "Regularizer": ", ".join([job["regularizer"], *options]),
            **({"Attention": job["attention"]} if job.get("attention") else {}),
            "Held-out scores": held_out_scores(results),
            "Held-out mean curvature": curvature_change(results),
            "Before and after": change.facts["Result"],
        },
        notes=[*record["notes"], *change.notes],
        plots={"training": curves, **change.plots},
        links={
            f"The profile {when}": f"{when}/{PAGE_FILE}"
            for when in ("before", "after")
            if (folder / when / PAGE_FILE).exists()
        },
    )


def held_out_scores(results: Mapping[str, Any]) -> str:
    scores = {name: results[f"eval_{name}"] for name in ("loss", "accuracy", "perplexity")}
    return ", ".join(f"{name} {value:.3f}" for name, value in scores.items() if value is not None)


def curvature_change(results: Mapping[str, Any]) -> str:
    values = {when: results[f"curvature_{when}"] for when in ("before", "after")}
    return ", ".join(
        f"{'-' if value is None else f'{value:.3f}'} {when}" for when, value in values.items()
    )
