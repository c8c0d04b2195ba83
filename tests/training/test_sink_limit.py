"""A sink mass that grows under a curvature penalty is penalised too."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import curvgraph as cg
import tiny
from curvgraph.regularizing import sinks
from one_step import make_trainer

EVERYTHING = {"edges": "all", "head_share": 1, "threads": 1}
GROWN = {"steps": 50, "sink_mass_at_start": 0.0, "recent_sink_mass": 0.5, "mean_strength": 1.0}


def with_grown_sinks(regularizer, key="sink-mass"):
    regularizer.load_state_dict(regularizer.state_dict() | {key: GROWN})
    return regularizer


def penalty_and_gradient(model, regularizer):
    with regularizer:
        model(**tiny.batch("bert"))
        penalty = regularizer.loss()
        return penalty.item(), query_gradient(model, penalty)


def query_gradient(model, loss):
    return torch.autograd.grad(loss, model.encoder.layer[0].attention.self.query.weight)[0]


def plain_sink_masses(model):
    """Return each layer's mean sink mass, from transformers' own maps of each text alone."""
    outputs = [model(**tiny.batch("bert", [text]), output_attentions=True) for text in tiny.TEXTS]
    maps_by_text = [torch.cat(output.attentions) for output in outputs]
    return torch.stack([maps.mean(-2).amax(-1).mean(-1) for maps in maps_by_text]).mean(0)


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
def test_the_starting_sink_mass_is_that_of_a_profile(drop_special):
    model, spec = tiny.model("bert"), cg.GraphSpec(drop_special=drop_special)
    options = {"spec": spec, "processor": tiny.tokenizer(), **EVERYTHING}
    with cg.Regularizer(model, "curvature", direction="raise", **options) as regularizer:
        model(**tiny.batch("bert"))
        regularizer.loss()
    heads = cg.profile(model, spec=spec, **tiny.data("bert")).heads
    at_start = regularizer.state_dict()["sink-mass"]["sink_mass_at_start"]
    assert at_start == pytest.approx(heads.sink_mass.mean(), abs=1e-5)


@pytest.mark.parametrize("kind", ["curvature", "curvature-variance"])
def test_a_long_run_grows_a_sink_only_without_the_limit(kind, monkeypatch):
    def sink_mass_after(steps):
        model = tiny.model("bert", initializer_range=0.25)
        optimizer = torch.optim.Adam(model.parameters(), 3e-3)
        options = EVERYTHING | {"direction": "raise", "edges": 16}
        with cg.Regularizer(model, kind, **options) as regularizer:
            for _ in range(steps):
                model(**tiny.batch("bert"))
                regularizer.loss().backward()
                optimizer.step()
                optimizer.zero_grad()
        return cg.profile(model, **tiny.data("bert")).heads.sink_mass.mean()

    at_start, limited = sink_mass_after(0), sink_mass_after(200)
    monkeypatch.setattr(sinks, "_LARGEST_SHARE", 0.0)
    unlimited = sink_mass_after(200)
    assert limited < at_start + 0.08 < unlimited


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
def test_a_grown_sink_adds_its_gradient_and_leaves_the_penalty(
    kind, direction, choice, sink_weight
):
    model = tiny.model("bert", attention="eager")
    options = {"direction": direction, "strength": 0.5, **choice, **EVERYTHING}
    fresh, grown = (cg.Regularizer(model, kind, **options) for _ in range(2))
    penalty, gradient = penalty_and_gradient(model, fresh)
    grown_penalty, grown_gradient = penalty_and_gradient(model, with_grown_sinks(grown))
    assert grown_penalty == penalty
    expected = sink_weight * query_gradient(model, plain_sink_masses(model).mean())
    assert_close(grown_gradient - gradient, expected, atol=1e-6, rtol=1e-3)
    assert "sink-mass" not in grown.measured


def test_a_layer_with_its_own_target_has_its_own_limit():
    model = tiny.model("bert", attention="eager")
    fresh, grown = (
        cg.Regularizer(model, "curvature", target=[0.9, 0.9], **EVERYTHING) for _ in range(2)
    )
    for regularizer in (fresh, grown):
        state = regularizer.state_dict()
        state["controller/layer_0"]["weight"] = state["controller/layer_1"]["weight"] = -1.0
        regularizer.load_state_dict(state)
    _, gradient = penalty_and_gradient(model, fresh)
    _, grown_gradient = penalty_and_gradient(model, with_grown_sinks(grown, "sink-mass/layer_1"))
    expected = query_gradient(model, plain_sink_masses(model)[1] / 2)
    assert_close(grown_gradient - gradient, expected, atol=1e-6, rtol=1e-3)


def test_a_controller_that_holds_curvature_low_leaves_the_sinks_of_the_task():
    limit = sinks.SinkLimit()
    for step in range(300):
        limit.observe(step / 300, strength=-0.2)
    assert limit.weight(strength=0.05) == 0
    for _ in range(2000):  # Once it has raised curvature for long, the sinks may be its own.
        limit.observe(1.0, strength=0.05)
    assert limit.weight(strength=0.05) == 0.05


def test_the_limit_acts_alike_in_an_accumulated_step_and_in_a_resumed_run(tmp_path):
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
            with_grown_sinks(trainer.regularizer)
        trainer.train(checkpoint)
        assert not any("sink" in name for entry in trainer.state.log_history for name in entry)
        return trainer.model.state_dict(), trainer.regularizer.state_dict()["sink-mass"]

    weights, limit = trained(8)
    assert limit["steps"] == GROWN["steps"] + 4
    for other_weights, other_limit in (trained(2), trained(8, str(tmp_path / "8/checkpoint-2"))):
        assert_close(other_weights, weights, atol=1e-4, rtol=0)
        assert other_limit == pytest.approx(limit, abs=1e-5)
