"""Simulations show that intervals cover as they claim, and that tests raise few false alarms."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from curvgraph.finetuning.outcome import cost_intervals
from curvgraph.finetuning.tasks import by_example
from curvgraph.statistics import intervals
from curvgraph.statistics.intervals import spread_of_mean
from curvgraph.statistics.permutation import p_values
from curvgraph.statistics.sources import joined_sources


def coverage(bounds, truth):
    """Return the share of intervals that hold the truth. A missing interval counts as right."""
    return np.mean([not ends or ends["ci_low"] <= truth <= ends["ci_high"] for ends in bounds])


def related_values(rng, sources, likeness):
    """Draw values with a mean of 0. With a `likeness` of 1, those of a source are copies."""
    shared = rng.normal(size=sources.max() + 1)[sources]
    return np.sqrt(likeness) * shared + np.sqrt(1 - likeness) * rng.normal(size=len(sources))


def mean_interval(values, sources):
    return spread_of_mean(values, sources).around(values.mean())


@given(st.lists(st.integers(-50, 50), min_size=1, max_size=6))
def test_a_symmetric_sample_of_independent_inputs_gets_students_interval(half):
    values = np.array([*half, *np.negative(half), 0.5, -0.5])
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert_allclose([*mean_interval(values, np.arange(len(values))).values()], expected, atol=1e-9)


@given(st.lists(st.floats(-5, 5), min_size=2, max_size=8), st.integers(2, 5))
def test_copies_do_not_narrow_an_interval(values, copies):
    values, sources = np.array(values), np.arange(len(values))
    copied = mean_interval(values.repeat(copies), sources.repeat(copies))
    assert copied == pytest.approx(mean_interval(values, sources), abs=1e-6)


@given(st.lists(st.tuples(st.integers(0, 3), st.floats(-5, 5)), min_size=3, max_size=10))
def test_the_three_ways_to_a_spread_agree(inputs):
    sources, values = map(np.array, zip(*inputs, (4, 1.0), strict=True))
    by_source, terms = intervals.source_sums(sources), np.column_stack([values, 1 + 0 * values])
    pulls = intervals.jackknife_differences(intervals.ratio, terms, by_source)
    expected = pytest.approx(vars(spread_of_mean(values, sources)), abs=1e-9)
    assert vars(intervals.Spread.of(pulls, by_source.sum(1))) == expected
    assert vars(intervals.spread_of(lambda kept: values[kept].mean(), sources)) == expected


@pytest.mark.parametrize("count", [2, 3, 5, 8, 12])
@pytest.mark.parametrize(("largest", "likeness"), [(1, 0), (6, 1), (6, 0.5)])
def test_a_mean_is_covered_with_few_sources_copies_and_shared_passages(count, largest, likeness):
    rng = np.random.default_rng(0)
    bounds = []
    for _ in range(600):
        sources = np.arange(count).repeat(rng.integers(1, largest + 1, count))
        bounds.append(mean_interval(related_values(rng, sources, likeness), sources))
    assert all(bounds)
    assert 0.93 < coverage(bounds, 0) < 0.995


@pytest.mark.parametrize("count", [3, 6, 12])
def test_a_skewed_positive_mean_is_covered(count):
    samples = np.random.default_rng(0).lognormal(size=(800, count))
    bounds = [
        spread_of_mean(sample, np.arange(count)).around_positive(sample.mean())
        for sample in samples
    ]
    assert coverage(bounds, np.exp(0.5)) > 0.92


@pytest.mark.parametrize("sizes", [(2, 12), (4, 4), (20, 30)])
def test_an_unpaired_difference_is_covered(sizes):
    rng = np.random.default_rng(0)
    bounds = []
    for _ in range(600):
        a, b = rng.normal(1, 2, sizes[0]), rng.normal(size=sizes[1])
        spread = spread_of_mean(a, np.arange(len(a))) - spread_of_mean(b, np.arange(len(b)))
        bounds.append(spread.around(a.mean() - b.mean()))
    assert coverage(bounds, 1) > 0.93


def test_a_share_of_copies_is_covered():
    rng = np.random.default_rng(0)
    sources = np.arange(10).repeat(4)
    bounds = []
    for _ in range(600):
        right = (rng.random(10) < 0.8)[sources].astype(float)
        bounds.append(spread_of_mean(right, sources).around_share(right.mean()))
    assert coverage(bounds, 0.8) > 0.93


def held_out(task, *columns):
    """Return a table of held-out scores in which each example is its own source."""
    return by_example(task, np.column_stack(columns), np.arange(len(columns[0])))


def classified(right):
    """Return the held-out scores of a classifier that is right where `right` is true."""
    return held_out("text-classification", 1.0 - right, right, np.ones(len(right)))


def test_equal_predictions_on_twelve_examples_do_not_prove_that_there_is_no_cost():
    table = classified(np.arange(12) < 9)
    assert cost_intervals(table, table)["accuracy"] == pytest.approx(
        {"ci_low": -0.222, "ci_high": 0.222}, abs=1e-3
    )


@pytest.mark.parametrize("count", [4, 12, 60])
def test_a_cost_in_accuracy_is_covered(count):
    difficulties = np.random.default_rng(0).random((150, count))
    pairs = (
        (classified(difficulty < 0.7), classified(difficulty < 0.8)) for difficulty in difficulties
    )
    assert coverage([cost_intervals(*pair)["accuracy"] for pair in pairs], -0.1) > 0.93


def test_a_cost_in_loss_is_covered_when_examples_differ_in_length():
    rng = np.random.default_rng(0)
    bounds = []
    for _ in range(150):
        counts = rng.integers(1, 60, 30)
        losses = counts * rng.normal(0.2, 1, 30), 0 * counts
        pair = (held_out("causal-lm", loss, counts, counts) for loss in losses)
        bounds.append(cost_intervals(*pair)["loss"])
    assert 0.92 < coverage(bounds, 0.2) < 1


def regressions(rng, count):
    """Draw the held-out scores of a noisier and a better regression on the same examples."""
    actual = rng.normal(size=count)
    ones = np.ones(count)
    predictions = (actual + noise * rng.normal(size=count) for noise in (1, 0.5))
    return [
        held_out("regression", ones, ones, ones, predicted, actual) for predicted in predictions
    ]


def taggings(rng, count):
    """Draw the held-out scores of a worse and a better multi-label classifier."""
    truth = rng.random((count, 4)) < 0.4
    luck = rng.random((count, 4))
    ones = np.ones(count)
    task = "multi-label-classification"
    predictions = (truth ^ (luck < error_rate) for error_rate in (0.2, 0.1))
    return [
        held_out(
            task, ones, ones, ones, (predicted & truth).sum(1), predicted.sum(1) + truth.sum(1)
        )
        for predicted in predictions
    ]


@pytest.mark.parametrize(
    ("name", "draw", "score"),
    [
        ("spearman", regressions, lambda rows: rows.actual.corr(rows.predicted, "spearman")),
        ("f1", taggings, lambda rows: 2 * rows.n_true_positives.sum() / rows.n_positives.sum()),
    ],
)
def test_a_cost_in_spearmans_correlation_or_f1_is_covered(name, draw, score):
    rng = np.random.default_rng(0)
    worse, better = map(score, draw(rng, 100_000))
    bounds = [cost_intervals(*draw(rng, 12))[name] for _ in range(100)]
    assert all(bounds)
    assert coverage(bounds, worse - better) > 0.92
    assert np.ptp([*cost_intervals(*draw(rng, 2000))[name].values()]) < 0.1


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize(("count", "likeness"), [(2, 1), (8, 1), (12, 0.5)])
@pytest.mark.quick_cases("12-0.5")
def test_related_inputs_raise_no_more_false_alarms(paired, count, likeness, monkeypatch):
    monkeypatch.setattr("curvgraph.statistics.permutation.RESAMPLES", 199)
    rng = np.random.default_rng(0)
    alarms = []
    for seed in range(400):
        sources = np.arange(count).repeat(rng.integers(2, 9, count))
        a, b = (
            np.array([related_values(rng, sources, likeness) for _ in range(8)])
            .T.reshape(-1, 2, 4)
            .swapaxes(0, 1)
        )
        numberings = ((sources,) * 2, (np.arange(len(sources)),) * 2)
        outcomes = [p_values(a, b, numbering, paired, seed) for numbering in numberings]
        alarms.append([adjusted.min() <= 0.05 for _, adjusted in outcomes])
    by_source, by_input = np.mean(alarms, 0)
    assert by_source < 0.08
    assert by_input > 0.3


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1, max_size=10))
def test_sources_are_joined_through_any_key(keys):
    table, rows = pd.DataFrame(keys), np.arange(len(keys))
    expected = pd.Series(rows)
    for column in [0, 1] * len(keys):
        expected = expected.groupby(table[column]).transform("min")
    links = [(rows, table[column].to_numpy()) for column in table]
    assert joined_sources(len(keys), links).tolist() == expected.tolist()
