"""Encoding the inputs of `sources`, and finding their spans."""

from collections.abc import Sequence
from typing import Any

from curvgraph.attribution.context import ContextSetup
from curvgraph.attribution.patch_spans import patch_spans
from curvgraph.attribution.spans import Spans
from curvgraph.attribution.text_spans import text_spans
from curvgraph.contents import Arguments, Encoded, Text, images_in, split_answer
from curvgraph.errors import CurvgraphError
from curvgraph.models.loading import has_random_head, pretrained_part
from curvgraph.models.patches import PatchFinder
from curvgraph.models.task_heads import predicts_next_token
from curvgraph.models.text_encoder import TextEncoder
from curvgraph.profiling.long_maps import most_tokens
from curvgraph.profiling.options import ProfileOptions


class SpanEncoder:
    """A `Loader`'s encoder that lets through only the inputs with spans and an answer."""

    def __init__(self, setup: ContextSetup, model: Any) -> None:
        model = pretrained_part(model)
        options = setup.options
        _require_causal_model(model)
        token_limit = most_tokens(ProfileOptions(model, attention=options.attention), (), model)
        encoder = setup.encoder(model, token_limit)
        assert isinstance(encoder, TextEncoder)
        if not encoder.tokenizer.is_fast:
            raise CurvgraphError(
                f"A {type(encoder.tokenizer).__name__} does not tell where its tokens lie in the "
                "text, which spans need: give a fast tokenizer with --processor."
            )
        self.text_encoder = encoder
        self.tokenizer = encoder.tokenizer
        self.can_pad = encoder.can_pad
        self._context, self._unit = setup.context, options.spans
        self._patch_finder = PatchFinder(model.config, setup.processor)
        if setup.context == "image":
            self._patch_finder.require_grid()
        self.group_counts: list[int] = []  # of each usable input, in the order of encoding
        self._generates = bool(options.generate)

    def pieces(self, content: Text) -> list[Encoded]:
        [encoded] = self.text_encoder.pieces(content)
        if not (self._generates or encoded.count("answer")):
            raise CurvgraphError("it has no answer")
        self.group_counts.append(self.spans(content, encoded).group_count)
        return [encoded]

    def spans(self, content: Text, encoded: Encoded) -> Spans:
        """Find an input's spans. Raises with the reason if it has none."""
        assert encoded.segments is not None
        prompt, _ = split_answer(content)
        if self._context != "image":
            return text_spans(prompt, encoded.segments, self._context, self._unit)
        images = images_in(prompt)
        if not images:
            raise CurvgraphError("it has no image")
        patches = self._patch_finder.patches(encoded, images)
        return patch_spans(images, patches, encoded.segments.prompt)

    def completed(self, batch: Sequence[Encoded]) -> Sequence[Encoded]:
        return self.text_encoder.completed(batch)

    def collate(self, items: Sequence[Arguments]) -> Arguments:
        return self.text_encoder.collate(items)


def _require_causal_model(model: Any) -> None:
    remedy = "choose a causal language model, such as HuggingFaceTB/SmolLM2-135M-Instruct"
    if model.config.is_encoder_decoder:
        raise CurvgraphError(
            f"{type(model).__name__} sees its context by cross-attention, which curvgraph does not "
            f"read: {remedy}."
        )
    if has_random_head(model) or not predicts_next_token(model):
        raise CurvgraphError(
            f"{type(model).__name__} has no trained head that writes text: {remedy}."
        )
