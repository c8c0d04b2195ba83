"""A new kind of run gets all that the others have from its own file and one registration."""

import json
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import curvgraph as cg
import tiny
import toy_kind
from curvgraph.kinds import KINDS, register_kind
from curvgraph.runs.journal import Journal
from curvgraph.runs.result import open_result
from curvgraph_cli.main import main

LENGTHS = [len(ids) for ids in tiny.tokenizer()(tiny.TEXTS)["input_ids"]]


@pytest.fixture(autouse=True)
def _registered_in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("texts.json").write_text(json.dumps(tiny.TEXTS))
    register_kind(toy_kind.COUNTING)
    yield
    del KINDS[toy_kind.COUNTING.record_file]


def test_it_saves_loads_and_has_a_page(bert_folder):
    counted = toy_kind.count(bert_folder, tiny.TEXTS, markers=2)
    assert counted.counts.n_tokens.tolist() == [length - 2 for length in LENGTHS]
    loaded = open_result(counted.save("run"))
    assert_frame_equal(loaded.counts, counted.counts)
    assert loaded.run == counted.run
    assert loaded.run["markers"] == 2
    page = Path("run/report.html").read_text("utf-8")
    assert f"There are {counted.counts.n_tokens.sum()} tokens." in page
    assert "Its tokens." in page
    with pytest.raises(cg.CurvgraphError, match="which is a count of tokens"):
        cg.Report.load("run")


def test_it_has_a_command_a_dry_run_and_an_export(bert_folder, capsys):
    command = ["count", bert_folder, "--data", "texts.json", "--markers", "1", "--out", "run"]
    assert main([*command, "--dry-run"]) == 0
    assert "Input 0" in capsys.readouterr().out
    assert not Path("run").exists()
    assert main(command) == 0
    assert f"There are {sum(LENGTHS) - len(LENGTHS)} tokens." in capsys.readouterr().out
    assert main(["export", "run", "--table", "counts", "--format", "parquet"]) == 0
    assert_frame_equal(pd.read_parquet("run-counts.parquet"), open_result("run").counts)
    assert main(["plot", "run"]) == 0


def test_it_resumes_with_its_own_options_and_data(bert_folder, monkeypatch):
    commits = []
    commit = Journal.commit

    def commit_and_stop_once(journal):
        commits.append(commit(journal))
        if len(commits) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(Journal, "commit", commit_and_stop_once)
    with pytest.raises(KeyboardInterrupt):
        toy_kind.count(bert_folder, tiny.TEXTS, markers=2, out="run")
    with pytest.raises(cg.CurvgraphError, match="markers 2 against 1"):
        toy_kind.count(bert_folder, tiny.TEXTS, markers=1, out="run", resume=True)
    with pytest.raises(cg.CurvgraphError, match="input 0 has changed"):
        toy_kind.count(bert_folder, tiny.TEXTS[::-1], out="run", resume=True)
    resumed = toy_kind.count(bert_folder, tiny.TEXTS, out="run", resume=True)
    assert resumed.counts.n_tokens.tolist() == [length - 2 for length in LENGTHS]
    assert len(commits) == len(LENGTHS)


def test_the_manual_shows_it_as_it_is():
    manual = Path(__file__).parents[2] / "docs/architecture.md"
    source = Path(toy_kind.__file__).read_text("utf-8")
    assert source[source.index("@dataclass") :] in manual.read_text("utf-8")
