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
_NOT_TAKEN = {own.name for own in fields(OutputOptions)} | {"device", "dtype", "threads"}
_NOT_TAKEN |= {"distributed", "attention", "attention_option", "attention_layers"}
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
        taken = [own.name for own in fields(ProfileKeywords) if own.name not in _NOT_TAKEN]
        if unknown := [key for key in options if key not in taken]:
            raise CurvgraphError(
                f"CurvatureCallback has no option {unknown[0]}: choose from every, name, "
                f"{', '.join(taken)}."
            )
        if name is not None and not (isinstance(name, str) and re.fullmatch(r"[\w-]+", name)):
            raise OptionError("name", name, "use letters, digits, _ and -")
        self._data, self._every, self._name = data, checked("every", every, int, 1), name
        self._given = options | {"limit": checked("limit", limit, int, 1)}
        self._options = ProfileKeywords(**_DEFAULTS | self._given)
        self._inputs: WatchedInputs | None = None
        self._steps: list[WatchedStep] = []
        self._trainer: Any = None  # while it trains

    @property
    def history(self) -> History:
        """Every measurement of the run so far, those before a resumption included."""
        if not self._steps:
            raise CurvgraphError(
                "Nothing is measured yet: give the callback to a Trainer, and train."
            )
        profiles = [own.profile for own in self._steps]
        history = join_steps(profiles, profiles[0].record.model.name)
        return with_profiles(history, {own.profile.step: own.folder for own in self._steps})

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._trainer = trainer = _calling_trainer()
        self._require_suitable(trainer)
        root = Path(args.output_dir, _FOLDER).absolute()
        # A folder of its own for each start, so that no earlier run's profiles are replaced.
        self._folder = root / f"{datetime.now():%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:6]}"
        self._steps = [WatchedStep.unpacked(step, root) for step in self._stored()]
        if self._steps:  # A resumed run goes on with the options that it began with.
            recorded = restored_options(self._steps[0].profile.record.stored(), ProfileKeywords)
            self._options = ProfileKeywords(**_DEFAULTS | recorded | self._given)
        if self._inputs is None:
            given = self._options.processor
            given = trainer.processing_class if given is None else given
            with _own_random_state(args.device, self._options.seed):
                self._inputs = read_watched_inputs(self._data, trainer.model, given, self._options)
        self._latest, self._has_advised = state.global_step, False
        if self._steps:
            self._on_first(self._require_as_before)
        else:
            self._record(self._on_first(self._measure), control)
        self._trains_since = time.monotonic()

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
        callbacks = trainer.callback_handler.callbacks
        if sum(isinstance(x, CurvatureCallback) and x._name == self._name for x in callbacks) > 1:
            raise CurvgraphError(
                "Two CurvatureCallbacks would log the same keys: give each a name=."
            )
        has_shards = any(isinstance(weight, DTensor) for weight in trainer.model.parameters())
        if has_shards or trainer.is_fsdp_enabled or is_deepspeed_zero3_enabled():
            raise CurvgraphError(
                "CurvatureCallback needs the whole model in one process, and this one is sharded: "
                "use profile_checkpoints on its checkpoints."
            )

    def _require_as_before(self) -> None:
        if found := self._steps[0].profile.differences(self._profile(out=None)):
            raise CurvgraphError(
                f"The checkpoint's curvature history began differently ({'; '.join(found)}): give "
                "the callback the same data and options, or begin a new history with name=."
            )

    def _watch(self, control: Any) -> None:
        """Measure this step. A failure costs the measurement, and never the training run."""
        if self._latest == (step := self._trainer.state.global_step):
            return
        start, steps, self._latest = time.monotonic(), step - self._latest, step
        try:
            measured = self._on_first(self._measure)
        except CurvgraphError as error:
            self._tell(f"Warning: curvature was not measured at step {step:,}. {error}")
        else:
            self._record(measured, control)
            self._advise(time.monotonic() - start, (start - self._trains_since) / steps)
        self._trains_since = time.monotonic()

    def _measure(self) -> WatchedStep:
        folder = self._folder / f"step-{self._trainer.state.global_step}"
        found = self._profile(folder)
        if self._steps and (changed := self._steps[0].profile.differences(found)):
            raise CurvgraphError(f"It is not like the first step ({'; '.join(changed)}).")
        return WatchedStep(found, folder)

    def _profile(self, out: Path | None) -> StepProfile:
        trainer, inputs = self._trainer, self._inputs
        assert inputs is not None
        options = replace(
            self._options,
            processor=inputs.processor,
            # The model as it trains, whatever variant its checkpoint names.
            attention=None if variant_in(trainer.model) else "none",
            # Never fewer than torch has, so that its own setting is not touched.
            threads=max(thread_count(None), torch.get_num_threads()),
            out=out,
            figures="none",
        )
        with (
            _own_random_state(trainer.args.device, options.seed),
            reraise_as_user_error(
                "The profile failed", "lower limit or max_length", (RuntimeError, MemoryError)
            ),
        ):
            report = profile(trainer.model, inputs.data, **options_of(options))
        data = report.record.data.changed(name=inputs.name or report.record.data.name)
        record = report.record.changed(data=data, notes=[*report.record.notes, *inputs.notes])
        return replace(StepProfile.of(trainer.state.global_step, report), record=record)

    def _on_first(self, work: Any) -> Any:
        args = self._trainer.args
        return Processes(args.process_index, args.world_size).on_first(work)

    def _stored(self) -> list[str]:
        """Our part of the Trainer's state. Under a class's name it would replace the callback."""
        state = self._trainer.state.stateful_callbacks
        return state.setdefault(self._named("curvature"), [])  # type: ignore[no-any-return]

    def _record(self, measured: WatchedStep, control: Any) -> None:
        self._steps.append(measured)
        self._stored().append(measured.packed())
        trainer, values = self._trainer, _logged_values(measured.profile)
        if self._name is None and isinstance(getattr(trainer, "regularizer", None), Regularizer):
            # That Trainer logs the curvature of its training batches under the same keys.
            values = {f"watched/{key}": value for key, value in values.items()}
        logs = {self._named(key): value for key, value in values.items()}
        logs["epoch"] = trainer.state.epoch
        # Trainer.log would cancel this step's own log, and make TRL give up the means it gathers.
        trainer.state.log_history.append(logs | {"step": trainer.state.global_step})
        trainer.callback_handler.call_event(
            "on_log", trainer.args, trainer.state, control, logs=logs
        )

    def _named(self, key: str) -> str:
        return key if self._name is None else f"{self._name}/{key}"

    def _advise(self, seconds: float, seconds_per_step: float) -> None:
        enough = math.ceil(seconds / (_AFFORDABLE_SHARE * seconds_per_step))
        if seconds > _NOTICEABLE_SECONDS and enough > self._every and not self._has_advised:
            self._has_advised = True
            share = seconds / (self._every * seconds_per_step)
            self._tell(
                f"Note: measuring curvature takes {seconds:.0f} s, which adds {share:.0%} to this "
                f"run. With every={enough} it would add {_AFFORDABLE_SHARE:.0%}; a lower limit or "
                "max_length helps too."
            )

    def _tell(self, line: str) -> None:
        if self._trainer.is_world_process_zero():
            _LOG.warning(line)


def _logged_values(found: StepProfile) -> dict[str, float]:
    """Means over heads, as in a history's summary, and each layer's curvature."""
    values = {"curvature": found.heads["mean"].mean()}
    for name, measure in found.record.measures.items():
        values |= {f"attention/{name}": found.heads[name].mean()} if measure.shown else {}
    has_stacks = found.layers["stack"].nunique() > 1
    for stack, layer, mean in found.layers[["stack", "layer", "mean"]].itertuples(index=False):
        values["curvature/" + f"{stack}/" * has_stacks + f"layer_{layer}"] = mean
    return {key: float(value) for key, value in values.items() if not math.isnan(value)}


def _calling_trainer() -> Any:
    """A callback is given neither its Trainer nor the loggers, so look among its callers."""
    frame = inspect.currentframe()
    while frame is not None:
        if isinstance(trainer := frame.f_locals.get("self"), Trainer):
            return trainer
        frame = frame.f_back
    raise CurvgraphError("CurvatureCallback was not called by a Trainer: add it to its callbacks.")


@contextmanager
def _own_random_state(device: torch.device, seed: int) -> Iterator[None]:
    """Seed the global generators for a block, which a dataset's transforms may draw from."""
    of_python, of_numpy = random.getstate(), np.random.get_state()
    with keeping_random_state(device):
        try:
            random.seed(seed)
            np.random.seed(seed % 2**32)
            torch.default_generator.manual_seed(seed % 2**32)
            yield
        finally:
            random.setstate(of_python)
            np.random.set_state(of_numpy)
