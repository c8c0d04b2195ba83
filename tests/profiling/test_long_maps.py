"""A long map is read tile by tile, and gives what the whole map gives."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from torch.utils._python_dispatch import TorchDispatchMode

import curvgraph as cg
import tiny
from curvgraph.geometry import tiled_graph
from curvgraph.geometry.curvature import solve_edges
from curvgraph.geometry.graph import TokenGraph
from curvgraph.geometry.sampling import EdgeReservoir, MaskedEdges
from curvgraph.profiling import head_measurer, layer_measurer, long_maps, node_maps
from curvgraph.profiling.cpu_logits import CpuLogits
from curvgraph.profiling.cpu_softmax import exponentiate_rows
from curvgraph.regularizing import variances
from curvgraph.reporting.drawings import Drawing
from oracle import pot_curvature

WORDS = np.random.default_rng(0).choice(tiny.WORDS.split()[:14], 150)
TEXTS = [" ".join(WORDS), " ".join(WORDS[:77]), "a cat"]


def model_of(family):
    positions = {} if family == "t5" else {"max_position_embeddings": 40_000}
    if family == "mistral":
        return tiny.model(family, **tiny.CONFIGS["gemma2"] | positions | {"sliding_window": 40})
    return tiny.model(family, **positions)


def in_tiles_and_whole(monkeypatch, model, data=TEXTS, **options):
    options = {"processor": tiny.chat_tokenizer(), "save_edges": True} | options
    whole = cg.profile(model, data, **options)
    monkeypatch.setattr(long_maps, "LONG_MAP_TOKENS", 16)
    sizes, build_graph = [], head_measurer.build_graph
    monkeypatch.setattr(
        head_measurer, "build_graph", lambda *args: sizes.append(len(args[0])) or build_graph(*args)
    )
    in_tiles = cg.profile(model, data, **options)
    assert max(sizes, default=0) <= 16
    return in_tiles, whole


def assert_same_profile(actual, expected):
    assert_frame_equal(actual.edges, expected.edges, atol=1e-6)
    assert_frame_equal(actual.samples, expected.samples, atol=1e-6)
    views, expected_views = (report._examples[0]["heads"] for report in (actual, expected))
    for view, expected_view in zip(views, expected_views, strict=True):
        assert view["curvature"] == pytest.approx(expected_view["curvature"], abs=1.1e-3)
        drawing, expected_drawing = (
            Drawing.unpacked(each["drawing"]) for each in (view, expected_view)
        )
        assert_array_equal(drawing.nodes, expected_drawing.nodes)
        assert_allclose(drawing.attention, expected_drawing.attention, atol=1e-2)


@pytest.mark.parametrize("family", ["bert", "llama", "mistral", "modernbert", "t5"])
def test_tiles_give_the_profile_of_the_whole_map(family, monkeypatch):
    model = model_of(family)
    if family == "t5" and model.config._attn_implementation == "eager":
        pytest.skip("T5 has no fused kernel in this release of transformers.")
    assert_same_profile(*in_tiles_and_whole(monkeypatch, model))


@pytest.mark.quick_cases("llama")
@pytest.mark.parametrize("family", ["bert", "llama"])
@pytest.mark.parametrize(
    "spec",
    [
        {"length": "log", "laziness": 0.3},
        {"length": "hop", "min_weight": 5e-3},
        {"measure": "symmetric", "top_k": 5},
        {"drop_special": True},
        {"length": "values"},
        {"length": "values", "laziness": 0.3, "measure": "symmetric", "top_k": 5},
    ],
    ids=lambda spec: "-".join(spec),
)
def test_tiles_serve_every_kind_of_graph(family, spec, monkeypatch):
    options = {"spec": cg.GraphSpec(**spec), "edges": 300, "layers": 1}
    assert_same_profile(*in_tiles_and_whole(monkeypatch, model_of(family), TEXTS[:1], **options))


@pytest.mark.parametrize("length", ["inverse", "values"])
def test_tiles_serve_a_segment_without_the_special_tokens(length, monkeypatch):
    chats = [tiny.chat(TEXTS[0], TEXTS[1])]
    options = {"segment": "answer:user", "spec": cg.GraphSpec(length=length, drop_special=True)}
    assert_same_profile(*in_tiles_and_whole(monkeypatch, model_of("llama"), chats, **options))


@pytest.mark.parametrize("family", ["bert", "llama"])
def test_curvature_is_that_of_the_oracle_on_the_rebuilt_map(family, monkeypatch):
    model, tokenizer, maps = model_of(family), tiny.tokenizer(), []
    with cg.capture(model, maps.append), torch.no_grad():
        model(**tokenizer(TEXTS[1], return_tensors="pt"))
    rebuilt_maps, first_pass = [], layer_measurer.first_pass
    monkeypatch.setattr(
        layer_measurer,
        "first_pass",
        lambda *args: rebuilt_maps.append(first_pass(*args)) or rebuilt_maps[0],
    )
    monkeypatch.setattr(long_maps, "LONG_MAP_TOKENS", 16)
    options = {"layers": 1, "heads": 1, "save_edges": True, "edges": 200}
    edges = cg.profile(model, TEXTS[1:2], processor=tokenizer, **options).edges
    [tiles], n = rebuilt_maps, maps[1].shape[-1]
    attention = tiles.rows(np.arange(n), n) / tiles.totals[:, None]
    assert_allclose(attention, maps[1].probabilities[0, 1], rtol=2e-5, atol=1e-12)
    expected = pot_curvature(attention)
    assert_allclose(edges.curvature, expected[edges.source, edges.target], atol=1e-7, rtol=0)


@pytest.mark.parametrize("longest_whole_map", [16, 1024])
@pytest.mark.parametrize("family", ["llama", "modernbert"])
def test_the_cpus_kernels_give_what_torch_gives(family, longest_whole_map, monkeypatch):
    monkeypatch.setattr(long_maps, "LONG_MAP_TOKENS", longest_whole_map)
    chats = [tiny.chat(TEXTS[0], TEXTS[1]), tiny.chat("a cat", "a dog")]
    options = {"processor": tiny.chat_tokenizer(), "save_edges": True, "edges": 50}
    model = model_of(family)
    compiled = cg.profile(model, chats, **options)
    for module in (long_maps, node_maps):
        monkeypatch.setattr(module, "suits_cpu_kernels", lambda *_: False)
    monkeypatch.setattr(node_maps, "sum_softmax", None)
    assert_same_profile(compiled, cg.profile(model, chats, **options))


@given(st.integers(1, 150), st.integers(1, 20), st.data())
def test_a_logit_is_the_same_in_any_tile(n, size, data):
    queries, keys = np.random.default_rng(n).normal(size=(2, n, size)).astype("f4")
    logits = CpuLogits(queries, keys)
    whole = logits.compute(np.arange(n), slice(0, n))
    assert_allclose(whole, queries.astype(float) @ keys.T, atol=1e-5)
    tokens = st.integers(0, n - 1)
    rows, columns = (np.array(data.draw(st.lists(tokens)), int) for _ in range(2))
    span = slice(*sorted([data.draw(tokens), data.draw(tokens) + 1]))
    assert_array_equal(logits.compute(rows, columns), whole[rows][:, columns])
    assert_array_equal(logits.compute(rows, span), whole[rows, span])


def test_the_compiled_exponential_is_right_to_the_last_bits():
    logs = np.r_[np.linspace(-86, 0, 100_001), -100, -1e30, -np.inf].astype("f4")
    weights = logs[None].copy()
    exponentiate_rows(weights, np.zeros(1, "f4"), np.array([len(logs)]))
    assert_allclose(weights[0], np.exp(logs.astype(float)), rtol=2e-7, atol=1e-40)


def test_tiles_batches_and_threads_do_not_matter(monkeypatch):
    monkeypatch.setattr(long_maps, "LONG_MAP_TOKENS", 16)
    options = {"data": TEXTS, "processor": tiny.tokenizer(), "save_edges": True, "edges": 50}
    model = model_of("llama").double()
    first = cg.profile(model, batch_size=1, threads=1, **options)
    monkeypatch.setattr(tiled_graph, "TOKENS_IN_A_TILE", 24)
    second = cg.profile(model, threads=3, **options)
    assert_frame_equal(first.edges, second.edges, atol=1e-7)


class ArrayMap:
    def __init__(self, attention):
        self.attention = attention
        self.totals = attention.sum(1, dtype=float)
        self.received = (attention / self.totals[:, None]).sum(0)
        self.looks_ahead = np.triu(attention, 1).any()

    def rows(self, nodes, stop):
        return np.ascontiguousarray(self.attention[nodes, :stop])

    def columns(self, nodes, stop):
        return np.ascontiguousarray(self.attention[:stop, nodes])

    def entries(self, queries, keys):
        return self.attention[queries, keys]


@given(st.integers(2, 150), st.floats(0, 12), st.booleans(), st.integers(0, 99))
def test_a_tiled_graph_draws_and_solves_as_a_whole_one_does(n, sharpness, is_causal, seed):
    attention = np.exp(sharpness * np.random.default_rng(seed).normal(size=(n, n)), dtype="f4")
    attention = np.tril(attention) if is_causal else attention
    spec, reservoir = cg.GraphSpec(), EdgeReservoir(20, (seed,))
    whole = TokenGraph(attention, spec)
    tiled = tiled_graph.TiledGraph(ArrayMap(attention), spec, lambda _, mask: reservoir.add(mask))
    candidates = MaskedEdges(whole.is_edge, (seed,))
    assert reservoir.total == candidates.total
    pairs, _ = candidates.draw(min(12, candidates.total))
    assert_array_equal(reservoir.draw(len(pairs))[0], pairs)
    for actual, expected in zip(solve_edges(tiled, pairs), solve_edges(whole, pairs), strict=True):
        assert_allclose(actual, expected, atol=1e-9)


class LargestTensor(TorchDispatchMode):
    size = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if isinstance(result, torch.Tensor):
            self.size = max(self.size, result.untyped_storage().nbytes() // result.element_size())
        return result


def test_the_variance_of_a_long_input_holds_no_whole_map_and_has_its_gradient(monkeypatch):
    monkeypatch.setattr(variances, "_ENTRIES_AT_ONCE", 1)
    ids = torch.randint(5, 20, (1, 500), generator=torch.Generator().manual_seed(0))
    gradients, sizes = [], []
    for kernel in ("sdpa", "eager"):
        model = tiny.model("llama", attention=kernel, max_position_embeddings=500).double()
        with (
            cg.Regularizer(model, "variance") as regularizer,
            LargestTensor() as watch,
        ):
            model(ids)
            regularizer.loss().backward()
        gradients.append(model.layers[0].self_attn.q_proj.weight.grad)
        sizes.append(watch.size)
    assert sizes[0] < 500**2 / 3 < sizes[1]
    torch.testing.assert_close(*gradients, atol=1e-7, rtol=1e-4)


@pytest.mark.parametrize(
    ("options", "tokens", "limit"),
    [
        ({}, 32_769, "32,768"),
        ({"edges": "geodesic"}, 8193, "8,192"),
        ({"spec": cg.GraphSpec(length="values")}, 32_769, "32,768"),
        ({"attention": "twicing"}, 8193, "8,192"),
    ],
)
def test_an_input_past_its_limit_is_refused_before_the_model_runs(options, tokens, limit):
    model = model_of("llama")
    model.register_forward_pre_hook(lambda *_: pytest.fail("ran"))
    with pytest.raises(cg.CurvgraphError, match=f"{limit}.*--max-length"):
        cg.profile(model, ["cat " * (tokens - 2)], processor=tiny.tokenizer(), **options)
    with pytest.raises(cg.CurvgraphError, match=f"{limit}.*--max-length"):
        cg.profile(model, {"input_ids": torch.full((1, tokens), 5)}, **options)


def test_a_head_with_too_many_edges_to_keep_is_refused_with_a_remedy_that_works(monkeypatch):
    monkeypatch.setattr(long_maps, "LONG_MAP_TOKENS", 16)
    monkeypatch.setattr(tiled_graph, "MAX_KEPT_EDGES", 10_000)
    model = tiny.model("bert", max_position_embeddings=200, initializer_range=0.02)
    options = {"data": TEXTS[:1], "processor": tiny.tokenizer()}
    with pytest.raises(cg.CurvgraphError, match=r"attends so evenly.* --top-k 64"):
        cg.profile(model, **options)
    assert cg.profile(model, spec=cg.GraphSpec(top_k=64), **options).heads["mean"].notna().all()
