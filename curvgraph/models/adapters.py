"""LoRA through peft: adding adapters to train, and loading a checkpoint that holds only one."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import nn
from transformers.pytorch_utils import Conv1D

from curvgraph.errors import CurvgraphError, import_extra, reraise_as_user_error
from curvgraph.models.hub import hub_errors, optional_file

# This matches what peft adds to the name of a weight.
_PEFT_NAME_PARTS = re.compile(
    r"^base_model\.model\.|\.(base_layer|modules_to_save|token_adapter)\b"
)
_CLASSES_OF_TASK = {
    "SEQ_CLS": "MODEL_FOR_SEQUENCE_CLASSIFICATION_MAPPING",
    "TOKEN_CLS": "MODEL_FOR_TOKEN_CLASSIFICATION_MAPPING",
    "QUESTION_ANS": "MODEL_FOR_QUESTION_ANSWERING_MAPPING",
    "CAUSAL_LM": "MODEL_FOR_CAUSAL_LM_MAPPING",
    "SEQ_2_SEQ_LM": "MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING",
    "FEATURE_EXTRACTION": "MODEL_MAPPING",
}


def require_peft() -> Any:
    return import_extra("peft", "LoRA", "lora")


@dataclass(frozen=True)
class Adapter:
    """What an adapter's config says of the model that the adapter was trained in."""

    base: str
    base_revision: str | None
    class_name: str | None
    task: str | None

    def model_class(self, config: Any) -> Any:
        """The class that the adapter was trained in, which its weights are named after."""
        if self.task in _CLASSES_OF_TASK:
            return getattr(transformers, _CLASSES_OF_TASK[self.task]).get(type(config), None)
        return getattr(transformers, self.class_name or "", None)


def read_adapter(name: str, revision: str | None) -> Adapter | None:
    """Read the adapter config of a folder or a hub repository. Returns None if it has none."""
    path = optional_file(name, "adapter_config.json", revision)
    if path is None:
        return None
    require_peft()
    try:
        config = json.loads(path.read_bytes())
        class_name = (config.get("auto_mapping") or {}).get("base_model_class")
        adapter = Adapter(
            base=config["base_model_name_or_path"],
            base_revision=config.get("revision"),
            class_name=class_name,
            task=config.get("task_type"),
        )
    except (ValueError, KeyError, AttributeError):
        adapter = None
    if adapter is None or not adapter.base:
        raise CurvgraphError(f"{path} names no base model: set its base_model_name_or_path.")
    if config.get("num_virtual_tokens"):
        raise prompt_tuning_refusal(name)
    return adapter


def prompt_tuning_refusal(name: str) -> CurvgraphError:
    return CurvgraphError(
        f"{name} has prompt or prefix tuning, which adds tokens that are not in the input: "
        "use its base model, or for prompt tuning capture."
    )


def merge_adapter(model: Any, name: str, revision: str | None) -> tuple[Any, set[str]]:
    """Return the merged model, and the names of the weights that the adapter stores in full."""
    peft = require_peft()
    remedy = "load it with peft, and pass that model in Python"
    with (
        reraise_as_user_error(
            f"The adapter in {name} does not fit its base model", remedy, RuntimeError
        ),
        hub_errors(name, revision),
    ):
        saved_weights = peft.load_peft_weights(name, "cpu", revision=revision)
        shapes = {
            _PEFT_NAME_PARTS.sub("", key): weight.shape for key, weight in saved_weights.items()
        }
        _resize_like(model, shapes)
        adapted = peft.PeftModel.from_pretrained(model, name, revision=revision)
    updates = [weight for key, weight in adapted.named_parameters() if "lora_B" in key]
    if updates and not any(weight.any() for weight in updates):
        raise CurvgraphError(
            f"The adapter in {name} changes no weight of {type(model).__name__}: "
            "merge it into the model that it was trained in, and give that."
        )
    with reraise_as_user_error(f"The adapter in {name} cannot be merged", remedy):
        return adapted.merge_and_unload(), set(shapes)


def _resize_like(model: Any, shapes: Mapping[str, torch.Size]) -> None:
    """Give the model the vocabulary and the number of classes that its adapter was trained with."""
    for path, module in list(model.named_modules()):
        shape = shapes.get(f"{path}.weight")
        if shape is None or shape == module.weight.shape:
            continue
        is_embedding = isinstance(module, nn.Embedding) and module is model.get_input_embeddings()
        if is_embedding or module is model.get_output_embeddings():
            model.resize_token_embeddings(shape[0], mean_resizing=False)
        elif isinstance(module, nn.Linear) and module.out_features == model.config.num_labels:
            has_bias = module.bias is not None
            resized = nn.Linear(shape[1], shape[0], bias=has_bias, dtype=module.weight.dtype)
            model.set_submodule(path, resized)
            model.config.num_labels = model.num_labels = shape[0]


def add_lora(model: Any, rank: int, head: list[str], revision: str | None = None) -> Any:
    """Adapt every linear map inside the layers. The modules named in `head` train in full."""
    peft = require_peft()
    linear_modules = {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear | Conv1D)
        and any(part.isdigit() for part in name.split("."))
        and name.split(".")[0] not in head
    }
    config = peft.LoraConfig(
        r=rank,
        lora_alpha=2 * rank,
        target_modules=list(linear_modules),
        modules_to_save=head or None,
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in linear_modules.values()),
    )
    return peft.get_peft_model(model, config, revision=revision)
