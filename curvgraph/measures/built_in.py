"""The built-in measures, each with its function and its sentence."""

from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from curvgraph.measures.measure import Measure
from curvgraph.measures.row_sums import RowSums

_SMALLEST_FLOAT32 = float(np.finfo(np.float32).tiny)
# These are places along the last axis of `RowSums.keys`.
_PROMPT_KEYS = 1
_ANSWER_KEYS = 2


def _entropy(sums: RowSums) -> np.ndarray:
    return sums.mean(0 - sums.logs)


def _sink_mass(sums: RowSums) -> np.ndarray:
    """The share of the queries' attention that goes to the most attended token."""
    return np.asarray(sums.received.max(-1) / sums.queries.sum())


def _log_self_attention(sums: RowSums) -> np.ndarray:
    """The mean of ln Aᵢᵢ. A weight that float32 rounded to 0 counts as its smallest number."""
    return sums.mean(np.log(np.maximum(sums.self_attention, _SMALLEST_FLOAT32)))


def _max_logit(sums: RowSums) -> np.ndarray:
    return np.asarray(sums.largest_logits.max(-1, initial=-np.inf, where=sums.queries))


def _lookback_ratio(sums: RowSums, segments: Any) -> np.ndarray:
    """The mean of p / (p + a) over the answer's tokens.

    p and a are a token's mean attention to the prompt's tokens and to the answer's.
    """
    token_segments = segments[0][0]  # The segments are indexed by head and by window.
    if not token_segments.prompt:
        return _no_values(sums)
    is_answer = token_segments["answer"] & sums.queries
    if not is_answer.any():
        return _no_values(sums)
    mean_to_prompt = sums.to_prompt / sums.keys[..., _PROMPT_KEYS].clip(1)
    mean_to_answer = sums.to_answer / sums.keys[..., _ANSWER_KEYS].clip(1)
    ratios = mean_to_prompt / np.maximum(mean_to_prompt + mean_to_answer, 1e-300)
    return np.asarray(ratios[..., is_answer].mean(-1))


def _prompt_mass(sums: RowSums, segments: Any) -> np.ndarray:
    """The share of the answer's attention that goes to the prompt, apart from its sinks."""
    token_segments = segments[0][0]
    if not token_segments.prompt:
        return _no_values(sums)
    is_answering = sums.answering & sums.queries
    if not is_answering.any():
        return _no_values(sums)
    return np.asarray(sums.to_content[..., is_answering].mean(-1))


def _no_values(sums: RowSums) -> np.ndarray:
    """Return NaN for each head and window."""
    return np.full(sums.self_attention.shape[:2], np.nan)


def _variance_along(axis: str, sums: RowSums) -> np.ndarray:
    """Compute `attention_variance` from the row sums, without the maps."""
    squares = sums.mean(sums.squares)
    if axis == "queries":
        shared = (sums.received - sums.uniformly_received) ** 2 / np.maximum(sums.viewers, 1)
        squares = squares - shared.sum(-1) / sums.queries.sum()
    return np.asarray(np.maximum(squares, 0))


def attention_variance(rows: Any, allowed: Any, axis: str) -> Any:
    """Return the variance σ² of maps (..., n, n) about uniform attention on the allowed keys.

    The maps may be arrays or tensors. `allowed` is 1 or 0, of the dtype of `rows`, and broadcasts
    to it. The axis `"total"` takes all entries; `"queries"` first removes from each column the part
    that all queries share.
    """
    return VarianceSums.of(rows, allowed).variance(axis)


class VarianceSums(NamedTuple):
    """The sums over a map's queries from which its variance follows. They add up over rows."""

    squares: Any  # Σᵢⱼ Rᵢⱼ², where R is the attention less the uniform one
    columns: Any  # Σᵢ Rᵢⱼ
    viewers: Any  # how many queries may see each key
    queries: Any

    @classmethod
    def of(cls, rows: Any, allowed: Any) -> Self:
        """The squares are expanded, so that a backward pass keeps no large array but `rows`."""
        scale = allowed.sum(-1).clip(0, 1) / rows.sum(-1).clip(1e-12, None)
        squares = ((rows * rows).sum(-1) * scale * scale).sum(-1)
        return cls.about_uniform(squares, (scale[..., None, :] @ rows)[..., 0, :], allowed)

    @classmethod
    def about_uniform(cls, squares: Any, columns: Any, allowed: Any) -> Self:
        """Take Σᵢⱼ Aᵢⱼ² and Σᵢ Aᵢⱼ of normalised rows, and remove uniform attention from them."""
        key_counts = allowed.sum(-1)
        is_query = key_counts.clip(0, 1)
        uniform = is_query / key_counts.clip(1, None)
        columns = columns - (uniform[..., None, :] @ allowed)[..., 0, :]
        return cls(squares - uniform.sum(-1), columns, allowed.sum(-2), is_query.sum(-1))

    def variance(self, axis: str) -> Any:
        squares = self.squares
        if axis == "queries":
            squares = squares - (self.columns**2 / self.viewers.clip(1, None)).sum(-1)
        return squares.clip(0, None) / self.queries.clip(1, None)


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
        "that all of them share, so that a pure sink has 0.",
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
        "and far below if it is little.",
        details="It is the mean of ln Aᵢᵢ. A weight that float32 rounded to 0 counts as 1e-38.",
        name_in_prose="log self-attention",
    ),
    _measure(
        "lookback_ratio",
        _lookback_ratio,
        needs=("sums", "segments"),
        label="Lookback ratio",
        meaning="How far an answer's tokens attend to the prompt (1) rather than to the answer "
        "so far (0). A sink in the prompt counts too.",
        details="For a token of the answer it is p/(p + a), where p and a are its mean attention "
        "to the prompt's tokens and to the answer's (Chuang et al., *Lookback Lens*). In this "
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
        "1 if every token gets the same output.",
        details="It is defined [in value space](curvature.md#value-space), and is empty if a "
        "model's values cannot be seen.",
    ),
    _measure(
        "forman",
        np.array,
        needs=("formans",),
        label="Forman curvature",
        meaning="A simpler curvature that needs no transport: 4 less the weighted degrees of an "
        "edge's ends, so it is lower where tokens have many strong edges.",
        details="It is the mean [Forman curvature](curvature.md#forman-curvature) of the edges, "
        "each weighted by its W.",
        name_in_prose="Forman curvature",
    ),
    _measure(
        "max_logit",
        _max_logit,
        pool="max",
        label="Largest logit",
        meaning="The largest attention logit of a head. Logits that keep growing are a sign of "
        "unstable training.",
        details="It is the largest number that enters the softmax, after scaling, any bias and any "
        "soft cap, among the graph's tokens. A head or a layer has the largest over its maps.",
        name_in_prose="largest logit",
        shown=False,
    ),
]
