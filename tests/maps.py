"""Attention maps for tests."""

import numpy as np
from hypothesis import strategies as st
from scipy.special import softmax

from curvgraph import GraphSpec
from curvgraph.geometry.forman import FormanSums
from curvgraph.geometry.graph import TokenGraph
from curvgraph.geometry.spec import DEFAULT_SPEC


def random_map(n, seed=0, sharpness=2.0, batch=()):
    return softmax(np.random.default_rng(seed).normal(size=(*batch, n, n)) * sharpness, axis=-1)


@st.composite
def plain_maps(draw, causal=True):
    n = draw(st.integers(2, 14))
    attention = random_map(n, draw(st.integers(0, 10**6)), draw(st.sampled_from([0.1, 1, 2.5])))
    return np.tril(attention) if causal and draw(st.booleans()) else attention


@st.composite
def hard_maps(draw):
    """Draw maps with ties, underflow, nearly one-hot rows, loose clusters or half precision."""
    n = draw(st.integers(2, 10))
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    groups = rng.integers(0, 3, n)
    positions = np.arange(n)
    patterns = [
        rng.normal(size=(n, n)),
        rng.integers(0, 3, (n, n)),
        groups[:, None] == groups,
        -abs(positions[:, None] - positions),
        np.eye(n)[rng.integers(0, n, n)],
    ]
    logits = draw(st.sampled_from(patterns)) * draw(st.sampled_from([1, 5, 15, 19, 20, 60, 900]))
    logits = logits + rng.normal(size=(n, n)) * draw(st.sampled_from([0, 1e-9, 1e-3, 1]))
    if draw(st.booleans()):
        logits = np.where(np.tri(n), logits, -np.inf)
    return softmax(logits, axis=1).astype(draw(st.sampled_from(["f2", "f4", "f8"])))


specs = st.builds(
    GraphSpec,
    length=st.sampled_from(["inverse", "log", "hop"]),
    measure=st.sampled_from(["rows", "symmetric"]),
    laziness=st.sampled_from([0.0, 0.3]),
    min_weight=st.sampled_from([1e-9, 1e-9, 1e-12, 0.03]),
    top_k=st.sampled_from([None, None, 1, 3]),
)


def mean_forman(attention, ends):
    sums = FormanSums(ends)
    sums.add(TokenGraph(attention, DEFAULT_SPEC).tile)
    return sums.mean()
