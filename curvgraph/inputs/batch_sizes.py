"""Sizing batches by their tokens. Attention needs memory for the square of a batch's length."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from curvgraph.contents import Arguments

Item = TypeVar("Item")

# A batch holds `batch_size` inputs of up to this many tokens, and fewer of longer ones.
FULL_BATCH_TOKENS = 512


def token_count(arguments: Arguments) -> int:
    """The number of tokens in one input's longest sequence. It is 0 for an image."""
    return max(len(arguments.get(name, ())) for name in ("input_ids", "decoder_input_ids"))


def inputs_that_fit(batch_size: int, tokens: int) -> int:
    """How many inputs of so many tokens a batch may hold. It is 0 if even one is too long."""
    return batch_size * FULL_BATCH_TOKENS**2 // max(tokens, FULL_BATCH_TOKENS) ** 2


def sized_batches(
    items: Iterable[Item], batch_size: int, tokens_of: Callable[[Item], int]
) -> Iterator[list[Item]]:
    """Divide the items into batches, in order. An item that is too long has a batch to itself."""
    batch: list[Item] = []
    longest = 0
    for item in items:
        tokens = tokens_of(item)
        if batch and len(batch) >= inputs_that_fit(batch_size, max(longest, tokens)):
            yield batch
            batch, longest = [], 0
        batch.append(item)
        longest = max(longest, tokens)
    if batch:
        yield batch
