"""An attention map in one form for every family of models, and for every kernel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor, nn

from curvgraph.attention.visibility import ALL, Index, Visibility, as_index, take
from curvgraph.errors import CurvgraphError
from curvgraph.packing import Span, packed_inputs

# A row whose weights are all below this is scaled up, exactly, so that their squares stay in range.
_FAINT = 2.0**-50


class RowWeights(NamedTuple):
    """Some rows of a layer's maps, each up to a factor. The arrays are the reader's to change."""

    weights: Tensor  # (batch, heads, queries, keys)
    logs: Tensor  # their logarithms, but finite where a weight is 0
    largest_logits: Tensor  # (batch, heads, queries)


# Such a function writes a number over the entries of a tile whose key its query may not see.
Hide = Callable[[Tensor, float], None]


@dataclass(eq=False, repr=False)
class AttentionMap:
    """The self-attention of one layer, after softmax and before dropout.

    A fused kernel forms no map. The map is then rebuilt from the kernel's queries and keys, in
    float32, and only as far as it is read: `rows` costs only those rows, and `probabilities` all.

    Attributes:
        stack: `"encoder"`, `"decoder"`, or a tower such as `"text"` or `"vision"`.
        layer: The layer's number in its stack, from 0.
        module: The path of the attention module.
        kernel: What the layer ran: `"sdpa"`, a name in transformers' `AttentionInterface`, or
            `"eager"` if the model formed the map itself.
        shape: The shape of `probabilities`, which is known without building them.
        probabilities: Shape (batch, heads, n, n), with padding and with gradients. In a windowed
            model the first axis holds each input's windows in turn, and in the vision tower of a
            language model the batch's images or their tiles.
        allowed: Booleans of shape (batch, n, n): the keys that each real query may see.
        values: Shape (batch, heads, n, d): the vectors that the map averages. None unless `capture`
            was asked for them and could see them.
        sequences: If the rows are packed, each sequence's `(row, start, end)`. Else it is empty.

    Example:
        >>> maps = []
        >>> with cg.capture(model, maps.append):
        ...     output = model(**batch)
        >>> maps[0].layer, maps[0].probabilities.ndim
        (0, 4)
    """

    stack: str
    layer: int
    module: str
    probabilities: Tensor
    allowed: Tensor
    values: Tensor | None = None
    sequences: tuple[Span, ...] = ()

    def __post_init__(self) -> None:
        self.kernel = "eager"
        self.shape = self.probabilities.shape
        self._dtype = torch.promote_types(self.probabilities.dtype, torch.float32)
        self._visibility = Visibility.of_mask(self.allowed)
        self._logits: Tensor | None = None

    def __repr__(self) -> str:
        return f"<AttentionMap of {self.stack} layer {self.layer}, {tuple(self.shape)}>"

    @property
    def token_mask(self) -> Tensor:
        """Booleans of shape (batch, n), false for padding."""
        return self._visibility.token_mask

    def rows(self, queries: Any, heads: Any = None) -> Tensor:
        """Return some rows of the map, with gradients, without building the others.

        Args:
            queries: The positions of the queries, as a number, a list, a tensor or a slice.
            heads: The heads, in the same forms. By default, all.

        Returns:
            Shape (batch, heads, queries, n).

        Example:
            >>> maps = []
            >>> with cg.capture(model, maps.append):
            ...     output = model(**batch)
            >>> maps[0].rows([0, -1], heads=1).shape[1:3]
            torch.Size([1, 2])
        """
        _, head_count, n, _ = self.shape
        head_index = ALL if heads is None else self._index("heads", heads, head_count)
        return self._tile(head_index, self._index("queries", queries, n), ALL)

    def unpacked(self) -> "AttentionMap":
        """The same maps as a padded batch, with a row for each sequence of the packed rows."""
        if not self.sequences:
            return self
        return stack_maps([self._sequence(span) for span in packed_inputs(self.sequences)])

    def _index(self, name: str, places: Any, count: int) -> Index:
        if isinstance(places, Tensor):
            places = places.cpu().numpy()
        try:
            numbers = np.arange(count)[list(places) if isinstance(places, tuple) else places]
        except IndexError as error:
            raise CurvgraphError(
                f"The map has {count} {name}: give their numbers from 0 to {count - 1}."
            ) from error
        return as_index(np.ravel(numbers), self.token_mask.device)

    # ---- The package reads maps through these, which a rebuilt map overrides ----

    def _tile(self, heads: Index, queries: Index, keys: slice) -> Tensor:
        """Return some rows of the maps, over a range of keys that holds all that they see."""
        return part_of(self.probabilities, ALL, heads, queries, keys)

    def _weights(
        self, rows: Index, heads: Index, queries: Index, keys: Index, hide: Hide
    ) -> RowWeights:
        """Return the attention among some tokens, in some `rows` of the batch."""
        dtype = self._dtype
        weights = part_of(self.probabilities, rows, heads, queries, keys).to(dtype, copy=True)
        hide(weights, 0.0)  # Swin's mask leaves weights of 1e-44 where there should be none.
        is_faint = weights.amax(-1, keepdim=True) < _FAINT
        weights *= torch.ones_like(is_faint, dtype=dtype).masked_fill_(is_faint, _FAINT**-2)
        largest_logits = weights.new_full(weights.shape[:-1], torch.nan)
        if self._logits is not None:
            largest_logits = part_of(self._logits, rows, heads, queries, keys).amax(-1).to(dtype)
        logs = weights.clamp(min=torch.finfo(dtype).tiny).log_()
        return RowWeights(weights, logs, largest_logits)

    def _value_rows(self, rows: Index, heads: Index, tokens: Index) -> Tensor | None:
        if self.values is None:
            return None
        return take(take(take(self.values, 0, rows), 2, tokens), 1, heads)

    def _output_rows(self, rows: Index, heads: Index, tokens: Index) -> Tensor | None:
        """Return the map times the values, if the model has computed that precisely enough."""
        return None

    def _single_maps(self, rows: list[int], heads: list[int]) -> Tensor:
        """Return one map for each pair of a row of the batch and a head, as (pairs, n, n)."""
        return self.probabilities[rows, heads]

    def _sequence(self, span: Span) -> "AttentionMap":
        """Return one sequence of a packed row, as a batch of one."""
        row, tokens = slice(span.row, span.row + 1), slice(span.start, span.end)
        return AttentionMap(
            self.stack,
            self.layer,
            self.module,
            self.probabilities[row, :, tokens, tokens],
            self.allowed[row, tokens, tokens],
            None if self.values is None else self.values[row, :, tokens],
        )

    def _stacked_with(self, others: Sequence[Self]) -> "AttentionMap":
        maps = [self, *others]
        stacked = AttentionMap(
            self.stack,
            self.layer,
            self.module,
            stack_padded([attention.probabilities for attention in maps], axes=2),
            stack_padded([attention.allowed for attention in maps], axes=2),
            stack_padded([attention.values for attention in maps]),
        )
        stacked._logits = stack_padded(
            [attention._logits for attention in maps], axes=2, fill=-torch.inf
        )
        return stacked


def part_of(maps: Tensor, rows: Index, heads: Index, queries: Index, keys: Index) -> Tensor:
    """Select from a tensor (batch, heads, n, n) along each of its axes."""
    indices = enumerate((rows, heads, queries, keys))
    # Slices go first, since they copy nothing.
    for axis, index in sorted(indices, key=lambda pair: not isinstance(pair[1], slice)):
        maps = take(maps, axis, index)
    return maps


def stack_maps(maps: Sequence[AttentionMap]) -> AttentionMap:
    """Stack the maps of the sequences that one call had packed into a padded batch."""
    return maps[0] if len(maps) == 1 else maps[0]._stacked_with(maps[1:])


def stack_padded(parts: Sequence[Any], axes: int = 1, fill: float = 0.0) -> Any:
    """Join tensors (batch, ..., n, d) whose n differ, or with two `axes` tensors (..., n, n).

    The result is None if any part is.
    """
    if any(part is None for part in parts):
        return None
    n = max(part.shape[-2] for part in parts)
    padded_parts = []
    for part in parts:
        count = n - part.shape[-2]
        padding = (0, count if axes == 2 else 0, 0, count)
        padded_parts.append(nn.functional.pad(part, padding, value=fill))
    return torch.cat(padded_parts)


def missing_values_error(attention: AttentionMap) -> CurvgraphError:
    """Make the error for a map whose values are needed but could not be captured."""
    return CurvgraphError(
        f"{attention.module} does not multiply its map by its values in one product, so it has no "
        "value space: choose another --length."
    )
