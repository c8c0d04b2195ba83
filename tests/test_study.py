from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm, rankdata, ttest_1samp, ttest_rel
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.preprocessing import PolynomialFeatures

import curvgraph as cg
import tiny
from curvgraph_cli.main import make_app
from study import tables
from study.claims import ALPHA, CLAIMS, Claim, replicates
from study.concluding import verdicts
from study.estimates import Estimate, at_level, jackknife, mean_of, replicates_needed, verdict
from study.ledger import Ledger
from study.parts import PARTS, atlas
from study.running import StudyError, Trial, run_all

ROOT = Path(__file__).parents[1]
TRIALS = [trial for part in PARTS.values() for trial in part()]


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (0.6, 0.7, "holds"),
        (0.1, 0.7, "holds"),
        (0.1, 0.4, "no effect that large"),
        (-0.9, 0.4, "no effect that large"),
        (-0.2, -0.1, "fails"),
        (-0.1, 0.6, "undecided"),
        (np.nan, np.nan, "undecided"),
    ],
)
def test_a_verdict_follows_from_the_interval_and_the_margin(low, high, expected):
    assert verdict(Estimate((low + high) / 2, low, high), 0.5) == expected


@pytest.mark.parametrize("margin", [1.0, 1.5, 2.0])
def test_the_planned_replicates_find_an_effect_of_the_margin_about_four_times_in_five(margin):
    def power(count):
        draws = np.random.default_rng(0).normal(margin, 1, (20_000, count))
        return (ttest_1samp(draws, 0, axis=1).pvalue < ALPHA).mean()

    needed = replicates_needed(1.0, margin, ALPHA)
    assert power(needed - 2) < 0.77 < power(needed)


def test_a_widened_interval_is_the_normal_one_at_that_level():
    widened = at_level(Estimate(2, *norm.interval(0.95, 2, 3)), 0.01)
    assert (widened.ci_low, widened.ci_high) == pytest.approx(norm.interval(0.99, 2, 3))


@given(st.lists(st.floats(-10, 10), min_size=3, max_size=8))
def test_the_jackknife_of_a_mean_is_students_interval(values):
    values = np.array(values)
    estimate = jackknife(lambda kept: values[kept].mean(), len(values))
    assert estimate == pytest.approx(mean_of(values), abs=1e-9)


def test_arms_are_paired_by_replicate_and_the_interval_is_corrected():
    first, second = np.random.default_rng(0).normal(size=(2, 4))
    runs = {
        "arm": list("aaaabbbba"),
        "replicate": [*range(4), *range(5)],
        "x": [*first, *second, 9],
    }
    claim = Claim("", "", "x", "a", "b", 1, 1, "")
    effect = claim.effect(pd.DataFrame(runs).sample(frac=1, random_state=0))
    expected = ttest_rel(first, second).confidence_interval(1 - 0.05 / len(CLAIMS))
    assert (effect.ci_low, effect.ci_high) == pytest.approx(tuple(expected))


def test_a_claim_is_not_judged_before_its_last_seed(tmp_path):
    ledger = Ledger(tmp_path)
    seeds = replicates("sst2")
    rows = pd.DataFrame(
        {"arm": f"variance-{way}", "replicate": seed, "accuracy": 0.8 + gain * (1 + seed % 2)}
        for seed in range(seeds)
        for way, gain in (("lower", 0), ("raise", 0.02))
    )
    for table, expected in ((rows[:-1], []), (rows, ["holds"])):
        ledger.write("sst2", table)
        assert verdicts(ledger).verdict.dropna().tolist() == expected


@pytest.mark.parametrize(
    ("unit", "end", "effect", "margin"),
    [
        ("log ratio", -0.003, "−0.9% (−1.6% to −0.3%)", "3.0%"),
        ("log ratio", -1e-5, "−0.9% (−1.6% to −0.0%)", "3.0%"),
        ("points", -1e-5, "−0.9 (−1.6 to −0.0)", "3.0 points"),
        ("similarity", -1e-5, "−0.01 (−0.02 to −0.00)", "0.03 similarity"),
        ("AUROC", -1e-5, "−0.009 (−0.016 to −0.000)", "0.030 AUROC"),
    ],
)
def test_an_interval_just_below_zero_is_printed_below_zero(tmp_path, unit, end, effect, margin):
    ledger = Ledger(tmp_path)
    finding = verdicts(ledger).head(1)
    finding = finding.assign(verdict="fails", unit=unit, value=-0.009, ci_low=-0.016, ci_high=end)
    assert f"| {effect} | {margin} |" in next(tables.markdown_tables(ledger, finding))


def test_what_is_explained_is_a_cross_validated_fit():
    noise, *simpler = np.random.default_rng(0).normal(size=(3, 40))
    curvature = np.exp(simpler[0]) + noise
    ranks = rankdata(curvature)
    terms = PolynomialFeatures().fit_transform(rankdata(simpler, axis=1).T)
    predicted = cross_val_predict(LinearRegression(), terms, ranks, cv=LeaveOneOut())
    assert atlas.explained(curvature, *simpler) == pytest.approx(r2_score(ranks, predicted))


def test_every_command_is_one_that_curvgraph_takes_and_has_a_folder_of_its_own():
    verbs = typer.main.get_command(make_app()).commands
    for trial in TRIALS:
        for verb, *arguments in map(trial.arguments, trial.commands):
            verbs[verb].make_context(verb, arguments)
    assert len({trial.name for trial in TRIALS}) == len(TRIALS)


def test_a_second_call_does_what_is_left_and_refuses_a_change(bert_folder, tmp_path, monkeypatch):
    monkeypatch.setattr("study.running._ENVIRONMENT", {})
    (tmp_path / "texts.txt").write_text("\n".join(tiny.TEXTS))

    def trial(name, flags=""):
        commands = {"run": f"profile {bert_folder} --data texts.txt --examples 0 {flags}"}
        return Trial(
            name, commands, lambda folder: {"layers": cg.Report.load(folder / "run").layers}
        )

    ledger = Ledger(tmp_path / "out")
    trials = [trial("bad", "--layers 99"), trial("good")]
    with pytest.raises(StudyError, match=r"1 of 2 trials failed.*99"):  # noqa: PT012
        for finished, seconds in run_all(trials, tmp_path, 1):
            ledger.record(finished, tmp_path, seconds)
    assert ledger.left(trials) == trials[:1]
    ledger.record(trials[1], tmp_path, 0)
    assert ledger.table("layers").layer.tolist() == [0, 1]
    with pytest.raises(StudyError, match="good from other commands"):
        ledger.left([trial("good", "--edges 3")])


def test_the_published_runs_are_the_planned_ones_and_give_the_published_findings():
    ledger = Ledger(ROOT / "reports/study")
    page = (ROOT / "docs/findings.md").read_text("utf-8")
    assert len(ledger.left(TRIALS)) == len(TRIALS) - len(ledger.table("trials"))
    findings = verdicts(ledger)
    pd.testing.assert_frame_equal(ledger.table("verdicts"), findings, check_dtype=False, rtol=1e-4)
    assert [table for table in tables.markdown_tables(ledger, findings) if table not in page] == []
