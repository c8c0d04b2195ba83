"""Summarising the rows per input. Each statistic is a function of sums over the inputs."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from curvgraph.probes.columns import PROBE_KEY
from curvgraph.statistics.intervals import (
    Interval,
    OfSums,
    Spread,
    jackknife_differences,
    ratio,
    source_sums,
)

_BINS = 10
SHARES = ("accuracy", "agreement", "crossed")
_BOUNDS = {"similarity": (-1, 1), "confidence": (0, 1)}  # Other metrics go from 0 to infinity.


class Estimate(NamedTuple):
    """A statistic of one measurement, with each input's part in it."""

    key: tuple[Any, ...]  # probe, condition, level, metric
    statistic: OfSums
    terms: np.ndarray  # (inputs, k); the statistic takes their sums over the inputs
    is_counted: np.ndarray  # which inputs take part

    @property
    def metric(self) -> str:
        return str(self.key[-1])

    @property
    def value(self) -> float:
        return float(self.statistic(self.terms.sum(0)))

    def pulls(self, by_source: csr_array) -> np.ndarray:
        return jackknife_differences(self.statistic, self.terms, by_source)

    def spread(self, by_source: csr_array) -> Spread:
        return Spread.of(self.pulls(by_source), by_source @ self.is_counted.astype(float))


def estimates(samples: pd.DataFrame, inputs: Sequence[int]) -> Iterator[Estimate]:
    """Yield an estimate of each metric, and of what follows from them, such as the perplexity."""
    for setting, rows in samples.groupby(["probe", "condition", "level"], sort=False, dropna=False):
        columns = {
            metric: metric_rows.set_index("input").value.reindex(inputs).to_numpy()
            for metric, metric_rows in rows.groupby("metric", sort=False)
        }
        tokens = columns.pop("tokens", None)
        for metric, values in columns.items():
            yield _mean((*setting, metric), values, weights=tokens)
        if tokens is not None:
            loss = _mean((*setting, "perplexity"), columns["loss"], weights=tokens)
            yield loss._replace(statistic=lambda sums: np.exp(ratio(sums)))
        if "confidence" in columns:
            yield from _calibration_estimates(setting, columns["confidence"], columns["accuracy"])


def _mean(key: tuple[Any, ...], values: np.ndarray, weights: np.ndarray | None = None) -> Estimate:
    is_counted = ~np.isnan(values)
    weights = np.where(is_counted, 1.0 if weights is None else weights, 0.0)
    terms = np.column_stack([weights * np.nan_to_num(values), weights])
    return Estimate(key, ratio, terms, is_counted)


def _calibration_estimates(
    setting: tuple[Any, ...], confidence: np.ndarray, correct: np.ndarray
) -> Iterator[Estimate]:
    """Yield the calibration errors, and then each bin's mean confidence and accuracy."""
    probe, _condition, _level = setting
    bins = np.minimum(confidence * _BINS, _BINS - 1).astype(int)
    gaps = (correct - confidence)[:, None] * (bins[:, None] == np.arange(_BINS))
    is_counted = np.ones(len(bins), bool)
    terms = np.column_stack([gaps, is_counted])
    yield Estimate((*setting, "ece"), _expected_calibration_error, terms, is_counted)
    yield _mean((*setting, "signed_ece"), correct - confidence)
    for k in np.unique(bins):
        for metric, values in (("confidence", confidence), ("accuracy", correct)):
            key = (probe, "bin", (k + 0.5) / _BINS, metric)
            yield _mean(key, np.where(bins == k, values, np.nan))


def _expected_calibration_error(sums: np.ndarray) -> np.ndarray:
    gaps_by_bin, input_count = sums[..., :-1], sums[..., -1]
    return ratio(np.stack([np.abs(gaps_by_bin).sum(-1), input_count], -1))


def summarise(
    samples: pd.DataFrame, inputs: Sequence[int], sources: np.ndarray
) -> list[dict[str, Any]]:
    """Make the rows of summary.csv, each with its value and its 95% interval."""
    by_source = source_sums(sources)
    return [
        dict(zip(PROBE_KEY, estimate.key, strict=True))
        | {"value": estimate.value, "n_inputs": int(estimate.is_counted.sum())}
        | _interval(estimate, by_source)
        for estimate in estimates(samples, inputs)
    ]


def _interval(estimate: Estimate, by_source: csr_array) -> Interval:
    metric = estimate.metric
    value = estimate.value
    spread = estimate.spread(by_source)
    if metric in SHARES:
        return spread.around_share(value)
    if metric in ("drop", "signed_ece"):
        return spread.allowing_flips().around(value, -1, 1)
    if metric == "perplexity":
        loss = _interval(estimate._replace(key=("loss",), statistic=ratio), by_source)
        return {end: float(np.exp(min(bound, 700))) for end, bound in loss.items()}
    if metric == "ece":  # Each bin's noise adds to this error, even if the model is calibrated.
        gaps_by_source = by_source @ estimate.terms[:, :-1]
        noise = np.linalg.norm(gaps_by_source, axis=0).sum() / len(estimate.terms)
        interval = spread.allowing_flips().around(value, 0, 1)
        if interval:
            interval["ci_low"] = max(interval["ci_low"] - noise, 0)
        return interval
    return spread.around(value, *_BOUNDS.get(metric, (0, np.inf)))
