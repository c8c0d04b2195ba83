"""Naming the positions of an attention map: words, patches and special tokens."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from curvgraph.contents import Arguments, patch_name
from curvgraph.geometry.spec import require_token_limit

_LEARNED_TOKENS = ("cls_token", "class_embedding", "register_token", "distillation_token")
# More tokens than this beside the patches are not a class token and its registers.
_MOST_LEADING_TOKENS = 17
# A text that holds the replacement character itself would never come out whole.
_MOST_TOKENS_TO_DECODE = 32


@dataclass(frozen=True)
class Tokens:
    """One input's positions in one layer, padding included."""

    labels: np.ndarray
    special: np.ndarray | None  # None where that cannot be told
    grid: tuple[int, int] | None = None  # of the patches that follow the special tokens
    unpadded: np.ndarray | bool = True  # by the batch's own mask, where it has one


class TokenReader:
    def __init__(self, model: Any, tokenizer: Any) -> None:
        config = model.config
        self.vision = getattr(config, "vision_config", getattr(config, "encoder", config))
        self.patch_size = getattr(self.vision, "patch_size", None)
        if hasattr(timm_model := getattr(model, "timm_model", None), "num_prefix_tokens"):
            embedding = getattr(timm_model, "patch_embed", None)  # Its config has no sizes.
            self.patch_size = getattr(embedding, "patch_size", None)
        self.has_windows = hasattr(self.vision, "window_size")
        self.tokenizer = tokenizer = getattr(tokenizer, "tokenizer", tokenizer)
        self.special_ids = [] if tokenizer is None else _special_ids(tokenizer)
        self.has_learned_tokens = any(
            word in name for name, _ in model.named_parameters() for word in _LEARNED_TOKENS
        )

    def read(self, arguments: Arguments, stack: str, item: int, n: int) -> Tokens:
        prefix = "decoder_" if stack == "decoder" and "decoder_input_ids" in arguments else ""
        ids = arguments.get(f"{prefix}input_ids")
        if stack != "vision" and ids is not None and ids.shape[-1] == n:
            given = None if prefix else arguments.get("special_tokens_mask")
            words = self._words(ids[item].tolist(), None if given is None else given[item])
            mask = arguments.get(f"{prefix}attention_mask")
            if mask is None or mask.shape != ids.shape:
                return words
            return replace(words, unpadded=mask[item].bool().cpu().numpy())
        pixels = arguments.get("pixel_values")
        if pixels is not None and (patches := self._patches(pixels.shape[-2:], n)):
            return patches
        unknown = self.has_learned_tokens or ids is not None or "inputs_embeds" in arguments
        special: np.ndarray | None = None if unknown else np.zeros(n, bool)
        if (given := arguments.get("special_tokens_mask")) is not None and given.shape[-1] == n:
            special = np.array(given[item].tolist(), bool)
        return Tokens(_labels([f"position {k}" for k in range(n)]), special)

    def spell(self, labels: Sequence[str]) -> list[str]:
        """The characters that each token stands for, where its label may spell out bytes.

        A character of several tokens goes to its last, and the others get none.
        """
        join = getattr(self.tokenizer, "convert_tokens_to_string", None)
        texts: list[str] = []
        start = known = 0
        for end, label in enumerate(labels, 1):
            is_plain = start == end - 1 and label.isascii() and not label.startswith("<0x")
            text = label if is_plain or join is None else join(list(labels[start:end]))
            is_whole = not text.endswith("\ufffd") or end - start > _MOST_TOKENS_TO_DECODE
            text = text if is_whole else text.rstrip("\ufffd")
            texts.append(text[known:] or " " * is_whole)
            start, known = (end, 0) if is_whole else (start, max(known, len(text)))
        return texts

    def require_token_limit(self, arguments: Arguments) -> None:
        """Refuse before the model spends its time and memory on a map that is too large."""
        for name in ("input_ids", "decoder_input_ids", "inputs_embeds"):
            if (given := arguments.get(name)) is not None:
                require_token_limit(given.shape[1])
        pixels = arguments.get("pixel_values")
        is_image = pixels is not None and pixels.ndim > 3 and not self.has_windows
        if is_image and (grid := self._grid(arguments["pixel_values"].shape[-2:])):
            require_token_limit(math.prod(grid))

    def places(
        self, arguments: Arguments, tokens: Tokens, allowed: np.ndarray
    ) -> tuple[tuple[int, int] | None, np.ndarray | None]:
        """An image's grid of patches, and the cell of each window's tokens in it, or -1."""
        windows, n, _ = allowed.shape
        if tokens.grid is not None and windows == 1 and n == len(tokens.labels):
            patches = math.prod(tokens.grid)
            return tokens.grid, np.arange(patches - n, patches).clip(-1)[None]
        pixels = arguments.get("pixel_values")
        grid = pixels is not None and self.has_windows and self._grid(pixels.shape[-2:])
        return _window_places(grid, allowed) if grid else (None, None)

    def _grid(self, size: tuple[int, int]) -> tuple[int, int] | None:
        if (patch := self.patch_size) is None or np.size(patch) > 2:
            return None
        rows, columns = np.array(size) // np.array(patch)
        return int(rows), int(columns)

    def _words(self, ids: list[int], given_special: Any) -> Tokens:
        special = None if given_special is None else np.array(given_special.tolist(), bool)
        if self.tokenizer is None:
            return Tokens(_labels([f"id {token}" for token in ids]), special)
        words = self.tokenizer.convert_ids_to_tokens(ids)
        labels = [f"id {i}" if word is None else word for i, word in zip(ids, words, strict=True)]
        return Tokens(
            _labels(labels), np.isin(ids, self.special_ids) if special is None else special
        )

    def _patches(self, size: tuple[int, int], n: int) -> Tokens | None:
        if self.has_windows or not (grid := self._grid(size)):
            return None
        rows, columns = grid
        leading = n - rows * columns
        if not 0 <= leading <= _MOST_LEADING_TOKENS:
            return None
        other = "REG" if getattr(self.vision, "num_register_tokens", 0) else "SPECIAL"
        labels = [f"[{other}{k}]" if k else "[CLS]" for k in range(leading)]
        labels += [patch_name(row, column) for row in range(rows) for column in range(columns)]
        return Tokens(_labels(labels), np.arange(n) < leading, (rows, columns))


def _window_places(
    patches: tuple[int, int], allowed: np.ndarray
) -> tuple[tuple[int, int] | None, np.ndarray | None]:
    """Find each window token's cell in Swin's grid of patches. None if the image was padded."""
    windows, n, _ = allowed.shape
    side, merged = math.isqrt(n), max(math.isqrt(math.prod(patches) // (windows * n)), 1)
    rows, columns = (count // merged for count in patches)
    tiles_evenly = side**2 == n and math.prod(patches) == merged**2 * windows * n
    if not tiles_evenly or rows % side or columns % side:
        return None, None
    cells = np.arange(rows * columns).reshape(rows, columns)
    if not allowed.all():  # Only shifted windows are masked.
        cells = np.roll(cells, -(side // 2), axis=(0, 1))
    tiles = cells.reshape(rows // side, side, columns // side, side).swapaxes(1, 2)
    return (rows, columns), tiles.reshape(windows, n)


def _labels(labels: list[str]) -> np.ndarray:
    return np.array(labels, dtype=object)


def _special_ids(tokenizer: Any) -> list[int]:
    """The ids of the special tokens. [UNK] and [MASK] stand for words, so they are left out."""
    added = {i for i, token in tokenizer.added_tokens_decoder.items() if token.special}
    stand_ins = {tokenizer.unk_token_id, tokenizer.mask_token_id}
    markers = {tokenizer.bos_token_id, tokenizer.eos_token_id} - {None}
    return sorted((added | set(tokenizer.all_special_ids)) - stand_ins | markers)
