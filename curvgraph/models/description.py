"""What a run records about its model."""

import hashlib
from typing import Any

import transformers
from torch import nn

from curvgraph.models.loading import Checkpoint, pretrained_part
from curvgraph.models.placement import running_device, whole_weights
from curvgraph.models.variants.base import describe_variant
from curvgraph.models.variants.context import variant_in


def describe_model(checkpoint: Checkpoint, loaded: nn.Module, processor: Any) -> dict[str, Any]:
    model = pretrained_part(loaded)
    variant = variant_in(model)
    return {
        "name": checkpoint.name,
        "revision": checkpoint.commit(),
        "checksum": fingerprint(loaded, processor),
        "type": model.config.model_type,
        "class": type(model).__name__,
        "dtype": str(model.dtype).removeprefix("torch."),
        "device": str(running_device(model)),
        "attention": None if variant is None else describe_variant(variant),
    }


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
