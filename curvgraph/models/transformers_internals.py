"""Every use of a private name of transformers or accelerate.

A new release of those may break this file, and should break no other. The tests run on the oldest
and the newest supported release.
"""

from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from transformers import Trainer as _Trainer
else:  # Importing the Trainer takes a second, which a profile need not spend.
    _Trainer = object

# This attribute of a config is set directly. Its public setter recurses into sub-configs, and so
# cannot restore a model whose parts have different settings.
ATTENTION_IMPLEMENTATION = "_attn_implementation_internal"
# The functions that override the registered ones in an `AttentionInterface`, by name.
LOCAL_ATTENTION_FUNCTIONS = "_local_mapping"


def implementation_of(module: Any) -> str | None:
    """Name the attention implementation that a module's config asks for, if it has a config."""
    return getattr(getattr(module, "config", None), "_attn_implementation", None)


def set_implementation(config: Any, name: str | None) -> None:
    """Make a config and all its parts ask for an attention implementation, or for the default."""
    config._attn_implementation = name


def auto_class_supports(auto_class: Any, config: Any) -> bool:
    return type(config) in auto_class._model_mapping


def weights_never_saved(model: Any) -> set[str]:
    return set(model._keys_to_ignore_on_save or ())


def offloaded_execution_device(module: Any) -> Any:
    """The device to which accelerate moves an offloaded module while it runs, or None."""
    return getattr(getattr(module, "_hf_hook", None), "execution_device", None)


class TrainerInternals(_Trainer):
    """A mixin that goes before `Trainer`, and turns its private methods into hooks of our own."""

    def _before_saving_checkpoint(self) -> None:
        """A subclass may raise here, to keep the checkpoint from being written."""

    def _around_loading_weights(self, checkpoint: str) -> AbstractContextManager[None]:
        return nullcontext()

    def _training_order(self) -> Iterable[int] | None:
        """A sampler of the training examples, or None for the Trainer's own."""
        return None

    def _evaluation_order(self, dataset: Any) -> Iterable[int] | None:
        return None

    def _on_training_device(self, batch: dict[str, Any]) -> dict[str, Any]:
        return self._prepare_inputs(batch)

    # ---- The Trainer's private methods ----

    def _save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        self._before_saving_checkpoint()
        super()._save_checkpoint(*args, **kwargs)

    def _save_rng_state(self, output_dir: str) -> None:
        super()._save_rng_state(output_dir)
        # The trainer state is written next, and marks the checkpoint as complete for every rank.
        self.accelerator.wait_for_everyone()

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        with self._around_loading_weights(resume_from_checkpoint):
            super()._load_from_checkpoint(resume_from_checkpoint, model)

    def _load_best_model(self) -> None:
        with self._around_loading_weights(str(self.state.best_model_checkpoint)):
            super()._load_best_model()

    def _run_epoch(self, *args: Any, **kwargs: Any) -> None:
        # When it resumes from its last step, the Trainer would otherwise take one more step.
        if self.state.global_step < self.state.max_steps:
            super()._run_epoch(*args, **kwargs)

    def _get_train_sampler(self, *args: Any, **kwargs: Any) -> Any:
        return self._training_order() or super()._get_train_sampler(*args, **kwargs)

    def _get_eval_sampler(self, eval_dataset: Any) -> Any:
        return self._evaluation_order(eval_dataset) or super()._get_eval_sampler(eval_dataset)
