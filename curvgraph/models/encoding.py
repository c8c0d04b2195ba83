"""Turning texts and images into a model's arguments."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from curvgraph.errors import CurvgraphError, first_line

Arguments = dict[str, Any]

_SPARE_TOKENS = 256
_CHARACTERS_PER_TOKEN = 32
_ALONG_TOKENS = (
    "input_ids",
    "inputs_embeds",
    "token_type_ids",
    "position_ids",
    "special_tokens_mask",
    "attention_mask",
)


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
    def __init__(self, model: Any, tokenizer: Any, max_length: int) -> None:
        self.tokenizer = tokenizer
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

    def chunks(self, text: str) -> list[Arguments]:
        """The whole text in pieces that fit, each with at least one token to predict."""
        encoded = self._tokenize(text, self.limit, return_overflowing_tokens=True)
        if "overflow_to_sample_mapping" not in encoded:  # Only fast tokenizers return the pieces.
            return [self.encode(text)[0]]
        names = [name for name in encoded if name != "overflow_to_sample_mapping"]
        least = max(self.tokenizer.num_special_tokens_to_add() + 1, 2)
        pieces = [
            {name: torch.tensor(encoded[name][k]) for name in names}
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
        """A start that still overflows the limit by far. Tokenizing a whole book takes seconds."""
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
    def __init__(self, model: Any, processor: Any) -> None:
        self.processor = processor
        self.grey = getattr(model.config, "num_channels", 3) == 1

    def encode(self, image: Image.Image) -> tuple[Arguments, bool]:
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
        return {name: values[0] for name, values in encoded.items()}, False

    def collate(self, items: Sequence[Arguments]) -> Arguments:
        return {name: torch.stack([item[name] for item in items]) for name in items[0]}


def image_size(item: Arguments) -> torch.Size | None:
    """Images of different sizes cannot share a batch."""
    return item["pixel_values"].shape if "pixel_values" in item else None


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


def make_encoder(model: Any, kind: str, processor: Any, max_length: int) -> Encoder:
    if kind == "text":
        return TextEncoder(model, processor, max_length)
    return ImageEncoder(model, processor)


def ready_arguments(batch: Mapping[str, Any]) -> Arguments:
    """A user's batch with its padding moved to the right, where it changes no position."""
    arguments = {
        name: torch.as_tensor(value) if isinstance(value, np.ndarray) else value
        for name, value in batch.items()
    }
    for prefix in ("", "decoder_"):
        mask = arguments.get(f"{prefix}attention_mask")
        has_tokens = any(prefix + name in arguments for name in ("input_ids", "inputs_embeds"))
        if not has_tokens or not isinstance(mask, torch.Tensor) or mask.ndim != 2:
            continue
        order = torch.argsort((mask == 0).int(), dim=1, stable=True)
        rows = torch.arange(len(mask), device=mask.device)[:, None]
        for name in (prefix + name for name in _ALONG_TOKENS):
            if (value := arguments.get(name)) is not None:
                arguments[name] = value.expand(len(mask), *value.shape[1:])[rows, order]
    return arguments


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
