"""Texts, pairs, prompts and chats as tokens, with their segments, truncated and padded."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from curvgraph.contents import (
    TEMPLATE,
    Arguments,
    Chat,
    Completion,
    Encoded,
    Pair,
    Segments,
    Text,
    split_answer,
)
from curvgraph.errors import CurvgraphError, TooLongError
from curvgraph.geometry.spec import MAX_TOKENS
from curvgraph.models.chat_templates import ALONG_TOKENS, ChatTemplate
from curvgraph.models.loading import takes_a_mask, writes_with_a_decoder
from curvgraph.notes import UNKNOWN_TOKENS_REMARK

_SPARE_TOKENS = 256
_CHARACTERS_PER_TOKEN = 32
# These are trained on texts that are padded to full length, with no mask.
_TRAINED_ON_PADDING = ("siglip_text_model", "siglip2_text_model")
_MANY_UNKNOWN = 1 / 3
_HAD_MARKERS = "the text has its special tokens already, so they are not added again"


def position_count(model: Any) -> int | None:
    config = model.config.get_text_config()
    positions = getattr(config, "max_position_embeddings", getattr(config, "max_seq_len", None))
    for name, module in model.named_modules():
        # RoBERTa and its kin number positions from after the padding index.
        offset = isinstance(module, nn.Embedding) and module.padding_idx is not None
        if offset and name.endswith("position_embeddings"):
            positions = module.num_embeddings - module.padding_idx - 1
    return positions if positions and positions > 0 else None


class TextEncoder:
    def __init__(
        self,
        model: Any,
        processor: Any,
        max_length: int | None,
        segment: str | None = None,
        for_language_loss: bool = False,
    ) -> None:
        """An input must have the tokens of `segment`, if one is given.

        Without a `max_length`, only a text that is past the model's positions is truncated.
        With `for_language_loss`, a long text becomes several pieces instead of being truncated,
        and an answer ends with the end-of-text token.
        """
        self.model, self.processor, self.segment = model, processor, segment
        self.tokenizer = getattr(processor, "tokenizer", processor)
        self.for_language_loss = for_language_loss
        self.may_cut_prompts = max_length is not None
        positions = position_count(model)
        self.limit = min(filter(None, (max_length or MAX_TOKENS, positions)))
        # Then the model could read more, and nobody has asked for a cut.
        self.refuses_long_inputs = max_length is None and self.limit != positions
        self.vocabulary = getattr(model.config.get_text_config(), "vocab_size", None)
        self.has_decoder, self.can_pad = writes_with_a_decoder(model), takes_a_mask(model)
        if self.limit <= (added := self.tokenizer.num_special_tokens_to_add()):
            raise CurvgraphError(
                f"max_length {self.limit} only fits the {added} special tokens: raise it."
            )
        sample = self.tokenizer("a", return_special_tokens_mask=True)
        tokens = self.tokenizer.convert_ids_to_tokens(sample["input_ids"])
        marked = list(zip(tokens, sample["special_tokens_mask"], strict=True))
        # The special tokens that the tokenizer adds before and after a text.
        self._opening = [token for token, _ in takewhile(lambda own: own[1], marked)]
        self._closing = [token for token, _ in takewhile(lambda own: own[1], marked[::-1])][::-1]

    @property
    def chosen_limit(self) -> int | None:
        """The limit, if it comes from a `max_length`."""
        return self.limit if self.may_cut_prompts else None

    @cached_property
    def template(self) -> ChatTemplate:
        return ChatTemplate(
            self.processor, self.tokenizer.name_or_path or "The tokenizer", self.stop_tokens
        )

    @cached_property
    def stop_tokens(self) -> list[int]:
        """The tokens that end an answer."""
        listed = getattr(getattr(self.model, "generation_config", None), "eos_token_id", None)
        tokens = [*(listed if isinstance(listed, list) else [listed]), self.tokenizer.eos_token_id]
        return [token for token in dict.fromkeys(tokens) if token is not None]

    def require_form(self, form: str) -> None:
        """Refuse at once what no input of this form could meet."""
        if form == "chat":
            _ = self.template
        if form != "text" and not self.tokenizer.is_fast and not self.has_decoder:
            raise CurvgraphError(
                f"A {type(self.tokenizer).__name__} does not tell where its tokens lie in the "
                "text, which segments need: give a fast tokenizer with --processor."
            )
        if form == "pair" and self.limit < self.tokenizer.num_special_tokens_to_add(True) + 2:
            raise CurvgraphError(f"max_length {self.limit} does not fit a pair: raise it.")
        ends = set((self.segment or "").split(":"))
        if self.has_decoder and "answer" in ends and ends - {"answer", "assistant", TEMPLATE}:
            raise CurvgraphError(
                "An encoder-decoder's answer sees its prompt by cross-attention, which is not a "
                "graph: choose --segment answer, or --segment prompt."
            )

    def encode(self, content: Text) -> Encoded:
        """One content's unpadded arguments. Raises with the reason if it cannot be used."""
        prompt, answer = split_answer(content)
        if self.has_decoder and answer is not None:
            encoded = self._with_decoder(self.prompt(prompt), answer)
        elif isinstance(content, Chat):
            encoded = self._chat(content, opens_answer=False)
        elif isinstance(content, Completion):
            encoded = self._completion(content)
        else:
            encoded = self._pair(content) if isinstance(content, Pair) else self._text(content)
        return self.require_segment(self._as_in_training(encoded))

    def prompt(self, content: Text) -> Encoded:
        """The tokens that an answer would follow. All of them are the prompt."""
        if isinstance(content, Chat):
            encoded = self._chat(content, opens_answer=True)
        elif isinstance(content, Pair):
            encoded = self._pair(content)
        elif self.has_decoder:  # It reads its task at the start.
            encoded = self._text(str(content))
        else:
            encoded = self._text(str(content), whole=True)
        assert encoded.segments is not None
        if encoded.truncated:
            self._require_cuttable(is_prompt=True)
        return self._truncated(replace(encoded, segments=Segments.of(encoded.segments.names, True)))

    def require_segment(self, encoded: Encoded, still_to_come: Sequence[str] = ()) -> Encoded:
        for name in (self.segment or "").split(":"):
            if name and name not in still_to_come and not encoded.count(name):
                cause = "the truncation leaves" if encoded.truncated else "it has"
                remedy = (
                    "; raise --max-length" if encoded.truncated and self.may_cut_prompts else ""
                )
                raise CurvgraphError(f"{cause} no token of the segment {name}{remedy}")
        return encoded

    def pieces(self, content: Text) -> list[Encoded]:
        """The content as `encode` gives it, or a long text in pieces with a token to predict."""
        return list(map(self._noting_unknown_tokens, self._pieces(content)))

    def _noting_unknown_tokens(self, encoded: Encoded) -> Encoded:
        assert encoded.segments is not None
        words = encoded.arguments["input_ids"].numpy()[~encoded.segments[TEMPLATE]]
        if (words == self.tokenizer.unk_token_id).sum() > _MANY_UNKNOWN * len(words):
            return encoded.with_remarks(UNKNOWN_TOKENS_REMARK)
        return encoded

    def _as_in_training(self, encoded: Encoded) -> Encoded:
        config = self.model.config.get_text_config()
        if config.model_type not in _TRAINED_ON_PADDING:
            return encoded
        assert encoded.segments is not None
        lacking = config.max_position_embeddings - len(encoded.segments.names)
        fill = {"input_ids": self.tokenizer.pad_token_id, "attention_mask": 1}
        arguments = {
            name: nn.functional.pad(values, (0, lacking), value=fill.get(name, 0))
            for name, values in encoded.arguments.items()
        }
        names = np.append(encoded.segments.names, [TEMPLATE] * lacking)
        return replace(
            encoded, arguments=arguments, segments=replace(encoded.segments, names=names)
        )

    def _pieces(self, content: Text) -> list[Encoded]:
        if not self.for_language_loss:
            return [self.encode(content)]
        if not isinstance(content, str) or not self.tokenizer.is_fast:  # Slow ones cannot split.
            encoded = self.encode(content)
            if isinstance(content, Chat | Completion) and not encoded.count("answer"):
                raise CurvgraphError("it has no answer to learn from")
            return [encoded]
        text, doubled, remarks = self._unmarked(content)
        found = self._tokenize(text, length=self.limit, return_overflowing_tokens=True)
        found.pop("overflow_to_sample_mapping")
        least = max(self.tokenizer.num_special_tokens_to_add() + 1, 2)
        pieces = [
            _encoded({name: own[k] for name, own in found.items()}, "text", doubled * (k == 0))
            for k, ids in enumerate(found["input_ids"])
            if len(ids) >= least
        ]
        if not pieces:
            raise CurvgraphError("it has no token to predict")
        return [pieces[0].with_remarks(*remarks), *pieces[1:]]

    def completed(self, batch: Sequence[Encoded]) -> Sequence[Encoded]:
        """The last step for one batch. Only a model that answers has any."""
        return batch

    def collate(self, items: Sequence[Arguments], side: str = "right") -> Arguments:
        """Pad on the right, whatever the tokenizer prefers: positions then never shift."""
        padding = self.tokenizer.pad_token_id or 0
        padding %= self.vocabulary or padding + 1  # A pad token added to the tokenizer alone.
        batch = dict(items[0])  # An input with images is alone in its batch.
        for name in batch:
            if name.removeprefix("decoder_") in ALONG_TOKENS or len(items) > 1:
                value = padding if name.endswith("input_ids") else 0
                batch[name] = pad_sequence([item[name] for item in items], True, value, side)
        largest = int(batch["input_ids"].max())
        if self.vocabulary and largest >= self.vocabulary and "pixel_values" not in batch:
            raise CurvgraphError(
                f"The tokenizer gave token {largest}, but the model knows {self.vocabulary}: "
                "use the tokenizer that it was trained with (--processor)."
            )
        return batch

    def _text(self, text: str, whole: bool = False) -> Encoded:
        text, doubled, remarks = self._unmarked(text)
        text, length = (text, None) if whole else (self._enough_of(text), self.limit + doubled)
        found = self._tokenize(text, length=length and length + 1)
        if truncated := length is not None and len(found["input_ids"]) > length:
            self._require_cuttable(is_prompt=False)
            found = self._tokenize(text, length=length)
        if len(found["input_ids"]) <= self.tokenizer.num_special_tokens_to_add() and not remarks:
            raise CurvgraphError("the tokenizer finds no tokens in it")
        return replace(_encoded(found, "text", doubled), truncated=truncated, remarks=remarks)

    def _pair(self, pair: Pair) -> Encoded:
        def encoded(length: int | None) -> Encoded:
            found = self._tokenize(*texts, length=length)
            names = [{0: "first", 1: "second"}.get(own, TEMPLATE) for own in found.sequence_ids()]
            return _encoded(found, names)

        stripped = [self._unmarked(text) for text in pair]
        opening = "".join(self._opening)
        texts = [text.lstrip().removeprefix(opening) if n else text for text, n, _ in stripped]
        whole = encoded(None).with_remarks(*(stripped[0][2] or stripped[1][2]))
        if len(whole.arguments["input_ids"]) <= self.limit:
            return whole
        self._require_cuttable(is_prompt=False)
        return self._as_cut(encoded(self.limit), whole)

    def _completion(self, completion: Completion) -> Encoded:
        prompt, answer = completion
        end, ends_itself = self.tokenizer.eos_token, bool(self._closing)
        is_open = self.for_language_loss and end and answer.strip() and not ends_itself
        text = prompt + answer + (end if is_open and not answer.endswith(end) else "")
        text, doubled, remarks = self._unmarked(text)
        found = self._tokenize(text, return_offsets_mapping=True)
        starts, ends = np.array(found.pop("offset_mapping")).reshape(-1, 2).T
        # A token that lies across the join, as " Paris" does after "A: ", is of the answer.
        names = np.where(ends > len(prompt), "answer", "prompt").astype(object)
        names[starts >= len(prompt + answer)] = TEMPLATE
        encoded = _encoded(found, names, doubled, has_prompt=True)
        return self._truncated(encoded.with_remarks(*remarks))

    def _chat(self, chat: Chat, opens_answer: bool) -> Encoded:
        to_teach = self.for_language_loss and not opens_answer
        return self._truncated(self.template.encode(chat, opens_answer, self.limit, to_teach))

    def _with_decoder(self, prompt: Encoded, answer: str) -> Encoded:
        def tokens(length: int) -> torch.Tensor:
            options = {"truncation": True, "max_length": length, "return_tensors": "pt"}
            ids: torch.Tensor = self.tokenizer(text_target=answer, **options)["input_ids"]
            return ids

        labels, is_cut = tokens(self.limit - 1), tokens(self.limit).shape[1] == self.limit
        if is_cut:
            self._require_cuttable(is_prompt=False)
        ids = torch.cat([self._decoder_start(labels), labels[0]])
        prompt = self.with_decoder_tokens(prompt, ids.tolist())
        remarks = [_cut_into("answer")] * (is_cut and "answer" in (self.segment or ""))
        return replace(prompt, truncated=prompt.truncated or is_cut).with_remarks(*remarks)

    def _decoder_start(self, labels: torch.Tensor) -> torch.Tensor:
        if hasattr(self.model, "prepare_decoder_input_ids_from_labels"):
            start: torch.Tensor = self.model.prepare_decoder_input_ids_from_labels(labels)[0, :1]
            return start
        return torch.tensor([getattr(self.model.config, "decoder_start_token_id", None) or 0])

    def with_decoder_tokens(self, prompt: Encoded, ids: list[int]) -> Encoded:
        """Give an encoder-decoder's decoder its start token and an answer."""
        tokens = torch.tensor(ids)
        arguments = {"decoder_input_ids": tokens, "decoder_attention_mask": torch.ones_like(tokens)}
        segments = Segments.of([TEMPLATE, *self.answer_names(ids[1:])])
        return replace(prompt, arguments=prompt.arguments | arguments, decoder_segments=segments)

    def answer_names(self, ids: list[int]) -> list[str]:
        """The segments of an answer's tokens, among which are those that open and end it."""
        tokenizer = self.tokenizer
        markers = {tokenizer.bos_token_id, tokenizer.eos_token_id, tokenizer.sep_token_id}
        markers |= set(tokenizer.convert_tokens_to_ids(self._opening + self._closing))
        return [TEMPLATE if token in markers else "answer" for token in ids]

    def _truncated(self, whole: Encoded) -> Encoded:
        """Cut the end of the answer. Under a `max_length`, the start of the prompt goes first."""
        assert whole.segments is not None
        count, prompt = len(whole.segments.names), whole.segments.prompt
        if count <= self.limit:
            return whole
        if "pixel_values" in whole.arguments:
            remedy = "raise --max-length" if self.may_cut_prompts else "give it fewer images"
            raise CurvgraphError(
                f"it has {count:,} tokens with its images, and cannot be truncated to "
                f"{self.limit:,}; {remedy}"
            )
        self._require_cuttable(is_prompt=prompt >= self.limit)
        kept_of_answer = self.limit // 2 if self.may_cut_prompts else 0
        after = min(count - prompt, max(self.limit - prompt, kept_of_answer))
        places = np.arange(prompt - (self.limit - after), prompt + after)
        if whole.segments.names[0] == TEMPLATE:  # Models rely on their first marker as a sink.
            places[0] = 0
        arguments = {name: values[places] for name, values in whole.arguments.items()}
        return self._as_cut(Encoded(arguments, segments=whole.segments.at(places)), whole)

    def _require_cuttable(self, is_prompt: bool) -> None:
        """Raise unless an input that is past the limit may be truncated."""
        if self.refuses_long_inputs:
            raise TooLongError(
                f"is past curvgraph's limit of {self.limit:,} tokens: take it out of the data, or "
                f"truncate inputs with --max-length {self.limit}."
            )
        if is_prompt and not self.may_cut_prompts:
            raise CurvgraphError(
                f"its prompt does not fit in the {self.limit:,} tokens that the model has room "
                f"for; --max-length {self.limit} would truncate it"
            )

    def _as_cut(self, cut: Encoded, whole: Encoded) -> Encoded:
        asked = dict.fromkeys(self.segment.split(":") if self.segment else ())
        remarks = [_cut_into(name) for name in asked if cut.count(name) < whole.count(name)]
        return replace(cut, truncated=True).with_remarks(*whole.remarks, *remarks)

    def _unmarked(self, text: str) -> tuple[str, int, tuple[str, ...]]:
        """For a text that has special tokens of its own: the text without those at its end, how
        many at its start the tokenizer would double, and a remark.
        """
        opening, closing = "".join(self._opening), "".join(self._closing)
        doubled = len(self._opening) * text.lstrip().startswith(opening)
        if is_closed := bool(closing) and text.rstrip().endswith(closing):
            text = text.rstrip().removesuffix(closing)
        return text, doubled, (_HAD_MARKERS,) * bool(doubled or is_closed)

    def _enough_of(self, text: str) -> str:
        """A prefix that is still far over the limit. Tokenizing a whole book takes seconds."""
        wanted = self.limit + _SPARE_TOKENS
        start = text[: wanted * _CHARACTERS_PER_TOKEN]
        if start == text or self.tokenizer.truncation_side != "right":
            return text
        return start if len(self._tokenize(start, length=wanted)["input_ids"]) == wanted else text

    def _tokenize(self, *texts: str, length: int | None = None, **options: Any) -> Any:
        return self.tokenizer(
            *texts,
            truncation=length is not None,
            max_length=length,
            return_attention_mask=True,
            return_special_tokens_mask=True,
            verbose=False,
            **options,
        )


def _encoded(found: Any, names: Any, doubled: int = 0, has_prompt: bool = False) -> Encoded:
    """From a tokenizer's output and its tokens' segments, without the first `doubled` tokens."""
    lists = dict(found)
    is_added = np.array(lists.pop("special_tokens_mask"), bool)
    is_added[: 2 * doubled] = True
    names = np.where(is_added, TEMPLATE, np.array(names, object))[doubled:]
    arguments = {name: torch.tensor(values[doubled:]) for name, values in lists.items()}
    return Encoded(arguments, segments=Segments.of(names, has_prompt))


def _cut_into(segment: str) -> str:
    return f"the truncation cuts into the segment {segment}"
