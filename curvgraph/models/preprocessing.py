"""Loading a tokenizer or an image processor, and reading what it prepared."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

# Older releases export this class only if torchvision is installed, though we use PIL's backend.
from transformers.models.auto.image_processing_auto import AutoImageProcessor
from transformers.utils.generic import is_timm_local_checkpoint

from curvgraph.contents import NO_LABEL, TEXT_WITH_IMAGES, Arguments
from curvgraph.errors import CurvgraphError, reraise_as_user_error
from curvgraph.models.hub import hub_errors, optional_file, raise_if_withheld
from curvgraph.models.loading import Checkpoint, loading


def load_processor(checkpoint: Checkpoint, kind: str, chosen: Any = None) -> Any:
    """Load the processor for a `kind` of input.

    `chosen` is the user's processor, as an object or a name. By default the model's own is loaded.
    """
    attribute = "image_processor" if kind == "image" else "tokenizer"
    if chosen is not None and not isinstance(chosen, str | os.PathLike):
        if kind == TEXT_WITH_IMAGES and isinstance(chosen, transformers.ProcessorMixin):
            return chosen
        processor = getattr(chosen, attribute, chosen)
        base_class = "ImageProcessingMixin" if kind == "image" else "PreTrainedTokenizerBase"
        if not isinstance(processor, getattr(transformers, base_class)):
            raise CurvgraphError(
                f"A {type(chosen).__name__} cannot prepare {kind} inputs: "
                f"pass the model's {attribute.replace('_', ' ')} as processor."
            )
        return processor

    name, revision = _processor_source(checkpoint, chosen)
    part = "processor" if kind == TEXT_WITH_IMAGES else attribute.replace("_", " ")
    remedy = "name the model that it came from with --processor (processor= in Python)"
    has_no_source = (
        chosen is None and checkpoint.live is not None and not checkpoint.config.name_or_path
    )
    # Given only a config, transformers makes up a tokenizer that maps every word to [UNK].
    if has_no_source or (Path(name).is_dir() and not _has_processor(Path(name))):
        raise CurvgraphError(f"{chosen or checkpoint.name} has no {part}: {remedy}.")
    options: Any = {"revision": revision, "trust_remote_code": checkpoint.trust_remote_code}
    with loading(checkpoint, part, remedy), hub_errors(name, revision):
        if kind == "image":
            return AutoImageProcessor.from_pretrained(name, backend="pil", **options)
        if kind == TEXT_WITH_IMAGES:
            return transformers.AutoProcessor.from_pretrained(name, **options)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
    if len(tokenizer) <= len(set(tokenizer.all_special_ids)) + 1:
        raise_if_withheld(name, "tokenizer.json", revision)
        raise CurvgraphError(f"The tokenizer of {name} has no vocabulary: {remedy}.")
    return tokenizer


def _processor_source(checkpoint: Checkpoint, chosen: Any) -> tuple[str, str | None]:
    """Return the folder or hub name to load the processor from, and its revision."""
    revision = checkpoint.revision if chosen is None else None
    name = checkpoint.name if chosen is None else os.path.expanduser(chosen)
    path = Path(name)
    if path.is_file():  # The model is a bare config file.
        name = str(path.parent)
    elif path.is_dir() and path.resolve().match("checkpoint-*") and not _has_processor(path):
        # A Trainer leaves the processor beside its checkpoints, if it saves one at all.
        name = str(path.resolve().parent)
    if chosen is None and checkpoint.adapter_base and not _adapter_has_processor(name, revision):
        return checkpoint.base
    return name, revision


def processor_for(checkpoint: Checkpoint, form: str, has_images: bool, chosen: Any = None) -> Any:
    """Load the processor for contents of this `form`.

    A vision-language model keeps its chat template in its whole processor, so chats prefer that.
    """
    if form == "chat" and TEXT_WITH_IMAGES in checkpoint.kinds:
        try:
            return load_processor(checkpoint, TEXT_WITH_IMAGES, chosen)
        except CurvgraphError:  # Its video processor may need a package that texts do not.
            if has_images:
                raise
    return load_processor(checkpoint, "image" if form == "image" else "text", chosen)


def processor_for_new_model(
    checkpoint: Checkpoint, form: str, has_images: bool, chosen: Any = None
) -> Any:
    """Load a processor. A vision model with random weights may just resize to its config's size."""
    path = Path(checkpoint.name)
    size = getattr(checkpoint.config, "image_size", None)
    lacks_processor = path.is_file() or (path.is_dir() and not _has_processor(path))
    if form != "image" or chosen is not None or not lacks_processor or size is None:
        return processor_for(checkpoint, form, has_images, chosen)
    height, width = (size, size) if isinstance(size, int) else size
    half = [0.5] * getattr(checkpoint.config, "num_channels", 3)
    return transformers.ViTImageProcessorPil(
        size={"height": height, "width": width}, image_mean=half, image_std=half
    )


def _has_processor(folder: Path) -> bool:
    patterns = ("tokenizer*", "vocab*", "*.model", "*processor_config.json")
    if any(any(folder.glob(pattern)) for pattern in patterns):
        return True
    with reraise_as_user_error(f"The config of {folder} cannot be read", "check the file"):
        return bool(is_timm_local_checkpoint(str(folder)))  # Its config describes the processor.


def _adapter_has_processor(name: str, revision: str | None) -> bool:
    if os.path.exists(name):
        return _has_processor(Path(name))
    parts = ("tokenizer", "preprocessor", "processor")
    return any(optional_file(name, f"{part}_config.json", revision) for part in parts)


def normalisation(processor: Any) -> tuple[Any, Any]:
    """The mean and the deviation by which an image processor normalises each channel."""
    processor = getattr(processor, "image_processor", processor)
    if is_from_timm(processor):
        return processor.data_config["mean"], processor.data_config["std"]
    if getattr(processor, "do_normalize", False):
        return processor.image_mean, processor.image_std
    return 0.0, 1.0


def is_from_timm(processor: Any) -> bool:
    return hasattr(processor, "data_config")


def seen_picture(pixels: torch.Tensor, processor: Any) -> Image.Image | None:
    """Rebuild the resized and cropped image that the model saw, if it is one plain image."""
    if pixels.ndim != 3 or len(pixels) not in (1, 3):
        return None
    values = pixels.detach().cpu().float().nan_to_num().permute(1, 2, 0).numpy()
    mean, deviation = map(np.array, normalisation(processor))
    values = values * deviation + mean
    low, high = min(values.min(), 0), max(values.max(), 1)
    levels = np.rint((values - low) / (high - low) * 255).astype(np.uint8)
    return Image.fromarray(levels[..., 0] if levels.shape[-1] == 1 else levels)


def decoder_padding(model: Any, arguments: Mapping[str, Any]) -> Arguments:
    """Make the decoder's mask for a batch whose padding shows only as trailing -100 labels.

    The decoder is causal, so masking that padding changes no output that has a label.
    """
    labels = arguments.get("labels")
    if hasattr(model, "get_base_model"):  # The model is wrapped by PEFT.
        model = model.get_base_model()
    if (
        not isinstance(labels, torch.Tensor)
        or labels.ndim != 2
        or arguments.get("decoder_attention_mask") is not None
        or not type(model).__name__.endswith(
            ("ForConditionalGeneration", "MTModel", "DecoderModel")
        )
        or not model.config.is_encoder_decoder
    ):
        return {}
    # A position is real if it, or any later position, has a label.
    is_real = (labels != NO_LABEL).flip(1).cumsum(1).flip(1) > 0
    is_real[:, 0] = True
    return {"decoder_attention_mask": is_real.long()}
