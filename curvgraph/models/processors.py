"""Loading the tokenizer or image processor that belongs to a checkpoint."""

import os
from pathlib import Path
from typing import Any

import transformers

from curvgraph.errors import CurvgraphError
from curvgraph.models.loading import Checkpoint, explained


def load_processor(checkpoint: Checkpoint, kind: str, given: Any = None) -> Any:
    """The tokenizer or image processor: `given` as an object or a name, or else the model's own."""
    attribute = "tokenizer" if kind == "text" else "image_processor"
    if given is not None and not isinstance(given, str | os.PathLike):
        processor = getattr(given, attribute, given)
        expected = (
            transformers.PreTrainedTokenizerBase
            if kind == "text"
            else transformers.ImageProcessingMixin
        )
        if not isinstance(processor, expected):
            raise CurvgraphError(
                f"A {type(given).__name__} cannot prepare {kind} inputs: "
                f"pass the model's {attribute.replace('_', ' ')} as processor."
            )
        return processor

    options = checkpoint.hub_options
    if given is not None:
        options["revision"] = None
    name = checkpoint.name if given is None else os.path.expanduser(given)
    # A Trainer leaves the processor beside its checkpoints, if it saves one at all.
    folder = Path(name)
    if folder.is_file():  # A bare config file.
        name = str(folder.parent)
    elif (
        folder.is_dir()
        and folder.resolve().name.startswith("checkpoint-")
        and not _has_processor(folder)
    ):
        name = str(folder.resolve().parent)
    if given is None and checkpoint.adapter_base and not _has_processor(Path(name)):
        name = checkpoint.adapter_base
    part = attribute.replace("_", " ")
    remedy = "name the model that it came from with --processor (processor= in Python)"
    unnamed = given is None and checkpoint.live is not None and not checkpoint.config.name_or_path
    # Given only a config, transformers makes up a tokenizer that maps every word to [UNK].
    if unnamed or (Path(name).is_dir() and not _has_processor(Path(name))):
        raise CurvgraphError(f"{given or checkpoint.name} has no {part}: {remedy}.")
    with explained(checkpoint, part, remedy):
        if kind == "image":
            return transformers.AutoImageProcessor.from_pretrained(name, backend="pil", **options)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
    if len(tokenizer) <= len(set(tokenizer.all_special_ids)) + 1:
        raise CurvgraphError(f"The tokenizer of {name} has no vocabulary: {remedy}.")
    return tokenizer


def processor_for_new_model(checkpoint: Checkpoint, kind: str, given: Any = None) -> Any:
    """A vision model with random weights can do with a plain resize to its config's size."""
    path, size = Path(checkpoint.name), getattr(checkpoint.config, "image_size", None)
    is_bare = path.is_file() or (path.is_dir() and not _has_processor(path))
    if kind != "image" or given is not None or not is_bare or size is None:
        return load_processor(checkpoint, kind, given)
    height, width = (size, size) if isinstance(size, int) else size
    half = [0.5] * getattr(checkpoint.config, "num_channels", 3)
    return transformers.ViTImageProcessorPil(
        size={"height": height, "width": width}, image_mean=half, image_std=half
    )


def _has_processor(folder: Path) -> bool:
    patterns = ("tokenizer*", "vocab*", "*.model", "*processor_config.json")
    return any(any(folder.glob(pattern)) for pattern in patterns)
