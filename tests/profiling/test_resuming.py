import json
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import curvgraph as cg
import tiny
from curvgraph.profiling import PROFILE
from curvgraph.profiling.profiler import Profiler
from curvgraph.runs.journal import open_journal

WORDS = tiny.WORDS.split()
TEXTS = [" ".join(WORDS[k : k + 3 + k % 5]) if k != 1 else "" for k in range(11)]
OPTIONS = {"batch_size": 2, "edges": 5, "save_edges": True, "figures": "none", "threads": 1}
OPTIONS |= {"save_tokens": True}
FLAGS = "--batch-size 2 --edges 5 --save-edges --save-tokens --figures none --threads 1".split()


def tables(folder):
    """Return the files and the facts of a run that an interruption must not change."""
    files = [*(f"{table.name}.csv" for table in PROFILE.tables), "examples.json"]
    run = json.loads((folder / "run.json").read_text())
    facts = {key: run[key] for key in ("inputs", "skipped", "stacks", "notes", "left_out")}
    return {name: (folder / name).read_bytes() for name in files} | facts


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "texts.json"
    path.write_text(json.dumps(TEXTS))
    return path


@pytest.fixture(scope="module")
def unbroken(bert_folder, data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    cg.profile(bert_folder, data, out=folder, **OPTIONS)
    return tables(folder)


@pytest.fixture
def layers_run(monkeypatch):
    """Count the layers that are measured, and press Ctrl-C at the one numbered `stop`."""
    counter = {"count": 0, "stop": None}
    measure = Profiler._on_map

    def on_map(self, attention):
        counter["count"] += 1
        if counter["count"] == counter["stop"]:
            raise KeyboardInterrupt
        measure(self, attention)

    monkeypatch.setattr(Profiler, "_on_map", on_map)
    return counter


@pytest.fixture
def interrupt(bert_folder, layers_run, tmp_path):
    """Return a function that starts a profile and interrupts it at the layer numbered `stop`."""

    def run(data, stop=6, **options):
        layers_run.update(count=0, stop=stop)
        with pytest.raises(KeyboardInterrupt):
            cg.profile(bert_folder, data, out=tmp_path, **OPTIONS | options)
        layers_run.update(count=0, stop=None)

    return run


@pytest.mark.parametrize("stop", [2, 3, 6, 12])
def test_a_resumed_profile_does_only_what_is_left_and_ends_as_an_unbroken_one(
    bert_folder, data, unbroken, interrupt, layers_run, tmp_path, stop
):
    interrupt(data, stop)
    with pytest.raises(cg.CurvgraphError, match="finished"):
        cg.Report.load(tmp_path)
    cg.profile(bert_folder, data, out=tmp_path, resume=True, **OPTIONS)
    assert layers_run["count"] == 12 - (stop - 1) // 2 * 2
    assert tables(tmp_path) == unbroken
    assert not (tmp_path / "unfinished").exists()


def test_a_killed_profile_is_resumed(bert_folder, data, unbroken, tmp_path):
    script = (
        "import os, sys; from curvgraph.profiling.journal import JournalWriter; add = "
        "JournalWriter.add\n"
        "JournalWriter.add = lambda s, r, t: add(s, r, t) if r.input < 7 else "
        "os.kill(os.getpid(), 9)\n"
        "from curvgraph_cli.main import main; main(sys.argv[1:])"
    )
    command = ["profile", bert_folder, "--data", data, "--out", tmp_path, *FLAGS]
    assert subprocess.run([sys.executable, "-c", script, *command]).returncode == -signal.SIGKILL
    with open_journal(tmp_path / "unfinished", "", has_locks=True) as journal:
        assert {position for position, _ in journal.rows("maps", ["head"])} == {0, 2, 3, 4, 5}
    cg.profile(bert_folder, data, out=tmp_path, resume=True, **OPTIONS)
    assert tables(tmp_path) == unbroken


@pytest.mark.parametrize("earlier", [False, True])
def test_two_processes_give_the_tables_of_one(
    bert_folder, data, unbroken, interrupt, torchrun, tmp_path, earlier
):
    flags = ["--data", data, "--out", tmp_path, *FLAGS]
    if earlier:
        interrupt(data, 4)
        flags.append("--resume")
    assert torchrun("-m", "curvgraph_cli", "profile", bert_folder, *flags).count("Saved in") == 1
    assert tables(tmp_path) == unbroken


@pytest.mark.parametrize("free_bytes", [20_000, 100_000])
def test_a_full_disk_leaves_no_run_and_loses_nothing(bert_folder, tmp_path, free_bytes):
    """A limit on the size of files stops the journal, or else the largest table."""
    texts = [" ".join(WORDS)] * 2
    options = OPTIONS | {"edges": "all", "out": tmp_path}
    cg.profile(bert_folder, texts[:1], examples=1)  # The solver's cache is written by now.
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    _, hard_limit = original_limits
    resource.setrlimit(resource.RLIMIT_FSIZE, (free_bytes, hard_limit))
    try:
        with pytest.raises(cg.CurvgraphError, match="free some space"):
            cg.profile(bert_folder, texts, **options)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)
    assert {path.name for path in tmp_path.iterdir()} <= {"unfinished"}
    assert len(cg.profile(bert_folder, texts, resume=True, **options).inputs) == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"resume": False}, "unfinished run: pass --resume or --overwrite"),
        ({"overwrite": True}, "keep one"),
        ({"edges": 6}, "edges 5 against 6"),
        ({"spec": cg.GraphSpec(length="log")}, "length inverse against log"),
        ({"data": TEXTS[:-1]}, "size 11 against 10"),
        ({"data": ["the dog", *TEXTS[1:]]}, "input 0 has changed"),
        ({"data": ["", *TEXTS[1:]]}, "is gone"),
        ({"model": tiny.model("bert", initializer_range=0.2)}, "weights"),
    ],
)
def test_only_the_same_profile_is_resumed(bert_folder, interrupt, tmp_path, change, message):
    interrupt(TEXTS)
    same = {"model": bert_folder, "data": TEXTS, "processor": bert_folder, "resume": True}
    with pytest.raises(cg.CurvgraphError, match=message):
        cg.profile(out=tmp_path, **OPTIONS | same | change)
    assert len(cg.profile(out=tmp_path, **OPTIONS | same).inputs) == 10


def test_resuming_a_finished_run_checks_it_and_does_nothing(bert_folder, layers_run, tmp_path):
    options = OPTIONS | {"out": tmp_path, "resume": True}
    first = cg.profile(bert_folder, TEXTS, **options)
    assert cg.profile(bert_folder, TEXTS, **options).run == first.run
    assert layers_run["count"] == 12
    with pytest.raises(cg.CurvgraphError, match="data has changed"):
        cg.profile(bert_folder, [text or "a cat" for text in TEXTS], **options)


def test_an_overwritten_run_stays_whole_until_the_new_one_is(bert_folder, interrupt, tmp_path):
    cg.profile(bert_folder, ["a cat"], out=tmp_path, **OPTIONS)
    old = tables(tmp_path)
    interrupt(TEXTS, overwrite=True)
    assert tables(tmp_path) == old
    assert len(cg.profile(bert_folder, TEXTS, out=tmp_path, resume=True, **OPTIONS).inputs) == 10


@pytest.mark.parametrize("flag", ["resume", "overwrite"])
def test_a_running_profile_is_left_alone(bert_folder, interrupt, tmp_path, flag):
    interrupt(TEXTS)
    with (
        open_journal(tmp_path / "unfinished", "", has_locks=True, rank=1),
        pytest.raises(cg.CurvgraphError, match="still running"),
    ):
        cg.profile(bert_folder, TEXTS, out=tmp_path, **OPTIONS | {flag: True})


def test_ready_batches_are_resumed_in_any_size(bert_folder, interrupt, tmp_path):
    texts = list(filter(None, TEXTS))
    interrupt([tiny.batch("bert", texts[k : k + 2]) for k in range(0, 10, 2)])
    whole = tiny.batch("bert", texts, padding_side="left")
    resumed = cg.profile(bert_folder, whole, out=tmp_path, resume=True, **OPTIONS)
    expected = cg.profile(bert_folder, whole, edges=5)
    assert resumed.inputs.equals(expected.inputs)
    assert resumed.heads["mean"].tolist() == pytest.approx(expected.heads["mean"], abs=1e-5)


def test_a_stream_is_read_as_the_work_goes_on(bert_folder, layers_run):
    progress = []

    def endless():
        while True:
            progress.append(layers_run["count"])
            yield "a cat"

    report = cg.profile(bert_folder, endless(), limit=300, batch_size=50, edges=1, heads=0)
    assert report.inputs.input.tolist() == list(range(300))
    assert (len(progress), progress[-1]) == (300, 10)


def test_long_or_large_work_says_so(bert_folder, caplog, monkeypatch):
    cg.profile(bert_folder, TEXTS)
    assert not caplog.records
    usage = shutil.disk_usage(Path())._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    monkeypatch.setattr("curvgraph.profiling.forecast._SECONDS_TO_JUDGE", 0)
    monkeypatch.setattr("curvgraph.profiling.forecast._LONG_SECONDS", 0)
    cg.profile(bert_folder, TEXTS)
    size_warning, time_warning = (record.getMessage() for record in caplog.records)
    assert "and only 0.0 MB is free" in size_warning
    assert "takes roughly" in time_warning
