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


def ranking_by(criterion: pd.Series, order: str, seed: int) -> np.ndarray:
    """Return the heads' rows in the order of their removal, the `"highest"` or `"lowest"` first.

    A head without a value is removed last. Ties are broken at random, and not by layer.
    """
    shuffled = np.random.default_rng(seed).permutation(len(criterion))
    values = criterion.to_numpy()[shuffled] * (-1 if order == "highest" else 1)
    return shuffled[np.argsort(values, kind="stable")]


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
    for name, orders in criteria.items():
        if name == "random":
            continue
        for order in orders:
            ranking = ranking_by(table[name], order, options.seed)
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
