"""`CurvatureCallback`: profiles of the same few inputs, during a Trainer that the user has."""

import inspect
import logging
import math
import random
import re
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.distributed.tensor import DTensor
from transformers import Trainer, TrainerCallback
from transformers.integrations.deepspeed import is_deepspeed_zero3_enabled

from curvgraph.attention.variants.context import variant_in
from curvgraph.errors import CurvgraphError, OptionError, reraise_as_user_error
from curvgraph.history.result import History, with_profiles
from curvgraph.history.steps import StepProfile, join_steps
from curvgraph.models.runtime import keeping_random_state
from curvgraph.options.common import OutputOptions
from curvgraph.options.declaring import checked, options_of
from curvgraph.options.recording import restored_options
from curvgraph.parallel import Processes, thread_count
from curvgraph.profiling.options import ProfileKeywords
from curvgraph.profiling.run import profile
from curvgraph.regularizing.regularizer import Regularizer
from curvgraph.watching.inputs import WatchedInputs, read_watched_inputs
from curvgraph.watching.steps import WatchedStep

_LOG = logging.getLogger("curvgraph")
# The Trainer uploads no folder whose name begins with _, and profiles quote their inputs.
_FOLDER = "_curvature"
_DEFAULTS: dict[str, Any] = {"examples": 0, "label_column": "none"}
# The Trainer decides how the model runs, and where results go.
_REFUSED_OPTIONS = {option.name for option in fields(OutputOptions)}
_REFUSED_OPTIONS |= {"device", "dtype", "threads"}
_REFUSED_OPTIONS |= {"distributed", "attention", "attention_option", "attention_layers"}
_AFFORDABLE_SHARE = 0.05
_NOTICEABLE_SECONDS = 5


class CurvatureCallback(TrainerCallback):
    """Profiles the same few inputs as a Trainer runs, and changes nothing in the run.

    It measures before the first step, every so many steps, and after the last. The Trainer's
    loggers get `curvature`, `curvature/layer_K`, and the simpler measures, such as
    `attention/entropy`. Each step's whole profile goes to `_curvature` in its `output_dir`.

    Args:
        data: What `profile` takes, or a dataset that is prepared for the Trainer. By default,
            built-in samples.
        every: The steps between two measurements.
        limit: How many inputs to draw from the data, once.
        name: Goes before each logged key, to tell several callbacks apart. Beside a regularizer,
            which logs `curvature` itself, it is by default `watched`.
        options: Those of `profile` that choose what is measured, such as `layers`, `segment`,
            `spec` or `max_length`. The processor is by default the Trainer's.

    Example:
        >>> watch = cg.CurvatureCallback(["It rained.", "The ferry left."], every=2)
        >>> trainer = transformers.Trainer(
        ...     transformers.AutoModelForSequenceClassification.from_pretrained(name),
        ...     transformers.TrainingArguments("trained", max_steps=3),
        ...     train_dataset=[{"input_ids": [101, 2009, 28270, 102], "labels": 0}],
        ...     callbacks=[watch],
        ... )
        >>> _ = trainer.pop_callback(transformers.ProgressCallback), trainer.train()
        >>> watch.history.steps
        [0, 2, 3]
    """

    def __init__(
        self,
        data: Any = None,
        every: int = 50,
        *,
        limit: int = 8,
        name: str | None = None,
        **options: Any,
    ) -> None:
        accepted = [
            option.name for option in fields(ProfileKeywords) if option.name not in _REFUSED_OPTIONS
        ]
        if unknown := [key for key in options if key not in accepted]:
            raise CurvgraphError(
                f"CurvatureCallback has no option {unknown[0]}: choose from every, name, "
                f"{', '.join(accepted)}."
            )
        if name is not None and not (isinstance(name, str) and re.fullmatch(r"[\w-]+", name)):
            raise OptionError("name", name, "use letters, digits, _ and -")
        self._data = data
        self._every = checked("every", every, int, 1)
        self._name = name
        self._user_options = options | {"limit": checked("limit", limit, int, 1)}
        self._options = ProfileKeywords(**_DEFAULTS | self._user_options)
        self._inputs: WatchedInputs | None = None
        self._steps: list[WatchedStep] = []
        self._trainer: Any = None  # This is set only while the Trainer trains.

    @property
    def history(self) -> History:
        """Every measurement of the run so far, those before a resumption included."""
        if not self._steps:
            raise CurvgraphError(
                "Nothing is measured yet: give the callback to a Trainer, and train."
            )
        profiles = [watched.profile for watched in self._steps]
        history = join_steps(profiles, profiles[0].record.model.name)
        folders = {watched.profile.step: watched.folder for watched in self._steps}
        return with_profiles(history, folders)

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        trainer = _calling_trainer()
        self._trainer = trainer
        self._require_suitable(trainer)
        root = Path(args.output_dir, _FOLDER).absolute()
        # Each start gets a folder of its own, so that no earlier run's profiles are replaced.
        self._folder = root / f"{datetime.now():%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:6]}"
        self._steps = [WatchedStep.unpacked(packed, root) for packed in self._packed_steps()]
        if self._steps:  # A resumed run goes on with the options that it began with.
            recorded = restored_options(self._steps[0].profile.record.stored(), ProfileKeywords)
            self._options = ProfileKeywords(**_DEFAULTS | recorded | self._user_options)
        if self._inputs is None:
            processor = self._options.processor
            if processor is None:
                processor = trainer.processing_class
            with _seeded_random_state(args.device, self._options.seed):
                self._inputs = read_watched_inputs(
                    self._data, trainer.model, processor, self._options
                )
        self._latest_step = state.global_step
        self._has_advised = False
        if self._steps:
            self._on_first_process(self._require_same_as_first_step)
        else:
            self._record(self._on_first_process(self._measure), control)
        self._training_resumed_at = time.monotonic()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step % self._every == 0 or state.global_step >= state.max_steps:
            self._watch(control)

    def on_log(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        # However a run stops, its summary is the last moment at which the loggers are open and
        # the best checkpoint has not yet replaced the weights.
        if self._trainer is not None and "train_runtime" in kwargs["logs"]:
            summary = state.log_history.pop()  # Scripts expect it last.
            self._watch(control)
            state.log_history.append(summary)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._trainer = None

    def _require_suitable(self, trainer: Any) -> None:
        """Refuse a Trainer that has a second callback of this name, or a sharded model."""
        same_name_count = sum(
            isinstance(callback, CurvatureCallback) and callback._name == self._name
            for callback in trainer.callback_handler.callbacks
        )
        if same_name_count > 1:
            raise CurvgraphError(
                "Two CurvatureCallbacks would log the same keys: give each a name=."
            )
        has_shards = any(isinstance(weight, DTensor) for weight in trainer.model.parameters())
        if has_shards or trainer.is_fsdp_enabled or is_deepspeed_zero3_enabled():
            raise CurvgraphError(
                "CurvatureCallback needs the whole model in one process, and this one is sharded: "
                "use profile_checkpoints on its checkpoints."
            )

    def _require_same_as_first_step(self) -> None:
        """Refuse to resume a history that began with other data or options."""
        if differences := self._steps[0].profile.differences(self._profile(out=None)):
            raise CurvgraphError(
                "The checkpoint's curvature history began differently "
                f"({'; '.join(differences)}): give the callback the same data and options, or "
                "begin a new history with name=."
            )

    def _watch(self, control: Any) -> None:
        """Measure this step. A failure costs the measurement, and never the training run."""
        step = self._trainer.state.global_step
        if step == self._latest_step:
            return
        start = time.monotonic()
        steps_trained = step - self._latest_step
        self._latest_step = step
        try:
            measured = self._on_first_process(self._measure)
        except CurvgraphError as error:
            self._warn(f"Warning: curvature was not measured at step {step:,}. {error}")
        else:
            self._record(measured, control)
            seconds_measuring = time.monotonic() - start
            seconds_per_step = (start - self._training_resumed_at) / steps_trained
            self._advise_if_slow(seconds_measuring, seconds_per_step)
        self._training_resumed_at = time.monotonic()

    def _measure(self) -> WatchedStep:
        folder = self._folder / f"step-{self._trainer.state.global_step}"
        step_profile = self._profile(folder)
        if self._steps:
            differences = self._steps[0].profile.differences(step_profile)
            if differences:
                raise CurvgraphError(f"It is not like the first step ({'; '.join(differences)}).")
        return WatchedStep(step_profile, folder)

    def _profile(self, out: Path | None) -> StepProfile:
        trainer, inputs = self._trainer, self._inputs
        assert inputs is not None
        options = replace(
            self._options,
            processor=inputs.processor,
            # The model is profiled as it trains, whatever variant its checkpoint names.
            attention=None if variant_in(trainer.model) else "none",
            # With no fewer threads than torch has, torch's own setting is not touched.
            threads=max(thread_count(None), torch.get_num_threads()),
            out=out,
            figures="none",
        )
        with (
            _seeded_random_state(trainer.args.device, options.seed),
            reraise_as_user_error(
                "The profile failed", "lower limit or max_length", (RuntimeError, MemoryError)
            ),
        ):
            report = profile(trainer.model, inputs.data, **options_of(options))
        data = report.record.data.changed(name=inputs.name or report.record.data.name)
        record = report.record.changed(data=data, notes=[*report.record.notes, *inputs.notes])
        return replace(StepProfile.of(trainer.state.global_step, report), record=record)

    def _on_first_process(self, work: Any) -> Any:
        args = self._trainer.args
        return Processes(args.process_index, args.world_size).on_first(work)

    def _packed_steps(self) -> list[str]:
        """Return this callback's part of the Trainer's state, which checkpoints hold.

        Its key is not a class's name, since the Trainer would then replace the callback.
        """
        state = self._trainer.state.stateful_callbacks
        return state.setdefault(self._prefixed("curvature"), [])  # type: ignore[no-any-return]

    def _record(self, measured: WatchedStep, control: Any) -> None:
        """Add a measurement to the history and the Trainer's state, and send it to the loggers."""
        self._steps.append(measured)
        self._packed_steps().append(measured.packed())
        trainer = self._trainer
        means = _logged_values(measured.profile)
        if self._name is None and isinstance(getattr(trainer, "regularizer", None), Regularizer):
            # That Trainer logs the curvature of its training batches under the same keys.
            means = {f"watched/{key}": mean for key, mean in means.items()}
        logs = {self._prefixed(key): mean for key, mean in means.items()}
        logs["epoch"] = trainer.state.epoch
        # Trainer.log would cancel this step's own log, and make TRL give up the means it gathers.
        trainer.state.log_history.append(logs | {"step": trainer.state.global_step})
        trainer.callback_handler.call_event(
            "on_log", trainer.args, trainer.state, control, logs=logs
        )

    def _prefixed(self, key: str) -> str:
        return key if self._name is None else f"{self._name}/{key}"

    def _advise_if_slow(self, seconds: float, seconds_per_step: float) -> None:
        """Suggest a larger `every`, once, if measuring takes a noticeable share of the run."""
        affordable_every = math.ceil(seconds / (_AFFORDABLE_SHARE * seconds_per_step))
        if (
            seconds > _NOTICEABLE_SECONDS
            and affordable_every > self._every
            and not self._has_advised
        ):
            self._has_advised = True
            share = seconds / (self._every * seconds_per_step)
            self._warn(
                f"Note: measuring curvature takes {seconds:.0f} s, which adds {share:.0%} to this "
                f"run. With every={affordable_every} it would add {_AFFORDABLE_SHARE:.0%}; "
                "a lower limit or max_length helps too."
            )

    def _warn(self, line: str) -> None:
        if self._trainer.is_world_process_zero():
            _LOG.warning(line)


def _logged_values(step_profile: StepProfile) -> dict[str, float]:
    """Return the means over heads, as in a history's summary, and each layer's curvature."""
    heads, layers = step_profile.heads, step_profile.layers
    means = {"curvature": heads["mean"].mean()}
    for name, measure in step_profile.record.measures.items():
        if measure.shown:
            means[f"attention/{name}"] = heads[name].mean()
    has_stacks = layers["stack"].nunique() > 1
    for stack, layer, layer_mean in layers[["stack", "layer", "mean"]].itertuples(index=False):
        prefix = f"curvature/{stack}" if has_stacks else "curvature"
        means[f"{prefix}/layer_{layer}"] = layer_mean
    return {key: float(mean) for key, mean in means.items() if not math.isnan(mean)}


def _calling_trainer() -> Any:
    """Find the Trainer among the callers, since a callback is given neither it nor its loggers."""
    frame = inspect.currentframe()
    while frame is not None:
        caller = frame.f_locals.get("self")
        if isinstance(caller, Trainer):
            return caller
        frame = frame.f_back
    raise CurvgraphError("CurvatureCallback was not called by a Trainer: add it to its callbacks.")


@contextmanager
def _seeded_random_state(device: torch.device, seed: int) -> Iterator[None]:
    """Seed the global generators for one block, since a dataset's transforms may draw from them."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with keeping_random_state(device):
        try:
            random.seed(seed)
            np.random.seed(seed % 2**32)
            torch.default_generator.manual_seed(seed % 2**32)
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)
