"""Loading a model with the head that a task needs."""

import copy
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import torch
import transformers
from torch import nn
from transformers.models.auto import modeling_auto

from curvgraph.errors import CurvgraphError
from curvgraph.models.loading import (
    Checkpoint,
    body_of,
    has_decoder,
    has_random_head,
    is_vision_language,
    load_weights,
    loading,
    pretrained_part,
)
from curvgraph.models.transformers_internals import auto_class_supports

_AUTO_CLASSES = {
    "text-classification": "AutoModelForSequenceClassification",
    "image-classification": "AutoModelForImageClassification",
    "causal-lm": "AutoModelForCausalLM",
    "masked-lm": "AutoModelForMaskedLM",
    "seq2seq-lm": "AutoModelForSeq2SeqLM",
}
_PROBLEM_TYPES = {
    "regression": "regression",
    "multi-label-classification": "multi_label_classification",
}


def _auto_class_name(config: Any, task: str, kind: str) -> str:
    if task == "causal-lm" and is_vision_language(config):
        return "AutoModelForImageTextToText"
    return _AUTO_CLASSES[f"{kind}-classification" if task in _PROBLEM_TYPES else task]


def supports(config: Any, task: str, kind: str) -> bool:
    """Whether the model has a head for the task, on this `kind` of input."""
    if task.endswith("-lm") and config.is_encoder_decoder != (task == "seq2seq-lm"):
        return False
    if task == "causal-lm" and supports(config, "masked-lm", kind):
        # BERT has a causal class too, but unless it is a decoder it would see the answer.
        return bool(getattr(config, "is_decoder", False))
    class_name = _auto_class_name(config, task, kind)
    remote_classes = getattr(config, "auto_map", None) or {}
    if class_name in remote_classes:
        return True
    return auto_class_supports(getattr(transformers, class_name), config)


def predicts_next_token(model: Any) -> bool:
    """Whether the model's loss shifts its labels, so that the first one does not count."""
    class_names = {cls.__name__ for cls in type(model).__mro__}
    causal_names = set(modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values())
    is_causal = any(name in causal_names or name.endswith("ForCausalLM") for name in class_names)
    writes_about_images = is_vision_language(model.config) and hasattr(model, "generate")
    return (is_causal or writes_about_images) and not model.config.is_encoder_decoder


def has_language_head(model: Any) -> bool:
    """Whether the model can continue a text, or answer it with a decoder."""
    return predicts_next_token(model) or (has_decoder(model) and hasattr(model, "generate"))


def require_language_head(model: Any) -> None:
    if has_random_head(model) or not has_language_head(model):
        raise CurvgraphError(
            f"{type(model).__name__} has no trained head that writes text: leave out --generate, "
            "or choose a causal language model or an encoder-decoder."
        )


def trained_classes(checkpoint: Checkpoint) -> list[str] | None:
    """The classes of the checkpoint's own classification head, if it has one."""
    endings = ("ForSequenceClassification", "ForImageClassification")
    config = checkpoint.config
    is_live = checkpoint.live is not None
    names = [checkpoint.model_class.__name__] if is_live else config.architectures or []
    if not any(name.endswith(endings) for name in names):
        return None
    return [str(config.id2label[k]) for k in range(config.num_labels)]


def load_for_task(
    checkpoint: Checkpoint, task: str, kind: str, classes: list[str] | None, from_scratch: bool
) -> Any:
    """Load the model for a task. A classifier keeps its head only for its own `classes`."""
    config = copy.deepcopy(checkpoint.config)
    if classes is not None:
        config.id2label = dict(enumerate(classes))
        config.label2id = {name: number for number, name in enumerate(classes)}
        config.problem_type = _PROBLEM_TYPES.get(task, "single_label_classification")
    auto_class = getattr(transformers, _auto_class_name(config, task, kind))
    if from_scratch:
        with loading(checkpoint, "config", "correct it"):
            model = auto_class.from_config(
                config, dtype=torch.float32, trust_remote_code=checkpoint.trust_remote_code
            )
    elif checkpoint.adapter_base or hasattr(checkpoint.live, "peft_config"):
        raise CurvgraphError(
            f"{checkpoint.name} has an adapter that is not merged: fine-tune the merged model, "
            "which a run saves in its model folder."
        )
    else:
        with _on_disk(checkpoint) as saved:
            model = load_weights(saved, auto_class, config=config, dtype=torch.float32)
        model.name_or_path = checkpoint.name
        if classes is not None and classes != trained_classes(checkpoint):
            _reset_output_layers(model, len(classes))
    if task == "causal-lm":
        model.loss_type = "ForCausalLM"  # GPT-2's class name does not tell transformers.
    return model


@contextmanager
def _on_disk(checkpoint: Checkpoint) -> Iterator[Checkpoint]:
    """Save a live model to a temporary folder. Loading that gives a copy, with any task head."""
    if checkpoint.live is None:
        yield checkpoint
        return
    with tempfile.TemporaryDirectory(prefix="curvgraph-", ignore_cleanup_errors=True) as folder:
        with loading(checkpoint, "weights", f"free some space in {tempfile.gettempdir()}"):
            pretrained_part(checkpoint.live).save_pretrained(folder)
        yield replace(checkpoint, name=folder, live=None)


def head_modules(model: Any) -> list[str]:
    """The names of the model's children that have weights and are not its body."""
    body = body_of(model)
    return [
        name
        for name, child in model.named_children()
        if child is not body and next(child.parameters(), None) is not None
    ]


def head_weights(model: Any) -> list[nn.Parameter]:
    """The trainable weights outside the model's body."""
    body_weights = set(body_of(model).parameters())
    return [
        weight
        for weight in model.parameters()
        if weight.requires_grad and weight not in body_weights
    ]


def output_layers(model: Any, class_count: int) -> Iterator[nn.Linear]:
    """The last linear map of each head, if it has an output for each class."""
    for head in head_modules(model):
        modules = model.get_submodule(head).modules()
        linear_layers = [module for module in modules if isinstance(module, nn.Linear)]
        if linear_layers and linear_layers[-1].out_features == class_count:
            yield linear_layers[-1]


def start_outputs_at(model: Any, label_mean: float) -> None:
    """Let a new regression head begin at the labels' mean, which small steps would hardly reach."""
    for layer in output_layers(model, class_count=1):
        if layer.bias is not None:
            nn.init.constant_(layer.bias, label_mean)


def zero_output_layers(model: Any, class_count: int) -> None:
    """Zero the head's last weights, so that its first step sends no gradient into the body.

    The first gradients of a random head would be noise to the pretrained weights.
    """
    for layer in output_layers(model, class_count):
        nn.init.zeros_(layer.weight)


def _reset_output_layers(model: Any, class_count: int) -> None:
    """Reinitialise the classifier, since an old head with as many outputs has been loaded."""
    for layer in output_layers(model, class_count):
        nn.init.normal_(layer.weight, std=0.02)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
