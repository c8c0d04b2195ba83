"""The sets of heads that an ablation removes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from curvgraph.ablation.options import AblationOptions
from curvgraph.columns import HEAD, Head


class Condition(NamedTuple):
    """A set of heads to remove, and how it was chosen."""

    by: str  # a criterion, or `intact`, `random`, `named` or `each`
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
    """Yield every condition to run. `table` has a row for each head, with its criteria."""
    heads: list[Head] = list(table[HEAD].itertuples(index=False, name=None))
    shares = [float(share) for share in options.shares] if criteria else []  # type: ignore[union-attr]

    def remove_first(
        by: str, order: str, draw: int, ranking: np.ndarray, share: float
    ) -> Condition:
        fewest = 1 if share > 0 else 0
        removed = ranking[: max(round(share * len(heads)), fewest)]
        return Condition(by, order, draw, share, frozenset(heads[k] for k in removed))

    yield Condition("intact", "", 0, 0.0, frozenset())
    # A head without a value is removed last. Ties are broken at random, and not by layer.
    shuffled = np.random.default_rng(options.seed).permutation(len(heads))
    for name, orders in criteria.items():
        if name == "random":
            continue
        for order in orders:
            sign = -1 if order == "highest" else 1
            values = table[name].to_numpy()[shuffled] * sign
            ranking = shuffled[np.argsort(values, kind="stable")]
            for share in shares:
                yield remove_first(name.replace("_", "-"), order, 0, ranking, share)
    if options.heads is not None:
        named_share = len(named) / len(heads)
        yield Condition("named", "", 0, named_share, frozenset(named))
        shares = sorted({*shares, named_share})
    for draw in range(options.draws):
        ranking = np.random.default_rng((options.seed, 1, draw)).permutation(len(heads))
        for share in shares:
            yield remove_first("random", "", draw, ranking, share)
    if options.each:
        for number, head in enumerate(heads):
            if options.heads is None or head in named:
                yield Condition("each", "", number, 1 / len(heads), frozenset([head]))
