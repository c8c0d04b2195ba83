from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import rankdata, ttest_rel
from sklearn.linear_model import LinearRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.preprocessing import PolynomialFeatures

import tiny
from curvgraph_cli.main import app
from study import atlas, plan, tables, trained
from study.estimates import Finding, jackknife, mean_of
from study.running import Command, StudyError, run_all

ROOT = Path(__file__).parents[1]


def published(name):
    return pd.read_csv(ROOT / f"reports/study/{name}.csv")


@pytest.mark.parametrize(
    ("low", "high", "claimed", "verdict"),
    [
        (0.6, 0.7, ">", "holds"),
        (0.6, 0.7, "<", "fails"),
        (0.1, 0.4, "<", "holds"),
        (0.1, 0.4, ">", "fails"),
        (0.4, 0.9, ">", "undecided"),
        (0.5, 0.5, "<", "undecided"),
        (np.nan, np.nan, "<", "undecided"),
        (0.6, 0.7, "", ""),
    ],
)
def test_a_verdict_needs_the_whole_interval_on_one_side(low, high, claimed, verdict):
    assert Finding("", "", "", "", (low + high) / 2, low, high, claimed, 0.5).verdict == verdict


@given(st.lists(st.floats(-10, 10), min_size=3, max_size=8))
def test_the_jackknife_of_a_mean_is_students_interval(values):
    values = np.array(values)
    found = jackknife(lambda kept: values[kept].mean(), len(values))
    assert found == pytest.approx(mean_of(values), abs=1e-9)


def test_arms_are_paired_by_seed():
    first, second = np.random.default_rng(0).normal(size=(2, 4))
    runs = pd.DataFrame({"arm": list("aaaabbbb"), "seed": [*range(4)] * 2, "x": [*first, *second]})
    found = trained.paired(runs.sample(frac=1, random_state=0), "x", "a", "b")
    assert found[1:] == pytest.approx(tuple(ttest_rel(first, second).confidence_interval()))


def test_what_is_explained_is_a_cross_validated_fit():
    noise, *simpler = np.random.default_rng(0).normal(size=(3, 40))
    curvature = np.exp(simpler[0]) + noise
    ranks, terms = (
        rankdata(curvature),
        PolynomialFeatures().fit_transform(rankdata(simpler, axis=1).T),
    )
    predicted = cross_val_predict(LinearRegression(), terms, ranks, cv=LeaveOneOut())
    assert atlas.explained(curvature, *simpler) == pytest.approx(r2_score(ranks, predicted))


def test_every_command_is_one_that_curvgraph_takes_and_has_a_folder_of_its_own():
    data = plan.Data(*[Path("data")] * 4)
    chains = [*plan.classifiers(data), *plan.atlas(data)]
    chains += [chain for model in plan.TARGETS for chain in plan.training(data, model, 0)]
    commands, verbs = [own for chain in chains for own in chain], typer.main.get_command(app)
    for command in commands:
        verbs.commands[command.verb].make_context(command.verb, command.arguments[1:])
    assert len({command.out for command in commands}) == len(commands)


def test_a_second_call_does_what_is_left_and_refuses_a_change(
    bert_folder, tmp_path, capsys, monkeypatch
):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    (texts := tmp_path / "texts.txt").write_text("\n".join(tiny.TEXTS))
    first, second = (Command("profile", bert_folder, texts, "", Path(name)) for name in "ab")
    for chain, name in (([first], "a"), ([first, second], "b")):
        run_all([chain], tmp_path, 1)
        assert [line[0] for line in capsys.readouterr().out.splitlines()] == [name]
    with pytest.raises(StudyError, match="edges auto against 3"):
        run_all([[Command("profile", bert_folder, texts, "--edges 3", Path("a"))]], tmp_path, 1)


def test_the_published_findings_follow_from_the_published_runs():
    found = pd.DataFrame(trained.findings(published("runs")))
    given = published("findings").head(len(found))
    for column in ("value", "ci_low", "ci_high"):
        assert given[column].tolist() == pytest.approx(found[column].tolist(), rel=1e-4, abs=1e-6)


def test_the_page_of_findings_has_the_published_tables():
    page = (ROOT / "docs/findings.md").read_text("utf-8")
    expected = [*tables.of_runs(published("runs")), *tables.of_findings(published("findings"))]
    assert [table for table in expected if table not in page] == []
