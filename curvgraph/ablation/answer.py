"""The answer of an ablation: what removing heads costs, compared with removing random ones."""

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
        f"moved its predictions on {record.describe_inputs()}."
    )
    findings = [verdict(curves, heads), *map(sentence, _about_costliest_head(heads))]
    caveats = [
        *cautions.about_inputs(record, record.notes),
        *cautions.about_few_sources(record.sources),
    ]
    return compose([what_ran, " ".join(findings)], caveats, record.notes)


def verdict(curves: pd.DataFrame, heads: pd.DataFrame) -> str:
    """State the main findings in a few sentences."""
    return " ".join(map(sentence, _findings(curves.dropna(subset="kl"), len(heads))))


def _findings(curves: pd.DataFrame, head_count: int) -> Iterator[str]:
    random = curves[curves.by == "random"].set_index("share")
    all_heads = counted(head_count, "head")

    def against_random(row: pd.Series, remark: str = "") -> str:
        chance = random.loc[row.share]
        return (
            f"a KL of {row.kl:.3g}{remark}, against {chance.kl:.3g} at "
            f"random{overlap_caveat(row, chance)}"
        )

    if random.empty:
        yield "no input could be scored"
        return
    named = curves[curves.by == "named"]
    for _, row in named.iterrows():
        yield f"removing the {counted(row.n_heads, 'named head')} gives {against_random(row)}"
    ranked = curves[curves.order != ""]
    ranked = ranked[ranked.share == ranked.share.max()].sort_values("kl", kind="stable")
    if len(ranked):
        best = ranked.iloc[0]
        remark = f" (the least of {len(ranked)} orders)" if len(ranked) > 1 else ""
        removed = f"with {best.n_heads} of {all_heads} removed"
        yield f"{removed}, {_describe_order(best)} gives {against_random(best, remark)}"
        is_curvature = ranked.by.isin(["curvature", "value-curvature"])
        best_is_curvature = is_curvature.iloc[0]
        rivals = ranked[is_curvature != best_is_curvature]
        if len(rivals):
            rival = rivals.iloc[0]
            side = "without" if best_is_curvature else "by"
            yield f"the best order {side} curvature, {_describe_order(rival)}, gives {rival.kl:.3g}"
    elif named.empty:
        row = random.iloc[-1]
        kl = with_interval(row, "kl", ".3g")
        yield f"removing {row.n_heads} of {all_heads} at random gives a KL of {kl}"


def _describe_order(row: pd.Series) -> str:
    return f"taking the {row.order} {criterion_in_prose(row.by)} first"


def _about_costliest_head(heads: pd.DataFrame) -> Iterator[str]:
    if (heads.kl > 0).any() and heads.kl.count() > 1:
        row = heads.loc[heads.kl.idxmax()]
        kl = with_interval(row, "kl", ".3g")
        yield (
            f"of the heads that were removed alone, {place_name(row, heads)} has the highest KL, "
            f"{kl}"
        )
