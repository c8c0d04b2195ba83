import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_array_equal

import curvgraph as cg
from curvgraph.reporting.drawings import Drawing


def repacked(**fields):
    return Drawing.unpacked(Drawing(**fields).packed())


def vectors(elements, dtype=float):
    return arrays(dtype, st.integers(0, 300), elements=elements)


@given(vectors(st.integers(0, 2**20), int))
def test_tokens_come_back_exactly(numbers):
    assert_array_equal(repacked(source=numbers).source, numbers)


@given(vectors(st.floats(-1e9, 1) | st.just(np.nan)))
def test_curvature_keeps_three_decimals(curvature):
    assert_allclose(repacked(curvature=curvature).curvature, curvature, rtol=0, atol=5.01e-4)


@given(vectors(st.floats(1e-30, 1e12) | st.sampled_from([0, 1, 0.9996, 0.001])))
def test_weights_keep_three_digits(weights):
    restored = repacked(weight=weights).weight
    assert_allclose(restored, weights, rtol=5.01e-3)
    assert_allclose(restored, [float(f"{weight:.3g}") for weight in restored], rtol=1e-12)


@given(arrays(float, array_shapes(min_dims=3, max_dims=3, min_side=0), elements=st.floats(0, 1)))
def test_attention_is_kept_within_the_documented_error(attention):
    restored = repacked(attention=attention).attention
    assert restored.shape == attention.shape
    assert (abs(np.sqrt(restored) - np.sqrt(attention)) <= 1 / 64 + 1e-12).all()


@pytest.mark.parametrize("damage", [lambda text: text[:-12], lambda text: "not base64"])
def test_a_damaged_drawing_is_refused(damage):
    with pytest.raises(cg.CurvgraphError, match="is damaged"):
        Drawing.unpacked(damage(Drawing(source=np.arange(50)).packed()))
