"""The built-in measures, each with its function and its sentence."""

from functools import partial
from typing import Any

import numpy as np

from curvgraph.geometry.forman import mean_forman
from curvgraph.measures.measure import Measure
from curvgraph.measures.row_sums import RowSums

_TINY = float(np.finfo(np.float32).tiny)


def _entropy(sums: RowSums) -> np.ndarray:
    return sums.mean(0 - sums.logs)


def _sink_mass(sums: RowSums) -> np.ndarray:
    """The share of the queries' attention that goes to the most attended token."""
    return np.asarray(sums.received.max(-1) / sums.queries.sum())


def _log_self_attention(sums: RowSums) -> np.ndarray:
    """The mean of ln Aᵢᵢ. A weight that float32 rounded to 0 counts as its smallest number."""
    return sums.mean(np.log(np.maximum(sums.self_attention, _TINY)))


def _lookback_ratio(sums: RowSums, segments: Any) -> np.ndarray:
    """The mean over the answer's tokens of p / (p + a), where p and a are a token's mean attention
    to the prompt's tokens and to the answer's.
    """
    if not (segments[0][0].prompt and (chosen := segments[0][0]["answer"] & sums.queries).any()):
        return np.full(sums.self_attention.shape[:2], np.nan)
    back = sums.to_prompt / sums.keys[..., 1].clip(1)
    own = sums.to_answer / sums.keys[..., 2].clip(1)
    return np.asarray((back / np.maximum(back + own, 1e-300))[..., chosen].mean(-1))


def _prompt_mass(sums: RowSums, segments: Any) -> np.ndarray:
    """The share of the answer's attention that goes to the prompt, apart from its sinks."""
    if not (segments[0][0].prompt and (chosen := sums.answering & sums.queries).any()):
        return np.full(sums.self_attention.shape[:2], np.nan)
    return np.asarray(sums.to_content[..., chosen].mean(-1))


def _variance_along(axis: str, sums: RowSums) -> np.ndarray:
    """`attention_variance`, from the sums."""
    squares = sums.mean(sums.squares)
    if axis == "queries":
        shared = (sums.received - sums.uniformly_received) ** 2 / np.maximum(sums.viewers, 1)
        squares = squares - shared.sum(-1) / sums.queries.sum()
    return np.asarray(np.maximum(squares, 0))


def attention_variance(rows: Any, allowed: Any, axis: str) -> Any:
    """σ² of arrays or tensors (..., n, n), about uniform attention on the allowed keys.

    `allowed` is 1 or 0, of the dtype of `rows`, and broadcasts to it. The axis `"total"` takes all
    entries; `"queries"` first removes from each column the part that all queries share.
    Squares are expanded, so that a backward pass keeps no n×n array but `rows`.
    """
    keys = allowed.sum(-1)
    is_query = keys.clip(0, 1)
    uniform = is_query / keys.clip(1, None)
    scale = is_query / rows.sum(-1).clip(1e-12, None)
    squares = ((rows * rows).sum(-1) * scale * scale - uniform).sum(-1)
    if axis == "queries":
        columns = (scale[..., None, :] @ rows - uniform[..., None, :] @ allowed)[..., 0, :]
        squares = squares - (columns * columns / allowed.sum(-2).clip(1, None)).sum(-1)
    return squares.clip(0, None) / is_query.sum(-1).clip(1, None)


_measure = partial(Measure, needs=("sums",), pool="mean", is_vectorised=True)
BUILT_IN_MEASURES = [
    _measure(
        "entropy",
        _entropy,
        label="Entropy (nats)",
        meaning="How widely a token spreads its attention: 0 on a single token, ln n evenly on n.",
        details="It is the mean entropy of the rows of the attention map A, in nats.",
    ),
    _measure(
        "variance_total",
        partial(_variance_along, "total"),
        label="Attention variance (total)",
        meaning="How uneven the attention is: 0 if uniform, near 1 if each token attends to one "
        "other.",
        details="It is (1/n) Σ Rᵢⱼ², where Rᵢⱼ = Aᵢⱼ − 1/mᵢ on the mᵢ keys that query i may see.",
        name_in_prose="total variance",
        shown=False,
    ),
    _measure(
        "variance_queries",
        partial(_variance_along, "queries"),
        label="Attention variance (queries)",
        meaning="How differently the tokens attend: the variance of attention without the part "
        "that "
        "all of them share, so that a pure sink has 0.",
        details="It is (1/n) Σ (Rᵢⱼ − cⱼ)², where cⱼ is the mean of the allowed entries in "
        "column j of R.",
        name_in_prose="variance over queries",
        shown=False,
    ),
    _measure(
        "sink_mass",
        _sink_mass,
        label="Sink mass",
        meaning="The share of a head's attention that goes to its most attended token, its sink.",
        details="It is the largest column mean of A.",
    ),
    _measure(
        "log_self_attention",
        _log_self_attention,
        label="Log self-attention",
        meaning="The mean logarithm of a token's attention to itself: 0 if that is all of it, "
        "and far "
        "below if it is little.",
        details="It is the mean of ln Aᵢᵢ. A weight that float32 rounded to 0 counts as 1e-38.",
        name_in_prose="log self-attention",
    ),
    _measure(
        "lookback_ratio",
        _lookback_ratio,
        needs=("sums", "segments"),
        label="Lookback ratio",
        meaning="How far an answer's tokens attend to the prompt (1) rather than to the answer "
        "so far "
        "(0). A sink in the prompt counts too.",
        details="For a token of the answer it is p/(p + a), where p and a are its mean attention "
        "to "
        "the prompt's tokens and to the answer's (Chuang et al., *Lookback Lens*). In this "
        "published form, a head that attends only to a sink scores 1. It is empty without an "
        "answer, and in an encoder-decoder.",
        shown=False,
        needs_an_answer=True,
    ),
    _measure(
        "prompt_mass",
        _prompt_mass,
        needs=("sums", "segments"),
        label="Prompt mass",
        meaning="The share of the answer's attention that goes to the prompt's content. The first "
        "token and a template's markers, which are the usual sinks, do not count.",
        details="It is taken over [the answer's queries](inputs.md#segments). It is empty without "
        "an answer, and in an encoder-decoder.",
        needs_an_answer=True,
    ),
    _measure(
        "contraction",
        np.array,  # It is computed beside the curvature, since it needs the same edges.
        needs=("contractions",),
        label="Contraction",
        meaning="How much closer together a head's outputs are than its values: 0 if no closer, "
        "1 if "
        "every token gets the same output.",
        details="It is defined [in value space](curvature.md#value-space), and is empty if a "
        "model's values cannot be seen.",
    ),
    _measure(
        "forman",
        mean_forman,
        needs=("attention", "ends"),
        label="Forman curvature",
        meaning="A simpler curvature that needs no transport: 4 less the weighted degrees of an "
        "edge's ends, so it is lower where tokens have many strong edges.",
        details="It is the mean [Forman curvature](curvature.md#forman-curvature) of the edges, "
        "each weighted by its W.",
        name_in_prose="Forman curvature",
    ),
]
