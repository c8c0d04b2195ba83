"""Naming the positions of an attention map: words, patches and special tokens."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from curvgraph.contents import Arguments, patch_name
from curvgraph.geometry.spec import require_token_limit

_LEARNED_TOKENS = ("cls_token", "class_embedding", "register_token", "distillation_token")
# A class token and its registers add at most this many tokens before the patches.
_MOST_LEADING_TOKENS = 17
# Decoding gives up after this many tokens, since a text that holds the replacement character
# (U+FFFD) itself would never look complete.
_MOST_TOKENS_TO_DECODE = 32


@dataclass(frozen=True)
class Tokens:
    """One input's positions in one layer, padding included."""

    labels: np.ndarray
    special: np.ndarray | None  # a mask of the special tokens, or None if they are unknown
    grid: tuple[int, int] | None = None  # rows and columns of the patches after the special tokens
    unpadded: np.ndarray | bool = True  # the batch's attention mask, or True if it has none


class TokenReader:
    """Labels the positions of a model's attention maps, from the arguments of a forward pass."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        config = model.config
        self.vision = getattr(config, "vision_config", getattr(config, "encoder", config))
        self.patch_size = getattr(self.vision, "patch_size", None)
        timm_model = getattr(model, "timm_model", None)
        if hasattr(timm_model, "num_prefix_tokens"):  # A timm model's config has no sizes.
            embedding = getattr(timm_model, "patch_embed", None)
            self.patch_size = getattr(embedding, "patch_size", None)
        self.has_windows = hasattr(self.vision, "window_size")
        self.tokenizer = getattr(tokenizer, "tokenizer", tokenizer)
        self.special_ids = [] if self.tokenizer is None else _special_ids(self.tokenizer)
        self.has_learned_tokens = any(
            word in name for name, _ in model.named_parameters() for word in _LEARNED_TOKENS
        )

    def read(self, arguments: Arguments, stack: str, row: int, n: int) -> Tokens:
        """Label the `n` positions that one `row` of the batch has in a layer of this `stack`."""
        prefix = "decoder_" if stack == "decoder" and "decoder_input_ids" in arguments else ""
        ids = arguments.get(f"{prefix}input_ids")
        special_mask = arguments.get("special_tokens_mask")
        if stack != "vision" and ids is not None and ids.shape[-1] == n:
            # The mask of special tokens describes `input_ids`, not the decoder's ids.
            special_in_row = None if prefix or special_mask is None else special_mask[row]
            words = self._word_tokens(ids[row].tolist(), special_in_row)
            attention_mask = arguments.get(f"{prefix}attention_mask")
            if attention_mask is None or attention_mask.shape != ids.shape:
                return words
            return replace(words, unpadded=attention_mask[row].bool().cpu().numpy())
        pixels = arguments.get("pixel_values")
        if pixels is not None:
            patches = self._patch_tokens(pixels.shape[-2:], n)
            if patches is not None:
                return patches
        may_have_special = (
            self.has_learned_tokens or ids is not None or "inputs_embeds" in arguments
        )
        special: np.ndarray | None = None if may_have_special else np.zeros(n, bool)
        if special_mask is not None and special_mask.shape[-1] == n:
            special = np.array(special_mask[row].tolist(), bool)
        return Tokens(_labels([f"position {k}" for k in range(n)]), special)

    def spell(self, labels: Sequence[str]) -> list[str]:
        """Return the characters that each token stands for, since a label may spell out bytes.

        A character that spans several tokens is given to the last of them. The others get none.
        """
        join = getattr(self.tokenizer, "convert_tokens_to_string", None)
        texts: list[str] = []
        start = 0  # the first of the tokens that are decoded together
        assigned = 0  # how many of their characters already belong to a token
        for end, label in enumerate(labels, 1):
            is_plain = start == end - 1 and label.isascii() and not label.startswith("<0x")
            text = label if is_plain or join is None else join(list(labels[start:end]))
            is_complete = not text.endswith("\ufffd") or end - start > _MOST_TOKENS_TO_DECODE
            if is_complete:
                texts.append(text[assigned:] or " ")
                start = end
                assigned = 0
            else:
                text = text.rstrip("\ufffd")
                texts.append(text[assigned:])
                assigned = max(assigned, len(text))
        return texts

    def require_token_limit(self, arguments: Arguments, limit: int) -> None:
        """Refuse an input with too many tokens, before the model spends time and memory on it."""
        for name in ("input_ids", "decoder_input_ids", "inputs_embeds"):
            sequences = arguments.get(name)
            if sequences is not None:
                require_token_limit(sequences.shape[1], limit)
        pixels = arguments.get("pixel_values")
        if pixels is not None and pixels.ndim > 3 and not self.has_windows:
            grid = self._patch_grid(pixels.shape[-2:])
            if grid is not None:
                require_token_limit(math.prod(grid), limit)

    def places(
        self, arguments: Arguments, tokens: Tokens, shape: tuple[int, int], is_masked: bool
    ) -> tuple[tuple[int, int] | None, np.ndarray | None]:
        """Return an image's grid of patches, and the cell of each token of each window.

        `shape` counts the windows and the tokens of each, and `is_masked` says whether any token is
        hidden from another. A token that is not a patch has the cell -1.
        """
        windows, n = shape
        if tokens.grid is not None and windows == 1 and n == len(tokens.labels):
            patches = math.prod(tokens.grid)
            return tokens.grid, np.arange(patches - n, patches).clip(-1)[None]
        pixels = arguments.get("pixel_values")
        if pixels is None or not self.has_windows:
            return None, None
        grid = self._patch_grid(pixels.shape[-2:])
        return (None, None) if grid is None else _window_places(grid, shape, is_shifted=is_masked)

    def _patch_grid(self, image_size: tuple[int, int]) -> tuple[int, int] | None:
        if self.patch_size is None or np.size(self.patch_size) > 2:
            return None
        rows, columns = np.array(image_size) // np.array(self.patch_size)
        return int(rows), int(columns)

    def _word_tokens(self, ids: list[int], special_mask: Any) -> Tokens:
        special = None if special_mask is None else np.array(special_mask.tolist(), bool)
        if self.tokenizer is None:
            return Tokens(_labels([f"id {token}" for token in ids]), special)
        words = self.tokenizer.convert_ids_to_tokens(ids)
        labels = [
            f"id {token}" if word is None else word for token, word in zip(ids, words, strict=True)
        ]
        return Tokens(
            _labels(labels), np.isin(ids, self.special_ids) if special is None else special
        )

    def _patch_tokens(self, image_size: tuple[int, int], n: int) -> Tokens | None:
        """Label `n` positions as special tokens and then patches, or return None if they aren't."""
        grid = None if self.has_windows else self._patch_grid(image_size)
        if grid is None:
            return None
        rows, columns = grid
        leading = n - rows * columns
        if not 0 <= leading <= _MOST_LEADING_TOKENS:
            return None
        extra_label = "REG" if getattr(self.vision, "num_register_tokens", 0) else "SPECIAL"
        labels = ["[CLS]" if k == 0 else f"[{extra_label}{k}]" for k in range(leading)]
        labels += [patch_name(row, column) for row in range(rows) for column in range(columns)]
        return Tokens(_labels(labels), np.arange(n) < leading, (rows, columns))


def _window_places(
    patches: tuple[int, int], shape: tuple[int, int], is_shifted: bool
) -> tuple[tuple[int, int] | None, np.ndarray | None]:
    """Find each window token's cell in Swin's grid of patches. A padded image gives None."""
    windows, n = shape
    side = math.isqrt(n)
    # Swin's later stages merge a square of patches into one token. This is that square's side.
    merged = max(math.isqrt(math.prod(patches) // (windows * n)), 1)
    rows, columns = (count // merged for count in patches)
    tiles_evenly = side**2 == n and math.prod(patches) == merged**2 * windows * n
    if not tiles_evenly or rows % side or columns % side:
        return None, None
    cells = np.arange(rows * columns).reshape(rows, columns)
    if is_shifted:
        cells = np.roll(cells, -(side // 2), axis=(0, 1))
    tiles = cells.reshape(rows // side, side, columns // side, side).swapaxes(1, 2)
    return (rows, columns), tiles.reshape(windows, n)


def _labels(labels: list[str]) -> np.ndarray:
    return np.array(labels, dtype=object)


def _special_ids(tokenizer: Any) -> list[int]:
    """Return the ids of the special tokens, without [UNK] and [MASK], which stand for words."""
    added = {
        token_id for token_id, token in tokenizer.added_tokens_decoder.items() if token.special
    }
    stand_ins = {tokenizer.unk_token_id, tokenizer.mask_token_id}
    markers = {tokenizer.bos_token_id, tokenizer.eos_token_id} - {None}
    return sorted(((added | set(tokenizer.all_special_ids)) - stand_ins) | markers)
