"""A head's sink mass that grows under a curvature penalty is penalised too."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import curvgraph as cg
import tiny
from curvgraph.finetuning import held_out
from curvgraph.regularizing import sinks
from curvgraph.regularizing.targets import TargetScope
from one_step import make_trainer

EVERYTHING = {"edges": "all", "head_share": 1, "threads": 1}
GROWN = {"steps": 50, "at_start": 0.0, "recent": 0.5}
LOST = {"steps": 50, "at_start": 0.5, "recent": 0.4}
LARGEST_WEIGHT = 3


def with_sinks(regularizer, heads, mean_strength=1.0):
    """Give the regularizer a past in which these heads' sinks have grown or shrunk."""
    state = regularizer.state_dict()
    state["sinks"] = dict.fromkeys(state["sinks"], mean_strength) | {"heads": heads}
    regularizer.load_state_dict(state)
    return regularizer


def sink_state(regularizer):
    return pd.DataFrame(regularizer.state_dict()["sinks"]["heads"]).T.sort_index()


def penalty_and_gradient(model, regularizer):
    with regularizer:
        model(**tiny.batch("bert"))
        penalty = regularizer.loss()
        return penalty.item(), query_gradient(model, penalty)


def query_gradient(model, loss):
    return torch.autograd.grad(loss, model.encoder.layer[0].attention.self.query.weight)[0]


def plain_sink_masses(model):
    """Return each head's sink mass by layer, from transformers' own maps of each text alone."""
    outputs = [model(**tiny.batch("bert", [text]), output_attentions=True) for text in tiny.TEXTS]
    maps_by_text = [torch.cat(output.attentions) for output in outputs]
    return torch.stack([maps.mean(-2).amax(-1) for maps in maps_by_text]).mean(0)


@given(st.integers(0, 10**6), st.integers(2, 9))
def test_the_sink_mass_is_the_largest_column_mean_of_the_queries_among_the_nodes(seed, n):
    generator = np.random.default_rng(seed)
    maps = torch.tensor(generator.normal(0, 2, (3, n, n))).softmax(-1)
    is_node, is_query = generator.random((2, 3, n)) < 0.7
    actual = sinks.sink_masses(maps, is_node, is_query)
    for attention, nodes, queries, sink_mass in zip(maps, is_node, is_query, actual, strict=True):
        rows = attention[nodes & queries][:, nodes]
        expected = (rows / rows.sum(1, keepdim=True)).mean(0).max() if len(rows) else 0
        assert sink_mass.item() == pytest.approx(float(expected))


@pytest.mark.parametrize("drop_special", [False, True])
@pytest.mark.parametrize("entries_at_once", [1, 1 << 20])
def test_each_head_starts_at_its_sink_mass_in_a_profile_however_few_are_drawn(
    drop_special, entries_at_once, monkeypatch
):
    monkeypatch.setattr(sinks, "_ENTRIES_AT_ONCE", entries_at_once)
    model, spec = tiny.model("bert"), cg.GraphSpec(drop_special=drop_special)
    options = {"spec": spec, "processor": tiny.tokenizer(), "head_share": 0.01}
    with cg.Regularizer(model, "curvature", direction="raise", **options) as regularizer:
        model(**tiny.batch("bert"))
        regularizer.loss()
    heads = cg.profile(model, spec=spec, **tiny.data("bert")).heads
    np.testing.assert_allclose(sink_state(regularizer).at_start, heads.sink_mass, atol=1e-5)


@pytest.mark.parametrize("kind", ["curvature", "curvature-variance"])
def test_a_long_run_grows_a_sink_in_some_head_only_without_the_limit(kind, monkeypatch):
    def sink_masses_after(steps):
        model = tiny.model("bert", initializer_range=0.25)
        optimizer = torch.optim.Adam(model.parameters(), 3e-3)
        with cg.Regularizer(model, kind, direction="raise", edges=16, threads=1) as regularizer:
            for _ in range(steps):
                model(**tiny.batch("bert"))
                regularizer.loss().backward()
                optimizer.step()
                optimizer.zero_grad()
        return cg.profile(model, **tiny.data("bert")).heads.sink_mass

    at_start, limited = sink_masses_after(0), sink_masses_after(200)
    monkeypatch.setattr(sinks, "_LARGEST_WEIGHT", 0.0)
    unlimited = sink_masses_after(200)
    assert (limited - at_start).max() < 0.09 < (unlimited - at_start).max()


@pytest.mark.parametrize(
    ("kind", "direction", "choice", "sink_weight"),
    [
        ("curvature", "raise", {}, 0.5),
        ("curvature", "lower", {}, 0),
        ("curvature", "raise", {"allow_shortcuts": True}, 0),
        ("curvature-variance", "raise", {}, 0.5),
        ("curvature-variance", "lower", {}, 0.5),
        ("variance", "raise", {}, 0),
    ],
)
def test_a_grown_sink_adds_the_gradient_of_its_head_alone_and_leaves_the_penalty(
    kind, direction, choice, sink_weight
):
    model = tiny.model("bert", attention="eager")
    options = {"direction": direction, "strength": 0.5, **choice, **EVERYTHING}
    fresh, grown = (cg.Regularizer(model, kind, **options) for _ in range(2))
    penalty, gradient = penalty_and_gradient(model, fresh)
    with_sinks(grown, {"encoder.0.1": GROWN})
    grown_penalty, grown_gradient = penalty_and_gradient(model, grown)
    assert grown_penalty == penalty
    masses = plain_sink_masses(model)
    expected = sink_weight * LARGEST_WEIGHT * query_gradient(model, masses[0, 1] / masses.numel())
    assert_close(grown_gradient - gradient, expected, atol=1e-6, rtol=1e-3)
    assert not any("sink" in name for name in grown.measured)


@pytest.mark.parametrize("mean_strength", [1.0, -1.0])
def test_a_head_may_regain_the_sink_mass_that_it_lost_while_the_limit_is_on(mean_strength):
    model = tiny.model("bert")
    options = {"direction": "raise", "layers": [0], **EVERYTHING}
    held, plain, mixed = (
        cg.Regularizer(model, "curvature", allow_shortcuts=allowed, **options)
        for allowed in (False, True, False)
    )
    with_sinks(mixed, {"encoder.0.1": LOST}, mean_strength)
    # In the first layer, each head has its own rows of the query weights.
    by_held, by_plain, by_mixed = (
        penalty_and_gradient(model, regularizer)[1].chunk(model.config.num_attention_heads)
        for regularizer in (held, plain, mixed)
    )
    assert not torch.allclose(by_held[1], by_plain[1], rtol=0.01, atol=0)
    assert_close(by_mixed[0], by_held[0], atol=1e-10, rtol=1e-4)
    expected = by_plain[1] if mean_strength > 0 else by_held[1]
    assert_close(by_mixed[1], expected, atol=1e-10, rtol=1e-4)


def test_the_limit_in_a_layer_with_its_own_target_has_that_layers_strength():
    model = tiny.model("bert", attention="eager")
    fresh, grown = (
        cg.Regularizer(model, "curvature", target=[0.9, 0.9], **EVERYTHING) for _ in range(2)
    )
    for regularizer in (fresh, grown):
        state = regularizer.state_dict()
        state["controller/layer_0"]["weight"] = 1.0
        state["controller/layer_1"]["weight"] = -2.0
        regularizer.load_state_dict(state)
    _, gradient = penalty_and_gradient(model, fresh)
    with_sinks(grown, {"encoder.0.0": GROWN, "encoder.1.0": GROWN})
    _, grown_gradient = penalty_and_gradient(model, grown)
    masses = plain_sink_masses(model)
    expected = 2 * LARGEST_WEIGHT * query_gradient(model, masses[1, 0] / masses.numel())
    assert_close(grown_gradient - gradient, expected, atol=1e-6, rtol=1e-3)


def test_a_controller_that_holds_curvature_low_leaves_the_sinks_of_the_task():
    scope = TargetScope()
    limit = sinks.SinkLimit([scope])
    for _ in range(300):
        limit.observe([], {scope: -0.2})
    assert not limit.applies(scope, strength=0.05)
    for _ in range(2000):  # Once it has raised curvature for long, the sinks may be its own.
        limit.observe([], {scope: 0.05})
    assert limit.applies(scope, strength=0.05)


def test_growth_that_only_held_out_inputs_show_is_penalised():
    limit = sinks.SinkLimit([TargetScope()])
    layer = SimpleNamespace(stack="encoder", layer=0)
    for step in range(1, 101):
        limit.observe([("encoder.0.0", 0.5), ("encoder.0.1", 0.5)], {TargetScope(): 1.0})
        if step % 20 == 0:
            limit.observe_held_out({"encoder.0.0": 0.2, "encoder.0.1": 0.0, "encoder.5.0": 0.2})
    assert limit.relative_weights(layer, [0, 1]) == [LARGEST_WEIGHT, 0]
    assert list(limit.state()["heads"]) == ["encoder.0.0", "encoder.0.1"]


def test_a_run_tells_the_limit_how_its_heads_grew_on_the_held_out_inputs(
    bert_folder, tmp_path, monkeypatch
):
    reported_growths = []
    monkeypatch.setattr(
        sinks.SinkLimit, "observe_held_out", lambda _, growths: reported_growths.append(growths)
    )
    monkeypatch.setattr(held_out, "_PROFILED_AT_SHARES", [1.0])
    options = {"max_steps": 10, "learning_rate": 5e-3, "figures": "none", "out": tmp_path}
    tuned = cg.finetune(bert_folder, tiny.TEXTS * 2, target=0.9, layers=[1], **options)
    growths = tuned.after.heads.sink_mass - tuned.before.heads.sink_mass
    growths = growths[tuned.after.heads.layer == 1]
    assert growths.abs().max() > 0.01
    expected = {f"encoder.1.{head}": growth for head, growth in enumerate(growths)}
    assert reported_growths[-1] == pytest.approx(expected, abs=1e-5)


def test_a_map_without_queries_and_a_diverged_map_are_no_samples():
    layer = SimpleNamespace(stack="encoder", layer=3)
    masses = torch.tensor([0.0, 0.5, torch.nan])
    assert sinks.as_samples(layer, [0, 1, 2], masses) == [("encoder.3.1", 0.5)]


def test_the_limit_acts_alike_in_an_accumulated_step_and_in_a_resumed_run(tmp_path):
    # The second layer is still at its start.
    heads = {f"decoder.0.{head}": LOST if head else GROWN for head in range(4)}

    def trained(batch_size, checkpoint=None):
        trainer = make_trainer(
            "gpt2",
            {"kind": "curvature", "direction": "raise", "strength": 1},
            tmp_path / str(batch_size),
            max_steps=4,
            save_strategy="steps",
            save_steps=2,
            per_device_train_batch_size=batch_size,
            gradient_accumulation_steps=8 // batch_size,
        )
        if checkpoint is None:
            with_sinks(trainer.regularizer, heads)
        trainer.train(checkpoint)
        assert not any("sink" in name for entry in trainer.state.log_history for name in entry)
        return trainer.model.state_dict(), sink_state(trainer.regularizer)

    weights, limit = trained(8)
    assert limit.steps["decoder.0.0"] > GROWN["steps"]
    assert limit.steps["decoder.1.0"] == 4
    for other_weights, other_limit in (trained(2), trained(8, str(tmp_path / "8/checkpoint-2"))):
        assert_close(other_weights, weights, atol=1e-4, rtol=0)
        pd.testing.assert_frame_equal(other_limit, limit, atol=1e-5)
