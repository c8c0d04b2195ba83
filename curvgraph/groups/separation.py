"""How well a linear classifier on each measure's heads tells the groups apart, on unseen inputs."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import brentq, nnls
from scipy.special import stdtrit
from scipy.stats import rankdata
from sklearn.model_selection import StratifiedGroupKFold

from curvgraph.groups.ridge import Scores, ridge_scores
from curvgraph.statistics.intervals import NORMAL_QUANTILE, Interval, wilson_interval

_FOLDS = 5
_REPEATS = 3
# Each input is scored by classifiers that saw the others, so the scores are not independent. Where
# there is nothing to find, that up to doubles the variance of an AUROC.
_SHARED_TRAINING = 2.0


class _Auroc(NamedTuple):
    value: float
    influence: np.ndarray  # of each source on it


def separation(
    features: Mapping[str, np.ndarray], groups: np.ndarray, sources: np.ndarray, seed: int
) -> list[dict[str, Any]]:
    """A row of separation.csv for each set of features (inputs, k), which has NaN for no value.

    `groups` and `sources` number each input's. The sets include `curvature` and `length`.
    """
    members = groups[:, None] == np.arange(groups.max() + 1)
    members = members[:, 1:] if members.shape[1] == 2 else members
    pairs = {pair for name in features for pair in (("length", name), (name, "curvature"))}
    wanted = [*((name,) for name in features), *(pair for pair in pairs if pair[0] != pair[1])]
    scores = {names: np.zeros(members.shape) for names in wanted}
    for train, test in _folds(groups, sources, seed):
        targets = members[train] - members[train].mean(0)
        of_fold = {
            name: ridge_scores(values[train], values[test], targets, sources[train])
            for name, values in features.items()
        }
        for names in wanted:
            scores[names][test] += _stacked([of_fold[name] for name in names], targets)
    aurocs = {names: _auroc(own, members, sources) for names, own in scores.items()}
    smallest = min(set(groups), key=lambda group: len(set(sources[groups == group])))
    fewest, others = (len(set(sources[side])) for side in (groups == smallest, groups != smallest))
    reach = stdtrit(fewest - 1, 0.975) * np.sqrt(_SHARED_TRAINING) if fewest > 1 else np.nan

    def gain(column: str, base: str, added: str) -> dict[str, Any]:
        if base == added:
            return {}
        both, alone = aurocs[base, added], aurocs[base,]
        if alone.value < 0.5:  # That is bad luck, and no measure should gain by it.
            alone = _Auroc(0.5, 0 * alone.influence)
        value = both.value - alone.value
        # Two classifiers can rank a few sources alike, and still differ on others.
        least = 1 / (fewest + others + 2) / _SHARED_TRAINING
        margin = reach * max(float(np.linalg.norm(both.influence - alone.influence)), least)
        return {
            column: value,
            f"{column}_ci_low": value - margin,
            f"{column}_ci_high": value + margin,
        }

    return [
        {"measure": name, "n_features": own.shape[1], "auroc": aurocs[name,].value}
        | _interval(aurocs[name,], reach, fewest, others)
        | gain("over_length", "length", name)
        | gain("curvature_adds", name, "curvature")
        for name, own in features.items()
    ]


def _folds(
    groups: np.ndarray, sources: np.ndarray, seed: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    count = min(_FOLDS, len(set(sources)), int(np.bincount(groups).min()))
    generator = np.random.default_rng(seed)
    for _ in range(_REPEATS):
        # Renumbering the sources at random changes the folds, and keeps them stratified.
        shuffled = generator.permutation(sources.max() + 1)[sources]
        with warnings.catch_warnings(action="ignore"):
            folds = list(StratifiedGroupKFold(count).split(groups, groups, shuffled))
        yield from (own for own in folds if len(own[0]) > 1 and len(own[1]))


def _stacked(parts: list[Scores], targets: np.ndarray) -> np.ndarray:
    """Weigh classifiers by their left-out scores, so that many heads cannot drown one length."""
    train, test = (np.stack(own, -1) for own in zip(*parts, strict=True))
    weights = np.array([nnls(train[:, k], own)[0] for k, own in enumerate(targets.T)])
    weights[~weights.any(1), 0] = 1
    combined = (train * weights).sum(-1)
    return np.asarray((test * weights).sum(-1) / combined.std(0).clip(1e-150))


def _auroc(scores: np.ndarray, members: np.ndarray, sources: np.ndarray) -> _Auroc:
    """The mean AUROC of each group against the rest, with DeLong's terms for its variance."""
    values, influence = [], np.zeros(len(scores))
    for own, is_member in zip(scores.round(9).T, members.T, strict=True):
        ranks = rankdata(own)
        above, below = (
            (ranks[side] - rankdata(own[side])) / (~side).sum() for side in (is_member, ~is_member)
        )
        values.append(above.mean())
        influence[is_member] += (above - above.mean()) / len(above)
        influence[~is_member] -= (below - below.mean()) / len(below)
    return _Auroc(float(np.mean(values)), np.bincount(sources, influence) / len(values))


def _interval(auroc: _Auroc, reach: float, members: int, others: int) -> Interval:
    """Wilson's interval with DeLong's variance, and at least Newcombe's for so many sources.

    DeLong's variance vanishes as the AUROC nears 1, however few sources there are.
    """
    value, variance = auroc.value, auroc.influence @ auroc.influence
    if not variance and value == 0.5:  # The features do not vary.
        return {"ci_low": value, "ci_high": value}
    low, high = _newcombe_low(value, members, others), 1 - _newcombe_low(1 - value, members, others)
    wilson = wilson_interval(value, reach**2 * variance / (value * (1 - value)) if variance else 0)
    return {"ci_low": min(low, wilson["ci_low"]), "ci_high": max(high, wilson["ci_high"])}


def _newcombe_low(auroc: float, members: int, others: int) -> float:
    """The lower end of the score interval with Hanley and McNeil's variance (Newcombe, 2006)."""

    def excess(true: float) -> float:
        shape = (1 - true) / (2 - true) + true / (1 + true)
        variance = true * (1 - true) * (1 + ((members + others) / 2 - 1) * shape) / members / others
        return float(auroc - true - NORMAL_QUANTILE * np.sqrt(variance))

    return float(brentq(excess, 0, min(auroc, 1 - 1e-12))) if auroc > 0 else 0.0
