import math
from itertools import product

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize
from torch.testing import assert_close

import curvgraph as cg
import tiny
from curvgraph.attention.variants.simplex_program import minimise_on_simplex

ACTIVE = {
    "twicing": {"strength": 0.7},
    "neutreno": {},
    "featscale": {},
    "temperature": {"tau": 0.5, "learn": True},
    "rkde-huber": {"iterations": 2},
    "rkde-hampel": {"a": 0.3},
    "spkde": {},
    "mom": {"share": 0.6},
}
NEUTRAL = {
    "twicing": {"strength": 0},
    "neutreno": {"strength": 0},
    "featscale": {},
    "temperature": {"learn": True},
    "rkde-huber": {"a": 2},
    "rkde-hampel": {"a": 2},
    "spkde": {"beta": 1},
    "mom": {"share": 1},
}
CAUSAL = ["gpt2", "llama", "gemma2", "t5", "bart", "whisper", "clip"]


def pairings(families):
    """Return every pair of one of these families and a variant that is defined for it."""
    return [
        (family, name)
        for family, name in product(families, ACTIVE)
        if not (name == "spkde" and family in CAUSAL) and (family, name) != ("swin", "neutreno")
    ]


def active(model, name, **changes):
    """Apply the variant with options and learned parameters that are far from neutral."""
    with cg.vary_attention(model, name, **ACTIVE[name] | changes) as variant:
        generator = torch.Generator().manual_seed(0)
        for parameter in variant.learned.values():
            parameter.data += torch.randn(parameter.shape, generator=generator) / 2
    return cg.vary_attention(model, variant)


def run(model, batch):
    output = model(**batch)
    return output.logits_per_text if "logits_per_text" in output else output.last_hidden_state


def gram(points, size):
    """Return the Gaussian kernel between the points, each scaled to unit length."""
    unit = points / np.linalg.norm(points, axis=1, keepdims=True)
    return np.exp(-((unit[:, None] - unit) ** 2).sum(-1) / math.sqrt(size))


def quadratic_program(matrix, pull):
    """Return where on the simplex `w @ matrix @ w - 2 * pull @ w` is least, and that minimum."""
    n = len(pull)
    solution = minimize(
        lambda w: (w @ matrix @ w - 2 * pull @ w, 2 * (matrix @ w - pull)),
        np.full(n, 1 / n),
        jac=True,
        method="SLSQP",
        bounds=[(0, 1)] * n,
        constraints={"type": "eq", "fun": lambda w: w.sum() - 1},
        options={"ftol": 1e-16, "maxiter": 1000},
    )
    return solution.x, solution.fun


def kernel_weights(name, points, size):
    """Return the weight of each point in the robust kernel density estimate `name`."""
    matrix, n = gram(points, size), len(points)
    if name == "spkde":
        return quadratic_program(matrix, 1.4 / n * matrix.sum(0))[0]

    def hampel(r, a=0.3, b=0.6, c=0.9):
        if r < a:
            return 1
        if r < b:
            return a / r
        if r < c:
            return a * (c - r) / ((c - b) * r)
        return 1e-6

    w = np.full(n, 1 / n)
    for _ in range(2 if name == "rkde-huber" else 1):
        distances = np.sqrt(np.maximum(1 - 2 * matrix @ w + w @ matrix @ w, 1e-30))
        w = np.array([min(1, 0.2 / r) if name == "rkde-huber" else hampel(r) for r in distances])
        w = w / w.sum()
    return w


def naive(name, variant, call, head, is_causal):
    """Compute one head's output on an input without padding, by the papers' formulas."""
    logits, keys, values = (part[0, head].numpy() for part in (call.logits, call.keys, call.values))
    learned = {key: parameter[head, 0].numpy() for key, parameter in call.parameters.items()}
    n = len(logits)
    exp_logits = np.exp(logits)
    attention = exp_logits / exp_logits.sum(1, keepdims=True)
    visible_by_query = [np.arange(i + 1 if is_causal else n) for i in range(n)]
    if name == "twicing":
        return (attention + 0.7 * (attention - attention @ attention)) @ values
    if name == "neutreno":
        return attention @ values + 0.6 * (call.first_values[0, head].numpy() - values)
    if name == "featscale":
        mean = np.array([(attention @ values)[visible].mean(0) for visible in visible_by_query])
        return attention @ values + learned["a"] * mean + learned["b"] * (attention @ values - mean)
    if name == "temperature":
        exp_logits = exp_logits ** (1 / np.exp(learned["log_tau"]))
        return exp_logits @ values / exp_logits.sum(1, keepdims=True)
    rows = []
    for i, visible in enumerate(visible_by_query):
        if name == "mom":
            subsets = [np.flatnonzero(drawn[i]) for drawn in variant.draw(call)[0]]
            assert all(
                len(set(visible) & set(subset)) == len(subset) == int(0.6 * len(visible) + 0.5)
                for subset in subsets
            )
            median = sorted(subsets, key=lambda subset: exp_logits[i, subset].mean())[2]
            rows.append(exp_logits[i, median] @ values[median] / exp_logits[i, median].sum())
        else:
            marginal, joint = (
                kernel_weights(name, points[visible], 8)
                for points in (keys, np.hstack([keys, values]))
            )
            rows.append(
                (joint * exp_logits[i, visible])
                @ values[visible]
                / (marginal @ exp_logits[i, visible])
            )
    return np.array(rows)


@pytest.mark.parametrize(("family", "name"), pairings(["bert", "gpt2", "llama", "vit"]))
@torch.no_grad()
def test_each_variant_is_its_formula(family, name):
    model = tiny.model(family).double()
    calls = []
    batch = {
        argument: tensor[:1].double() if tensor.is_floating_point() else tensor[:1]
        for argument, tensor in tiny.batch(family).items()
    }
    with active(model, name) as variant:
        compute_output = variant.output

        def recording_output(call, weights):
            output = compute_output(call, weights)
            calls.append((call, output))
            return output

        variant.output = recording_output
        model(**batch)
    assert [call.layer for call, _ in calls] == [0, 1]
    (first_call, _), (call, actual) = calls
    if name == "neutreno":
        assert call.first_values is first_call.values
    for head in range(2):
        expected = naive(name, variant, call, head, family in CAUSAL)
        np.testing.assert_allclose(
            actual[0, head], expected, atol=2e-3 if name == "spkde" else 2e-6
        )


def test_a_variant_gets_the_models_own_keys_and_values_and_its_output_is_used():
    class Spy(cg.Variant):
        def output(self, call, weights):
            calls.append(call)
            return torch.ones_like(call.values)

    model = tiny.model("bert")
    calls = []
    hooked = {}
    attention = model.encoder.layer[0].attention
    for name in ("key", "value"):
        getattr(attention.self, name).register_forward_hook(
            lambda module, inputs, projected, projection=name: hooked.update(
                {projection: projected}
            )
        )
    attention.output.register_forward_pre_hook(lambda module, args: hooked.update(output=args[0]))
    with cg.vary_attention(model, Spy(), layers=0):
        model(**tiny.batch("bert"))
    [call] = calls
    assert_close(call.keys.transpose(1, 2).flatten(2), hooked["key"])
    assert_close(call.values.transpose(1, 2).flatten(2), hooked["value"])
    assert hooked["output"].eq(1).all()


@pytest.mark.parametrize(
    ("family", "name"), pairings([family for family in tiny.FAMILIES if family != "gpt_oss"])
)
@torch.no_grad()
def test_neutral_options_give_the_model_back_and_others_do_not(family, name):
    model, batch = tiny.model(family, attention="eager"), tiny.batch(family)
    mask = batch.get("decoder_attention_mask", batch.get("attention_mask"))
    real = slice(None) if mask is None or family == "clip" else mask.bool()
    plain = run(model, batch)[real]
    with cg.vary_attention(model, name, **NEUTRAL[name]):
        assert_close(run(model, batch)[real], plain, atol=2e-4, rtol=0)
    with active(model, name):
        assert (run(model, batch)[real] - plain).abs().max() > 1e-3
    assert torch.equal(run(model, batch)[real], plain)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize(("family", "name"), pairings(["bert", "gpt2", "llama"]))
@torch.no_grad()
def test_padding_changes_nothing(family, name, side):
    model, padded = tiny.model(family), tiny.batch(family, padding_side=side)
    positions = (padded["attention_mask"].cumsum(1) - 1).clamp(min=0)
    with active(model, name):
        together = run(model, padded | {"position_ids": positions})
        alone = run(model, tiny.batch(family, tiny.TEXTS[1:2]))
    assert together.isfinite().all()
    assert_close(together[1, padded["attention_mask"][1].bool()], alone[0], atol=5e-4, rtol=0)


@pytest.mark.parametrize(("family", "name"), pairings(["gpt2", "llama", "gemma2"]))
@torch.no_grad()
def test_no_future_token_reaches_the_past(family, name):
    model, ids = tiny.model(family), torch.arange(5, 17)[None]
    with active(model, name):
        whole, other_future, prefix = (
            run(model, {"input_ids": input_ids})[:, :7]
            for input_ids in (ids, ids.where(ids < 12, 3), ids[:, :7])
        )
    assert torch.equal(whole, other_future)
    assert_close(whole, prefix, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("family", "name"), pairings(["bert", "gpt2"]))
def test_gradients_reach_all_that_learns_and_no_padding(family, name):
    model, batch = tiny.model(family).train(), tiny.batch(family, padding_side="left")
    real = batch["attention_mask"].bool()
    embedded = model.get_input_embeddings()(batch.pop("input_ids")).detach().requires_grad_()
    with active(model, name):
        run(model, batch | {"inputs_embeds": embedded})[real][:, 0].sum().backward()
        gradients = {
            path: weight.grad
            for path, weight in model.named_parameters()
            if "att" in path and "bias" not in path
        }
    assert all(grad.isfinite().all() and grad.any() for grad in gradients.values())
    variant_learns = any("attention_variant" in path for path in gradients)
    assert variant_learns == (name in ("featscale", "temperature"))
    assert embedded.grad[real].any(-1).all()
    assert not embedded.grad[~real].any()


def call_of(keys, values):
    logits = torch.zeros(1, 1, len(keys), len(keys), requires_grad=True)
    return cg.AttentionCall(
        stack="encoder",
        layer=0,
        logits=logits,
        probabilities=logits.softmax(-1),
        keys=keys[None, None],
        values=values[None, None],
        first_values=None,
        allowed=torch.ones_like(logits, dtype=bool),
        parameters={},
        training=False,
    )


@pytest.mark.parametrize("name", ["rkde-huber", "rkde-hampel", "spkde"])
def test_an_outlying_key_weighs_least_and_the_fit_carries_no_gradient(name):
    keys = 1 + torch.randn(12, 8, generator=torch.Generator().manual_seed(0)) / 10
    keys[5] *= -1
    call = call_of(keys.requires_grad_(), torch.ones(12, 8, requires_grad=True))
    weights = cg.Variant.named(name).weights(call)[0, 0, 0]
    assert weights[5] == weights.min() < 0.5 / 12
    gradients = torch.autograd.grad(
        weights.max(), [call.logits, call.keys, call.values], allow_unused=True
    )
    of_logits, of_keys, of_values = gradients
    assert of_logits.any()
    assert (of_keys, of_values) == (None, None)


@settings(max_examples=40)
@given(st.integers(0, 10**6), st.integers(1, 24), st.sampled_from([2, 8, 64]), st.floats(1, 3))
def test_the_batched_solver_is_as_good_as_a_general_one(seed, n, size, beta):
    points = np.random.default_rng(seed).normal(0.5, 1, (n, size))
    points[n // 2] = points[0]  # A repeated token makes the matrix singular.
    matrix = gram(points, size)
    pull = beta * matrix.mean(0)
    padded = (torch.tensor(np.pad(array, (0, 3), constant_values=0.5)) for array in (matrix, pull))
    solution = minimise_on_simplex(*padded, torch.arange(n + 3) < n).numpy()
    w = solution[:n]
    assert (w.min() >= 0, w.sum(), solution[n:].any()) == (True, pytest.approx(1), False)
    assert w @ matrix @ w - 2 * pull @ w <= quadratic_program(matrix, pull)[1] + 1e-6


def test_unit_keys_change_the_logits():
    model = tiny.model("bert")
    maps = []
    attention = model.encoder.layer[0].attention.self
    hidden = model.embeddings(torch.arange(5, 9)[None])[0]
    queries, keys = attention.query(hidden)[:, :8], attention.key(hidden)[:, :8]
    with cg.vary_attention(model, "mom", share=1, unit_keys=True), cg.capture(model, maps.append):
        model(torch.arange(5, 9)[None])
    expected = queries @ (keys / keys.norm(dim=1, keepdim=True)).T / math.sqrt(8)
    assert_close(maps[0].probabilities[0, 0], expected.softmax(-1))


@pytest.mark.parametrize("capture_first", [True, False])
def test_curvature_is_taken_on_the_variants_map(capture_first):
    model = tiny.model("vit")
    batch = tiny.batch("vit")
    plain = []
    varied = []
    with cg.capture(model, plain.append):
        model(**batch)
    varying = cg.vary_attention(model, "temperature", tau=0.5, layers=1)
    capturing = cg.capture(model, varied.append)
    outer, inner = (capturing, varying) if capture_first else (varying, capturing)
    with outer, inner:
        model(**batch)
    squared = plain[1].probabilities ** 2
    assert [attention.layer for attention in varied] == [0, 1]
    assert_close(varied[0].probabilities, plain[0].probabilities)
    assert_close(varied[1].probabilities, squared / squared.sum(-1, keepdim=True))


def test_dropout_is_the_models_own():
    model, batch = tiny.model("bert", attention="eager").train(), tiny.batch("bert")
    torch.manual_seed(0)
    plain = run(model, batch)
    torch.manual_seed(0)
    with cg.vary_attention(model, "twicing", strength=0):
        assert_close(run(model, batch), plain)


@pytest.mark.parametrize("name", [name for name in ACTIVE if name != "neutreno"])
def test_a_regularizer_and_checkpointing_combine_with_it(name):
    gradients = []
    for checkpointing in (False, True):
        model = tiny.model("bert").train()
        if checkpointing:
            model.gradient_checkpointing_enable()
        with active(model, name), cg.Regularizer(model, "variance") as regularizer:
            model(**tiny.batch("bert"))
            regularizer.loss().backward()
        gradients.append(model.encoder.layer[0].attention.self.query.weight.grad)
    assert gradients[0].any()
    assert_close(*gradients)


@pytest.mark.parametrize("name", ACTIVE)
@torch.no_grad()
def test_half_precision_stays_finite(name):
    model, batch = tiny.model("bert"), tiny.batch("bert")
    with active(model, name), torch.autocast("cpu", torch.bfloat16):
        assert run(model, batch).isfinite().all()
    with active(model.half(), name):
        assert run(model, batch).isfinite().all()


def test_generation_runs_without_the_cache_and_the_model_is_handed_back():
    model = tiny.model("llama", transformers.AutoModelForCausalLM, attention="sdpa")
    ids = torch.tensor([[5, 6, 7]])
    before = (
        set(vars(model)),
        list(model.state_dict()),
        model.config.to_dict(),
        model.generation_config.to_dict(),
    )
    with active(model, "featscale"):
        longer = model.generate(ids, max_new_tokens=3, min_new_tokens=3, do_sample=False)
        assert model(longer[:, :-1]).logits[0, 2:].argmax(-1).tolist() == longer[0, 3:].tolist()
        with pytest.raises(cg.CurvgraphError, match="use_cache=False"):
            model.generate(ids, max_new_tokens=3, min_new_tokens=3, use_cache=True)
    assert before == (
        set(vars(model)),
        list(model.state_dict()),
        model.config.to_dict(),
        model.generation_config.to_dict(),
    )
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())


@pytest.mark.parametrize(
    ("family", "name", "options", "message"),
    [
        ("gpt2", "spkde", {}, "spkde .* causal model"),
        ("clip", "spkde", {}, "spkde .* causal model"),
        ("swin", "neutreno", {}, "neutreno needs the same tokens"),
        ("gpt_oss", "twicing", {}, "twicing is not defined for gpt_oss"),
        ("deberta-v2", "mom", {"unit_keys": True}, "mom cannot change the keys"),
        ("bert", "twicing", {"layers": 2}, "no layer 2"),
        ("bert", "twice", {}, "choose from twicing"),
        ("bert", "twicing", {"lambda": 1}, "choose from strength"),
        ("bert", "temperature", {"tau": 0}, "from 0.001 to 1000"),
        ("bert", "mom", {"subsets": 2.5}, "whole number"),
        ("bert", "rkde-hampel", {"b": 0.9}, "a ≤ b < c"),
    ],
)
def test_what_cannot_be_right_is_refused(family, name, options, message):
    model = tiny.model(family)
    with pytest.raises(cg.CurvgraphError, match=message), cg.vary_attention(model, name, **options):
        model(**tiny.batch(family))
    assert not torch._C._len_torch_function_stack()


def test_a_module_that_alters_its_map_is_refused_not_skipped():
    class GatedAttention(torch.nn.Module):
        def forward(self, hidden, *_, **__):
            x = hidden[:, None]
            return (((x @ x.mT).softmax(-1) + 1) @ x)[:, 0], None

    model = tiny.model("bert")
    model.encoder.layer[1].attention.self = GatedAttention()
    with (
        pytest.raises(cg.CurvgraphError, match="GatedAttention"),
        cg.vary_attention(model, "twicing"),
    ):
        model(**tiny.batch("bert"))


def test_neutreno_refuses_checkpointing():
    model = tiny.model("bert").train()
    model.gradient_checkpointing_enable()
    with (
        pytest.raises(cg.CurvgraphError, match="checkpointing"),
        cg.vary_attention(model, "neutreno"),
    ):
        model(**tiny.batch("bert"))
