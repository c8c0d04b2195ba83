"""From the rows per input to a summary. Each statistic can be taken again on resampled inputs."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from curvgraph.stats import RESAMPLES, Statistic, widened_interval
from curvgraph.storage.schema import PROBE_KEY

_BINS = 10
_SHARES = ("accuracy", "agreement", "crossed")
_COUNTS_AT_ONCE = 1 << 22


class Estimate(NamedTuple):
    key: tuple[Any, ...]  # probe, condition, level, metric
    statistic: Statistic  # from how often each input is drawn, (resamples, inputs), to its values
    is_counted: np.ndarray  # which inputs take part


def estimates(samples: pd.DataFrame, inputs: Sequence[int]) -> Iterator[Estimate]:
    for place, rows in samples.groupby(PROBE_KEY[:-1], sort=False, dropna=False):
        columns = {
            metric: own.set_index("input").value.reindex(inputs).to_numpy()
            for metric, own in rows.groupby("metric", sort=False)
        }
        tokens = columns.pop("tokens", None)
        for metric, values in columns.items():
            yield _mean((*place, metric), values, tokens)
        if tokens is not None:
            _, loss, is_counted = _mean((), columns["loss"], tokens)
            yield Estimate((*place, "perplexity"), partial(_exponential, loss), is_counted)
        if "confidence" in columns:
            yield from _calibration(place, columns["confidence"], columns["accuracy"])


def _mean(key: tuple[Any, ...], values: np.ndarray, weights: np.ndarray | None = None) -> Estimate:
    is_counted = ~np.isnan(values)
    own = is_counted * (1.0 if weights is None else weights)

    def statistic(counts: np.ndarray) -> np.ndarray:
        total = counts @ own
        return np.asarray(counts @ (own * np.nan_to_num(values)) / np.where(total, total, np.nan))

    return Estimate(key, statistic, is_counted)


def _exponential(statistic: Statistic, counts: np.ndarray) -> np.ndarray:
    return np.asarray(np.exp(statistic(counts)))


def _calibration(
    place: tuple[Any, ...], confidence: np.ndarray, correct: np.ndarray
) -> Iterator[Estimate]:
    bins = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
    gaps = (correct - confidence)[:, None] * (bins[:, None] == np.arange(_BINS))
    everyone = np.ones(len(bins), bool)
    yield Estimate((*place, "ece"), lambda n: np.abs(n @ gaps).sum(-1) / n.sum(-1), everyone)
    yield _mean((*place, "signed_ece"), correct - confidence)
    for k in np.unique(bins):
        for metric, values in (("confidence", confidence), ("accuracy", correct)):
            key = (place[0], "bin", (k + 0.5) / _BINS, metric)
            yield _mean(key, np.where(bins == k, values, np.nan))


def resampled(found: Sequence[Estimate], inputs: int, seed: int) -> np.ndarray:
    """Each estimate's value and then its bootstrap values, as (estimates, 1 + resamples)."""
    generator, step = np.random.default_rng(seed), max(_COUNTS_AT_ONCE // inputs, 1)
    parts = [[estimate.statistic(np.ones((1, inputs))) for estimate in found]]
    for done in range(0, RESAMPLES, step):
        size = min(step, RESAMPLES - done)
        counts = generator.multinomial(inputs, np.full(inputs, 1 / inputs), size).astype(float)
        parts.append([estimate.statistic(counts) for estimate in found])
    return np.concatenate(parts, axis=1) if found else np.empty((0, 1 + RESAMPLES))


def summarise(samples: pd.DataFrame, inputs: Sequence[int], seed: int) -> list[dict[str, Any]]:
    found = list(estimates(samples, inputs))
    rows = []
    for (key, _, is_counted), values in zip(
        found, resampled(found, len(inputs), seed), strict=True
    ):
        count = int(is_counted.sum())
        row = dict(zip(PROBE_KEY, key, strict=True)) | {"value": values[0], "n_inputs": count}
        if key[-1] in _SHARES and count:  # A bootstrap has no width at 0 or 1.
            low, high = binomtest(round(values[0] * count), count).proportion_ci(method="wilson")
            rows.append(row | {"ci_low": low, "ci_high": high})
        else:
            rows.append(row | widened_interval(values[1:], count))
    return rows
