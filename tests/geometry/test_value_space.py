import numpy as np
import ot
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import curvgraph as cg
import tiny
from curvgraph.geometry.graph import build_graph
from curvgraph.geometry.solver import streamed, transport
from curvgraph.geometry.value_space import contraction

VALUES = cg.GraphSpec(length="values")


def slow_curvature(attention, values):
    """Return each edge's curvature according to POT, and the mean weighted by edge length."""
    rows = attention / attention.sum(1, keepdims=True)
    distances = cdist(values, values)
    is_edge = (rows + rows.T > 2e-9) & (distances > 1e-5 * distances.max())
    kappa = np.full(rows.shape, np.nan)
    distances /= distances.max() or 1  # POT's tolerances are absolute.
    for i, j in np.argwhere(np.triu(is_edge)):
        kappa[i, j] = kappa[j, i] = 1 - ot.emd2(rows[i], rows[j], distances) / distances[i, j]
    if not is_edge.any():
        return kappa, np.nan
    return kappa, np.average(kappa[is_edge], weights=distances[is_edge])


@st.composite
def heads(draw):
    """Draw a map, from diffuse to one-hot and perhaps causal, and values that may nearly repeat."""
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    n = draw(st.integers(1, 24))
    logits = rng.normal(size=(n, n)) * draw(st.sampled_from([0, 1, 5, 40]))
    logits[np.triu_indices(n, 1)] -= draw(st.sampled_from([0, np.inf]))
    rows = np.exp(logits - logits.max(1, keepdims=True))
    values = rng.normal(size=(n, draw(st.sampled_from([1, 3, 16]))))
    values = values[rng.integers(draw(st.integers(1, n)), size=n)]
    values += rng.normal(size=values.shape) * draw(st.sampled_from([0, 1e-15, 1e-8, 1e-4, 1]))
    return rows / rows.sum(1, keepdims=True), values


@given(heads())
def test_every_edge_agrees_with_pot(head):
    rows, values = head
    expected, _ = slow_curvature(rows, values)
    assert_allclose(cg.ollivier_ricci(rows, VALUES, values=values), expected, atol=1e-7, rtol=0)


@given(heads())
def test_curvature_bounds_how_far_apart_the_outputs_are(head):
    rows, values = head
    values = values - values[0]  # The outputs of nearly equal values would be mostly rounding.
    kappa = cg.ollivier_ricci(rows, VALUES, values=values)
    before = cdist(values, values)
    after = cdist(rows @ values, rows @ values)
    is_edge = ~np.isnan(kappa)
    assert (after <= (1 - kappa + 1e-9) * before)[is_edge].all()
    contracted = contraction(values, rows @ values, build_graph(rows, cg.GraphSpec()).is_edge)
    assert np.isnan(contracted) != is_edge.any()
    if is_edge.any():
        assert contracted == pytest.approx(1 - after[is_edge].sum() / before[is_edge].sum())
        assert np.average(kappa[is_edge], weights=before[is_edge]) <= contracted + 1e-9


@given(heads(), st.sampled_from([2, 192]))
def test_the_solver_without_a_table_of_distances_agrees_with_pot(head, heaviest):
    rows, values = head
    expected, _ = slow_curvature(rows, values)
    pairs = np.argwhere(~np.isnan(expected))[::7]
    distances = cdist(values, values)[*pairs.T]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streamed, "_HEAVIEST", heaviest)
        costs = streamed.solve_streamed(rows, values, pairs, distances, plans=False).cost
    assert_allclose(1 - costs / distances, expected[*pairs.T], atol=1e-7, rtol=0)


def test_that_solver_finds_edges_that_its_first_shortlist_lacks():
    rng = np.random.default_rng(0)
    rows, values = rng.dirichlet(np.ones(700), 2), rng.normal(size=(700, 8))
    [cost] = streamed.solve_streamed(rows, values, np.array([[0, 1]]), np.ones(1), False).cost
    assert cost == pytest.approx(ot.emd2(*rows, cdist(values, values)), abs=1e-9)


@pytest.mark.parametrize("scale", [1e-30, 1e30])
def test_the_unit_and_the_threads_do_not_matter(scale):
    rng = np.random.default_rng(0)
    rows = rng.dirichlet(np.full(70, 0.3), 70)
    values = rng.normal(size=(70, 5))
    plain = cg.ollivier_ricci(rows, VALUES, values=values, threads=1)
    assert_allclose(cg.ollivier_ricci(rows, VALUES, values=values * scale), plain, atol=1e-9)
    assert_array_equal(cg.ollivier_ricci(rows, VALUES, values=values, threads=3), plain)


def test_a_solve_that_runs_out_of_pivots_is_redone(monkeypatch):
    monkeypatch.setattr(transport, "PIVOTS_PER_NODE", 0)
    rng = np.random.default_rng(0)
    rows = rng.dirichlet(np.ones(12), 12)
    values = rng.normal(size=(12, 3))
    expected, _ = slow_curvature(rows, values)
    assert_allclose(cg.ollivier_ricci(rows, VALUES, values=values), expected)


@pytest.mark.parametrize("options", [{}, {"laziness": 0.3, "measure": "symmetric", "top_k": 2}])
@pytest.mark.parametrize("is_causal", [False, True])
def test_gradients_match_finite_differences(options, is_causal):
    generator = torch.Generator().manual_seed(0)
    logits, values = (
        torch.randn(shape, generator=generator).double() for shape in [(2, 5, 5), (5, 3)]
    )
    mask = torch.ones(5, 5).tril(0 if is_causal else 5)
    spec = cg.GraphSpec(length="values", **options)
    assert torch.autograd.gradcheck(
        lambda trial_logits, trial_values: cg.ollivier_ricci(
            trial_logits.exp() * mask, spec, values=trial_values, threads=1
        ).nan_to_num(),
        (logits.requires_grad_(), values.requires_grad_()),
        atol=1e-6,
    )


@pytest.mark.parametrize(
    ("spec", "values", "message"),
    [
        (VALUES, None, "needs the values"),
        (cg.GraphSpec(), np.eye(3), "no effect here"),
        (VALUES, np.ones((2, 4)), r"do not fit .* \(2, 4\)"),
        (VALUES, np.full((3, 2), np.nan), "not all finite"),
    ],
)
def test_values_that_do_not_fit(spec, values, message):
    for function in (cg.ollivier_ricci, cg.attention_graph):
        with pytest.raises(cg.CurvgraphError, match=message):
            function(np.ones((3, 3)), spec, values=values)


def captured(model, batch):
    maps = []
    with torch.no_grad(), cg.capture(model, maps.append, values=True):
        model(**batch)
    return maps


def test_a_profile_weighs_each_edge_by_its_length(tmp_path):
    model = tiny.model("llama")
    options = {"spec": VALUES, "edges": "all", "save_edges": True}
    report = cg.profile(model, **tiny.data("llama"), **options, out=tmp_path, figures="none")
    [_, attention] = captured(model, tiny.batch("llama", tiny.TEXTS[:1]))
    rows = attention.probabilities[0, 1].double().numpy()
    values = attention.values[0, 1].double().numpy()
    kappa, mean = slow_curvature(rows, values)
    sample = report.samples.query("input == 0 and layer == 1 and head == 1").iloc[0]
    lengths = cdist(values, values)
    assert sample["mean"] == pytest.approx(mean, abs=1e-5)
    assert sample.frac_negative == pytest.approx(
        lengths[kappa < 0].sum() / lengths[kappa < 2].sum(), abs=1e-5
    )
    assert_allclose(report.heads["mean"], report.samples.groupby(["layer", "head"])["mean"].mean())
    assert (report.samples["mean"] <= report.samples.contraction).all()
    assert report.graph(1, 1)[0][3]["length"] == pytest.approx(lengths[0, 3], rel=1e-4)
    plain = cg.profile(model, **tiny.data("llama"), edges=1)
    assert_allclose(plain.samples.contraction, report.samples.contraction)
    with pytest.raises(cg.CurvgraphError, match="length inverse against values"):
        cg.compare(plain, report)


def test_a_segment_in_value_space():
    model = tiny.language_model()
    chat = tiny.chat("a dog ran", "the cat sat")
    tokenizer = tiny.chat_tokenizer()
    options = {"spec": VALUES, "edges": "all"}
    sample = cg.profile(
        model, [chat], processor=tokenizer, segment="answer:user", **options
    ).samples.iloc[-1]
    attention = captured(model, tokenizer.apply_chat_template(chat, return_tensors="pt"))[-1]
    rows = attention.probabilities[0, -1].double().numpy()
    values = attention.values[0, -1].double().numpy()
    # The answer is tokens 7 to 9, and the query before it chose its first token.
    before, after = (cdist(points[6:10], points[2:5]) for points in (values, rows @ values))
    kappa, _ = slow_curvature(rows, values)
    expected = np.average(kappa[6:10, 2:5], weights=before)
    assert (sample["mean"], sample.contraction) == pytest.approx(
        (expected, 1 - after.sum() / before.sum()), abs=1e-5
    )


def test_a_regularizer_measures_the_profiles_mean_and_reaches_the_values():
    model = tiny.model("bert").double()
    batch = tiny.batch("bert")
    options = {"spec": VALUES, "edges": "all", "layers": 1}
    weight = model.encoder.layer[1].attention.self.value.weight
    with cg.Regularizer(model, "curvature", strength=1, head_share=1, **options) as regularizer:
        model(**batch)
        loss = regularizer.loss()
        loss.backward()
        weight.data += 1e-6 * weight.grad
        model(**batch)
        rise = regularizer.loss() - loss
    assert rise.item() == pytest.approx(1e-6 * weight.grad.square().sum().item(), rel=1e-3)
    assert rise.item() > 0
    mean = cg.profile(model, **tiny.data("bert"), **options).layers["mean"].item()
    assert loss.item() == pytest.approx(mean, abs=1e-5)


def test_a_target_in_value_space(bert_folder, tmp_path):
    options = {"max_steps": 60, "learning_rate": 5e-3, "figures": "none", "out": tmp_path}
    tuned = cg.finetune(bert_folder, tiny.TEXTS * 2, length="values", target=0.9, **options)
    results = tuned.run["results"]
    assert tuned.after.run["spec"]["length"] == "values"
    assert abs(results["curvature_after"] - 0.9) < abs(results["curvature_before"] - 0.9) / 2
