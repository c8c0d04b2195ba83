"""Profiles of a fine-tuning run's held-out inputs, and their feedback to the controller."""

from collections.abc import Callable
from typing import Any

from transformers import TrainerCallback

from curvgraph.finetuning.preparation import Prepared
from curvgraph.geometry.spec import EdgeChoice
from curvgraph.models.text_encoder import TextEncoder
from curvgraph.profiling.result import Report
from curvgraph.profiling.run import profile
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


class HeldOutFeedback(TrainerCallback):
    """Tells the controller the held-out curvature a few times, since the target refers to it.

    The curvature of training passes differs from it, because they have dropout and because the
    model has learned from their inputs.
    """

    def __init__(self, trainer: CurvatureTrainer, run: RunFolder, measure: Callable[..., Report]):
        assert trainer._objective is not None
        self.trainer = trainer
        self.objective = trainer._objective
        self.run = run
        self.measure = measure

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if not state.global_step:
            self._observe(state, lambda: Report.load(self.run.work / "before"))

    def on_step_end(self, args: Any, state: Any, control: Any, model: Any, **_: Any) -> None:  # type: ignore[override]
        profiled_steps = [int(share * state.max_steps) for share in _PROFILED_AT_SHARES]
        if state.global_step in profiled_steps and state.global_step >= _FIRST_STEP_PROFILED:
            layers_and_heads = vars(self.objective.targets.selection)
            mean = self._observe(
                state, lambda: self.measure(model, examples=0, progress=False, **layers_and_heads)
            )
            state.log_history.append({"step": state.global_step, "eval_curvature": mean})

    def _observe(self, state: Any, find_report: Callable[[], Report]) -> float:
        """Give a profile's means to the controllers, and return the mean of all their heads."""
        targets = self.objective.targets

        def find_means() -> tuple[dict[TargetScope, float], float]:
            report = find_report()
            return targets.means_in(report), TargetScope().mean_in(report, targets.selection)

        means, overall_mean = self.run.processes.on_first(find_means)
        self.objective.steering.observe_held_out(means)
        self.trainer._store_regularizer_state()
        return overall_mean
