"""Turns the study's tables into its verdicts, summaries and figures."""

from typing import Any

import pandas as pd
import seaborn as sns

from study import figures, tables
from study.claims import CLAIMS, Claim, replicates
from study.estimates import verdict
from study.ledger import Ledger

_COLUMNS = "claim part unit margin done planned value ci_low ci_high verdict".split()


def conclude(ledger: Ledger) -> None:
    """Save the verdicts and the figures, and print the tables."""
    verdict_table = verdicts(ledger)
    ledger.write("verdicts", verdict_table)
    for name, figure in figures.study_figures(ledger):
        sns.despine(figure)
        figure.savefig(ledger.folder / f"{name}.png", dpi=110)
    print(*tables.markdown_tables(ledger, verdict_table), f"Saved in {ledger.folder}", sep="\n\n")


def verdicts(ledger: Ledger) -> pd.DataFrame:
    rows = (_judge(claim, ledger.table(claim.part)) for claim in CLAIMS)
    return pd.DataFrame(rows, columns=_COLUMNS)


def _judge(claim: Claim, table: pd.DataFrame | None) -> dict[str, Any]:
    """Return a claim's row. It gets a verdict only once, when all of its runs are finished."""
    done = 0 if table is None else claim.count(table)
    planned = replicates(claim.part)
    row = {"claim": claim.statement, "part": claim.part, "unit": claim.unit, "margin": claim.margin}
    row |= {"done": done, "planned": planned}
    if table is None or done < planned:
        return row
    effect = claim.effect(table)
    return row | effect._asdict() | {"verdict": verdict(effect, claim.margin)}
