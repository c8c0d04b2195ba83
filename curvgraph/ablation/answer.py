"""The answer of an ablation: what removing heads costs, compared with removing random ones."""

from collections.abc import Iterator

import pandas as pd

from curvgraph.ablation.conditions import ranking_by
from curvgraph.ablation.criteria import criterion_in_prose
from curvgraph.ablation.record import AblationRecord
from curvgraph.columns import HEAD
from curvgraph.reporting.page import Answer
from curvgraph.reporting.phrases import (
    counted,
    head_addresses,
    number_text,
    overlap_caveat,
    place_name,
    with_interval,
)
from curvgraph.runs import cautions
from curvgraph.runs.cautions import compose

_KL_FORMAT = ".3g"


def answer(record: AblationRecord, curves: pd.DataFrame, heads: pd.DataFrame) -> Answer:
    fill = "its mean output" if record.replacement == "mean" else "zero"
    details = [
        f"Heads of {record.model.full_name} were removed, and the KL divergence says how far that "
        f"moved its predictions on {record.describe_inputs()}.",
        f"A removed head gives {fill}. The calibration is on "
        f"{counted(len(record.calibration_inputs), 'other input')}, and the KL is that of "
        f"{record.scored}.",
    ]
    findings = [
        *_findings(record, curves.dropna(subset="kl"), heads),
        *_about_costliest_head(heads),
    ]
    caveats = [
        *cautions.about_inputs(record, record.notes),
        *cautions.about_few_sources(record.sources),
    ]
    return compose(findings, caveats, record.notes, details)


def removed_heads(record: AblationRecord, heads: pd.DataFrame, row: pd.Series) -> str:
    """Write the heads of a row of `curves` as `--heads` takes them. Random sets give no text."""
    has_stacks = heads["stack"].nunique() > 1
    if row.by == "named":
        return head_addresses(record.heads or (), has_stacks)
    if not row.order:
        return ""
    ranking = ranking_by(heads[row.by.replace("-", "_")], row.order, record.seed)
    removed = heads[HEAD].iloc[sorted(ranking[: row.n_heads])]
    return head_addresses(removed.itertuples(index=False, name=None), has_stacks)


def _findings(record: AblationRecord, curves: pd.DataFrame, heads: pd.DataFrame) -> Iterator[str]:
    random = curves[curves.by == "random"].set_index("share")
    all_heads = counted(len(heads), "head")

    def against_random(row: pd.Series) -> str:
        chance = random.loc[row.share]
        return (
            f"a KL divergence of {_kl(row)}, against {_kl(chance)} for as many random "
            f"heads{overlap_caveat(row, chance)}"
        )

    if random.empty:
        yield "no input could be scored"
        return
    named = curves[curves.by == "named"]
    for _, row in named.iterrows():
        noun = "the head" if row.n_heads == 1 else f"the {row.n_heads} heads"
        subject = f"{noun} {removed_heads(record, heads, row)}" if row.n_heads else "no head"
        yield f"removing {subject} gives {against_random(row)}"
    ranked = curves[curves.order != ""]
    ranked = ranked[ranked.share == ranked.share.max()].sort_values("kl", kind="stable")
    if len(ranked):
        best = ranked.iloc[0]
        yield (
            f"removing {best.n_heads} of {all_heads}, {_describe_order(best)}"
            f"{_describe_rank(ranked)}, gives {against_random(best)}"
        )
        yield _describe_rival(ranked)
        if best.n_heads:
            yield f"--heads {removed_heads(record, heads, best)} removes the best set again"
    elif named.empty:
        row = random.iloc[-1]
        kl = with_interval(row, "kl", _KL_FORMAT)
        yield f"removing {row.n_heads} of {all_heads} at random gives a KL divergence of {kl}"


def _kl(row: pd.Series) -> str:
    return number_text(row.kl, _KL_FORMAT)


def _describe_order(row: pd.Series) -> str:
    return f"the {row.order} {criterion_in_prose(row.by)} first"


def _describe_rank(ranked: pd.DataFrame) -> str:
    """Say in brackets how the first of the `ranked` orders stands among them."""
    if len(ranked) == 1:
        return ""
    tie_count = sum(_kl(row) == _kl(ranked.iloc[0]) for _, row in ranked.iterrows())
    if tie_count == 1:
        return f" (the best of {len(ranked)} orders)"
    return f" ({tie_count} of the {len(ranked)} orders tie)"


def _describe_rival(ranked: pd.DataFrame) -> str:
    """Set the best order beside the best by curvature, or if it is one, beside the best other."""
    is_curvature = ranked.by.isin(["curvature", "value-curvature"])
    best_is_curvature = is_curvature.iloc[0]
    rivals = ranked[is_curvature != best_is_curvature]
    if rivals.empty:
        return ""
    rival, side = rivals.iloc[0], "without" if best_is_curvature else "by"
    return f"the best order {side} curvature, {_describe_order(rival)}, gives {_kl(rival)}"


def _about_costliest_head(heads: pd.DataFrame) -> Iterator[str]:
    if (heads.kl > 0).any() and heads.kl.count() > 1:
        row = heads.loc[heads.kl.idxmax()]
        kl = with_interval(row, "kl", _KL_FORMAT)
        yield (
            f"of the heads that were removed alone, {place_name(row, heads)} has the highest KL, "
            f"{kl}"
        )
