"""Profiles of a fine-tuning run's held-out inputs, and their feedback to the regularizer."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import pandas as pd
from transformers import TrainerCallback

from curvgraph.columns import HEAD
from curvgraph.finetuning.preparation import Prepared
from curvgraph.geometry.spec import EdgeChoice
from curvgraph.models.text_encoder import TextEncoder
from curvgraph.profiling.result import Report
from curvgraph.profiling.run import profile
from curvgraph.regularizing.sinks import head_name
from curvgraph.regularizing.targets import TargetScope
from curvgraph.regularizing.trainer import CurvatureTrainer
from curvgraph.runs.folder import RunFolder

# The held-out inputs are profiled after these shares of the run.
_PROFILED_AT_SHARES = (0.2, 0.4, 0.6, 0.75, 0.9)
_FIRST_STEP_PROFILED = 10


def profile_held_out(prepared: Prepared, edges: EdgeChoice, model: Any, **changes: Any) -> Report:
    """Profile a sample of the held-out inputs. `changes` override the profile's options."""
    options = prepared.options
    profile_options: dict[str, Any] = options.reading | {
        "threads": options.threads,
        "progress": options.progress,
        "examples": options.examples,
    }
    encoder = prepared.held_out.examples.loader.encoder
    if isinstance(encoder, TextEncoder) and encoder.for_language_loss and not options.generate:
        # Training takes a text of any length in pieces, so its profile must not refuse it.
        profile_options["max_length"] = (
            encoder.limit if encoder.refuses_long_inputs else options.max_length
        )
    return profile(
        model,
        prepared.held_out.examples.sample(options.profile_inputs, options.seed),
        processor=prepared.processor,
        label_column="none",
        spec=options.spec,
        edges=edges,
        **profile_options | changes,
    )


def load_profile_before(run: RunFolder) -> Report:
    """Load the profile of the held-out inputs that the run saved before its first step."""
    return Report.load(run.work / "before")


class _Summary(NamedTuple):
    """The figures of a profile that rank 0, which takes it, sends to the other processes."""

    curvature: float
    curvature_by_scope: dict[TargetScope, float]
    sink_growth_by_head: dict[str, float]


class HeldOutFeedback(TrainerCallback):
    """Tells the regularizer the held-out curvature and sink masses a few times during training.

    The target refers to held-out inputs. Training passes differ from them, because they have
    dropout and because the model has learned from their inputs.
    """

    def __init__(self, trainer: CurvatureTrainer, run: RunFolder, measure: Callable[..., Report]):
        assert trainer._objective is not None
        self.trainer = trainer
        self.objective = trainer._objective
        self.run = run
        self.measure = measure

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not state.global_step:
            self._observe(lambda: self._before)

    def on_step_end(self, args: Any, state: Any, control: Any, model: Any, **_: Any) -> None:  # type: ignore[override]
        profiled_steps = [int(share * state.max_steps) for share in _PROFILED_AT_SHARES]
        if state.global_step in profiled_steps and state.global_step >= _FIRST_STEP_PROFILED:
            layers_and_heads = vars(self.objective.targets.selection)
            mean = self._observe(
                lambda: self.measure(model, examples=0, progress=False, **layers_and_heads)
            )
            state.log_history.append({"step": state.global_step, "eval_curvature": mean})

    @cached_property
    def _before(self) -> Report:
        return load_profile_before(self.run)

    def _observe(self, get_report: Callable[[], Report]) -> float:
        """Give a profile to the regularizer, and return the mean curvature of all its heads."""
        summary = self.run.processes.on_first(lambda: self._summarise(get_report()))
        self.objective.steering.observe_held_out(summary.curvature_by_scope)
        self.objective.meter.sink_limit.observe_held_out(summary.sink_growth_by_head)
        self.trainer._store_regularizer_state()
        return summary.curvature

    def _summarise(self, report: Report) -> _Summary:
        targets = self.objective.targets
        growths = (_sink_masses(report) - _sink_masses(self._before)).dropna()
        return _Summary(
            curvature=TargetScope().mean_in(report, targets.selection),
            curvature_by_scope=targets.means_in(report),
            sink_growth_by_head={head_name(*head): growth for head, growth in growths.items()},
        )


def _sink_masses(report: Report) -> pd.Series:
    return report.heads.set_index(HEAD).sink_mass
