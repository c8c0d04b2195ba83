"""What removing each span costs an answer. This is the truth that attention is held to."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import wraps
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers.cache_utils import DynamicCache, DynamicLayer

from curvgraph.contents import Arguments, Encoded
from curvgraph.models.chat_templates import ALONG_TOKENS
from curvgraph.models.generation import can_use_a_cache
from curvgraph.models.loading import body_of, is_vision_language
from curvgraph.models.predictions import logits_at
from curvgraph.models.runner import Runner
from curvgraph.models.runtime import at_least_float32, temporary_attribute


class Remover:
    """Runs a causal model on one input, whole and without each group of its tokens."""

    def __init__(self, runner: Runner, removes_patches: bool) -> None:
        self._runner = runner
        self._removes_patches = removes_patches
        self._cache_argument = _cache_argument(runner.model)

    def drops(
        self,
        encoded: Encoded,
        groups: Sequence[np.ndarray],
        watching: AbstractContextManager[Any],
        on_pass: Callable[[], object],
    ) -> np.ndarray:
        """Return how far the answer's log-probability falls without each group.

        The pass over the whole input runs inside `watching`.
        """
        _, is_answer = encoded.answer_tokens()
        every_token = np.arange(np.flatnonzero(is_answer)[-1] + 1)
        cache = None if self._cache_argument is None else DynamicCache()
        with watching:
            intact = self._log_probability(encoded, np.arange(len(is_answer)), cache)
        if cache is not None and cache.get_seq_length() != len(is_answer):
            cache = None  # The model has not filled it.
        drops = np.zeros(len(groups))
        # Going backwards, the cache of the tokens before a span only ever has to be shortened.
        for number in np.argsort([-tokens.min(initial=len(is_answer)) for tokens in groups]):
            tokens = groups[number]
            kept = every_token if self._removes_patches else np.setdiff1d(every_token, tokens)
            if cache is not None:
                # The last token before the span runs again, as it may now choose the answer.
                cache.crop(max(int(tokens.min()) - 1, 0) - cache.get_seq_length())
            with self._blanking(encoded, tokens) if self._removes_patches else nullcontext():
                drops[number] = intact - self._log_probability(encoded, kept, cache)
            on_pass()
        return drops

    def _log_probability(
        self, encoded: Encoded, kept: np.ndarray, cache: DynamicCache | None
    ) -> float:
        """Score the answer among the `kept` tokens, of which the `cache` holds the first."""
        ids, is_answer = encoded.answer_tokens()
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

    def _blanking(self, encoded: Encoded, tokens: np.ndarray) -> AbstractContextManager[Any]:
        """Give the language model the mean of all image tokens in place of these."""
        model = self._runner.model
        is_image = encoded.arguments["input_ids"] == model.config.image_token_id

        def blank(_: Any, args: Any, kwargs: Arguments) -> tuple[Any, Arguments]:
            embeddings = kwargs["inputs_embeds"].clone()
            image_tokens = is_image.nonzero()[:, 0].to(embeddings.device)
            embeddings[0, tokens.tolist()] = embeddings[0, image_tokens].mean(0)
            return args, kwargs | {"inputs_embeds": embeddings}

        language_model: nn.Module = model.get_decoder()
        return language_model.register_forward_pre_hook(blank, with_kwargs=True)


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


@contextmanager
def remembering_images(model: Any) -> Iterator[None]:
    """Let the vision tower run only once while the model is given the same images."""
    body = body_of(model)
    if not hasattr(body, "get_image_features"):
        yield
        return
    encode = body.get_image_features
    latest: list[Any] = []

    @wraps(encode)
    def get_image_features(pixel_values: Tensor, *args: Any, **kwargs: Any) -> Any:
        if not (latest and torch.equal(latest[0], pixel_values)):
            latest[:] = pixel_values, encode(pixel_values, *args, **kwargs)
        return latest[1]

    with temporary_attribute(body, "get_image_features", get_image_features):
        yield
