import copy
import json
import math

import numpy as np
import pytest
import torch
import transformers
from torch.testing import assert_close

import curvgraph as cg
import tiny
from curvgraph.regularizing import meter

KINDS = ["variance", "curvature", "curvature-variance"]
EVERYTHING = {"edges": "all", "head_share": 1}


def penalty(model, batch, kind="variance", **options):
    with cg.Regularizer(model, kind, **{"strength": 1} | options) as regularizer:
        model(**batch)
        return regularizer.loss()


def repeated_penalties(regularizer, model, batch, count):
    """Return the penalty of each of `count` passes, inside the regularizer's `with` block."""
    penalties = []
    for _ in range(count):
        model(**batch)
        penalties.append(regularizer.loss().item())
    return penalties


def gradients(model, batch, kind, **options):
    model.zero_grad()
    torch.manual_seed(0)
    with cg.Regularizer(model, kind, strength=1, **options) as regularizer:
        model(**batch)
        regularizer.loss().backward()
    return {
        name: weight.grad for name, weight in model.named_parameters() if weight.grad is not None
    }


def maps_alone(family):
    """Return each text's maps from plain transformers, as (layers × heads, n, n)."""
    model = tiny.model(family, attention="eager")
    outputs = [model(**tiny.batch(family, [text]), output_attentions=True) for text in tiny.TEXTS]
    return [torch.cat(output.attentions, 1)[0].detach().double().numpy() for output in outputs]


def naive_variance(attention, causal, axis):
    n = len(attention)
    allowed = np.tri(n, dtype=bool) if causal else np.ones((n, n), bool)
    excess = np.ma.array(attention - 1 / allowed.sum(1, keepdims=True), mask=~allowed)
    return ((excess - (excess.mean(0) if axis == "queries" else 0)) ** 2).sum() / n


@pytest.mark.parametrize("axis", ["queries", "total"])
@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_the_variance_penalty_is_its_formula(family, axis):
    variance = np.mean(
        [
            naive_variance(attention, family == "gpt2", axis)
            for maps in maps_alone(family)
            for attention in maps
        ]
    )
    for options, expected in [
        ({}, math.log(variance + 1)),
        ({"direction": "raise"}, math.exp(-variance)),
        ({"a": 3, "b": 0.5, "strength": 2}, 2 * math.log(3 * variance + 0.5)),
        ({"a": 3, "b": -1, "direction": "raise"}, math.exp(-3 * variance - 1)),
    ]:
        actual = penalty(tiny.model(family), tiny.batch(family), axis=axis, **options)
        assert actual.item() == pytest.approx(expected, abs=1e-5)


def test_the_curvature_penalties_are_their_formulas():
    edges_by_map = [
        curvature[np.triu_indices(len(curvature), 1)]
        for maps in maps_alone("bert")
        for curvature in cg.ollivier_ricci(maps)
    ]
    mean = np.mean([edges.mean() for edges in edges_by_map])
    mean_above_floor = np.mean([edges.clip(min=0).mean() for edges in edges_by_map])
    spread = np.mean([edges.var(ddof=1) for edges in edges_by_map])
    spread_above_floor = np.mean([edges.clip(min=0).var(ddof=1) for edges in edges_by_map])
    for kind, direction, expected in [
        ("curvature", "lower", mean_above_floor),
        ("curvature", "raise", -mean),
        ("curvature-variance", "lower", math.log(spread + 1)),
        ("curvature-variance", "raise", math.exp(-spread_above_floor)),
    ]:
        actual = penalty(
            tiny.model("bert"), tiny.batch("bert"), kind, direction=direction, **EVERYTHING
        )
        assert actual.item() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("chosen", [{}, {"heads": 0}, {"heads": 0, "layers": 1}])
def test_drawn_heads_and_edges_estimate_the_mean_without_bias(chosen):
    model, batch = tiny.model("bert"), tiny.batch("bert")
    with cg.Regularizer(model, "curvature", strength=1, threads=1, **chosen) as regularizer:
        draws = repeated_penalties(regularizer, model, batch, 150)
    exact = penalty(model, batch, "curvature", **EVERYTHING, **chosen).item()
    assert abs(np.mean(draws) - exact) < 3 * np.std(draws) / math.sqrt(len(draws))


def test_a_share_of_the_inputs_estimates_the_mean_without_bias():
    model, batch = tiny.model("bert"), tiny.batch("bert")
    with cg.Regularizer(model, "curvature", strength=1, threads=1, input_share=0.4) as regularizer:
        draws = repeated_penalties(regularizer, model, batch, 200)
    exact = penalty(model, batch, "curvature", **EVERYTHING).item()
    assert 0 in draws
    assert abs(np.mean(draws) - exact) < 3 * np.std(draws) / math.sqrt(len(draws))


@pytest.fixture
def solved(monkeypatch):
    """Return a list that receives the number of maps in each call of the solver."""
    counts = []

    def counting(maps, *others, solve=meter.Maps.curvatures):
        counts.append(len(maps.attention))
        return solve(maps, *others)

    monkeypatch.setattr(meter.Maps, "curvatures", counting)
    return counts


@pytest.mark.parametrize("share", [0.125, 0.4, 0.7])
def test_any_share_of_the_inputs_is_drawn_as_given(share, solved):
    model = tiny.model("bert")
    count = 1000
    ids = torch.randint(5, 20, (count, 5), generator=torch.Generator().manual_seed(0))
    with cg.Regularizer(model, "curvature", heads=0, head_share=0.5, input_share=share):
        model(input_ids=ids)
    assert sum(solved) / count == pytest.approx(share, abs=0.05)


@pytest.mark.parametrize(
    ("options", "maps_per_input"),
    [
        ({}, 1),
        ({"target": 0.5}, 4),
        ({"target": 0.5, "heads": 0}, 2),
        ({"target": 0.5, "head_share": 0.25}, 1),
    ],
)
def test_a_target_draws_four_heads_of_a_small_model_by_default(options, maps_per_input, solved):
    model, batch = tiny.model("bert"), tiny.batch("bert")
    with cg.Regularizer(model, "curvature", **options):
        model(**batch)
    assert sum(solved) == maps_per_input * len(batch["input_ids"])


@pytest.mark.parametrize("family", ["bert", "vit"])
def test_layers_take_turns_where_the_share_is_less_than_a_head(family, solved):
    model, batch = tiny.model(family), tiny.batch(family)
    input_count = len(next(iter(batch.values())))
    with cg.Regularizer(model, "curvature", heads=0, head_share=0.5) as regularizer:
        for _ in range(12):  # In some steps, one layer draws nothing.
            solved.clear()
            model(**batch)
            regularizer.loss().backward()
            assert (len(solved), sum(solved)) == (2, input_count)
            assert -1 < regularizer.measured["curvature"] <= 1


@pytest.mark.parametrize("family", ["bert", "gpt2", "modernbert"])
@pytest.mark.parametrize("axis", ["queries", "total"])
def test_uniform_attention_has_no_variance_with_dropout_padding_or_a_mask(family, axis):
    model = tiny.model(family).train()
    for weight in model.parameters():
        weight.data.zero_()
    assert penalty(model, tiny.batch(family), axis=axis).item() == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_gradients_match_finite_differences_in_the_weights(family, kind):
    model, batch = tiny.model(family).double(), tiny.batch(family)
    by_weight = gradients(model, batch, kind, allow_shortcuts=True)
    directions = {name: torch.randn_like(gradient) for name, gradient in by_weight.items()}
    ends = []
    for sign in (1, -1):
        moved = copy.deepcopy(model)
        for name, direction in directions.items():
            moved.get_parameter(name).data += sign * 1e-7 * direction
        ends.append(penalty(moved, batch, kind, allow_shortcuts=True).item())
    slope = sum((by_weight[name] * direction).sum() for name, direction in directions.items())
    assert slope.item() == pytest.approx((ends[0] - ends[1]) / 2e-7, rel=1e-4)


@pytest.mark.parametrize("kind", ["variance", "curvature"])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_every_family_gets_finite_gradients(family, kind):
    weight_gradients = gradients(tiny.model(family).train(), tiny.batch(family), kind).values()
    assert all(gradient.isfinite().all() for gradient in weight_gradients)
    assert any(gradient.any() for gradient in weight_gradients)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("sharpness", [1, 6, 40])
def test_sharp_heads_in_mixed_precision_stay_finite(kind, dtype, sharpness):
    model = tiny.model("bert").train()
    for layer in model.encoder.layer:
        layer.attention.self.query.weight.data *= sharpness
    with cg.Regularizer(model, kind, **EVERYTHING) as regularizer:
        with torch.autocast("cpu", dtype):
            model(**tiny.batch("bert"))
        regularizer.loss().backward()
    assert all(
        weight.grad.isfinite().all() for weight in model.parameters() if weight.grad is not None
    )


@pytest.mark.parametrize("kind", KINDS)
def test_only_the_chosen_layers_and_heads_are_penalised(kind):
    by_weight = gradients(tiny.model("bert"), tiny.batch("bert"), kind, layers=[0], heads=[1])
    first_head, second_head = by_weight["encoder.layer.0.attention.self.query.weight"].chunk(2)
    assert second_head.any()
    assert not first_head.any()
    assert not any("layer.1" in name for name in by_weight)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("family", ["bert", "llama"])
def test_checkpointing_gives_the_same_gradient_or_a_clear_error(family, kind, frozen):
    model, batch = tiny.model(family).train(), tiny.batch(family)
    getattr(model, "embeddings", model.get_input_embeddings()).requires_grad_(not frozen)
    expected = gradients(model, batch, kind)
    model.gradient_checkpointing_enable({"use_reentrant": False})
    assert_close(gradients(model, batch, kind), expected)
    with pytest.raises(cg.CurvgraphError, match="backward"):
        penalty(model, batch, kind).backward()
    model.gradient_checkpointing_enable({"use_reentrant": True})
    with pytest.raises(cg.CurvgraphError, match="use_reentrant=False"):
        gradients(model, batch, kind)


@pytest.mark.parametrize("kind", ["variance", "curvature"])
@pytest.mark.parametrize("target", [0.45, 0.85])
@pytest.mark.quick_cases("0.45-variance|0.85-curvature")
def test_feedback_reaches_a_target(kind, target):
    model, _ = tiny.steered(kind, target=target)
    reached = cg.profile(model, edges="all", **tiny.data("bert")).heads["mean"].mean()
    assert reached == pytest.approx(target, abs=0.05)


def test_a_target_means_the_curvature_without_dropout():
    model, batch = tiny.model("bert", hidden_dropout_prob=0.5), tiny.batch("bert")
    in_evaluation = penalty(model, batch, "curvature", **EVERYTHING).item()
    with cg.Regularizer(model.train(), "curvature", target=0.5, **EVERYTHING) as regularizer:
        model(**batch)
        regularizer.loss().backward()
    shift = in_evaluation - regularizer.measured["curvature"]
    assert abs(shift) > 0.01
    estimate = regularizer.state_dict()["controller"]["estimate"][0]
    assert abs(estimate - in_evaluation) < 0.2 * abs(shift)
    assert model.training


def test_the_state_carries_on_where_it_stopped():
    model, batch = tiny.model("bert"), tiny.batch("bert")

    def steps(regularizer, count):
        with regularizer:
            return repeated_penalties(regularizer, model, batch, count)

    first, second = (cg.Regularizer(model, "curvature", target=0.1) for _ in range(2))
    steps(first, 3)
    with first, torch.no_grad():  # Evaluation moves nothing.
        model(**batch)
        first.loss()
    assert first.state_dict()["step"] == 3
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert steps(second, 3) == steps(first, 3)
    assert first.measured["strength"] > 0


def test_options_are_used_as_they_were_read():
    model, batch = tiny.model("bert"), tiny.batch("bert")

    def second_penalty(kind, share):
        with cg.Regularizer(model, kind, target=0.1, head_share=share) as regularizer:
            return repeated_penalties(regularizer, model, batch, 2)[1]

    assert second_penalty(None, 0.5) == second_penalty("curvature", 0.5) != 0
    assert second_penalty("curvature", "1/2") == second_penalty("curvature", 0.5)


def test_a_penalty_that_could_do_nothing_is_refused():
    model, batch = tiny.model("bert"), tiny.batch("bert")
    with pytest.raises(cg.CurvgraphError, match="no forward pass"):
        cg.Regularizer(model).loss()
    with pytest.raises(cg.CurvgraphError, match="no layer 5"):
        penalty(model, batch, layers=[0, 5])
    with pytest.raises(cg.CurvgraphError, match="no trainable weight"):
        penalty(model.requires_grad_(False), batch)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "entropy"}, "choose from"),
        ({"direction": "up"}, "raise, lower"),
        ({"strength": -1}, "negative"),
        ({"strength": math.nan}, "finite"),
        ({"target": 1.5}, "at most 1"),
        ({"target": 0.5, "direction": "raise"}, "leave them out"),
        ({"kind": "curvature-variance", "target": 0.5}, "mean curvature"),
        ({"kind": "curvature-variance", "edges": "1"}, "no variance"),
        ({"kind": "none", "strength": 1}, "needs a regularizer"),
        ({"b": 0}, "logarithm"),
        ({"segment": "the answer"}, "name one as in answer"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(cg.CurvgraphError, match=message):
        cg.Regularizer(tiny.model("bert", transformers.AutoModel), **options)
