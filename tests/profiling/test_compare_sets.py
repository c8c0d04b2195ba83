"""Comparing two sets of runs, in which the run is the unit."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import curvgraph as cg
import tiny
from answers import answer_text
from curvgraph.statistics.student import student_p_values
from curvgraph_cli.main import main


def trained_with(seed, sharpness=1.0, **options):
    """Profile a model that differs from the others by noise, as if by its training seed."""
    model = tiny.model("bert")
    generator = torch.Generator().manual_seed(seed)
    for layer in model.encoder.layer:
        weight = layer.attention.self.query.weight.data
        weight += 0.1 * weight.std() * torch.randn(weight.shape, generator=generator)
    model.encoder.layer[1].attention.self.query.weight.data *= sharpness
    return cg.profile(model, **tiny.data("bert") | {"seed": seed, "examples": 0} | options)


@pytest.fixture(scope="module")
def plain():
    return [trained_with(seed) for seed in range(8)]


def head_means(runs):
    return np.array([run.heads["mean"] for run in runs])


def test_runs_whose_seeds_agree_are_paired_in_any_order(plain):
    sharpened = [trained_with(seed, sharpness=2) for seed in range(4)]
    comparison = cg.compare(plain[:4], sharpened[::-1])
    assert comparison.run["paired"]
    assert comparison.heads.significant.tolist() == (comparison.heads.layer == 1).tolist()
    changed = comparison.heads.query("layer == 1")
    expected = stats.ttest_rel(
        *(head_means(runs)[:, changed.index] for runs in (sharpened, plain[:4]))
    )
    assert changed.p_value.tolist() == pytest.approx(expected.pvalue, rel=1e-3)
    assert "which are paired by their seeds" in answer_text(comparison)


def test_runs_that_differ_only_in_their_seeds_do_not_differ(plain):
    comparison = cg.compare(plain[:3], plain[3:])
    heads = comparison.heads
    assert not comparison.run["paired"]
    assert not heads.significant.any()
    assert set(zip(heads.n_inputs_a, heads.n_inputs_b, strict=True)) == {(3, 5)}
    welch = stats.ttest_ind(head_means(plain[3:]), head_means(plain[:3]), equal_var=False)
    assert heads.p_value.tolist() == pytest.approx(2 * stats.t.sf(abs(welch.statistic), 2))


def test_sets_that_are_no_replicates_are_refused(plain, tmp_path, capsys):
    first, second, third, *others = plain
    for runs, message in [
        ([], "no runs"),
        ([first], "has one run"),
        ([first, second, first], "the same model on the same inputs"),
        ([first, trained_with(9, layers=[0])], "other heads"),
        ([first, trained_with(9, spec=cg.GraphSpec(length="hop"))], "measure different things"),
    ]:
        with pytest.raises(cg.CurvgraphError, match=message):
            cg.compare(runs, [third, *others])
    assert main(["compare", "a0", "a1", "b0", "b1", "--out", str(tmp_path)]) == 1
    assert "put vs between them" in capsys.readouterr().err


NOISE = {
    "normal": lambda generator, shape: generator.normal(size=shape),
    "skewed": lambda generator, shape: generator.exponential(size=shape),
    "heavy-tailed": lambda generator, shape: generator.standard_t(3, shape),
}


@pytest.mark.parametrize("noise", NOISE)
@pytest.mark.parametrize(
    ("count_a", "count_b", "paired", "spread_of_b"),
    [(3, 3, True, 1), (5, 5, True, 1), (3, 3, False, 1), (8, 3, False, 2)],
)
@pytest.mark.quick_cases("5-5-True-1-normal")
def test_sets_without_an_effect_rarely_raise_an_alarm(count_a, count_b, paired, spread_of_b, noise):
    generator = np.random.default_rng(0)
    trials, head_count = 400, 12
    if noise == "skewed":
        spread_of_b = 1  # Stretching it would move its mean.
    alarms = 0
    for _ in range(trials):
        a = NOISE[noise](generator, (count_a, head_count))
        b = spread_of_b * NOISE[noise](generator, (count_b, head_count))
        if paired:
            shared_by_a_seed = 5 * generator.normal(size=a.shape)
            a, b = a + shared_by_a_seed, b + shared_by_a_seed
        _, adjusted = student_p_values(a, b, (np.arange(count_a), np.arange(count_b)), paired)
        alarms += (adjusted <= 0.05).any()
    assert alarms <= stats.binom.ppf(0.99, trials, 0.05)


@given(st.integers(0, 2**32 - 1), st.integers(2, 6), st.integers(1, 8))
def test_the_correction_lies_between_none_and_bonferronis(seed, run_count, head_count):
    a, b = np.random.default_rng(seed).normal(size=(2, run_count, head_count + 1))
    a[:, -1] = b[:, -1] = (
        np.nan
    )  # A head without edges is not tested, and costs the others nothing.
    plain, adjusted = student_p_values(a, b, (np.arange(run_count),) * 2, paired=True)
    assert np.isnan(adjusted[-1])
    plain, adjusted = plain[:-1], adjusted[:-1]
    assert (plain <= adjusted).all()
    assert adjusted.min() == pytest.approx(min(head_count * plain.min(), 1))
    assert (np.diff(adjusted[np.argsort(plain)]) >= 0).all()
