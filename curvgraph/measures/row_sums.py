"""The sums over a map's rows from which the built-in measures follow, without the whole map."""

from typing import NamedTuple

import numpy as np

_BY_HEAD = ("self_attention", "logs", "squares", "to_prompt", "to_answer", "to_content", "received")
_BY_WINDOW = ("keys", "uniformly_received", "viewers")


class RowSums(NamedTuple):
    """What the built-in measures need of some heads' maps on one input, whose rows sum to 1."""

    # Each of these has the shape (heads, windows, n).
    self_attention: np.ndarray  # Aᵢᵢ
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
