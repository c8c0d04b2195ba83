import shutil
import signal
import subprocess
import sys

import pandas as pd
import pytest
import transformers

import curvgraph as cg
import tiny
from curvgraph.probes.words import WordSwap
from curvgraph.runs.journal import open_journal
from curvgraph_cli.main import main

WORDS = tiny.WORDS.split()
ROWS = [(" ".join(WORDS[k : k + 3 + k % 5]) if k != 1 else "", "ab"[k % 2]) for k in range(9)]
OPTIONS = {"batch_size": 2, "figures": "none", "threads": 1}
FLAGS = "--batch-size 2 --figures none --threads 1".split()


def tables(folder):
    return [(folder / f"{name}.csv").read_bytes() for name in ("summary", "samples", "inputs")]


def write_csv(rows, folder):
    pd.DataFrame(rows, columns=["text", "label"]).to_csv(folder / "texts.csv", index=False)
    return folder / "texts.csv"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifier")
    auto_class = transformers.AutoModelForSequenceClassification
    for part in (tiny.model("bert", auto_class, id2label={0: "a", 1: "b"}), tiny.tokenizer()):
        part.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_csv(ROWS, tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="module")
def unbroken(model, data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    report = cg.probe(model, data, out=folder, **OPTIONS)
    assert report.summary.query("metric == 'topolip'").n_inputs.item() == 8
    return folder


@pytest.fixture
def swaps(monkeypatch):
    """Count the batches whose words are swapped, and press Ctrl-C at the one numbered `stop`."""
    counter = {"count": 0, "stop": None}
    measure = WordSwap.measure

    def counting(self, batch):
        counter["count"] += 1
        if counter["count"] == counter["stop"]:
            raise KeyboardInterrupt
        return measure(self, batch)

    monkeypatch.setattr(WordSwap, "measure", counting)
    return counter


@pytest.fixture
def interrupt(model, data, swaps, tmp_path):
    """Return a function that starts a run, interrupts it at batch `stop` and returns its folder."""

    def run(stop=3, **options):
        swaps.update(count=0, stop=stop)
        with pytest.raises(KeyboardInterrupt):
            cg.probe(model, data, out=tmp_path / "run", **OPTIONS | options)
        swaps.update(count=0, stop=None)
        return tmp_path / "run"

    return run


@pytest.mark.parametrize("stop", [1, 2, 4])
def test_it_does_only_what_is_left_and_ends_as_an_unbroken_run(
    model, data, unbroken, interrupt, swaps, stop
):
    run = interrupt(stop)
    assert run.exists() == (stop > 1)
    for _ in range(2):
        cg.probe(model, data, out=run, resume=True, **OPTIONS)
        assert swaps["count"] == 5 - stop
        assert tables(run) == tables(unbroken)
    assert not (run / "unfinished").exists()


def test_the_batch_size_may_change(model, data, unbroken, interrupt):
    report = cg.probe(model, data, out=interrupt(), resume=True, **OPTIONS | {"batch_size": 3})
    pd.testing.assert_frame_equal(report.samples, cg.ProbeReport.load(unbroken).samples, atol=1e-5)


def test_a_killed_run_is_resumed(model, data, unbroken, tmp_path):
    script = (
        "import os, sys; from curvgraph.probes.words import WordSwap as W; own = W.measure\n"
        "W.measure = lambda s, b: own(s, b) if b.positions[0] < 5 else os.kill(os.getpid(), 9)\n"
        "from curvgraph_cli.main import main; main(sys.argv[1:])"
    )
    command = [*map(str, ("probe", model, "--data", data, "--out", tmp_path)), *FLAGS]
    assert subprocess.run([sys.executable, "-c", script, *command]).returncode == -signal.SIGKILL
    with open_journal(tmp_path / "unfinished", "", has_locks=True) as journal:
        assert [position for position, _ in journal.rows("inputs", ["label"])] == [0, 2, 3, 4]
    assert main([*command, "--resume"]) == 0
    assert tables(tmp_path) == tables(unbroken)


@pytest.mark.parametrize("is_finished", [False, True])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"resume": False}, "--overwrite"),
        ({"seed": 1}, "seed 0 against 1"),
        ({"probes": "word-swap"}, "the probes .* against clean,word-swap"),
        ({"options": {"word-swap": {"swap": 1}}}, r"word-swap\.swap 0\.4 against 1"),
        ({"attention": "twicing"}, "attention None against"),
        ({"label_column": "none"}, "labels label against None"),
        ({"rows": [("a cat", "a"), *ROWS[1:]]}, "input 0 or its label has changed"),
        ({"rows": [(ROWS[0][0], "b"), *ROWS[1:]]}, "input 0 or its label has changed"),
        ({"rows": [("", "a"), *ROWS[1:]]}, "input 0 or its label has changed"),
    ],
)
def test_a_changed_run_is_refused_and_nothing_is_lost(
    model, unbroken, interrupt, tmp_path, is_finished, change, message
):
    run = shutil.copytree(unbroken, tmp_path / "run") if is_finished else interrupt()
    before = {path: path.read_bytes() for path in run.rglob("*") if path.is_file()}
    options = OPTIONS | {"resume": True} | change
    with pytest.raises(cg.CurvgraphError, match=message):
        cg.probe(model, write_csv(options.pop("rows", ROWS), tmp_path), out=run, **options)
    assert {path: path.read_bytes() for path in run.rglob("*") if path.is_file()} == before


def test_an_overwritten_run_stays_whole_until_the_end(unbroken, interrupt, tmp_path):
    shutil.copytree(unbroken, tmp_path / "run")
    assert tables(interrupt(overwrite=True, seed=1)) == tables(unbroken)


def test_a_running_probe_is_not_joined_or_replaced(model, data, interrupt):
    run = interrupt()
    with open_journal(run / "unfinished", "", has_locks=True, rank=0):
        for flag in ("resume", "overwrite"):
            with pytest.raises(cg.CurvgraphError, match="still running"):
                cg.probe(model, data, out=run, **OPTIONS | {flag: True})
