"""The sets of heads that an ablation removes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from curvgraph.ablation.options import AblationOptions
from curvgraph.columns import HEAD, Head


class Condition(NamedTuple):
    """One way to run the model. `by` is also `intact`, `random`, `named` or `each`."""

    by: str
    order: str
    draw: int  # the number of a random order, or of the head that is removed alone
    share: float
    heads: frozenset[Head]


def conditions_of(
    options: AblationOptions,
    criteria: Mapping[str, Sequence[str]],
    table: pd.DataFrame,
    named: Sequence[Head],
) -> Iterator[Condition]:
    """All that is run, given the `table` of heads and their criteria."""
    heads: list[Head] = list(table[HEAD].itertuples(index=False, name=None))
    shares = [float(own) for own in options.shares] if criteria else []  # type: ignore[union-attr]

    def first(by: str, order: str, draw: int, ranking: np.ndarray, share: float) -> Condition:
        removed = ranking[: max(round(share * len(heads)), share > 0)]
        return Condition(by, order, draw, share, frozenset(heads[k] for k in removed))

    yield Condition("intact", "", 0, 0.0, frozenset())
    # A head without a value goes last, and ties go at random and not by their layer.
    shuffled = np.random.default_rng(options.seed).permutation(len(heads))
    for name, orders in criteria.items():
        for order in orders if name != "random" else ():
            values = table[name].to_numpy()[shuffled] * (-1 if order == "highest" else 1)
            ranking = shuffled[np.argsort(values, kind="stable")]
            yield from (first(name.replace("_", "-"), order, 0, ranking, own) for own in shares)
    if options.heads is not None:
        yield Condition("named", "", 0, len(named) / len(heads), frozenset(named))
        shares = sorted({*shares, len(named) / len(heads)})
    for draw in range(options.draws):
        ranking = np.random.default_rng((options.seed, 1, draw)).permutation(len(heads))
        yield from (first("random", "", draw, ranking, share) for share in shares)
    for k, head in enumerate(heads if options.each else ()):
        if options.heads is None or head in named:
            yield Condition("each", "", k, 1 / len(heads), frozenset([head]))
