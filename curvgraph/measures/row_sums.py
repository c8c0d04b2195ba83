"""The sums over a map's rows from which the built-in measures follow, without the whole map."""

from typing import NamedTuple

import numpy as np

_BY_HEAD = tuple(
    "self_attention logs squares to_prompt to_answer to_content largest_logits received".split()
)
_BY_WINDOW = ("keys", "uniformly_received", "viewers")


class RowSums(NamedTuple):
    """What the built-in measures need of some heads' maps on one input. The maps' rows sum to 1."""

    # Each of these has the shape (heads, windows, n).
    self_attention: np.ndarray  # Aᵢᵢ
    logs: np.ndarray  # Σⱼ Aᵢⱼ ln Aᵢⱼ
    squares: np.ndarray  # Σⱼ (Aᵢⱼ - Uᵢⱼ)², where U is uniform on the keys that i may see
    to_prompt: np.ndarray  # a token's attention to the prompt
    to_answer: np.ndarray  # a token's attention to the answer
    to_content: np.ndarray  # a token's attention to the prompt's content
    largest_logits: np.ndarray
    received: np.ndarray  # the attention that each key receives from the queries
    # All heads share the rest.
    queries: np.ndarray  # (n,): true for the tokens of the run's segment
    answering: np.ndarray  # (n,): true for the queries of the answer
    # The keys that a token may see are counted in all, in the prompt, in the answer, and in the
    # prompt's content.
    keys: np.ndarray  # (windows, n, 4)
    uniformly_received: np.ndarray  # (windows, n): what `received` would be under U
    viewers: np.ndarray  # (windows, n): how many queries may see each key

    def of(self, heads: slice) -> "RowSums":
        """Return the sums of some of the heads."""
        return self._replace(**{name: getattr(self, name)[heads] for name in _BY_HEAD})

    def within(self, window: slice, nodes: np.ndarray) -> "RowSums":
        """Return the sums of some nodes of one window."""
        return RowSums(
            **{name: getattr(self, name)[:, window, nodes] for name in _BY_HEAD},
            **{name: getattr(self, name)[nodes] for name in ("queries", "answering")},
            **{name: getattr(self, name)[window, nodes] for name in _BY_WINDOW},
        )

    def mean(self, by_token: np.ndarray) -> np.ndarray:
        """Return the mean over the queries."""
        return np.asarray(by_token.sum(-1, where=self.queries) / self.queries.sum())
