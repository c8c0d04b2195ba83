"""Profiles of inputs that are long enough for `edges="auto"` to choose among their edges."""

import json
import threading

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import curvgraph as cg
import tiny
from curvgraph.profiling import layer_measurer, node_masks
from curvgraph.profiling.head_measurer import HeadMeasurer
from curvgraph.profiling.journal import JournalWriter

TEXTS = [
    " ".join(np.random.default_rng(k).choice(tiny.WORDS.split(), 30 + 3 * k)) for k in range(6)
]
EDGE = ["input", "layer", "head", "source", "target"]


def run(family="bert", **options):
    model = tiny.model(family, max_position_embeddings=64).double()
    return cg.profile(model, TEXTS, processor=tiny.tokenizer(), save_edges=True, **options)


def assert_same_tables(first, second):
    for table in ("heads", "layers", "samples", "edges"):
        assert_frame_equal(getattr(first, table), getattr(second, table), atol=1e-9, rtol=1e-7)


@pytest.mark.parametrize("length", ["inverse", "values"])
def test_saved_edges_are_exact_and_the_means_are_corrected(length):
    auto = run(spec=cg.GraphSpec(length=length))
    whole = run(spec=cg.GraphSpec(length=length), edges="all")
    assert (auto.run["edges"], set(auto.samples.n_edges)) == ("auto", {24})
    shared_edges = auto.edges.merge(whole.edges, on=EDGE)
    assert len(shared_edges) == len(auto.edges)
    assert_allclose(shared_edges.curvature_x, shared_edges.curvature_y, atol=1e-9)
    plain_means = auto.edges.groupby(EDGE[:3]).curvature.mean().to_numpy()
    corrected_error = abs(auto.samples["mean"] - whole.samples["mean"]).mean()
    plain_error = abs(plain_means - whole.samples["mean"]).mean()
    assert corrected_error < plain_error
    assert_allclose(auto.heads["mean"], auto.samples.groupby(["layer", "head"])["mean"].mean())
    assert_allclose(auto.layers["mean"], auto.heads.groupby("layer")["mean"].mean())


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_batches_threads_examples_and_blocks_do_not_matter(family, monkeypatch):
    first = run(family, batch_size=1, threads=1, examples=0)
    assert_same_tables(first, run(family, batch_size=4, threads=3, examples=6))
    monkeypatch.setattr(node_masks, "ENTRIES_AT_ONCE", 200)
    monkeypatch.setattr(layer_measurer, "_ENTRIES_PER_ROUND", 1)
    assert_same_tables(first, run(family, threads=2))


def test_beside_an_accelerator_a_layer_is_solved_while_the_next_is_computed(monkeypatch):
    expected = run()
    has_gone_on = threading.Event()
    solve = HeadMeasurer.run

    def held_back(*arguments):
        assert has_gone_on.wait(60)
        return solve(*arguments)

    def go_on(module, *_):
        if type(module).__name__ == "BertLayer":
            has_gone_on.set()

    monkeypatch.setattr(layer_measurer, "_shares_cores", lambda attention: False)
    monkeypatch.setattr(HeadMeasurer, "run", held_back)
    with torch.nn.modules.module.register_module_forward_hook(go_on):
        assert_same_tables(run(), expected)


def test_a_run_begun_under_the_old_default_resumes_with_it(tmp_path, monkeypatch):
    options = {"out": tmp_path, "batch_size": 2, "figures": "none"}
    finish_batch = JournalWriter.finish_batch

    def interrupted(*arguments):
        finish_batch(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(JournalWriter, "finish_batch", interrupted)
        with pytest.raises(KeyboardInterrupt):
            run(edges=128, **options)
    resumed = run(resume=True, **options)
    assert resumed.run["edges"] == 128
    assert_same_tables(resumed, run(edges=128))
    assert cg.compare(resumed, run()).heads.difference.abs().max() < 0.02


def test_a_history_keeps_the_edges_of_its_first_steps(tmp_path):
    def add_checkpoint(step):
        folder = tmp_path / f"steps/checkpoint-{step}"
        tiny.model("bert").save_pretrained(folder)
        (folder / "trainer_state.json").write_text(json.dumps({"global_step": step}))

    options = {"data": tiny.TEXTS, "out": tmp_path / "run", "figures": "none"}
    tiny.tokenizer().save_pretrained(tmp_path / "steps")
    add_checkpoint(1)
    cg.profile_checkpoints(tmp_path / "steps", edges=128, **options)
    add_checkpoint(2)
    history = cg.profile_checkpoints(tmp_path / "steps", resume=True, **options)
    assert (history.run["edges"], set(history.layers.step)) == (128, {1, 2})
    overwritten = cg.profile_checkpoints(tmp_path / "steps", overwrite=True, **options)
    assert overwritten.run["edges"] == "auto"


def test_a_graph_may_have_more_than_4096_tokens():
    model = tiny.model("llama", max_position_embeddings=8192, num_hidden_layers=1)
    ids = torch.randint(5, 20, (1, 4200), generator=torch.Generator().manual_seed(0))
    options = {"heads": 0, "examples": 0, "spec": cg.GraphSpec(min_weight=0.002)}
    samples = cg.profile(model, {"input_ids": ids}, **options).samples
    assert samples[["n_tokens", "n_edges"]].to_numpy().tolist() == [[4200, 24]]
