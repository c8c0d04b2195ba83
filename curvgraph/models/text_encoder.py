"""Turning texts, pairs, prompts and chats into tokens with segments, truncated and padded."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from curvgraph.contents import (
    ALL_SEGMENTS,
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
from curvgraph.geometry.spec import MAX_TOKENS, require_token_limit
from curvgraph.models.chat_rendering import shared_length
from curvgraph.models.chat_templates import ALONG_TOKENS, ChatTemplate
from curvgraph.models.loading import takes_a_mask, writes_with_a_decoder
from curvgraph.notes import UNKNOWN_TOKENS_REMARK
from curvgraph.origins import pieces_of, trace, unknown_origins

# A very long text is shortened before it is tokenized. What is kept has this many tokens past the
# limit, and is sized by a generous guess at the length of a token.
_SPARE_TOKENS = 256
_CHARACTERS_PER_TOKEN = 32
# These model types are trained on texts that are padded to full length, with no mask.
_TRAINED_ON_PADDING = ("siglip_text_model", "siglip2_text_model")
# An input gets a remark if a larger share of its tokens than this is unknown to the tokenizer.
_MOST_UNKNOWN_SHARE = 1 / 3
_HAS_MARKERS_REMARK = "the text has its special tokens already, so they are not added again"
_SEGMENTS_OF_A_PAIR = {0: "first", 1: "second"}


class _StrippedText(NamedTuple):
    """A text, which may have come with special tokens already in it."""

    text: str  # without the special tokens at its end
    doubled: int  # how many special tokens at its start the tokenizer would add a second time
    remarks: tuple[str, ...]


def position_count(model: Any) -> int | None:
    """Return how many tokens the model has positions for, or None if it states no limit."""
    config = model.config.get_text_config()
    positions = getattr(config, "max_position_embeddings", getattr(config, "max_seq_len", None))
    for name, module in model.named_modules():
        # RoBERTa and its kin number positions from after the padding index.
        has_offset = isinstance(module, nn.Embedding) and module.padding_idx is not None
        if has_offset and name.endswith("position_embeddings"):
            positions = module.num_embeddings - module.padding_idx - 1
    return positions if positions and positions > 0 else None


class TextEncoder:
    """Turns texts, pairs, completions and chats into a model's arguments."""

    def __init__(
        self,
        model: Any,
        processor: Any,
        max_length: int | None,
        segment: str | None = None,
        for_language_loss: bool = False,
        most_tokens: int | None = None,
    ) -> None:
        """If a `segment` is given, every input must have tokens in it.

        Without a `max_length`, only a text that is past the model's positions is truncated.
        With `for_language_loss`, a long text becomes several pieces instead of being truncated,
        and an answer ends with the end-of-text token. The run can take no input of more than
        `most_tokens`, which by default is the limit of a whole map.
        """
        self.model = model
        self.processor = processor
        self.segment = segment
        self.tokenizer = getattr(processor, "tokenizer", processor)
        self.for_language_loss = for_language_loss
        self.may_cut_prompts = max_length is not None
        positions = position_count(model)
        self.most_tokens = most_tokens or MAX_TOKENS
        self.limit: int = max_length or self.most_tokens
        if positions is not None:
            self.limit = min(self.limit, positions)
        require_token_limit(self.limit, self.most_tokens)
        # If the model could read more than the limit, an input is cut only when the user asks.
        self.refuses_long_inputs = max_length is None and self.limit != positions
        self.vocabulary = getattr(model.config.get_text_config(), "vocab_size", None)
        self.has_decoder = writes_with_a_decoder(model)
        self.can_pad = takes_a_mask(model)
        special_count = self.tokenizer.num_special_tokens_to_add()
        if self.limit <= special_count:
            raise CurvgraphError(
                f"max_length {self.limit} only fits the {special_count} special tokens: raise it."
            )
        sample = self.tokenizer("a", return_special_tokens_mask=True)
        tokens = self.tokenizer.convert_ids_to_tokens(sample["input_ids"])
        marked_tokens = list(zip(tokens, sample["special_tokens_mask"], strict=True))
        # The tokenizer adds these special tokens before and after a text.
        self._opening = _leading_special_tokens(marked_tokens)
        self._closing = _leading_special_tokens(marked_tokens[::-1])[::-1]

    @property
    def chosen_limit(self) -> int | None:
        """The token limit if the user gave a `max_length`, or else None."""
        return self.limit if self.may_cut_prompts else None

    @cached_property
    def template(self) -> ChatTemplate:
        return ChatTemplate(
            self.processor, self.tokenizer.name_or_path or "The tokenizer", self.stop_tokens
        )

    @cached_property
    def stop_tokens(self) -> list[int]:
        """The tokens that end an answer."""
        end_ids: Any = getattr(getattr(self.model, "generation_config", None), "eos_token_id", None)
        if not isinstance(end_ids, list):
            end_ids = [end_ids]
        tokens = [*end_ids, self.tokenizer.eos_token_id]
        return [token for token in dict.fromkeys(tokens) if token is not None]

    def require_form(self, form: str) -> None:
        """Raise at once if no input of this `form` could be encoded with these settings."""
        if form == "chat":
            _ = self.template  # This raises if the tokenizer has no chat template.
        names_a_field = bool(set((self.segment or "text").split(":")) - ALL_SEGMENTS)
        needs_offsets = names_a_field or (form != "text" and not self.has_decoder)
        if needs_offsets and not self.tokenizer.is_fast:
            raise CurvgraphError(
                f"A {type(self.tokenizer).__name__} does not tell where its tokens lie in the "
                "text, which segments need: give a fast tokenizer with --processor."
            )
        if form == "pair" and self.limit < self.tokenizer.num_special_tokens_to_add(pair=True) + 2:
            raise CurvgraphError(f"max_length {self.limit} does not fit a pair: raise it.")
        segments = set((self.segment or "").split(":"))
        encoder_segments = segments - {"answer", "assistant", TEMPLATE}
        if self.has_decoder and "answer" in segments and encoder_segments:
            raise CurvgraphError(
                "An encoder-decoder's answer sees its prompt by cross-attention, which is not a "
                "graph: choose --segment answer, or --segment prompt."
            )

    def encode(self, content: Text) -> Encoded:
        """Encode one content without padding. Raises with the reason if it cannot be used."""
        prompt, answer = split_answer(content)
        if self.has_decoder and answer is not None:
            encoded = self._with_answer_in_decoder(self.prompt(prompt), answer)
        elif isinstance(content, Chat):
            encoded = self._encode_chat(content, opens_answer=False)
        elif isinstance(content, Completion):
            encoded = self._encode_completion(content)
        elif isinstance(content, Pair):
            encoded = self._encode_pair(content)
        else:
            encoded = self._encode_text(content)
        return self.require_segment(self._padded_as_in_training(encoded))

    def prompt(self, content: Text) -> Encoded:
        """Encode a content for an answer to follow, with all of its tokens as the prompt."""
        if isinstance(content, Chat):
            encoded = self._encode_chat(content, opens_answer=True)
        elif isinstance(content, Pair):
            encoded = self._encode_pair(content)
        else:
            assert isinstance(content, str)
            # An encoder-decoder reads its task at the start, so it loses the end of a long text.
            encoded = self._encode_text(content, whole=not self.has_decoder)
        assert encoded.segments is not None
        if encoded.truncated:
            self._require_truncation_allowed(is_prompt=True)
        segments = Segments.of(encoded.segments.names, encoded.segments.origins, has_prompt=True)
        return self._truncated(replace(encoded, segments=segments))

    def require_segment(self, encoded: Encoded, still_to_come: Sequence[str] = ()) -> Encoded:
        """Raise if a chosen segment has no token, unless that segment is `still_to_come`."""
        for name in (self.segment or "").split(":"):
            if name and name not in still_to_come and not encoded.count(name):
                cause = "the truncation leaves" if encoded.truncated else "it has"
                remedy = (
                    "; raise --max-length" if encoded.truncated and self.may_cut_prompts else ""
                )
                raise CurvgraphError(f"{cause} no token of the segment {name}{remedy}")
        return encoded

    def pieces(self, content: Text) -> list[Encoded]:
        """Encode a content as one piece, or for a language loss split a long text into several.

        Each piece of a split text has a token to predict.
        """
        return [self._noting_unknown_tokens(piece) for piece in self._encode_pieces(content)]

    def _noting_unknown_tokens(self, encoded: Encoded) -> Encoded:
        assert encoded.segments is not None
        words = encoded.arguments["input_ids"].numpy()[~encoded.segments[TEMPLATE]]
        if (words == self.tokenizer.unk_token_id).sum() > _MOST_UNKNOWN_SHARE * len(words):
            return encoded.with_remarks(UNKNOWN_TOKENS_REMARK)
        return encoded

    def _padded_as_in_training(self, encoded: Encoded) -> Encoded:
        """Pad to full length, with no mask, if the model was trained on such texts."""
        config = self.model.config.get_text_config()
        if config.model_type not in _TRAINED_ON_PADDING:
            return encoded
        assert encoded.segments is not None
        pad_count = config.max_position_embeddings - len(encoded.segments.names)
        fill = {"input_ids": self.tokenizer.pad_token_id, "attention_mask": 1}
        arguments = {
            name: nn.functional.pad(values, (0, pad_count), value=fill.get(name, 0))
            for name, values in encoded.arguments.items()
        }
        segments = encoded.segments.followed_by(Segments.of([TEMPLATE] * pad_count))
        return replace(encoded, arguments=arguments, segments=segments)

    def _encode_pieces(self, content: Text) -> list[Encoded]:
        if not self.for_language_loss:
            return [self.encode(content)]
        # Only a fast tokenizer can split a text.
        if not isinstance(content, str) or not self.tokenizer.is_fast:
            encoded = self.encode(content)
            if isinstance(content, Chat | Completion) and not encoded.count("answer"):
                raise CurvgraphError("it has no answer to learn from")
            return [encoded]
        text, doubled, remarks = self._strip_special_tokens(content)
        encoding = self._tokenize(text, length=self.limit, return_overflowing_tokens=True)
        encoding.pop("overflow_to_sample_mapping")
        min_length = max(self.tokenizer.num_special_tokens_to_add() + 1, 2)
        pieces = []
        for k, ids in enumerate(encoding["input_ids"]):
            if len(ids) >= min_length:
                piece_encoding = {name: by_piece[k] for name, by_piece in encoding.items()}
                texts = {"text": (content, 0)}
                pieces.append(_to_encoded(piece_encoding, "text", texts, doubled if k == 0 else 0))
        if not pieces:
            raise CurvgraphError("it has no token to predict")
        return [pieces[0].with_remarks(*remarks), *pieces[1:]]

    def completed(self, batch: Sequence[Encoded]) -> Sequence[Encoded]:
        """Return the batch as it is. An `Answerer` adds the model's answers in this last step."""
        return batch

    def collate(self, inputs: Sequence[Arguments], side: str = "right") -> Arguments:
        """Join inputs into a padded batch.

        The default side is the right, whatever the tokenizer prefers, so positions never shift.
        """
        pad_token = self.tokenizer.pad_token_id or 0
        if self.vocabulary:  # A pad token may have been added to the tokenizer but not the model.
            pad_token %= self.vocabulary
        batch = dict(inputs[0])  # An input with images is alone in its batch.
        for name in batch:
            if name.removeprefix("decoder_") in ALONG_TOKENS or len(inputs) > 1:
                batch[name] = pad_sequence(
                    [arguments[name] for arguments in inputs],
                    batch_first=True,
                    padding_value=pad_token if name.endswith("input_ids") else 0,
                    padding_side=side,
                )
        largest_id = int(batch["input_ids"].max())
        if self.vocabulary and largest_id >= self.vocabulary and "pixel_values" not in batch:
            raise CurvgraphError(
                f"The tokenizer gave token {largest_id}, but the model knows {self.vocabulary}: "
                "use the tokenizer that it was trained with (--processor)."
            )
        return batch

    def _encode_text(self, content: str, whole: bool = False) -> Encoded:
        """Encode a plain text. It is truncated to the limit, unless it is wanted `whole`."""
        text, doubled, remarks = self._strip_special_tokens(content)
        truncated = False
        if whole:
            encoding = self._tokenize(text)
        else:
            text = self._long_enough_prefix(text)
            length = self.limit + doubled
            encoding = self._tokenize(text, length=length + 1)  # One more token reveals a cut.
            truncated = len(encoding["input_ids"]) > length
            if truncated:
                self._require_truncation_allowed(is_prompt=False)
                encoding = self._tokenize(text, length=length)
        if len(encoding["input_ids"]) <= self.tokenizer.num_special_tokens_to_add() and not remarks:
            raise CurvgraphError("the tokenizer finds no tokens in it")
        encoded = _to_encoded(encoding, "text", {"text": (content, 0)}, doubled)
        return replace(encoded, truncated=truncated, remarks=remarks)

    def _encode_pair(self, pair: Pair) -> Encoded:
        first, second = (self._strip_special_tokens(text) for text in pair)
        opening = "".join(self._opening)
        texts = [
            stripped.text.lstrip().removeprefix(opening) if stripped.doubled else stripped.text
            for stripped in (first, second)
        ]

        placed_texts = {
            name: (content, len(text) - len(stripped.text))
            for name, content, stripped, text in zip(
                _SEGMENTS_OF_A_PAIR.values(), pair, (first, second), texts, strict=True
            )
        }

        def encode_up_to(length: int | None) -> Encoded:
            encoding = self._tokenize(*texts, length=length)
            names = [
                _SEGMENTS_OF_A_PAIR.get(number, TEMPLATE) for number in encoding.sequence_ids()
            ]
            return _to_encoded(encoding, names, placed_texts)

        whole = encode_up_to(None).with_remarks(*(first.remarks or second.remarks))
        if len(whole.arguments["input_ids"]) <= self.limit:
            return whole
        self._require_truncation_allowed(is_prompt=False)
        return self._marked_as_truncated(encode_up_to(self.limit), whole)

    def _encode_completion(self, completion: Completion) -> Encoded:
        prompt, answer = completion
        text = prompt + answer
        end_token = self.tokenizer.eos_token
        if self.for_language_loss and end_token and answer.strip():
            is_closed = bool(self._closing) or answer.endswith(end_token)
            if not is_closed:
                text += end_token
        text, doubled, remarks = self._strip_special_tokens(text)
        encoding = self._tokenize(text)
        starts, ends = np.array(encoding["offset_mapping"]).reshape(-1, 2).T
        # A token that lies across the join, as " Paris" does after "A: ", belongs to the answer.
        names = np.where(ends > len(prompt), "answer", "prompt").astype(object)
        names[starts >= len(prompt + answer)] = TEMPLATE
        texts = {"prompt": (prompt, 0), "answer": (answer, len(prompt))}
        encoded = _to_encoded(encoding, names, texts, doubled, has_prompt=True)
        return self._truncated(encoded.with_remarks(*remarks))

    def _encode_chat(self, chat: Chat, opens_answer: bool) -> Encoded:
        to_teach = self.for_language_loss and not opens_answer
        return self._truncated(self.template.encode(chat, opens_answer, self.limit, to_teach))

    def _with_answer_in_decoder(self, prompt: Encoded, answer: str) -> Encoded:
        def answer_ids(length: int) -> torch.Tensor:
            options = {"truncation": True, "max_length": length, "return_tensors": "pt"}
            ids: torch.Tensor = self.tokenizer(text_target=answer, **options)["input_ids"]
            return ids

        labels = answer_ids(self.limit - 1)  # The decoder's start token takes one position.
        is_cut = answer_ids(self.limit).shape[1] == self.limit
        if is_cut:
            self._require_truncation_allowed(is_prompt=False)
        decoder_ids = torch.cat([self._decoder_start(labels), labels[0]])
        encoded = self.with_decoder_tokens(prompt, decoder_ids.tolist(), answer)
        encoded = replace(encoded, truncated=encoded.truncated or is_cut)
        if is_cut and "answer" in (self.segment or ""):
            return encoded.with_remarks(_truncation_remark("answer"))
        return encoded

    def _decoder_start(self, labels: torch.Tensor) -> torch.Tensor:
        if hasattr(self.model, "prepare_decoder_input_ids_from_labels"):
            start: torch.Tensor = self.model.prepare_decoder_input_ids_from_labels(labels)[0, :1]
            return start
        return torch.tensor([getattr(self.model.config, "decoder_start_token_id", None) or 0])

    def with_decoder_tokens(self, prompt: Encoded, ids: list[int], answer: str) -> Encoded:
        """Give an encoder-decoder's decoder its start token, and the tokens of an `answer`."""
        tokens = torch.tensor(ids)
        arguments = {"decoder_input_ids": tokens, "decoder_attention_mask": torch.ones_like(tokens)}
        segments = Segments.of([TEMPLATE]).followed_by(self.answer_segments(ids[1:], answer))
        return replace(prompt, arguments=prompt.arguments | arguments, decoder_segments=segments)

    def answer_segments(self, ids: list[int], answer: str) -> Segments:
        """Name the tokens of an answer, and find their characters in it.

        The characters stay unknown if the tokens spell another text, as with an unknown word.
        """
        segments = Segments.of(self.answer_names(ids))
        text, ends = self.decode_in_steps(ids)
        if answer.strip() in text:
            starts = np.array([0, *ends][:-1], int)
            # A token that holds only a part of a character gets all of that character.
            offsets = np.column_stack([starts, np.maximum(ends, starts + 1)]).astype(int)
            position = text.index(answer.strip()) - (len(answer) - len(answer.lstrip()))
            tokens = np.flatnonzero(segments["answer"])
            trace(segments.origins, tokens, offsets, pieces_of(answer), position)
        return segments

    def decode_in_steps(self, ids: list[int]) -> tuple[str, list[int]]:
        """Return the text of the tokens, and how many of its characters are complete after each."""
        text = self._text_of(ids)
        return text, [shared_length(self._text_of(ids[: k + 1]), text) for k in range(len(ids))]

    def _text_of(self, ids: list[int]) -> str:
        words = [token for token in ids if token not in self.stop_tokens]
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return str(self.tokenizer.decode(words, **options))

    def answer_names(self, ids: list[int]) -> list[str]:
        """Name the segment of each token of an answer. Start and end markers get `TEMPLATE`."""
        tokenizer = self.tokenizer
        markers = {tokenizer.bos_token_id, tokenizer.eos_token_id, tokenizer.sep_token_id}
        markers |= set(tokenizer.convert_tokens_to_ids(self._opening + self._closing))
        return [TEMPLATE if token in markers else "answer" for token in ids]

    def _truncated(self, whole: Encoded) -> Encoded:
        """Cut an input down to the limit, by dropping the end of its answer.

        Under a `max_length`, the start of the prompt is dropped first.
        """
        assert whole.segments is not None
        token_count = len(whole.segments.names)
        prompt_length = whole.segments.prompt
        if token_count <= self.limit:
            return whole
        if "pixel_values" in whole.arguments:
            remedy = "raise --max-length" if self.may_cut_prompts else "give it fewer images"
            raise CurvgraphError(
                f"it has {token_count:,} tokens with its images, and cannot be truncated to "
                f"{self.limit:,}; {remedy}"
            )
        self._require_truncation_allowed(is_prompt=prompt_length >= self.limit)
        reserved_for_answer = self.limit // 2 if self.may_cut_prompts else 0
        room_for_answer = max(self.limit - prompt_length, reserved_for_answer)
        kept_of_answer = min(token_count - prompt_length, room_for_answer)
        kept_of_prompt = self.limit - kept_of_answer
        kept = np.arange(prompt_length - kept_of_prompt, prompt_length + kept_of_answer)
        if whole.segments.names[0] == TEMPLATE:  # Models rely on their first marker as a sink.
            kept[0] = 0
        arguments = {name: values[kept] for name, values in whole.arguments.items()}
        cut = Encoded(arguments, segments=whole.segments.at(kept))
        return self._marked_as_truncated(cut, whole)

    def _require_truncation_allowed(self, is_prompt: bool) -> None:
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

    def _marked_as_truncated(self, cut: Encoded, whole: Encoded) -> Encoded:
        """Flag `cut` as truncated, with a remark for each chosen segment that has lost tokens."""
        chosen_segments = dict.fromkeys(self.segment.split(":") if self.segment else ())
        remarks = [
            _truncation_remark(name)
            for name in chosen_segments
            if cut.count(name) < whole.count(name)
        ]
        return replace(cut, truncated=True).with_remarks(*whole.remarks, *remarks)

    def _strip_special_tokens(self, text: str) -> _StrippedText:
        """Remove the special tokens that end a text already, and count those that open it."""
        opening, closing = "".join(self._opening), "".join(self._closing)
        doubled = len(self._opening) if text.lstrip().startswith(opening) else 0
        is_closed = bool(closing) and text.rstrip().endswith(closing)
        if is_closed:
            text = text.rstrip().removesuffix(closing)
        remarks = (_HAS_MARKERS_REMARK,) if doubled or is_closed else ()
        return _StrippedText(text, doubled, remarks)

    def _long_enough_prefix(self, text: str) -> str:
        """Shorten a text but keep it far over the limit. Tokenizing a whole book takes seconds."""
        wanted_tokens = self.limit + _SPARE_TOKENS
        prefix = text[: wanted_tokens * _CHARACTERS_PER_TOKEN]
        if prefix == text or self.tokenizer.truncation_side != "right":
            return text
        prefix_tokens = len(self._tokenize(prefix, length=wanted_tokens)["input_ids"])
        return prefix if prefix_tokens == wanted_tokens else text

    def _tokenize(self, *texts: str, length: int | None = None, **options: Any) -> Any:
        return self.tokenizer(
            *texts,
            truncation=length is not None,
            max_length=length,
            return_attention_mask=True,
            return_special_tokens_mask=True,
            return_offsets_mapping=self.tokenizer.is_fast,
            verbose=False,
            **options,
        )


def _leading_special_tokens(marked_tokens: Sequence[tuple[str, int]]) -> list[str]:
    """Return the special tokens at the start of a list of pairs (token, is_special)."""
    leading = []
    for token, is_special in marked_tokens:
        if not is_special:
            break
        leading.append(token)
    return leading


def _to_encoded(
    encoding: Any,
    names: Any,
    texts: Mapping[str, tuple[str, int]],
    doubled: int = 0,
    has_prompt: bool = False,
) -> Encoded:
    """Combine a tokenizer's output with its segment names, and drop the first `doubled` tokens.

    `texts` has each segment's text, and the position at which that begins in what was tokenized.
    """
    lists = dict(encoding)
    is_added = np.array(lists.pop("special_tokens_mask"), bool)
    is_added[: 2 * doubled] = True
    names = np.where(is_added, TEMPLATE, np.array(names, object))
    origins = unknown_origins(len(names))
    if "offset_mapping" in lists:
        offsets = np.array(lists.pop("offset_mapping"), int).reshape(-1, 2)
        for name, (text, position) in texts.items():
            trace(origins, np.flatnonzero(names == name), offsets, pieces_of(text), position)
    arguments = {name: torch.tensor(values[doubled:]) for name, values in lists.items()}
    return Encoded(arguments, segments=Segments.of(names[doubled:], origins[doubled:], has_prompt))


def _truncation_remark(segment: str) -> str:
    return f"the truncation cuts into the segment {segment}"
