"""Loading a tokenizer or image processor, and encoding texts and images with it."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from curvgraph.errors import CurvgraphError, first_line
from curvgraph.models.loading import Checkpoint, loading

Arguments = dict[str, Any]

_SPARE_TOKENS = 256
_CHARACTERS_PER_TOKEN = 32


def load_processor(checkpoint: Checkpoint, kind: str, given: Any = None) -> Any:
    """The tokenizer or image processor: `given` as an object or a name, or else the model's own."""
    attribute = "tokenizer" if kind == "text" else "image_processor"
    if given is not None and not isinstance(given, str | os.PathLike):
        processor = getattr(given, attribute, given)
        expected = "PreTrainedTokenizerBase" if kind == "text" else "ImageProcessingMixin"
        if not isinstance(processor, getattr(transformers, expected)):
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
    elif folder.is_dir() and folder.resolve().match("checkpoint-*") and not _has_processor(folder):
        name = str(folder.resolve().parent)
    if given is None and checkpoint.adapter_base and not _has_processor(Path(name)):
        name = checkpoint.adapter_base
    part = attribute.replace("_", " ")
    remedy = "name the model that it came from with --processor (processor= in Python)"
    unnamed = given is None and checkpoint.live is not None and not checkpoint.config.name_or_path
    # Given only a config, transformers makes up a tokenizer that maps every word to [UNK].
    if unnamed or (Path(name).is_dir() and not _has_processor(Path(name))):
        raise CurvgraphError(f"{given or checkpoint.name} has no {part}: {remedy}.")
    with loading(checkpoint, part, remedy):
        if kind == "image":
            return transformers.AutoImageProcessor.from_pretrained(name, backend="pil", **options)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, **options)
    if len(tokenizer) <= len(set(tokenizer.all_special_ids)) + 1:
        raise CurvgraphError(f"The tokenizer of {name} has no vocabulary: {remedy}.")
    return tokenizer


def processor_for_new_model(checkpoint: Checkpoint, kind: str, given: Any = None) -> Any:
    """Load a processor. A vision model with random weights may just resize to its config's size."""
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


def token_limit(model: Any, max_length: int) -> int:
    """`max_length`, or the number of positions that the model has if that is less."""
    positions = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    for name, module in model.named_modules():
        # RoBERTa and its kin number positions from after the padding index.
        offset = isinstance(module, nn.Embedding) and module.padding_idx is not None
        if offset and name.endswith("position_embeddings"):
            positions = module.num_embeddings - module.padding_idx - 1
    return min(max_length, positions) if positions and positions > 0 else max_length


class TextEncoder:
    def __init__(self, model: Any, tokenizer: Any, max_length: int, splits: bool = False) -> None:
        """With `splits`, a long text becomes several pieces instead of being truncated."""
        self.tokenizer, self.splits = tokenizer, splits
        self.limit = token_limit(model, max_length)
        self.vocabulary = getattr(model.config.get_text_config(), "vocab_size", None)
        if self.limit <= (added := tokenizer.num_special_tokens_to_add()):
            raise CurvgraphError(
                f"max_length {self.limit} only fits the {added} special tokens: raise it."
            )

    def encode(self, text: str) -> tuple[Arguments, bool]:
        """One text's unpadded arguments, and whether it was truncated."""
        text = self._enough_of(text)
        encoded = self._tokenize(text, self.limit + 1)
        truncated = len(encoded["input_ids"]) > self.limit
        if truncated:
            encoded = self._tokenize(text, self.limit)
        if len(encoded["input_ids"]) <= self.tokenizer.num_special_tokens_to_add():
            raise CurvgraphError("the tokenizer finds no tokens in it")
        return {name: torch.tensor(values) for name, values in encoded.items()}, truncated

    def pieces(self, text: str) -> list[tuple[Arguments, bool]]:
        """The text as `encode` gives it, or else split into pieces with a token to predict."""
        if not self.splits:
            return [self.encode(text)]
        encoded = self._tokenize(text, self.limit, return_overflowing_tokens=True)
        if "overflow_to_sample_mapping" not in encoded:  # Slow tokenizers cannot split.
            return [self.encode(text)]
        names = [name for name in encoded if name != "overflow_to_sample_mapping"]
        least = max(self.tokenizer.num_special_tokens_to_add() + 1, 2)
        pieces = [
            ({name: torch.tensor(encoded[name][k]) for name in names}, False)
            for k, ids in enumerate(encoded["input_ids"])
            if len(ids) >= least
        ]
        if not pieces:
            raise CurvgraphError("it has no token to predict")
        return pieces

    def collate(self, items: Sequence[Arguments]) -> Arguments:
        """Pad on the right, whatever the tokenizer prefers: positions then never shift."""
        padding = {"input_ids": self.tokenizer.pad_token_id or 0}
        if self.vocabulary:
            padding["input_ids"] %= self.vocabulary  # A pad token added to the tokenizer alone.
        batch = {
            name: pad_sequence([item[name] for item in items], True, padding.get(name, 0))
            for name in items[0]
        }
        if self.vocabulary and (largest := int(batch["input_ids"].max())) >= self.vocabulary:
            raise CurvgraphError(
                f"The tokenizer gave token {largest}, but the model knows {self.vocabulary}: "
                "use the tokenizer that it was trained with (--processor)."
            )
        return batch

    def _enough_of(self, text: str) -> str:
        """A prefix that is still far over the limit. Tokenizing a whole book takes seconds."""
        wanted = self.limit + _SPARE_TOKENS
        start = text[: wanted * _CHARACTERS_PER_TOKEN]
        if start == text or self.tokenizer.truncation_side != "right":
            return text
        return start if len(self._tokenize(start, wanted)["input_ids"]) == wanted else text

    def _tokenize(self, text: str, length: int, **options: Any) -> Any:
        return self.tokenizer(
            text,
            truncation=True,
            max_length=length,
            return_attention_mask=True,
            verbose=False,
            **options,
        )


class ImageEncoder:
    limit = None  # of tokens

    def __init__(self, model: Any, processor: Any) -> None:
        self.processor = processor
        self.grey = getattr(model.config, "num_channels", 3) == 1

    def pieces(self, image: Image.Image) -> list[tuple[Arguments, bool]]:
        # Channels are named, or an image 3 pixels high would be read as channels first.
        pixels = np.array(image.convert("L"))[..., None] if self.grey else np.array(image)
        try:
            encoded = self.processor(
                images=[pixels],
                input_data_format="channels_last",
                do_convert_rgb=False,
                return_tensors="pt",
            )
        except (ValueError, TypeError) as error:
            raise CurvgraphError(f"the image processor refused it ({first_line(error)})") from error
        return [({name: values[0] for name, values in encoded.items()}, False)]

    def collate(self, items: Sequence[Arguments]) -> Arguments:
        return {name: torch.stack([item[name] for item in items]) for name in items[0]}


def seen_picture(pixels: torch.Tensor, processor: Any) -> Image.Image | None:
    """The image as the model got it, resized and cropped. None if it is not one plain image."""
    if pixels.ndim != 3 or len(pixels) not in (1, 3):
        return None
    values = pixels.detach().cpu().float().nan_to_num().permute(1, 2, 0).numpy()
    if getattr(processor, "do_normalize", False):
        values = values * np.array(processor.image_std) + np.array(processor.image_mean)
    low, high = min(values.min(), 0), max(values.max(), 1)
    levels = np.rint((values - low) / (high - low) * 255).astype(np.uint8)
    return Image.fromarray(levels[..., 0] if levels.shape[-1] == 1 else levels)


Encoder = TextEncoder | ImageEncoder


def make_encoder(
    model: Any, kind: str, processor: Any, max_length: int, splits: bool = False
) -> Encoder:
    if kind == "text":
        return TextEncoder(model, processor, max_length, splits)
    return ImageEncoder(model, processor)


def decoder_padding(model: Any, arguments: Mapping[str, Any]) -> Arguments:
    """The decoder's mask, for a batch whose padding shows only as -100 at the end of its labels.

    The decoder is causal, so masking that padding changes no output that has a label.
    """
    labels = arguments.get("labels")
    model = model.get_base_model() if hasattr(model, "get_base_model") else model  # PEFT's wrapper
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
    is_real = (labels != -100).flip(1).cumsum(1).flip(1) > 0
    is_real[:, 0] = True
    return {"decoder_attention_mask": is_real.long()}
