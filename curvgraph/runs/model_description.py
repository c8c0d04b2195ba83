"""What a run records about its model."""

import hashlib
from typing import Any

import transformers
from torch import nn

from curvgraph.attention.variants.base import describe_variant
from curvgraph.attention.variants.context import variant_in
from curvgraph.models.loading import Checkpoint, pretrained_part
from curvgraph.models.placement import running_device, whole_weights
from curvgraph.paths import shown_path
from curvgraph.runs.model_records import ModelRecord, VariantRecord


def describe_model(checkpoint: Checkpoint, loaded: nn.Module, processor: Any) -> ModelRecord:
    model = pretrained_part(loaded)
    variant = variant_in(model)
    dtype = str(model.dtype).removeprefix("torch.")
    return ModelRecord(
        name=shown_path(checkpoint.name),
        revision=checkpoint.commit(),
        checksum=fingerprint(loaded, processor),
        type=model.config.model_type,
        class_name=type(model).__name__,
        dtype=dtype,
        weights_dtype=dtype,
        device=str(running_device(model)),
        attention=None if variant is None else VariantRecord(**describe_variant(variant)),
        quantization=_quantization(model.config),
        adapter=_adapter(checkpoint, loaded),
    )


def _quantization(config: Any) -> str | None:
    """As in "4-bit bitsandbytes"."""
    if (settings := getattr(config, "quantization_config", None)) is None:
        return None
    settings = settings if isinstance(settings, dict) else settings.to_dict()
    method = settings.get("quant_method", "quantization")
    bits = next(
        (bits for bits in (4, 8) if settings.get(f"load_in_{bits}bit")), settings.get("bits")
    )
    name = getattr(method, "value", method)
    return f"{bits}-bit {name}" if bits else str(name)


def _adapter(checkpoint: Checkpoint, loaded: nn.Module) -> str | None:
    if checkpoint.adapter_base:
        return f"an adapter merged into {shown_path(checkpoint.adapter_base)}"
    configs: Any = next(
        filter(None, (getattr(part, "peft_config", None) for part in loaded.modules())), {}
    )
    kinds = {getattr(config.peft_type, "value", config.peft_type) for config in configs.values()}
    return f"an adapter ({', '.join(sorted(kinds))})" if kinds else None


def fingerprint(model: nn.Module, processor: Any) -> str:
    """A checksum of the processor and a sample of every parameter, which any training changes."""
    digest = hashlib.sha256()
    for weight in whole_weights(model):
        if not weight.is_meta:
            values = weight.flatten()
            digest.update(values[:: len(values) // 1000 | 1].cpu().float().numpy().tobytes())
    if isinstance(processor, transformers.ProcessorMixin):
        digest.update(processor.image_processor.to_json_string().encode())
        processor = processor.tokenizer
    if isinstance(processor, transformers.PreTrainedTokenizerBase):
        sample = processor("A Tokenizer's café, 123.\n")["input_ids"]
        digest.update(repr((len(processor), sample)).encode())
    elif processor is not None:
        digest.update(processor.to_json_string().encode())
    return digest.hexdigest()[:16]
