"""The tests and intervals of a comparison of groups, on simulated inputs with known answers."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import binom, norm
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import LeaveOneGroupOut, cross_val_predict

from curvgraph.groups import ridge
from curvgraph.groups import separation as separation_module
from curvgraph.groups.differences import _donors, group_differences
from curvgraph.groups.lengths import length_terms
from curvgraph.groups.separation import separation

HEADS = 12


@pytest.fixture(autouse=True)
def _fewer_relabellings(monkeypatch):
    monkeypatch.setattr("curvgraph.groups.differences.RESAMPLES", 399)


def simulated(seed, kind, n=120):
    """Simulate correlated heads that depend nonlinearly on length, and not on the group."""
    rng = np.random.default_rng(seed)
    lengths = np.exp(rng.normal(3.5, 0.6, n)).round()
    sources = np.arange(n)
    groups = rng.permutation(n) % {"rare": 8, "three": 3}.get(kind, 2)
    values = rng.normal(size=(n, 2)) @ rng.normal(size=(2, HEADS)) + rng.lognormal(size=(n, HEADS))
    if kind == "rare":
        groups = (groups == 0).astype(int)
    elif kind == "longer":
        groups = (np.log(lengths) + rng.normal(0, 0.2, n) > 3.6).astype(int)
    elif kind == "sources":
        sources = sources // 4
        groups = sources % 2
        values = values + 3 * rng.normal(size=(n, HEADS))[sources]
    values += np.outer(5 * np.tanh(2 * np.log(lengths) - 7), rng.normal(size=HEADS))
    return values, groups, length_terms(lengths[:, None]), sources


def differences(values, groups, terms, sources):
    members = groups == np.arange(groups.max() + 1)[:, None]
    return group_differences(values, members, terms, sources, 0)


def at_most_five_percent(alarms):
    """Tell whether the number of alarms is plausible at a true rate of 5%."""
    return sum(alarms) <= binom.ppf(0.99, len(alarms), 0.05)


@pytest.mark.parametrize("kind", ["shuffled", "rare", "three", "longer", "sources"])
@pytest.mark.quick_cases("sources")
def test_false_alarms_and_coverage_of_the_differences(kind):
    trials = [differences(*simulated(seed, kind)) for seed in range(100)]
    assert at_most_five_percent([(trial["p_adjusted"] <= 0.05).any() for trial in trials])
    coverage = np.mean([(trial["ci_low"] < 0) & (trial["ci_high"] > 0) for trial in trials])
    assert 0.92 < coverage < 0.99


def test_without_the_lengths_or_the_sources_those_would_be_false_alarms():
    values, groups, terms, sources = simulated(0, "longer")
    assert differences(values, groups, terms[:, :0], sources)["p_adjusted"].min() <= 0.05
    unclustered = [
        differences(*simulated(seed, "sources")[:3], np.arange(120)) for seed in range(10)
    ]
    assert sum(trial["p_adjusted"].min() <= 0.05 for trial in unclustered) > 3


def test_relabelling_keeps_a_sources_labels_together():
    rng = np.random.default_rng(0)
    sources = rng.permutation(np.arange(30).repeat([1] * 9 + [2] * 9 + list(range(3, 15))))
    donors = _donors(sources, 200, rng)
    for source in range(30):
        donor_sources = sources[donors[:, sources == source]]
        assert (donor_sources == donor_sources[:, :1]).all()
        if source < 9:
            stratum = range(9)
        elif source < 18:
            stratum = range(9, 18)
        else:
            stratum = range(18, 30)
        assert set(donor_sources.flat) == set(stratum)


def test_a_planted_head_is_found_with_the_coefficient_of_least_squares():
    values, groups, terms, sources = simulated(1, "longer", n=300)
    values[:, 3] += 4 * groups
    values[:40, 3] = values[:, 5] = np.nan
    columns = differences(values, groups, terms, sources)
    assert np.flatnonzero(columns["p_adjusted"][1] <= 0.05).tolist() == [3]
    design = np.column_stack([groups, np.ones(300), terms])[40:]
    coefficients, *_ = np.linalg.lstsq(design, values[40:, 3], rcond=None)
    assert_allclose(columns["difference"][1, 3], coefficients[0])
    assert np.isnan([column[:, 5] for column in columns.values()]).all()


def test_a_group_that_is_its_length_cannot_be_tested():
    values, groups, _, sources = simulated(0, "shuffled")
    columns = differences(values, groups, length_terms(10.0 + groups[:, None]), sources)
    assert np.isnan(list(columns.values())).all()


def separated(values, groups, terms, sources, **others):
    """Return the rows of the separation table, by measure."""
    rows = separation({"curvature": values, "length": terms, **others}, groups, sources, 0)
    return {row["measure"]: row for row in rows}


@pytest.mark.parametrize("kind", ["shuffled", "sources"])
@pytest.mark.quick_cases("sources")
def test_labels_that_mean_nothing_are_not_separated(kind):
    rows = [separated(*simulated(seed, kind))["curvature"] for seed in range(20)]
    assert at_most_five_percent([not row["ci_low"] < 0.5 < row["ci_high"] for row in rows])
    assert at_most_five_percent([row["over_length_ci_low"] > 0 for row in rows])
    assert abs(np.mean([row["auroc"] for row in rows]) - 0.5) < 0.05


def test_a_source_in_several_folds_would_give_its_label_away():
    values, groups, terms, _ = simulated(0, "sources")
    leaky = separated(np.hstack([values, np.eye(30).repeat(4, 0)]), groups, terms, np.arange(120))
    assert leaky["curvature"]["auroc"] > 0.9


def test_a_measure_that_only_reflects_length_adds_nothing_to_it():
    values, groups, terms, sources = simulated(0, "longer", n=300)
    rows = separated(
        values, groups, terms, sources, planted=values + groups[:, None] * 9 * np.eye(HEADS)[0]
    )
    assert rows["curvature"]["auroc"] > 0.9
    assert abs(rows["curvature"]["over_length"]) < 0.01 < rows["planted"]["over_length"]


def test_the_auroc_of_one_feature_and_what_curvature_adds_to_it():
    rng = np.random.default_rng(0)
    groups = np.arange(1000) % 2
    first, second = (rng.normal(size=(1000, 1)) + groups[:, None] for _ in range(2))
    rows = separated(first, groups, np.empty((1000, 0)), np.arange(1000), other=second, same=first)
    alone, both = (roc_auc_score(groups, feature) for feature in (second, first + second))
    assert rows["other"]["auroc"] == pytest.approx(alone, abs=0.005)
    assert rows["other"]["curvature_adds"] == pytest.approx(both - alone, abs=0.005)
    assert rows["same"]["curvature_adds"] == pytest.approx(0, abs=1e-3)
    assert rows["length"]["auroc"] == 0.5


def test_the_variance_of_an_auroc_is_that_of_repeated_samples():
    rng = np.random.default_rng(0)
    members = (np.arange(90) < 30)[:, None]
    scores = rng.normal(size=(400, 90, 1)) + members
    aurocs = [separation_module._auroc(sample, members, np.arange(90)) for sample in scores]
    assert aurocs[0].value == pytest.approx(roc_auc_score(members, scores[0]))
    variance = np.mean([auroc.influence @ auroc.influence for auroc in aurocs])
    assert variance == pytest.approx(np.var([auroc.value for auroc in aurocs]), rel=0.15)


def test_more_heads_than_inputs_are_shrunk_and_do_not_drown_a_better_measure():
    rng = np.random.default_rng(0)
    groups = np.arange(100) % 2
    noise = rng.normal(size=(100, 270))
    strong = rng.normal(size=(100, 1)) + 2 * groups[:, None]
    rows = separated(noise, groups, np.empty((100, 0)), np.arange(100), confidence=strong)
    assert rows["confidence"]["curvature_adds"] > -0.03


@pytest.mark.parametrize("features", [2, 30])
def test_a_left_out_score_is_that_of_a_fit_without_the_inputs_source(features):
    rng = np.random.default_rng(0)
    train = rng.normal(size=(16, features))
    targets = np.resize([0.5, -0.5], (16, 1))
    sources = rng.permutation(np.arange(7).repeat([1, 1, 1, 2, 2, 3, 6]))
    scores = ridge.ridge_scores(train, train, targets, sources)
    train = (train - train.mean(0)) / train.std(0)
    folds = {"cv": LeaveOneGroupOut(), "groups": sources}
    penalties = ridge._PENALTIES * np.sqrt(features) * 16
    fits = [
        cross_val_predict(Ridge(penalty), train, targets[:, 0], **folds) for penalty in penalties
    ]
    best = np.argmin([((fit - targets[:, 0]) ** 2).sum() for fit in fits])
    intercepts = cross_val_predict(DummyRegressor(), train, targets[:, 0], **folds)
    assert_allclose(scores.train[:, 0], fits[best] - intercepts, atol=1e-9)
    full_fit = Ridge(penalties[best]).fit(train, targets[:, 0])
    assert_allclose(scores.test[:, 0], full_fit.predict(train), atol=1e-9)


def siblings(seed, telling):
    """Return the separation rows of two measures, of which only `telling` predicts the labels.

    There are 40 sources, each with five inputs and one label.
    """
    rng = np.random.default_rng(seed)
    sources = np.arange(200) // 5
    groups = sources % 2
    measures = {
        name: rng.normal(size=(40, 60))[sources] + 0.3 * rng.normal(size=(200, 60))
        for name in ("curvature", "other")
    }
    measures[telling] = (rng.normal(size=(40, 1)) + 2 * (np.arange(40) % 2)[:, None])[sources]
    rows = separation(measures | {"length": np.empty((200, 0))}, groups, sources, 0)
    return {row["measure"]: row for row in rows}


def test_what_curvature_adds_is_not_swayed_by_a_sources_siblings():
    useless = [siblings(seed, telling="other")["other"]["curvature_adds"] for seed in range(6)]
    assert abs(np.mean(useless)) < 0.03
    useful = [siblings(seed, telling="curvature")["other"]["curvature_adds"] for seed in range(6)]
    assert np.mean(useful) > 0.3


def test_a_perfect_auroc_on_few_sources_has_an_interval_clear_of_chance():
    groups = np.arange(12) % 2
    values = 10 * groups[:, None] + np.random.default_rng(0).normal(size=(12, 1))
    row = separated(values, groups, np.empty((12, 0)), np.arange(12))["curvature"]
    assert (row["auroc"], row["ci_high"]) == (1, 1)
    # At this bound, six against six are told apart perfectly about 2.5% of the time.
    shift = np.sqrt(2) * norm.ppf(row["ci_low"])
    others, members = np.random.default_rng(0).normal(size=(2, 20_000, 6))
    assert 0.005 < ((members + shift).min(1) > others.max(1)).mean() < 0.03
