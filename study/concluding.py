"""From finished runs to the study's tables and figures."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from study import atlas, classifiers, figures, plan, tables, trained
from study.estimates import Finding


def conclude(runs: Path, parts: Sequence[str], seeds: int, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    found: list[Finding] = []
    if models := [model for model in plan.TARGETS if model in parts]:
        table = _written(trained.read_runs(runs, models, seeds), out / "runs.csv")
        found += trained.findings(table)
        for draw in (figures.variance, figures.targets, figures.variants):
            figures.save(draw(table), out / f"{draw.__name__}.png")
        print(*tables.of_runs(table), "", sep="\n\n")
    if "classifiers" in parts:
        found += classifiers.findings(runs)
        angles = figures.trajectories(classifiers.comparison(runs, "trajectory"))
        figures.save(angles, out / "trajectories.png")
    if "atlas" in parts:
        found += atlas.findings(runs)
        heads = _written(atlas.read_heads(runs), out / "atlas.csv")
        figures.save(figures.atlas(heads), out / "atlas.png")
    table = pd.DataFrame(found).assign(verdict=[finding.verdict for finding in found])
    print(*tables.of_findings(_written(table, out / "findings.csv")), sep="\n\n")
    print(f"\nSaved in {out}")


def _written(table: pd.DataFrame, path: Path) -> pd.DataFrame:
    """As it is read again, so that what is printed can be checked against the file."""
    table.to_csv(path, index=False, float_format="%.6g")
    return pd.read_csv(path)
