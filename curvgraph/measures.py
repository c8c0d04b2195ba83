"""The registry of measures: the numbers that a profile takes of each map, beside its curvature.

Journals, tables, comparisons, histories, figures and summaries all follow from what is registered
here. A run records its measures' descriptions, so it opens without the code that computed them.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar

import numpy as np

from curvgraph.errors import CurvgraphError, OptionError, explained
from curvgraph.geometry.forman import mean_forman
from curvgraph.options import checked
from curvgraph.storage.schema import RESERVED_NAMES

Need = Literal["map", "mask", "edges", "values", "queries", "segments"]
Pool = Literal["mean", "median", "min", "max", "sum"]
Function = TypeVar("Function", bound=Callable[..., Any])

_BY_HEAD = ("own", "logs", "squares", "to_prompt", "to_answer", "to_content", "received")
_BY_WINDOW = ("keys", "uniformly_received", "viewers")
_TINY = float(np.finfo(np.float32).tiny)


@dataclass(frozen=True)
class Measure:
    name: str
    function: Callable[..., Any]
    needs: tuple[Need | Literal["sums", "contractions", "attention", "ends"], ...]
    pool: Pool
    label: str
    shown: bool = True  # in figures and summaries, and not only in tables
    is_vectorised: bool = False  # it takes all maps at once, which saves time on small ones

    def describe(self) -> dict[str, Any]:
        return {"label": self.label, "pool": self.pool, "shown": self.shown}

    def of_heads(self, given: Mapping[str, Any], shape: tuple[int, ...]) -> np.ndarray:
        """One value per head. Each of the `given` is indexed by head, and then by window."""
        arguments = [given[need] for need in self.needs]
        values = np.full(shape, np.nan)
        if self.is_vectorised:
            values = self.function(*arguments)
        elif all(own is not None for own in arguments):
            for head, window in np.ndindex(shape):
                if "edges" not in self.needs or len(given["edges"][head][window].pairs):
                    values[head, window] = self._of_map([own[head][window] for own in arguments])
        return pooled(values.T, self.pool)

    def _of_map(self, arguments: list[Any]) -> float:
        with explained(f"The measure {self.name} failed", "make it return one number"):
            value = float(self.function(*arguments))
        if np.isinf(value):
            raise CurvgraphError(f"The measure {self.name} gave {value}: return NaN for no value.")
        return value


def pooled(values: np.ndarray, pool: Pool) -> np.ndarray:
    """Pool each column over the rows that have a value. A column without any gives NaN."""
    if len(values) == 1:
        return np.asarray(values[0])
    if len(values) and np.isfinite(values).all():  # Masked arrays are slow.
        return np.asarray(getattr(np, pool)(values, axis=0))
    return np.asarray(getattr(np.ma, pool)(np.ma.masked_invalid(values), axis=0).filled(np.nan))


class RowSums(NamedTuple):
    """What the built-in measures need of some heads' maps on one input, whose rows sum to 1."""

    # Each of these has the shape (heads, windows, n).
    own: np.ndarray  # Aᵢᵢ
    logs: np.ndarray  # Σⱼ Aᵢⱼ ln Aᵢⱼ
    squares: np.ndarray  # Σⱼ (Aᵢⱼ - Uᵢⱼ)², where U is uniform on the keys that i may see
    to_prompt: np.ndarray
    to_answer: np.ndarray
    to_content: np.ndarray  # of the prompt
    received: np.ndarray  # by each key, from the queries
    # All heads share the rest.
    queries: np.ndarray  # (n,): true for the tokens of the run's segment
    answering: np.ndarray  # (n,): true for the queries of the answer
    keys: np.ndarray  # (windows, n, 4): how many a token may see, in all and in those three groups
    uniformly_received: np.ndarray  # (windows, n): as `received`, from U
    viewers: np.ndarray  # (windows, n): how many queries may see each key

    def of(self, heads: slice) -> "RowSums":
        return self._replace(**{name: getattr(self, name)[heads] for name in _BY_HEAD})

    def within(self, window: slice, nodes: np.ndarray) -> "RowSums":
        """The sums of some nodes of one window."""
        return RowSums(
            **{name: getattr(self, name)[:, window, nodes] for name in _BY_HEAD},
            **{name: getattr(self, name)[nodes] for name in ("queries", "answering")},
            **{name: getattr(self, name)[window, nodes] for name in _BY_WINDOW},
        )

    def mean(self, by_token: np.ndarray) -> np.ndarray:
        """The mean over the queries."""
        return np.asarray(by_token.sum(-1, where=self.queries) / self.queries.sum())


def _entropy(sums: RowSums) -> np.ndarray:
    return sums.mean(0 - sums.logs)


def _sink_mass(sums: RowSums) -> np.ndarray:
    """The share of the queries' attention that goes to the most attended token."""
    return np.asarray(sums.received.max(-1) / sums.queries.sum())


def _log_self_attention(sums: RowSums) -> np.ndarray:
    """The mean of ln Aᵢᵢ. A weight that float32 rounded to 0 counts as its smallest number."""
    return sums.mean(np.log(np.maximum(sums.own, _TINY)))


def _lookback_ratio(sums: RowSums, segments: Any) -> np.ndarray:
    """The mean over the answer's tokens of p / (p + a), where p and a are a token's mean attention
    to the prompt's tokens and to the answer's.
    """
    if not (segments[0][0].prompt and (chosen := segments[0][0]["answer"] & sums.queries).any()):
        return np.full(sums.own.shape[:2], np.nan)
    back = sums.to_prompt / sums.keys[..., 1].clip(1)
    own = sums.to_answer / sums.keys[..., 2].clip(1)
    return np.asarray((back / np.maximum(back + own, 1e-300))[..., chosen].mean(-1))


def _prompt_mass(sums: RowSums, segments: Any) -> np.ndarray:
    """The share of the answer's attention that goes to the prompt, apart from its sinks."""
    if not (segments[0][0].prompt and (chosen := sums.answering & sums.queries).any()):
        return np.full(sums.own.shape[:2], np.nan)
    return np.asarray(sums.to_content[..., chosen].mean(-1))


def _variance_along(axis: str, sums: RowSums) -> np.ndarray:
    """`variance`, from the sums."""
    squares = sums.mean(sums.squares)
    if axis == "queries":
        shared = (sums.received - sums.uniformly_received) ** 2 / np.maximum(sums.viewers, 1)
        squares = squares - shared.sum(-1) / sums.queries.sum()
    return np.asarray(np.maximum(squares, 0))


def variance(rows: Any, allowed: Any, axis: str) -> Any:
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


_built_in = partial(Measure, needs=("sums",), pool="mean", is_vectorised=True)
_BUILT_IN = [
    _built_in("entropy", _entropy, label="Entropy (nats)"),
    *(
        _built_in(
            f"variance_{axis}",
            partial(_variance_along, axis),
            label=f"Attention variance ({axis})",
            shown=False,
        )
        for axis in ("total", "queries")
    ),
    _built_in("sink_mass", _sink_mass, label="Sink mass"),
    _built_in("log_self_attention", _log_self_attention, label="Log self-attention"),
    _built_in(
        "lookback_ratio",
        _lookback_ratio,
        needs=("sums", "segments"),
        label="Lookback ratio",
        shown=False,
    ),
    _built_in("prompt_mass", _prompt_mass, needs=("sums", "segments"), label="Prompt mass"),
    # It is computed beside the curvature, since it needs the same edges.
    _built_in("contraction", np.array, needs=("contractions",), label="Contraction"),
    _built_in("forman", mean_forman, needs=("attention", "ends"), label="Forman curvature"),
]
MEASURES = {measure.name: measure for measure in _BUILT_IN}
# The first release took these four, and did not list them in its records.
_UNLISTED = {measure.name: measure.describe() for measure in _BUILT_IN[:4]}


def measures_of(run: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """The description of each measure that a run took."""
    return dict(run.get("measures", _UNLISTED))


def register_measure(
    name: str, *, needs: Need | Iterable[Need] = "map", pool: Pool = "mean", label: str = ""
) -> Callable[[Function], Function]:
    """Add a measure of your own to every later profile, history and fine-tuning run.

    Args:
        name: Its column, in lowercase. Registering a name again replaces your earlier measure.
        needs: The function's arguments, in order, as read-only arrays for one head on one input:
            `"map"` (n, n), whose rows sum to 1; `"mask"` (n, n), true where a query may see a key;
            `"edges"`, with the `pairs`, `curvature`, `weight` and `length` of the computed edges;
            `"values"` (n, d), the head's value vectors; `"queries"` (n,), true for the tokens of
            the run's segment; and `"segments"`, where `segments["answer"]` is such a mask.
        pool: How the maps of a head or a layer give one number: `"mean"`, `"median"`, `"min"`,
            `"max"` or `"sum"`.
        label: Its name in figures. By default, `name`.

    Returns:
        A decorator for a function that returns one number, or NaN for none. The function may be
        called from several threads at once.

    Example:
        >>> @cg.register_measure("self_attention", needs="map", pool="mean")
        ... def self_attention(attention):
        ...     return attention.diagonal().mean()
        >>> column = cg.profile("google/bert_uncased_L-2_H-128_A-2").heads.self_attention
        >>> cg.unregister_measure("self_attention")
    """
    if not isinstance(name, str) or not re.fullmatch("[a-z][a-z0-9_]*", name):
        raise OptionError("The measure's name", name, "use lowercase letters, digits and _")
    if name in RESERVED_NAMES or MEASURES.get(name) in _BUILT_IN:
        raise OptionError("The measure's name", name, "curvgraph uses that one, so choose another")
    listed = [needs] if isinstance(needs, str) else needs
    wanted = tuple(checked("needs", need, Need) for need in listed)
    pool = checked("pool", pool, Pool)

    def register(function: Function) -> Function:
        MEASURES[name] = Measure(name, function, wanted, pool, str(label or name))
        return function

    return register


def unregister_measure(name: str) -> None:
    """Leave a measure of your own out of later profiles. Stored runs keep its column.

    Args:
        name: The name that it was registered with.

    Example:
        >>> trace = cg.register_measure("trace")(np.trace)
        >>> cg.unregister_measure("trace")
    """
    if name not in MEASURES or MEASURES[name] in _BUILT_IN:
        raise OptionError("The measure", name, "give one that you have registered")
    del MEASURES[name]
