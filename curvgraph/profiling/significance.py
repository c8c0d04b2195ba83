"""Permutation tests of many heads at once.

Each head's statistic is set against the largest of all heads under random relabellings of the
inputs (Westfall and Young's max-T). That bounds the chance of any false finding, and unlike
Bonferroni's correction it loses nothing when heads move together.
"""

from collections.abc import Callable

import numpy as np

_RELABELLINGS = 9999
_DRAWS_AT_ONCE = 1 << 21
_TIE = 1 - 1e-9

Statistic = Callable[[np.ndarray], np.ndarray]


def p_values(
    first: np.ndarray, second: np.ndarray, paired: bool, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Plain and adjusted two-sided p-values for arrays (inputs, heads), with NaN for no value."""
    generator = np.random.default_rng(seed)
    labels: np.ndarray
    if paired:
        statistic, labels = _paired(second - first), np.ones(len(first))
    else:
        statistic = _unpaired(np.concatenate([first, second]))
        labels = np.repeat([0.0, 1.0], [len(first), len(second)])
    observed = statistic(labels[None])[0] * _TIE
    reached = np.ones((2, len(observed)))
    step = max(_DRAWS_AT_ONCE // max(len(labels), len(observed)), 1)
    for done in range(0, _RELABELLINGS, step):
        repeated = np.tile(labels, (min(step, _RELABELLINGS - done), 1))
        relabelled = statistic(
            generator.choice([-1.0, 1.0], repeated.shape)
            if paired
            else generator.permuted(repeated, axis=1)
        )
        reached[0] += (relabelled >= observed).sum(0)
        reached[1] += (relabelled.max(1, keepdims=True) >= observed).sum(0)
    plain, adjusted = reached / (_RELABELLINGS + 1)
    return plain, adjusted


def _paired(differences: np.ndarray) -> Statistic:
    """It orders relabellings as Student's t does, and is finite for a constant difference."""
    values = np.nan_to_num(differences)
    values = values / np.sqrt((values**2).sum(0)).clip(1e-150)
    return lambda signs: np.abs(signs @ values)


def _unpaired(values: np.ndarray) -> Statistic:
    """Welch's t, which stays fair if the two runs differ in spread and in size."""
    is_there = ~np.isnan(values)
    centred = np.nan_to_num(values - np.nansum(values, 0) / is_there.sum(0).clip(1))
    powers = np.stack([is_there, centred, centred**2])

    def statistic(in_second: np.ndarray) -> np.ndarray:
        means, errors, is_defined = [], 1e-24, True
        for count, total, squares in (in_second @ powers, (1 - in_second) @ powers):
            means.append(total / count.clip(1))
            errors += (squares - total * means[-1]).clip(0) / (count * (count - 1)).clip(1)
            is_defined &= count > 1
        return np.asarray(is_defined * np.abs(means[0] - means[1]) / np.sqrt(errors))

    return statistic
