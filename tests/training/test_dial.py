"""A curvature penalty is met neither by a sink nor by a few extreme edges."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import curvgraph as cg
import tiny
from curvgraph.geometry.batches import Maps
from curvgraph.geometry.gradients import attach_gradient

EVERYTHING = {"edges": "all", "head_share": 1, "threads": 1}


def logit_gradient(logits, is_node, held_groups):
    """Return the gradient of one map's summed curvature by its logits."""
    logits = logits.clone().requires_grad_()
    attention = logits.softmax(-1)[None]
    maps = Maps(attention.detach().numpy(), is_node[None], None, cg.GraphSpec(), 1)
    edges, curvature = maps.curvatures([(0,)], "all")
    groups = None if held_groups is None else held_groups[None]
    attach_gradient(attention, None, maps, edges, curvature, groups).sum().backward()
    return logits.grad


@given(st.integers(0, 10**6), st.integers(4, 9), st.booleans(), st.booleans())
def test_the_held_gradient_differs_only_by_the_part_that_moves_the_sink(seed, n, causal, padded):
    generator = np.random.default_rng(seed)
    logits = torch.tensor(generator.normal(0, 2, (n, n)))
    if causal:
        logits = logits.masked_fill(~torch.ones(n, n).tril().bool(), -torch.inf)
    is_node = np.arange(n) < n - padded
    groups = np.arange(n) >= 2
    free, held = (logit_gradient(logits, is_node, given) for given in (None, groups))
    for group in (False, True):
        rows = torch.tensor(is_node & (groups == group))
        leaf = logits.clone().requires_grad_()
        received = leaf[rows][:, is_node].softmax(-1).sum(0)
        received.max().backward()
        assert held[rows, received.argmax()].sum() == pytest.approx(0, abs=1e-9)
        by_sink_mass, removed = leaf.grad[rows], (free - held)[rows]
        multiple = (removed * by_sink_mass).sum() / by_sink_mass.square().sum()
        assert_close(removed, multiple * by_sink_mass)


def trained_heads(model, steps=40, **penalty):
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    with cg.Regularizer(
        model, "curvature", steps=steps or None, **penalty, **EVERYTHING
    ) as regularizer:
        for _ in range(steps):
            model(**tiny.batch("bert"))
            regularizer.loss().backward()
            optimizer.step()
            optimizer.zero_grad()
    return cg.profile(model, tiny.TEXTS, processor=tiny.tokenizer(), edges="all").heads


def test_raising_curvature_builds_sinks_only_if_it_is_free_to():
    start = trained_heads(tiny.model("bert"), steps=0)
    target = start["mean"].mean() + 0.25
    held, free = (
        trained_heads(tiny.model("bert"), steps=80, target=target, **choice)
        for choice in ({}, {"allow_shortcuts": True})
    )
    assert (held["mean"].mean(), free["mean"].mean()) == pytest.approx((target, target), abs=0.02)
    assert held.sink_mass.mean() < start.sink_mass.mean() + 0.05 < free.sink_mass.mean()


def test_lowering_curvature_makes_no_extreme_edges():
    with_floor = trained_heads(tiny.model("bert"), direction="lower")
    without_floor = trained_heads(tiny.model("bert"), direction="lower", allow_shortcuts=True)
    assert with_floor["mean"].mean() < 0.15
    assert with_floor["std"].mean() < without_floor["std"].mean() / 2


def test_a_target_below_zero_can_still_be_reached():
    heads = trained_heads(tiny.model("bert"), steps=150, target=-0.1)
    assert heads["mean"].mean() == pytest.approx(-0.1, abs=0.04)
