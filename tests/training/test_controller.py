import json
from dataclasses import asdict
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from curvgraph.regularizing.controller import MAX_WEIGHT, Controller, TrainingProgress
from curvgraph.regularizing.steering import Steering
from curvgraph.regularizing.targets import TargetScope
from curvgraph.runs.upgrade import upgrade_regularizer_state


class Simulation(NamedTuple):
    curvatures: np.ndarray
    warned_at: int | None  # the step of the first warning
    warning: str | None


def simulate(target, response, steps=200, noise=0.02, gap=0.0, pull=0.01, rate=None):
    """Steer a simulated model, whose curvature the task pulls back to 0.6.

    The weight acts through momentum, and the learning rate rises and then falls.
    """
    generator = np.random.default_rng(0)
    steering = Steering({TargetScope(): target}, steps)
    if rate:
        steering.plan(steps, rate)
    curvatures = [0.6]
    push = 0.0
    warned_at = None
    for step in range(steps):
        now = curvatures[-1]
        pace = min(20 * step / steps, (steps - step) / (0.95 * steps))
        if step % (steps // 5) == 0:
            steering.observe_held_out({TargetScope(): now})
        push += 0.1 * (steering.weights[TargetScope()] - push)
        curvatures.append(now + pace * (pull * (0.6 - now) - response * push))
        measured = now - gap + noise * generator.standard_t(4)
        steering.advance({"curvature": measured}, step + 1, pace)
        if steering.warning and not warned_at:
            warned_at = step
    return Simulation(np.array(curvatures), warned_at, steering.warning)


@pytest.mark.parametrize("steps", [200, 1000])
@pytest.mark.parametrize("response", [0.3, 0.03, 0.003, 0.0005])
@pytest.mark.parametrize("target", [0.45, 0.75])
def test_the_same_gains_suit_a_model_of_any_response(target, response, steps):
    curvatures, warned_at, _ = simulate(target, response, steps)
    assert curvatures[-1] == pytest.approx(target, abs=0.02)
    assert not warned_at


@pytest.mark.parametrize(("response", "steps"), [(0.3, 30), (0.03, 30), (0.003, 40), (0.001, 60)])
@pytest.mark.parametrize("target", [0.45, 0.75])
def test_a_run_of_a_few_dozen_steps_reaches_its_target(target, response, steps):
    curvatures = simulate(target, response, steps, rate=1e-3).curvatures
    assert curvatures[-1] == pytest.approx(target, abs=0.02)


@pytest.mark.parametrize(
    ("step", "steps", "expected"),
    [(100, 200, 10), (198, 200, 2), (300, 200, 10), (100, None, 10), (20, 40, 3)],
)
def test_momentum_counts_only_up_to_the_horizon_and_the_end_of_the_run(step, steps, expected):
    assert TrainingProgress(step, steps).coasting_steps == pytest.approx(expected)


@pytest.mark.parametrize("response", [0.03, 0.003, 0.0005])
def test_a_weight_that_grew_for_a_slow_model_does_not_carry_it_far_past(response):
    assert simulate(0.45, response).curvatures.min() > 0.42


@pytest.mark.parametrize("response", [0.3, 0.6])
def test_a_small_model_at_a_high_learning_rate_does_not_overshoot(response):
    assert simulate(0.75, response, rate=1e-3).curvatures.max() < 0.77


def test_a_jump_that_only_held_out_inputs_show_leaves_the_response_as_it_was():
    controller = Controller(0.5)
    curvature = 0.6
    controller.observe_held_out(curvature)
    for step in range(80):
        controller.observe(curvature)
        controller.advance(TrainingProgress(step, 200))
        curvature += 0.01 * (0.6 - curvature) - 0.03 * controller.push
    response_before = controller.assumed_response
    controller.observe_held_out(curvature - 0.2)
    for step in range(80, 90):
        controller.observe(curvature)
        controller.advance(TrainingProgress(step, 200, pace=0))
    assert controller.curvature == pytest.approx(curvature - 0.2, abs=0.01)
    assert controller.assumed_response == pytest.approx(response_before, rel=0.1)


def test_the_weight_makes_up_for_a_falling_learning_rate_but_not_for_the_warm_up():
    def weight_at(step, pace):
        controller = Controller(0.5)
        controller.observe_held_out(0.54)
        controller.advance(TrainingProgress(step, 200, pace))
        return controller.weight

    assert weight_at(190, pace=0.05) == pytest.approx(6 * weight_at(190, pace=0.3))
    assert weight_at(1, pace=0.05) == pytest.approx(weight_at(1, pace=0.3))


def test_the_target_is_met_on_held_out_inputs_if_training_passes_differ():
    assert simulate(0.45, 0.01, gap=0.1).curvatures[-1] == pytest.approx(0.45, abs=0.015)


def test_a_shorter_run_gets_there_sooner():
    short, long = (simulate(0.45, 0.01, steps, noise=0.005).curvatures[70] for steps in (120, 400))
    assert short < 0.5 < long


@pytest.mark.parametrize("response", [0, 2e-5])
def test_a_target_out_of_reach_is_said_in_the_first_half(response, caplog):
    curvatures, warned_at, warning = simulate(0.3, response, noise=0.01)
    assert curvatures[-1] > 0.4
    assert warned_at < 100
    assert "learning rate" in warning
    assert caplog.messages == [f"Warning: {warning}"]


def test_one_extreme_edge_does_not_swing_the_weight():
    controller = Controller(0.5)
    for step, curvature in enumerate([0.49, 0.51] * 30 + [-500]):
        controller.observe(curvature)
        controller.advance(TrainingProgress(step))
    assert controller.curvature == pytest.approx(0.5, abs=0.01)


def test_the_first_releases_state_goes_on_with_its_weight():
    state = {"target": 0.5, "integral": 3.0, "error": 0.01, "shift": 0.02, "trend": 0.0}
    controller = Controller(**upgrade_regularizer_state({"controller": state})["controller"])
    assert controller.weight == pytest.approx(3.04)
    for step in range(500, 520):
        controller.observe(0.48)
        controller.advance(TrainingProgress(step))
        assert controller.weight == pytest.approx(3, rel=0.25)


@given(st.lists(st.tuples(st.floats(-1e9, 1), st.floats(0, 1)), max_size=60))
def test_the_weight_is_bounded_and_the_state_is_plain(steps):
    controller = Controller(0.5)
    for step, (curvature, pace) in enumerate(steps):
        controller.observe(curvature)
        controller.advance(TrainingProgress(step, 60, pace))
        assert abs(controller.weight) <= MAX_WEIGHT
    saved = json.loads(json.dumps(asdict(controller), allow_nan=False))
    assert Controller(**saved) == controller
