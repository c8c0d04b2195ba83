"""Which keys each query may see, in a form that needs no n×n array where the model has none."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Self, TypeAlias

import numpy as np
import torch
from torch import Tensor

# Places along one axis. A slice has no step, and needs no copy.
Index: TypeAlias = slice | Tensor

ALL = slice(None)
_ENTRIES_AT_ONCE = 1 << 22


def take(tensor: Tensor, axis: int, index: Index) -> Tensor:
    """Select places along one axis."""
    if isinstance(index, slice):
        start, stop, _ = index.indices(tensor.shape[axis])
        return tensor.narrow(axis, start, max(stop - start, 0))
    return tensor.index_select(axis, index)


def as_index(places: np.ndarray, device: torch.device) -> Index:
    """Turn numbers into an index, which is a slice if they are consecutive."""
    if not len(places):
        return slice(0, 0)
    if (np.diff(places) == 1).all():
        return slice(int(places[0]), int(places[-1]) + 1)
    return torch.as_tensor(places, device=device)


@dataclass(frozen=True, eq=False)
class Visibility:
    """A query sees a key if every one of these fields lets it."""

    token_mask: Tensor  # (batch, n): false for padding
    mask: Tensor | None = None  # (batch, n, n): booleans, perhaps as a view of a smaller array
    is_causal: bool = False
    window: tuple[int, int] | None = None  # how many tokens a query sees before and after itself
    sequences: Tensor | None = None  # (batch, n): a number for each sequence of a packed row

    @classmethod
    def of_mask(cls, mask: Tensor) -> Self:
        """A padded query's row may look normal, but it may not see itself."""
        return cls(mask.diagonal(dim1=-2, dim2=-1), mask)

    @property
    def n(self) -> int:
        return self.token_mask.shape[1]

    @property
    def is_only_causal(self) -> bool:
        """Whether each query sees exactly the tokens up to itself."""
        others = (self.mask, self.window, self.sequences)
        return self.is_causal and all(restriction is None for restriction in others)

    def of_rows(self, rows: Index) -> Self:
        """Return the visibility in some rows of the batch."""
        return replace(
            self,
            token_mask=take(self.token_mask, 0, rows),
            mask=None if self.mask is None else take(self.mask, 0, rows),
            sequences=None if self.sequences is None else take(self.sequences, 0, rows),
        )

    def seen_keys(self, queries: Index, keys: Index) -> Tensor | None:
        """Return booleans (batch or 1, queries, keys), or None if no key is hidden.

        As in the model, a padded query sees the real keys.
        """
        conditions = []
        if self.mask is not None:
            conditions.append(take(take(self.mask, 1, queries), 2, keys))
        if self.is_causal or self.window is not None:
            positions = torch.arange(self.n, device=self.token_mask.device)[None]
            of_query, of_key = take(positions, 1, queries)[..., None], take(positions, 1, keys)
            before, after = self.window or (self.n, self.n)
            conditions.append(of_key <= of_query + (0 if self.is_causal else after))
            if before < self.n:
                conditions.append(of_key >= of_query - before)
        if self.sequences is not None:
            of_query = take(self.sequences, 1, queries)[..., None]
            conditions.append(of_query == take(self.sequences, 1, keys)[:, None])
        return reduce(torch.logical_and, conditions) if conditions else None

    def allowed(self, queries: Index = ALL, keys: Index = ALL) -> Tensor:
        """Return booleans (batch, queries, keys): the keys that each real query may see."""
        is_real = take(self.token_mask, 1, queries)[..., None]
        is_seen = self.seen_keys(queries, keys)
        if is_seen is None:
            return is_real.expand(-1, -1, take(self.token_mask, 1, keys).shape[1])
        return is_seen & is_real

    def key_range(self, queries: slice) -> slice:
        """Return a range that holds all keys that these consecutive queries may see."""
        start, stop, _ = queries.indices(self.n)
        before, after = self.window or (self.n, self.n)
        first, last = max(start - before, 0), min(stop + (0 if self.is_causal else after), self.n)
        if self.mask is not None:
            is_seen = self.mask[:, start:stop, first:last].any(1).any(0)
            seen_keys = first + np.flatnonzero(is_seen.cpu().numpy())
            first = min(int(seen_keys.min(initial=start)), start)
            last = max(int(seen_keys.max(initial=0)) + 1, stop)
        return slice(first, last)

    def looks_ahead(self) -> bool:
        """Whether any real query may see a later token."""
        if self.is_causal:
            return False
        rows_at_once = max(_ENTRIES_AT_ONCE // self.token_mask.numel(), 1)
        for start in range(0, self.n, rows_at_once):
            allowed = self.allowed(slice(start, start + rows_at_once), slice(start, None))
            if allowed.triu(1).any():
                return True
        return False

    def equals(self, other: Self) -> bool:
        tensors = zip(
            (self.token_mask, self.mask, self.sequences),
            (other.token_mask, other.mask, other.sequences),
            strict=True,
        )
        return (self.is_causal, self.window) == (other.is_causal, other.window) and all(
            _are_equal(first, second) for first, second in tensors
        )


def _are_equal(first: Tensor | None, second: Tensor | None) -> bool:
    if first is None or second is None:
        return first is second
    return first.device == second.device and torch.equal(first, second)
