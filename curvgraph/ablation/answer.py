"""The answer of an ablation: which heads can go, beside as many at random."""

from collections.abc import Iterator

import pandas as pd

from curvgraph.ablation.criteria import criterion_in_prose
from curvgraph.ablation.record import AblationRecord
from curvgraph.reporting.page import Answer
from curvgraph.reporting.phrases import counted, overlap_caveat, place_name, sentence, with_interval
from curvgraph.runs import cautions
from curvgraph.runs.cautions import compose


def answer(record: AblationRecord, curves: pd.DataFrame, heads: pd.DataFrame) -> Answer:
    what_ran = (
        f"Heads of {record.model.full_name} were removed, and the KL divergence says how far that "
        "moved "
        f"its predictions on {record.describe_inputs()}."
    )
    findings = [verdict(curves, heads), *map(sentence, _alone(heads))]
    caveats = [
        *cautions.about_inputs(record, record.notes),
        *cautions.about_few_sources(record.sources),
    ]
    return compose([what_ran, " ".join(findings)], caveats, record.notes)


def verdict(curves: pd.DataFrame, heads: pd.DataFrame) -> str:
    return " ".join(map(sentence, _findings(curves.dropna(subset="kl"), len(heads))))


def _findings(curves: pd.DataFrame, total: int) -> Iterator[str]:
    random = curves[curves.by == "random"].set_index("share")

    def against_random(row: pd.Series, remark: str = "") -> str:
        chance = random.loc[row.share]
        return (
            f"a KL of {row.kl:.3g}{remark}, against {chance.kl:.3g} at "
            f"random{overlap_caveat(row, chance)}"
        )

    if random.empty:
        yield "no input could be scored"
        return
    for _, row in (named := curves[curves.by == "named"]).iterrows():
        yield f"removing the {counted(row.n_heads, 'named head')} gives {against_random(row)}"
    ranked = curves[curves.order != ""]
    if len(ranked := ranked[ranked.share == ranked.share.max()].sort_values("kl", kind="stable")):
        best = ranked.iloc[0]
        cheapest = f" (the least of {len(ranked)} orders)" * (len(ranked) > 1)
        removed = f"with {best.n_heads} of {counted(total, 'head')} removed"
        yield f"{removed}, {_order(best)} gives {against_random(best, cheapest)}"
        is_curvature = ranked.by.isin(["curvature", "value-curvature"])
        for _, row in ranked[is_curvature != is_curvature.iloc[0]].head(1).iterrows():
            side = "without" if is_curvature.iloc[0] else "by"
            yield f"the best order {side} curvature, {_order(row)}, gives {row.kl:.3g}"
    elif named.empty:
        row = random.iloc[-1]
        kl = with_interval(row, "kl", ".3g")
        yield f"removing {row.n_heads} of {counted(total, 'head')} at random gives a KL of {kl}"


def _order(row: pd.Series) -> str:
    return f"taking the {row.order} {criterion_in_prose(row.by)} first"


def _alone(heads: pd.DataFrame) -> Iterator[str]:
    if (heads.kl > 0).any() and heads.kl.count() > 1:
        row = heads.loc[heads.kl.idxmax()]
        kl = with_interval(row, "kl", ".3g")
        yield (
            f"of the heads that were removed alone, {place_name(row, heads)} has the highest KL, "
            f"{kl}"
        )
