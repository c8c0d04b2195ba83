"""What a run records about its model."""

import hashlib
from typing import Any

import transformers
from torch import nn

from curvgraph.attention.variants.base import describe_variant
from curvgraph.attention.variants.context import variant_in
from curvgraph.models.loading import Checkpoint, pretrained_part
from curvgraph.models.placement import full_weights, running_device
from curvgraph.paths import shown_path
from curvgraph.runs.model_records import ModelRecord, VariantRecord


def describe_model(checkpoint: Checkpoint, loaded_model: nn.Module, processor: Any) -> ModelRecord:
    model = pretrained_part(loaded_model)
    variant = variant_in(model)
    dtype = str(model.dtype).removeprefix("torch.")
    return ModelRecord(
        name=shown_path(checkpoint.name),
        revision=checkpoint.commit(),
        checksum=fingerprint(loaded_model, processor),
        type=model.config.model_type,
        class_name=type(model).__name__,
        dtype=dtype,
        weights_dtype=dtype,
        device=str(running_device(model)),
        attention=None if variant is None else VariantRecord(**describe_variant(variant)),
        quantization=_describe_quantization(model.config),
        adapter=_describe_adapter(checkpoint, loaded_model),
    )


def _describe_quantization(config: Any) -> str | None:
    """Name the model's quantization, such as "4-bit bitsandbytes", if it has one."""
    settings = getattr(config, "quantization_config", None)
    if settings is None:
        return None
    if not isinstance(settings, dict):
        settings = settings.to_dict()
    bits: int | None
    if settings.get("load_in_4bit"):
        bits = 4
    elif settings.get("load_in_8bit"):
        bits = 8
    else:
        bits = settings.get("bits")
    method = settings.get("quant_method", "quantization")
    name = getattr(method, "value", method)  # The method may be an enum.
    return f"{bits}-bit {name}" if bits else str(name)


def _describe_adapter(checkpoint: Checkpoint, loaded_model: nn.Module) -> str | None:
    if checkpoint.adapter_base:
        return f"an adapter merged into {shown_path(checkpoint.adapter_base)}"
    for module in loaded_model.modules():
        if configs := getattr(module, "peft_config", None):
            kinds = {
                getattr(config.peft_type, "value", config.peft_type) for config in configs.values()
            }
            return f"an adapter ({', '.join(sorted(kinds))})"
    return None


def fingerprint(model: nn.Module, processor: Any) -> str:
    """Hash the processor and a sample of every parameter, so that any training changes the hash."""
    digest = hashlib.sha256()
    for weight in full_weights(model):
        if not weight.is_meta:
            values = weight.flatten()
            odd_stride = (len(values) // 1000) | 1
            digest.update(values[::odd_stride].cpu().float().numpy().tobytes())
    if isinstance(processor, transformers.ProcessorMixin):
        digest.update(processor.image_processor.to_json_string().encode())
        processor = processor.tokenizer
    if isinstance(processor, transformers.PreTrainedTokenizerBase):
        sample = processor("A Tokenizer's café, 123.\n")["input_ids"]
        digest.update(repr((len(processor), sample)).encode())
    elif processor is not None:
        digest.update(processor.to_json_string().encode())
    return digest.hexdigest()[:16]
