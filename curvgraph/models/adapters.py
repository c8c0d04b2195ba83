"""LoRA through peft: adding adapters to train, and loading a checkpoint that holds only one."""

import json
from dataclasses import dataclass
from typing import Any

import transformers
from torch import nn
from transformers.pytorch_utils import Conv1D

from curvgraph.errors import CurvgraphError, explained, import_extra
from curvgraph.models.hub import hub_errors, optional_file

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
    if (path := optional_file(name, "adapter_config.json", revision)) is None:
        return None
    require_peft()
    try:
        saved = json.loads(path.read_bytes())
        class_name = (saved.get("auto_mapping") or {}).get("base_model_class")
        base = saved["base_model_name_or_path"], saved.get("revision")
        adapter = Adapter(*base, class_name, saved.get("task_type"))
    except (ValueError, KeyError, AttributeError):
        adapter = None
    if adapter is None or not adapter.base:
        raise CurvgraphError(f"{path} names no base model: set its base_model_name_or_path.")
    if saved.get("num_virtual_tokens"):
        raise prompt_tuning_refusal(name)
    return adapter


def prompt_tuning_refusal(name: str) -> CurvgraphError:
    return CurvgraphError(
        f"{name} has prompt or prefix tuning, which adds tokens that are not in the input: "
        "use its base model, or for prompt tuning capture."
    )


def merge_adapter(model: Any, name: str, revision: str | None) -> Any:
    peft = require_peft()
    # The adapter's task head may have other classes than the base model's.
    with hub_errors(name, revision):
        adapted = peft.PeftModel.from_pretrained(
            model, name, revision=revision, ignore_mismatched_sizes=True
        )
    changes = [weight for key, weight in adapted.named_parameters() if "lora_B" in key]
    if changes and not any(weight.any() for weight in changes):
        raise CurvgraphError(
            f"The adapter in {name} changes no weight of {type(model).__name__}: "
            "merge it into the model that it was trained in, and give that."
        )
    remedy = "load it with peft, and pass that model in Python"
    with explained(f"The adapter in {name} cannot be merged", remedy):
        return adapted.merge_and_unload()


def add_lora(model: Any, rank: int, head: list[str], revision: str | None = None) -> Any:
    """Adapt every linear map inside the layers. The modules named in `head` train in full."""
    peft = require_peft()
    linear = {
        name: module
        for name, module in model.named_modules()
        if isinstance(module, nn.Linear | Conv1D)
        and any(part.isdigit() for part in name.split("."))
        and name.split(".")[0] not in head
    }
    config = peft.LoraConfig(
        r=rank,
        lora_alpha=2 * rank,
        target_modules=list(linear),
        modules_to_save=head or None,
        fan_in_fan_out=any(isinstance(module, Conv1D) for module in linear.values()),
    )
    return peft.get_peft_model(model, config, revision=revision)
