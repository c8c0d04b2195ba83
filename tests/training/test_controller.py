import pytest
from hypothesis import given
from hypothesis import strategies as st

from curvgraph.training.controller import MAX_WEIGHT, Controller


def test_a_model_that_is_slow_to_respond_does_not_wind_the_weight_up():
    controller = Controller(0.2)
    for _ in range(200):
        controller.observe(0.99)
    assert 0 < controller.integral < 2


@pytest.mark.parametrize("sign", [1, -1])
def test_the_weight_is_let_go_once_curvature_is_past_the_target(sign):
    controller = Controller(0.5, integral=2.0 * sign)
    for _ in range(70):
        controller.observe(0.5 - 0.1 * sign)
    assert controller.weight * sign < 0


def test_noise_around_the_target_leaves_the_weight_alone():
    controller = Controller(0.5, integral=2.0)
    for step in range(200):
        controller.observe(0.5 + 0.1 * (-1) ** step)
    assert controller.integral == pytest.approx(2, abs=0.05)


@given(st.lists(st.floats(-1e9, 1), max_size=50), st.floats(-MAX_WEIGHT, MAX_WEIGHT))
def test_the_weight_is_bounded(curvatures, integral):
    controller = Controller(0.5, integral=integral)
    for curvature in curvatures:
        controller.observe(curvature)
        assert abs(controller.weight) <= MAX_WEIGHT
