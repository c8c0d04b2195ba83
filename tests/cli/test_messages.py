"""A message names the real cause, and its advice works."""

import io
import json
import logging
import resource
import shutil
import sys
from pathlib import Path

import networkx as nx
import pytest
from numba.core import event

import curvgraph as cg
import tiny
from curvgraph.reporting.terminal import progress_bar
from curvgraph_cli.main import main


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        (
            {"quantization_config": {"quant_method": "bitsandbytes", "load_in_4bit": True}},
            "bitsandbytes.*it is quantized, so install",
        ),
        (
            {"quantization_config": {"quant_method": "awq", "bits": 4}},
            "it is quantized, so install",
        ),
        ({"pruned_heads": {"0": [1]}}, "has pruned heads"),
    ],
)
def test_a_checkpoint_that_is_complete_but_cannot_be_loaded(bert_folder, entries, message):
    config = Path(shutil.copytree(bert_folder, "model"), "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | entries))
    with pytest.raises(cg.CurvgraphError, match=message):
        cg.profile("model", ["a cat"])


def test_loading_prints_no_report_and_no_bar(bert_folder, capsys, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    data = [{"text": text, "label": k % 2} for k, text in enumerate(tiny.WORDS.split()[:8])]
    cg.finetune(bert_folder, data, max_steps=1, out="run", figures="none", related="none")
    assert "LOAD REPORT" not in caplog.text
    assert "Loading weights" not in capsys.readouterr().err

    assert main("export run --table heads".split()) == 1
    assert "before/ and after/ in its folder, or from change/" in capsys.readouterr().err
    for part in ("before", "after", "change"):
        assert main(f"export run/{part} --table heads".split()) == 0


def test_a_graph_is_exported_as_graphml():
    Path("g.txt").write_text("a b\nb c\nc a\nc é\x1b\n", "utf-8")
    assert main("graph g.txt --out run --figures none".split()) == 0
    assert main("export run --format graphml".split()) == 0
    graph = nx.read_graphml("run.graphml")
    expected = cg.graph_curvature(nx.read_edgelist("g.txt"))
    assert graph["a"]["b"]["curvature"] == pytest.approx(expected["a"]["b"]["ricciCurvature"])
    assert (graph.size(), graph.nodes["c"]["degree"]) == (4, 3)


def test_a_full_disk_under_an_ablation_names_no_temporary_folder(bert_folder):
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    arguments = bert_folder, ["a cat", "the dog"]
    cg.ablate(*arguments, by="entropy")  # This writes the compiled kernels before the limit.
    resource.setrlimit(resource.RLIMIT_FSIZE, (6000, hard_limit))
    try:
        with pytest.raises(cg.CurvgraphError, match=r"temporary files .* TMPDIR") as caught:
            cg.ablate(*arguments, by="entropy", out="run")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
    assert "curvgraph-" not in str(caught.value)
    assert len(cg.ablate(*arguments, by="entropy", out="run", resume=True, figures="none").curves)


def test_compiling_does_not_count_towards_the_time_that_is_left(monkeypatch):
    clock = [1000.0]
    for name in ("tqdm.std.time", "time.monotonic"):
        monkeypatch.setattr(name, lambda: clock[0])
    log = io.StringIO()
    monkeypatch.setattr(sys, "stderr", log)
    with progress_bar(100, shown=True, title="Profiling", unit="inputs") as show:
        with event.trigger_event("numba:compiler_lock"):
            clock[0] += 30
        clock[0] += 1
        show(1)
    assert "1/100 inputs, 01:39 left" in log.getvalue()
