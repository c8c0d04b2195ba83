"""A survey: what a head's curvature adds to simpler measures, and to another definition."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import combinations_with_replacement
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import rankdata, spearmanr

import curvgraph as cg
from study.estimates import Estimate, jackknife
from study.parts.models import with_data
from study.parts.reading import SIMPLER_MEASURES
from study.running import Tables, Trial

_MODELS = ("vit-base", "dinov2-small", "smollm2", "gpt2", "bert-base")
_SPEC_FLAGS = {"default": "", "drop-special": "--drop-special", "log": "--length log"}


def trials() -> Iterator[Trial]:
    for model in _MODELS:
        profile = f"profile {with_data(model)} --limit 16 --max-length 128 --examples 0"
        commands = {spec: f"{profile} {flags}" for spec, flags in _SPEC_FLAGS.items()}
        yield Trial(f"atlas/{model}", commands, partial(_read, model))


def _read(model: str, folder: Path) -> Tables:
    reports = {spec: cg.Report.load(folder / spec) for spec in _SPEC_FLAGS}
    heads = {spec: report.heads.set_index(["layer", "head"]) for spec, report in reports.items()}
    means = pd.DataFrame(
        {f"curvature_{spec}": spec_heads["mean"] for spec, spec_heads in heads.items()}
    )
    estimates = pd.DataFrame(
        {"model": model, "measure": name} | estimate._asdict()
        for name, estimate in _estimates(reports)
    )
    table = means.join(heads["default"][SIMPLER_MEASURES]).reset_index().assign(model=model)
    return {"atlas": estimates, "atlas-heads": table}


def _estimates(reports: dict[str, cg.Report]) -> Iterator[tuple[str, Estimate]]:
    """Yield the name and the estimate of each statistic of one model's profiles."""
    columns = ["mean", *SIMPLER_MEASURES]
    tables = {
        spec: report.samples.pivot(index="input", columns=["layer", "head"], values=columns)
        for spec, report in reports.items()
    }
    default = tables["default"]
    for name in SIMPLER_MEASURES:
        yield f"r2_{name}", _jackknife_inputs(explained, [default["mean"], default[name]])
    for spec in ("default", "drop-special"):
        yield (
            f"r2_all_{spec}",
            _jackknife_inputs(explained, [tables[spec][name] for name in columns]),
        )
    # Two halves of the inputs show how much of a lost correlation is noise.
    halves = [default["mean"].iloc[start::2] for start in (0, 1)]
    yield "rank_other_inputs", _jackknife_inputs(_rank_correlation, halves)
    for spec in ("drop-special", "log"):
        yield (
            f"rank_{spec}",
            _jackknife_inputs(_rank_correlation, [default["mean"], tables[spec]["mean"]]),
        )


def explained(curvature: np.ndarray, *simpler: np.ndarray) -> float:
    """Return the R² of a quadratic fit to the heads' ranks, predicting each from the others.

    The relations bend and a few heads lie far out, so a straight line would flatter curvature.
    """
    ranks, *terms = (rankdata(values) / len(values) for values in (curvature, *simpler))
    pairs = combinations_with_replacement([np.ones_like(ranks), *terms], 2)
    design = np.column_stack([first * second for first, second in pairs])
    hat_matrix = design @ np.linalg.pinv(design)
    leave_one_out_errors = (ranks - hat_matrix @ ranks) / (1 - np.diag(hat_matrix))
    return float(1 - np.mean(leave_one_out_errors**2) / np.var(ranks))


def _rank_correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(spearmanr(first, second).statistic)


def _jackknife_inputs(statistic: Callable[..., float], tables: Sequence[pd.DataFrame]) -> Estimate:
    """Estimate a statistic of the heads' means. Each table has inputs as rows, heads as columns."""
    value, low, high = jackknife(partial(_statistic_of_means, statistic, tables), len(tables[0]))
    return Estimate(value, low, min(high, 1.0))


def _statistic_of_means(
    statistic: Callable[..., float], tables: Sequence[pd.DataFrame], inputs: np.ndarray
) -> float:
    return statistic(*(table.iloc[inputs].mean().to_numpy() for table in tables))
