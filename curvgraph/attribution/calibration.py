"""Choosing the inputs whose spans are removed, and then the heads, by what the removals did."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from curvgraph.attribution.columns import HEADS
from curvgraph.attribution.tracing import Trace
from curvgraph.columns import HEAD
from curvgraph.errors import CurvgraphError
from curvgraph.runs.tables import make_table

EMPTY_ANSWERS_REMEDY = (
    "end the template with a cue such as 'Answer:', or pass --chat, and run it with --overwrite"
)
_HEADS_FOR_TEXT = 8
_HEADS_FOR_PATCHES = 32  # Removing a region says less of a head than removing a sentence does.
_SHARE_OF_A_SMALL_MODEL = 1 / 4
_DRAW = 3  # This joins the seed, so that the draw differs from that of --limit.


def draw_inputs(
    sources: pd.Series, calibration: int, checks: int, seed: int
) -> tuple[list[int], list[int]]:
    """Draw the calibration inputs and those to check, given each candidate's source by position.

    The two sets share no source, unless there is only one, and each spreads over as many as it can.
    A single input calibrates, and leaves none to check.
    """
    shuffled = sources.iloc[np.random.default_rng((seed, _DRAW)).permutation(len(sources))]
    if shuffled.nunique() == 1:
        shuffled = shuffled.index.to_series()
    in_turn = shuffled.iloc[np.argsort(shuffled.groupby(shuffled).cumcount(), kind="stable")]
    source_count = min(calibration, max(in_turn.nunique() // 2, 1))
    calibrates = in_turn.isin(in_turn.iloc[:source_count])
    input_count = min(calibration, max(len(in_turn) // 2, 1))
    return (
        sorted(in_turn.index[calibrates][:input_count].tolist()),
        sorted(in_turn.index[~calibrates][:checks].tolist()),
    )


def head_evidence(trace: Trace) -> list[dict[str, Any]]:
    """What one calibration input says of each head."""
    assert trace.drops is not None
    scores = trace.attention.by_group()
    centred, drops = scores - scores.mean(1, keepdims=True), trace.drops - trace.drops.mean()
    norms = np.linalg.norm(centred, axis=1) * np.linalg.norm(drops)
    correlations = centred @ drops / np.where(norms > 0, norms, np.inf)
    return [
        dict(zip(HEAD, head, strict=True), correlation=correlation, attention=attention)
        for head, correlation, attention in zip(
            trace.attention.by_span, correlations.tolist(), scores.sum(1).tolist(), strict=True
        )
    ]


def ranked_heads(evidence: Iterable[dict[str, Any]], has_patches: bool) -> pd.DataFrame:
    """Make heads.csv from the evidence of all calibration inputs."""
    rows = pd.DataFrame(evidence)
    if rows.empty:
        raise CurvgraphError(
            f"The model's answer to every calibration input is empty: {EMPTY_ANSWERS_REMEDY}."
        )
    heads = rows.groupby(HEAD, sort=False).mean().reset_index()
    heads = heads.sort_values("correlation", ascending=False, kind="stable", ignore_index=True)
    heads["rank"] = heads.index + 1
    wanted = _HEADS_FOR_PATCHES if has_patches else _HEADS_FOR_TEXT
    count = min(wanted, max(int(_SHARE_OF_A_SMALL_MODEL * len(heads)), 1))
    return make_table(HEADS, heads.assign(chosen=heads["rank"] <= count))
