"""What removing each span costs an answer. This is the truth that attention is held to."""

import inspect
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from transformers.cache_utils import DynamicCache, DynamicLayer

from curvgraph.contents import Encoded
from curvgraph.models.chat_templates import ALONG_TOKENS
from curvgraph.models.generation import can_use_a_cache
from curvgraph.models.loading import is_vision_language
from curvgraph.models.predictions import logits_at
from curvgraph.models.runner import Runner
from curvgraph.models.runtime import at_least_float32


class Remover:
    """Scores one input's answer, whole and without each group of its tokens."""

    def __init__(
        self, runner: Runner, encoded: Encoded, watching: AbstractContextManager[Any]
    ) -> None:
        """Run the whole input, inside `watching`."""
        self._runner = runner
        self._encoded = encoded
        self._every_token = np.arange(len(encoded.arguments["input_ids"]))
        self._cache_argument = _cache_argument(runner.model)
        self._cache = None if self._cache_argument is None else DynamicCache()
        with watching:
            self._intact = self._log_probability(encoded, self._every_token)
        if self._cache is not None and self._cache.get_seq_length() != len(self._every_token):
            self._cache = None  # The model has not filled it.

    def drop_with(self, painted: Encoded) -> float:
        """How far the answer's log-probability falls with other pixels."""
        return self._intact - self._log_probability(painted, self._every_token)

    def drops_without(self, groups: Sequence[np.ndarray]) -> Iterator[tuple[int, float]]:
        """Yield each group's number, and how far the log-probability falls without its tokens."""
        # Going backwards, the cache of the tokens before a span only ever has to be shortened.
        for number in np.argsort([-tokens.min() for tokens in groups]):
            tokens = groups[number]
            if self._cache is not None:
                # The last token before the span runs again, as it may now choose the answer.
                self._cache.crop(max(int(tokens.min()) - 1, 0) - self._cache.get_seq_length())
            kept = np.setdiff1d(self._every_token, tokens)
            yield number, self._intact - self._log_probability(self._encoded, kept)

    def _log_probability(self, encoded: Encoded, kept: np.ndarray) -> float:
        """Score the answer among the `kept` tokens, of which the cache holds the first."""
        ids, is_answer = encoded.answer_tokens()
        cache = self._cache
        to_run = kept if cache is None else kept[cache.get_seq_length() :]
        arguments = {
            name: value[kept if name == "attention_mask" else to_run][None]
            if name in ALONG_TOKENS
            else value
            for name, value in encoded.arguments.items()
        }
        if cache is not None and self._cache_argument is not None:
            arguments[self._cache_argument] = cache
        chooses_answer = torch.tensor(np.append(is_answer[to_run[1:]], False))
        [logits] = logits_at(self._runner, self._runner.prepare(arguments), chooses_answer[None])
        targets = ids[to_run[1:][is_answer[to_run[1:]]]].to(logits.device)
        log_probabilities = at_least_float32(logits).log_softmax(-1).gather(1, targets[:, None])
        return float(log_probabilities.cpu().double().sum())


def _cache_argument(model: Any) -> str | None:
    """Name the model's argument for a key-value cache, if a shortened one gives exact results."""
    config = model.config.get_text_config()
    rope = str(getattr(config, "rope_parameters", ""))
    positions_depend_on_length = "dynamic" in rope or "longrope" in rope
    if is_vision_language(model.config) or positions_depend_on_length or not can_use_a_cache(model):
        return None
    if any(type(layer) is not DynamicLayer for layer in DynamicCache(config=config).layers):
        return None  # A sliding window or a recurrent state cannot be taken back.
    accepted = inspect.signature(model.forward).parameters
    return next((name for name in ("cache", "past_key_values") if name in accepted), None)
