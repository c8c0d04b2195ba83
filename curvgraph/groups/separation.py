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
# Each input is scored by classifiers that saw the others, so the scores are not independent. If
# the groups do not differ, that dependence can double the variance of an AUROC.
_VARIANCE_INFLATION = 2.0


class _Auroc(NamedTuple):
    value: float
    influence: np.ndarray  # of each source on the value


def separation(
    features: Mapping[str, np.ndarray], groups: np.ndarray, sources: np.ndarray, seed: int
) -> list[dict[str, Any]]:
    """Make a row of separation.csv for each set of features.

    A set is an array (inputs, k) with NaN for no value, and the sets include `curvature` and
    `length`. `groups` and `sources` have the number of each input's group and source.
    """
    members = groups[:, None] == np.arange(groups.max() + 1)
    if members.shape[1] == 2:  # One of two groups is enough, since the other mirrors it.
        members = members[:, 1:]
    pairs = {pair for name in features for pair in (("length", name), (name, "curvature"))}
    combinations: list[tuple[str, ...]] = [(name,) for name in features]
    combinations += [(base, added) for base, added in pairs if base != added]
    scores = {names: np.zeros(members.shape) for names in combinations}
    for train, test in _folds(groups, sources, seed):
        targets = members[train] - members[train].mean(0)
        fold_scores = {
            name: ridge_scores(values[train], values[test], targets, sources[train])
            for name, values in features.items()
        }
        for names in combinations:
            scores[names][test] += _stacked_scores([fold_scores[name] for name in names], targets)
    aurocs = {names: _auroc(scores[names], members, sources) for names in combinations}
    smallest = min(set(groups), key=lambda group: len(set(sources[groups == group])))
    group_sources = len(set(sources[groups == smallest]))
    other_sources = len(set(sources[groups != smallest]))
    critical_value = np.nan
    if group_sources > 1:
        critical_value = stdtrit(group_sources - 1, 0.975) * np.sqrt(_VARIANCE_INFLATION)

    def gain(column: str, base: str, added: str) -> dict[str, Any]:
        """Return the gain in AUROC when `added` joins `base`, with its interval."""
        if base == added:
            return {}
        both, alone = aurocs[base, added], aurocs[base,]
        if alone.value < 0.5:  # An AUROC below chance is bad luck, and no measure may gain by it.
            alone = _Auroc(0.5, 0 * alone.influence)
        difference = both.value - alone.value
        standard_error = float(np.linalg.norm(both.influence - alone.influence))
        # Two classifiers can rank a few sources alike, and still differ on others.
        least_error = 1 / (group_sources + other_sources + 2) / _VARIANCE_INFLATION
        margin = critical_value * max(standard_error, least_error)
        return {
            column: difference,
            f"{column}_ci_low": difference - margin,
            f"{column}_ci_high": difference + margin,
        }

    return [
        {"measure": name, "n_features": values.shape[1], "auroc": aurocs[name,].value}
        | _auroc_interval(aurocs[name,], critical_value, group_sources, other_sources)
        | gain("over_length", base="length", added=name)
        | gain("curvature_adds", base=name, added="curvature")
        for name, values in features.items()
    ]


def _folds(
    groups: np.ndarray, sources: np.ndarray, seed: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the training and test inputs of repeated, stratified folds that split no source."""
    count = min(_FOLDS, len(set(sources)), int(np.bincount(groups).min()))
    generator = np.random.default_rng(seed)
    for _ in range(_REPEATS):
        # Renumbering the sources at random changes the folds, and keeps them stratified.
        shuffled = generator.permutation(sources.max() + 1)[sources]
        with warnings.catch_warnings(action="ignore"):
            folds = list(StratifiedGroupKFold(count).split(groups, groups, shuffled))
        for train, test in folds:
            if len(train) > 1 and len(test) > 0:
                yield train, test


def _stacked_scores(classifiers: list[Scores], targets: np.ndarray) -> np.ndarray:
    """Combine the classifiers' test scores, with weights that are fitted on their left-out scores.

    In one joint classifier, the many features of the heads would drown the few of length.
    """
    train = np.stack([scores.train for scores in classifiers], -1)
    test = np.stack([scores.test for scores in classifiers], -1)
    weights = np.array([nnls(train[:, k], target)[0] for k, target in enumerate(targets.T)])
    weights[~weights.any(1), 0] = 1  # If no classifier helps, the first is used.
    combined = (train * weights).sum(-1)
    return np.asarray((test * weights).sum(-1) / combined.std(0).clip(1e-150))


def _auroc(scores: np.ndarray, members: np.ndarray, sources: np.ndarray) -> _Auroc:
    """Return the mean AUROC of each group against the rest, with DeLong's terms of its variance."""
    aurocs = []
    influence = np.zeros(len(scores))
    for group_scores, is_member in zip(scores.round(9).T, members.T, strict=True):
        ranks = rankdata(group_scores)
        # For each input, this is the share of the other side that it outranks.
        member_wins, other_wins = (
            (ranks[side] - rankdata(group_scores[side])) / (~side).sum()
            for side in (is_member, ~is_member)
        )
        aurocs.append(member_wins.mean())
        influence[is_member] += (member_wins - member_wins.mean()) / len(member_wins)
        influence[~is_member] -= (other_wins - other_wins.mean()) / len(other_wins)
    return _Auroc(float(np.mean(aurocs)), np.bincount(sources, influence) / len(aurocs))


def _auroc_interval(
    auroc: _Auroc, critical_value: float, group_sources: int, other_sources: int
) -> Interval:
    """Return Wilson's interval with DeLong's variance, widened to at least Newcombe's interval.

    Newcombe's depends on the numbers of sources. It is needed because DeLong's variance vanishes
    as the AUROC nears 1, however few sources there are.
    """
    area = auroc.value
    variance = auroc.influence @ auroc.influence
    if not variance and area == 0.5:  # The features do not vary.
        return {"ci_low": area, "ci_high": area}
    low = _newcombe_low(area, group_sources, other_sources)
    high = 1 - _newcombe_low(1 - area, group_sources, other_sources)
    relative_variance = critical_value**2 * variance / (area * (1 - area)) if variance else 0
    wilson = wilson_interval(area, relative_variance)
    return {"ci_low": min(low, wilson["ci_low"]), "ci_high": max(high, wilson["ci_high"])}


def _newcombe_low(auroc: float, members: int, others: int) -> float:
    """Return the lower end of Newcombe's (2006) score interval, by Hanley and McNeil's variance."""

    def excess(true: float) -> float:
        shape = (1 - true) / (2 - true) + true / (1 + true)
        variance = true * (1 - true) * (1 + ((members + others) / 2 - 1) * shape) / members / others
        return float(auroc - true - NORMAL_QUANTILE * np.sqrt(variance))

    return float(brentq(excess, 0, min(auroc, 1 - 1e-12))) if auroc > 0 else 0.0
