"""Ridge regression whose penalty and training scores come from leaving out whole sources."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

_PENALTIES = np.logspace(-4, 2, 13)  # These are scaled by the numbers of features and inputs.
# Features are clipped at this many standard deviations, since curvature has no lower bound.
_MOST_DEVIATIONS = 4.0


class Scores(NamedTuple):
    """A classifier's scores (inputs, groups)."""

    train: np.ndarray  # each from a fit without the input's source
    test: np.ndarray


def ridge_scores(
    train: np.ndarray, test: np.ndarray, targets: np.ndarray, sources: np.ndarray
) -> Scores:
    """Regress each group's centred indicator on the features, with the penalty that predicts best.

    The features are (inputs, k), with NaN for no value. `sources` are those of `train`.
    """
    known = np.ma.masked_invalid(train)
    centre = known.mean(0).filled(0)
    spread = known.std(0).filled(0)
    varies = spread > 1e-9
    if not varies.any() or len(set(sources)) < 2:
        return Scores(np.zeros(targets.shape), np.zeros((len(test), targets.shape[1])))

    def standardised(features: np.ndarray) -> np.ndarray:
        deviations = np.nan_to_num((features[:, varies] - centre[varies]) / spread[varies])
        return np.asarray(deviations.clip(-_MOST_DEVIATIONS, _MOST_DEVIATIONS))

    train, test = standardised(train), standardised(test)
    # The targets are centred too, so no fold gets an offset of its own.
    train, test = train - train.mean(0), test - train.mean(0)
    left, singular, right = np.linalg.svd(train, full_matrices=False)
    blocks = list(_rows_by_source(sources))
    penalties = _PENALTIES * np.sqrt(train.shape[1]) * len(train)
    errors = [
        _left_out_errors(left * singular / np.sqrt(singular**2 + penalty), targets, blocks)
        for penalty in penalties
    ]
    best = int(np.argmin([(error**2).sum() for error in errors]))
    left_out = targets - errors[best]
    # Subtract the intercept, which is biased against the source that is left out.
    for rows in blocks:
        left_out[rows] += targets[rows].sum(1, keepdims=True) / (len(train) - rows.shape[1])
    coefficients = right.T * (singular / (singular**2 + penalties[best])) @ (left.T @ targets)
    return Scores(left_out, test @ coefficients)


def _rows_by_source(sources: np.ndarray) -> Iterator[np.ndarray]:
    """For each size of source, yield an array (sources, size) of those sources' rows."""
    order = np.argsort(sources, kind="stable")
    _, starts, sizes = np.unique(sources[order], return_index=True, return_counts=True)
    for size in np.unique(sizes):
        yield order[starts[sizes == size, None] + np.arange(size)]


def _left_out_errors(
    factor: np.ndarray, targets: np.ndarray, blocks: list[np.ndarray]
) -> np.ndarray:
    """Return each input's error under a fit without its source, with no refitting.

    The hat matrix is H = F Fᵀ for the `factor` F and an intercept. A source's errors are its
    residuals, multiplied by the inverse of its block of I - H.
    """
    factor = np.column_stack([factor, np.full(len(factor), len(factor) ** -0.5)])
    errors = targets - factor @ (factor.T @ targets)
    for rows in blocks:
        block, residuals = factor[rows], errors[rows]
        transposed = block.swapaxes(1, 2)
        _, size, rank = block.shape
        if size <= rank:
            errors[rows] = np.linalg.solve(np.eye(size) - block @ transposed, residuals)
        else:  # Woodbury's identity gives a smaller system.
            inner = np.linalg.solve(np.eye(rank) - transposed @ block, transposed @ residuals)
            errors[rows] = residuals + block @ inner
    return np.asarray(errors)
