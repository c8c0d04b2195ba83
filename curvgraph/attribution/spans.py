"""The spans of one input, and the tokens that each has."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array


@dataclass(frozen=True)
class Spans:
    """The spans of one input. A *group* is what is removed at once: a span, or a region."""

    rows: list[dict[str, Any]]  # each span's cells in sources.csv, apart from those of its score
    shares: csr_array  # (tokens of the prompt, spans): how attention to a token divides among them
    group_of_span: np.ndarray
    question: str = ""  # the user's text in the prompt outside the context

    @property
    def group_count(self) -> int:
        return int(self.group_of_span.max()) + 1

    def by_group(self, scores: np.ndarray) -> np.ndarray:
        """Add up scores (..., spans) within each group."""
        return np.asarray(
            (scores.reshape(-1, len(self.rows)) @ self._membership).reshape(*scores.shape[:-1], -1)
        )

    def tokens_by_group(self) -> list[np.ndarray]:
        """Return each group's tokens. A token that lies across groups goes to its main one."""
        shares = self.shares @ self._membership
        tokens = np.flatnonzero(shares.sum(1))
        groups = np.ravel(shares[tokens].argmax(1))
        return [tokens[groups == group] for group in range(self.group_count)]

    @property
    def _membership(self) -> csr_array:
        count = len(self.rows)
        return csr_array((np.ones(count), (np.arange(count), self.group_of_span)))
