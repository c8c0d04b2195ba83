"""How each group differs from the rest at equal length, with intervals and corrected tests."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array
from scipy.special import stdtrit

from curvgraph.groups.lengths import basis_of, without
from curvgraph.statistics.intervals import source_sums
from curvgraph.statistics.permutation import Resampled, max_t_p_values, piece_sizes

_RELABELLINGS = 1999
_FEWEST_TO_EXCHANGE = 8  # sources
# With less than this left of a group's indicator, length alone tells the group.
_LEAST_OVERLAP = 0.05


def group_differences(
    values: np.ndarray, members: np.ndarray, terms: np.ndarray, sources: np.ndarray, seed: int
) -> dict[str, np.ndarray]:
    """Arrays (groups, columns) of `difference`, `ci_low`, `ci_high`, `p_value` and `p_adjusted`.

    `values` is (inputs, columns) with NaN for no value, and `members` (groups, inputs). The
    difference is the group's coefficient in a regression on it and the length `terms`. Inputs with
    the same number in `sources` need not be independent.
    """
    by_source = source_sums(sources)
    residuals = np.zeros(values.shape)
    found = np.full((3, len(members), values.shape[1]), np.nan)
    for present, columns in _by_presence(values):
        basis, place = basis_of(terms[present]), np.ix_(present, np.array(columns))
        centred = values[place] - values[place][0]  # A constant must leave no rounding errors.
        residuals[place] = without(basis, centred)
        for k, own in enumerate(members):
            estimate = _estimate(residuals[place], own[present], basis, by_source[:, present])
            found[:, k, columns] = estimate
    is_tested, basis = ~np.isnan(found[1]), basis_of(terms)
    # A finding must pass both: the first is safe with skewed values, and the second with unequal
    # spreads.
    indicators = members.astype(float)
    permuted = (_permuted(residuals, basis, seed, group, sources) for group in indicators)
    flipped = (_flipped(residuals, basis, seed, group, by_source) for group in indicators)
    larger = np.maximum(max_t_p_values(permuted, is_tested), max_t_p_values(flipped, is_tested))
    plain, adjusted = np.where(is_tested, larger, np.nan)
    names = ("difference", "ci_low", "ci_high", "p_value", "p_adjusted")
    return dict(zip(names, [*found, plain, adjusted], strict=True))


def _by_presence(values: np.ndarray) -> Iterator[tuple[np.ndarray, list[int]]]:
    """The columns that have values for the same inputs, with those inputs."""
    alike = defaultdict(list)
    for column, is_missing in enumerate(np.isnan(values).T):
        alike[is_missing.tobytes()].append(column)
    for columns in alike.values():
        if len(present := np.flatnonzero(~np.isnan(values[:, columns[0]]))):
            yield present, columns


def _estimate(
    residuals: np.ndarray, is_member: np.ndarray, basis: np.ndarray, by_source: csr_array
) -> np.ndarray:
    """The coefficient and its 95% interval, which allows for unequal spreads and for sources."""
    found = np.full((3, residuals.shape[1]), np.nan)
    group = without(basis, is_member.astype(float))
    if (size := group @ group) < _LEAST_OVERLAP:
        return found
    found[0] = group @ residuals / size
    # MacKinnon and White's HC3: an input's own pull on the fit makes its error look small.
    leverage = ((basis**2).sum(1) + group**2 / size).clip(0, 0.99)
    errors = (residuals - np.outer(group, found[0])) / (1 - leverage[:, None])
    spread = np.sqrt(((by_source @ (group[:, None] * errors)) ** 2).sum(0)) / size
    # A small group, or a few large sources, leave few degrees of freedom.
    shares = by_source @ group**2 / size
    if (freedom := 1 / (shares @ shares) - 1) > 0.5:
        found[1:] = found[0] + np.outer([-1, 1], stdtrit(freedom, 0.975) * spread)
    return found


def _permuted(
    residuals: np.ndarray, basis: np.ndarray, seed: int, group: np.ndarray, sources: np.ndarray
) -> Resampled:
    """The studentised score under permutations of the labels. It is exact if they mean nothing."""
    generator, squares = np.random.default_rng(seed), residuals**2

    def statistic(groups: np.ndarray) -> np.ndarray:
        groups = without(basis, groups.T).T
        return np.asarray(np.abs(groups @ residuals) / np.sqrt(groups**2 @ squares).clip(1e-150))

    sizes = piece_sizes(_RELABELLINGS, max(residuals.shape))
    null = (statistic(group[_donors(sources, count, generator)]) for count in sizes)
    return Resampled(statistic(group[None])[0], null)


def _donors(sources: np.ndarray, count: int, generator: np.random.Generator) -> np.ndarray:
    """For `count` relabellings, the input whose label each input gets.

    A source takes the labels of another of its size, so that they stay as alike as they were. Rare
    sizes share with the next, and then labels are repeated or left over.
    """
    sizes = np.bincount(sources)
    distinct, frequency = np.unique(sizes, return_counts=True)
    strata, held = np.zeros(len(distinct)), 0
    for k in range(1, len(distinct)):
        held += frequency[k - 1]
        is_new = min(held, frequency[k:].sum()) >= _FEWEST_TO_EXCHANGE
        strata[k], held = strata[k - 1] + is_new, 0 if is_new else held
    stratum = strata[np.searchsorted(distinct, sizes)]
    given = np.empty((count, len(sizes)), np.int64)
    given[:, np.argsort(stratum)] = np.argsort(stratum + generator.random(given.shape), axis=1)
    members, starts = np.argsort(sources, kind="stable"), np.cumsum(sizes) - sizes
    places = np.argsort(members) - starts[sources]  # of each input within its source
    turned = places + generator.integers(1 << 30, size=given.shape)[:, sources]
    donor = given[:, sources]
    return np.asarray(members[starts[donor] + turned % sizes[donor]])


def _flipped(
    residuals: np.ndarray, basis: np.ndarray, seed: int, group: np.ndarray, by_source: csr_array
) -> Resampled:
    """The same score, summed within each source, under random signs for the sources."""
    generator = np.random.default_rng(seed)
    scores = by_source @ (without(basis, group)[:, None] * residuals)
    scores /= np.sqrt((scores**2).sum(0)).clip(1e-150)
    sizes = piece_sizes(_RELABELLINGS, max(scores.shape))
    null = (np.abs(generator.choice([-1.0, 1.0], (count, len(scores))) @ scores) for count in sizes)
    return Resampled(np.abs(scores.sum(0)), null)
