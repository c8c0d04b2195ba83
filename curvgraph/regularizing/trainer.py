"""transformers' Trainer with a regularizer."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from transformers import Trainer

from curvgraph.errors import CurvgraphError
from curvgraph.models.checkpoints import complete_checkpoints
from curvgraph.models.loading import pretrained_part
from curvgraph.models.runtime import keeping_random_state, temporary_attribute
from curvgraph.models.task_heads import predicts_next_token
from curvgraph.models.transformers_internals import TrainerInternals
from curvgraph.regularizing.checkpoint_weights import loading_every_weight
from curvgraph.regularizing.objective import Objective
from curvgraph.regularizing.regularizer import Regularizer
from curvgraph.regularizing.steps import Batch, DivergedError, Step, count_inputs

_STATE_KEY = "CurvatureTrainer"
_MOST_STEPS_UNMEASURED = 50


class CurvatureTrainer(TrainerInternals, Trainer):
    """A `transformers.Trainer` that adds a `Regularizer`'s penalty to the training loss.

    An update is the same whether its inputs come as one batch, accumulated, or on several
    processes. Logs gain `task_loss`, `penalty`, `strength`, `variance` and `curvature`; evaluation
    leaves the penalty out. Checkpoints hold the regularizer's state. A loss that is not finite
    raises `CurvgraphError`, and so does a checkpoint that lacks a weight.

    It also joins a subclass of `Trainer` that you already have, whose own loss stays as it is:
    `class Both(cg.CurvatureTrainer, trl.SFTTrainer): pass`.

    Args:
        args: Those of `transformers.Trainer`.
        regularizer: One that was made for the same model. Without it, there is no penalty.
        kwargs: Those of `transformers.Trainer`.

    Example:
        >>> classifier = transformers.AutoModelForSequenceClassification.from_pretrained(name)
        >>> trainer = cg.CurvatureTrainer(
        ...     classifier,
        ...     transformers.TrainingArguments("trained", max_steps=3),
        ...     train_dataset=[{"input_ids": [101, 2009, 28270, 102], "labels": 0}],
        ...     regularizer=cg.Regularizer(classifier, "variance", direction="raise"),
        ... )
    """

    def __init__(self, *args: Any, regularizer: Regularizer | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if regularizer is not None and not isinstance(regularizer, Regularizer):
            raise CurvgraphError(f"regularizer is {regularizer!r}: give a Regularizer(model, ...).")
        self.regularizer = regularizer
        self._batches: list[Batch] = []
        self._step: Step | None = None
        self._in_training_step = False

    def train(self, *args: Any, **kwargs: Any) -> Any:
        if self._objective is not None:
            regularized_model = pretrained_part(self._objective.meter.passes.model)
            if self.model_init is not None or regularized_model not in self.model.modules():
                raise CurvgraphError(
                    "The regularizer is for another model: make it from the Trainer's."
                )
        if self.args.n_gpu > 1:
            raise CurvgraphError(
                "One process cannot train on several GPUs here: launch with torchrun, "
                "or choose one with CUDA_VISIBLE_DEVICES."
            )
        self._step = None
        with ExitStack() as undo:
            if self._objective is not None:
                if not self._objective.meter.is_attached:
                    # A subclass may have wrapped the model in adapters.
                    self._objective.meter.passes.model = self.model
                    undo.enter_context(self._objective.meter.attached())
                if self.args.torch_compile:
                    logging.getLogger("curvgraph").warning(
                        "Note: a regularizer needs the maps, so the model runs uncompiled."
                    )
                nodes = self._objective.meter.passes.nodes
                if nodes.processor is None:
                    nodes.processor = self.processing_class
                # Only training steps ask for measurements, so evaluation measures nothing.
                undo.enter_context(self._objective.measuring(set()))
            train_output = super().train(*args, **kwargs)
        self._require_finite_weights()
        return train_output

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> Any:
        self._batches, label_count = super().get_batch_samples(*args, **kwargs)
        self._step = None
        # Many models accept the count of labels and ignore it, so only a user's loss is given it.
        return self._batches, label_count if self._user_computes_loss else None

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        if self._step is None:
            self._step = self._begin_step(self._batches or [inputs])
        step = self._step
        remaining_before = step.remaining
        self._in_training_step = True
        try:
            with self._measuring(in_full=self._is_logged_in_full()):
                loss = super().training_step(model, inputs, num_items_in_batch)
        finally:
            self._in_training_step = False
        if step.remaining != remaining_before - 1:
            raise CurvgraphError(
                "compute_loss was overridden, and the penalty is lost: "
                "call super().compute_loss once in it, or put CurvatureTrainer before that class, "
                "as in `class Both(CurvatureTrainer, Yours)`."
            )
        if not step.remaining:
            self._finish_step(step)
        return loss

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        # These are passed by name, since a subclass may take them as **kwargs.
        keywords = {"return_outputs": return_outputs, "num_items_in_batch": num_items_in_batch}
        if not self._in_training_step or self._step is None:
            return super().compute_loss(model, inputs, **keywords)
        step = self._step
        input_count = count_inputs(inputs)
        share = step.task_share(inputs)
        passes = self._objective.meter.passes if self._objective else None
        with passes.only_with_gradient() if passes else nullcontext(), self._sharing(inputs):
            loss_or_pair: Any = super().compute_loss(model, inputs, **keywords)
        loss, outputs = loss_or_pair if return_outputs else (loss_or_pair, None)
        # The processes' gradients are averaged, and the Trainer may divide by the micro-batches.
        scale = self.args.world_size * self._loss_divisor(num_items_in_batch)
        if self._user_computes_loss:
            task_loss = loss / scale
        else:
            # A micro-batch without targets has a share of 0, and its mean loss is NaN.
            task_loss = share * (loss if share else loss.nan_to_num())
            loss = scale * task_loss
        step.add_task(task_loss)
        loss = loss + scale * step.penalty(input_count)
        return (loss, outputs) if return_outputs else loss

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            unlogged = self._checkpointed_state["unlogged"]
            logs |= {name: fmean(values) for name, values in unlogged.items()}
            unlogged.clear()
        super().log(logs, start_time)

    def _before_saving_checkpoint(self) -> None:
        self._require_finite_weights()

    def _around_loading_weights(self, checkpoint: str) -> AbstractContextManager[None]:
        is_sharded = self.is_fsdp_enabled or self.is_deepspeed_enabled  # Those load differently.
        return nullcontext() if is_sharded else loading_every_weight(self.model, checkpoint)

    @property
    def _objective(self) -> Objective | None:
        return None if self.regularizer is None else self.regularizer._objective

    @property
    def _subclass_computes_loss(self) -> bool:
        return getattr(super().compute_loss, "__func__", None) is not Trainer.compute_loss

    @property
    def _user_computes_loss(self) -> bool:
        """Whether the user computes the task's loss. It is then left exactly as it is."""
        return self.compute_loss_func is not None or self._subclass_computes_loss

    def _loss_divisor(self, label_count: Any) -> int:
        """Return the number by which the Trainer will divide the loss."""
        is_scaled = getattr(self, "loss_is_scaled_for_ga", None)
        if is_scaled is None:
            is_scaled = self.model_accepts_loss_kwargs and label_count is not None
            is_scaled = is_scaled or self.compute_loss_func is not None
        return 1 if is_scaled else int(self.current_gradient_accumulation_steps)

    @property
    def _checkpointed_state(self) -> dict[str, Any]:
        """Our part of the Trainer's own state, which is checkpointed and resumed with it."""
        state: Any = self.state.stateful_callbacks
        return state.setdefault(_STATE_KEY, {"regularizer": None, "unlogged": {}})  # type: ignore[no-any-return]

    def _restore_regularizer(self) -> None:
        if self.regularizer is not None:
            if self._checkpointed_state["regularizer"] is not None:
                self.regularizer.load_state_dict(self._checkpointed_state["regularizer"])
            _, peak_rate = self._current_and_peak_rate()
            self.regularizer._objective.steering.plan(self.state.max_steps, peak_rate)

    def _store_regularizer_state(self) -> None:
        state = None if self.regularizer is None else self.regularizer.state_dict()
        self._checkpointed_state["regularizer"] = state

    def _begin_step(self, batches: list[Batch]) -> Step:
        self._restore_regularizer()
        shifted = predicts_next_token(pretrained_part(self.model))  # type: ignore[arg-type]
        step = Step(batches, self._objective, shifted, self._sum_processes)
        # Only a subclass itself knows how its batches reach the model.
        if len(batches) > 1 and step.needs_whole_value and not self._subclass_computes_loss:
            with self._measuring(in_full=False):
                step.preview(self._passes_without_gradients(batches))
        return step

    def _passes_without_gradients(self, batches: list[Batch]) -> Iterator[Batch]:
        """Run each micro-batch, then restore the random state, so the real passes repeat them."""
        model: Any = self.model
        model.train()
        with keeping_random_state(self.args.device), torch.no_grad():
            for batch in batches:
                inputs = self._on_training_device(dict(batch))
                if self.compute_loss_func is not None or self.label_smoother is not None:
                    inputs.pop("labels", None)  # The real pass does not get them either.
                with self.accelerator.autocast(), self._sharing(batch):
                    model(**inputs)
                yield batch

    def _finish_step(self, step: Step) -> None:
        self._step = None
        self._batches = []
        rate, peak_rate = self._current_and_peak_rate()
        pace = rate / peak_rate if peak_rate else 1.0
        try:
            measured = step.finish(self.state.global_step + 1, pace)
        except DivergedError as error:
            raise self._divergence_error(str(error)) from None
        for name, mean in measured.items():
            self._checkpointed_state["unlogged"].setdefault(name, []).append(mean)
        self._store_regularizer_state()

    def _current_and_peak_rate(self) -> tuple[float, float]:
        """Return the learning rate of this step, and the rate at the schedule's peak."""
        group = self.optimizer.param_groups[0]  # type: ignore[union-attr]
        rate = float(group["lr"] or 0)  # Adafactor may choose its own.
        return rate, float(group.get("initial_lr") or rate)

    def _is_logged_in_full(self) -> bool:
        """Whether this step ends in a log entry, for which variance and curvature are measured."""
        number = self.state.global_step + 1
        every = self.state.logging_steps or _MOST_STEPS_UNMEASURED
        is_first_or_last = number in (1, self.state.max_steps)
        return is_first_or_last or number % every == 0 or number % _MOST_STEPS_UNMEASURED == 0

    def _measuring(self, in_full: bool) -> AbstractContextManager[None]:
        """Measure what the penalty needs inside the block, and `in_full` also what is logged."""
        if self._objective is None:
            return nullcontext()
        extra = {"variance", "curvature"} if in_full else set()
        return self._objective.measuring(self._objective.needed | extra)

    def _sharing(self, batch: Batch) -> AbstractContextManager[None]:
        """Let the regularizer read the whole batch, whose labels the model may not get."""
        if self._objective is None:
            return nullcontext()
        return temporary_attribute(self._objective.meter.passes.nodes, "batch", dict(batch))

    def _sum_processes(self, numbers: list[float]) -> list[float]:
        if self.args.world_size == 1:
            return numbers
        tensor = torch.tensor(numbers, dtype=torch.float64, device=self.args.device)
        return list(self.accelerator.reduce(tensor, "sum").tolist())

    def _require_finite_weights(self) -> None:
        model: Any = self.model
        if not all(
            weight.isfinite().all() for weight in model.parameters() if weight.requires_grad
        ):
            cause = f"The weights are not finite after step {self.state.global_step}"
            raise self._divergence_error(cause)

    def _divergence_error(self, cause: str) -> DivergedError:
        checkpoints = complete_checkpoints(Path(self.args.output_dir or ""))
        if checkpoints:
            fallback = f"the last good checkpoint is {checkpoints[-1]}"
        else:
            fallback = "there is no checkpoint yet"
        return DivergedError(f"{cause}, and {fallback}: lower the learning rate or the strength.")
