"""How each group differs from the rest at equal length, with intervals and corrected tests."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array
from scipy.special import stdtrit

from curvgraph.groups.lengths import basis_of, without
from curvgraph.statistics.intervals import source_sums
from curvgraph.statistics.permutation import Resampled, max_t_p_values, piece_sizes

RESAMPLES = 1999
_FEWEST_TO_EXCHANGE = 8  # Labels are permuted among at least this many sources.
# If regressing out length leaves a group's indicator a smaller sum of squares than this, then
# length alone identifies the group, and no difference can be estimated.
_LEAST_OVERLAP = 0.05


def group_differences(
    values: np.ndarray, members: np.ndarray, terms: np.ndarray, sources: np.ndarray, seed: int
) -> dict[str, np.ndarray]:
    """Estimate and test each group's difference from the rest, in each column of `values`.

    `values` is (inputs, columns) with NaN for no value, and `members` is (groups, inputs). The
    difference is the group's coefficient in a regression on it and the length `terms`. Inputs with
    the same number in `sources` need not be independent.

    `difference`, `ci_low`, `ci_high`, `p_value` and `p_adjusted` are arrays (groups, columns).
    """
    by_source = source_sums(sources)
    residuals = np.zeros(values.shape)
    estimates = np.full((3, len(members), values.shape[1]), np.nan)
    for present, columns in _columns_by_present_inputs(values):
        present_basis = basis_of(terms[present])
        cells = np.ix_(present, np.array(columns))
        centred = values[cells] - values[cells][0]  # A constant must leave no rounding errors.
        residuals[cells] = without(present_basis, centred)
        for k, is_member in enumerate(members):
            estimates[:, k, columns] = _coefficient_with_interval(
                residuals[cells], is_member[present], present_basis, by_source[:, present]
            )
    difference, ci_low, ci_high = estimates
    is_tested = ~np.isnan(ci_low)
    basis = basis_of(terms)
    # A finding must pass both tests. The permutation test is safe with skewed values, and the
    # sign-flip test with unequal spreads.
    indicators = members.astype(float)
    permuted = (_permutation_test(residuals, basis, seed, group, sources) for group in indicators)
    flipped = (_sign_flip_test(residuals, basis, seed, group, by_source) for group in indicators)
    larger = np.maximum(max_t_p_values(permuted, is_tested), max_t_p_values(flipped, is_tested))
    p_value, p_adjusted = np.where(is_tested, larger, np.nan)
    return {
        "difference": difference,
        "ci_low": ci_low,
        "ci_high": ci_high,
        "p_value": p_value,
        "p_adjusted": p_adjusted,
    }


def _columns_by_present_inputs(values: np.ndarray) -> Iterator[tuple[np.ndarray, list[int]]]:
    """Group the columns by which inputs have values in them. Yield the inputs and the columns."""
    columns_by_pattern = defaultdict(list)
    for column, is_missing in enumerate(np.isnan(values).T):
        columns_by_pattern[is_missing.tobytes()].append(column)
    for columns in columns_by_pattern.values():
        present = np.flatnonzero(~np.isnan(values[:, columns[0]]))
        if len(present):
            yield present, columns


def _coefficient_with_interval(
    residuals: np.ndarray, is_member: np.ndarray, basis: np.ndarray, by_source: csr_array
) -> np.ndarray:
    """Return three rows: the group's coefficient, and the two ends of its 95% interval.

    The interval allows for unequal spreads and for sources. What cannot be estimated is NaN.
    """
    unknown = np.full(residuals.shape[1], np.nan)
    group = without(basis, is_member.astype(float))
    sum_of_squares = group @ group
    if sum_of_squares < _LEAST_OVERLAP:
        return np.stack([unknown, unknown, unknown])
    coefficient = group @ residuals / sum_of_squares
    # This is MacKinnon and White's HC3: an input's pull on the fit makes its error look small.
    leverage = ((basis**2).sum(1) + group**2 / sum_of_squares).clip(0, 0.99)
    errors = (residuals - np.outer(group, coefficient)) / (1 - leverage[:, None])
    standard_error = np.sqrt(((by_source @ (group[:, None] * errors)) ** 2).sum(0)) / sum_of_squares
    # A small group, or a few large sources, leave few degrees of freedom.
    shares = by_source @ group**2 / sum_of_squares
    degrees_of_freedom = 1 / (shares @ shares) - 1
    if degrees_of_freedom > 0.5:
        margin = stdtrit(degrees_of_freedom, 0.975) * standard_error
        return np.stack([coefficient, coefficient - margin, coefficient + margin])
    return np.stack([coefficient, unknown, unknown])


def _permutation_test(
    residuals: np.ndarray, basis: np.ndarray, seed: int, group: np.ndarray, sources: np.ndarray
) -> Resampled:
    """Resample the studentised score by permuting the labels.

    The test is exact if the labels are unrelated to the inputs.
    """
    generator = np.random.default_rng(seed)
    squares = residuals**2

    def statistic(groups: np.ndarray) -> np.ndarray:
        groups = without(basis, groups.T).T
        return np.asarray(np.abs(groups @ residuals) / np.sqrt(groups**2 @ squares).clip(1e-150))

    sizes = piece_sizes(RESAMPLES, max(residuals.shape))
    null = (statistic(group[_donors(sources, count, generator)]) for count in sizes)
    return Resampled(statistic(group[None])[0], null)


def _donors(sources: np.ndarray, count: int, generator: np.random.Generator) -> np.ndarray:
    """Draw `count` relabellings. Each gives, for each input, the input whose label it takes.

    A source takes the labels of another source of its size, so that the labels within a source
    stay as alike as they were. A rare size is pooled with the next, and then some labels are
    repeated or left over.
    """
    sizes = np.bincount(sources)
    stratum = _strata_by_size(sizes)
    shape = count, len(sizes)
    donor_by_source = np.empty(shape, np.int64)
    donor_by_source[:, np.argsort(stratum)] = np.argsort(stratum + generator.random(shape), axis=1)
    inputs_by_source = np.argsort(sources, kind="stable")
    starts = np.cumsum(sizes) - sizes
    place_in_source = np.argsort(inputs_by_source) - starts[sources]
    rotated = place_in_source + generator.integers(1 << 30, size=shape)[:, sources]
    donor_source = donor_by_source[:, sources]
    return np.asarray(inputs_by_source[starts[donor_source] + rotated % sizes[donor_source]])


def _strata_by_size(sizes: np.ndarray) -> np.ndarray:
    """Give each source a stratum by its size. Sizes are pooled until they have enough sources."""
    distinct, frequency = np.unique(sizes, return_counts=True)
    strata = np.zeros(len(distinct))
    sources_in_stratum = 0
    for k in range(1, len(distinct)):
        sources_in_stratum += frequency[k - 1]
        sources_left = frequency[k:].sum()
        if min(sources_in_stratum, sources_left) >= _FEWEST_TO_EXCHANGE:
            strata[k] = strata[k - 1] + 1
            sources_in_stratum = 0
        else:
            strata[k] = strata[k - 1]
    return np.asarray(strata[np.searchsorted(distinct, sizes)])


def _sign_flip_test(
    residuals: np.ndarray, basis: np.ndarray, seed: int, group: np.ndarray, by_source: csr_array
) -> Resampled:
    """Resample the studentised score by summing it within each source, with a random sign each."""
    generator = np.random.default_rng(seed)
    scores = by_source @ (without(basis, group)[:, None] * residuals)
    scores /= np.sqrt((scores**2).sum(0)).clip(1e-150)
    sizes = piece_sizes(RESAMPLES, max(scores.shape))
    null = (np.abs(generator.choice([-1.0, 1.0], (count, len(scores))) @ scores) for count in sizes)
    return Resampled(np.abs(scores.sum(0)), null)
