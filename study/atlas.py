"""What a head's curvature adds to simpler measures, and how far it depends on the definition."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import combinations_with_replacement
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import rankdata, spearmanr

import curvgraph as cg
from study import plan
from study.estimates import Estimate, Finding, jackknife

SIMPLER = ("entropy", "variance_total", "variance_queries", "sink_mass")
MODELS = (*plan.TEXT_MODELS, *plan.IMAGE_MODELS)
# Curvature adds something below this R², and a ranking survives above this rank correlation.
_EXPLAINED, _SURVIVES = 0.9, 0.8


def profiles(runs: Path, model: str) -> dict[str, cg.Report]:
    folder = runs / plan.pretrained_folder("atlas", model)
    return {spec: cg.Report.load(folder / spec) for spec in plan.SPECS}


def read_heads(runs: Path) -> pd.DataFrame:
    tables = []
    for model in MODELS:
        heads = {
            spec: report.heads.set_index(["layer", "head"])
            for spec, report in profiles(runs, model).items()
        }
        means = pd.DataFrame({spec: own["mean"] for spec, own in heads.items()})
        table = means.add_prefix("curvature_").join(heads["default"][list(SIMPLER)])
        tables.append(table.reset_index().assign(model=model).set_index("model"))
    return pd.concat(tables).reset_index()


def findings(runs: Path) -> Iterator[Finding]:
    for model in MODELS:
        tables = {
            spec: report.samples.pivot(
                index="input", columns=["layer", "head"], values=["mean", *SIMPLER]
            )
            for spec, report in profiles(runs, model).items()
        }
        default = tables["default"]
        for name in SIMPLER:
            estimate = _over_inputs(explained, [default["mean"], default[name]])
            yield Finding("explained", model, "", name, *estimate)
        for spec in ("default", "drop-special"):
            estimate = _over_inputs(explained, [tables[spec][n] for n in ("mean", *SIMPLER)])
            name = "all_four" if spec == "default" else "all_four_without_special"
            yield Finding("explained", model, "", name, *estimate, "<", _EXPLAINED)
        # Two halves of the inputs show how much of a lost correlation is noise.
        halves = [default["mean"].iloc[start::2] for start in (0, 1)]
        yield Finding("rankings", model, "", "other_inputs", *_over_inputs(_ranked_alike, halves))
        for spec in ("drop-special", "log"):
            estimate = _over_inputs(_ranked_alike, [default["mean"], tables[spec]["mean"]])
            yield Finding("rankings", model, "", spec, *estimate, ">", _SURVIVES)


def explained(curvature: np.ndarray, *simpler: np.ndarray) -> float:
    """The R² of a quadratic fit to the heads' ranks, each head predicted from the others.

    The relations bend and a few heads lie far out, so a straight line would flatter curvature.
    """
    ranks, *terms = (rankdata(values) / len(values) for values in (curvature, *simpler))
    pairs = combinations_with_replacement([np.ones_like(ranks), *terms], 2)
    design = np.column_stack([first * second for first, second in pairs])
    hat = design @ np.linalg.pinv(design)
    errors = (ranks - hat @ ranks) / (1 - np.diag(hat))
    return float(1 - np.mean(errors**2) / np.var(ranks))


def _ranked_alike(first: np.ndarray, second: np.ndarray) -> float:
    return float(spearmanr(first, second).statistic)


def _over_inputs(statistic: Callable[..., float], tables: Sequence[pd.DataFrame]) -> Estimate:
    """A statistic of the heads' means. Each table is inputs by heads."""
    value, low, high = jackknife(partial(_of_means, statistic, tables), len(tables[0]))
    return Estimate(value, low, min(high, 1.0))


def _of_means(
    statistic: Callable[..., float], tables: Sequence[pd.DataFrame], inputs: np.ndarray
) -> float:
    return statistic(*(table.iloc[inputs].mean().to_numpy() for table in tables))
