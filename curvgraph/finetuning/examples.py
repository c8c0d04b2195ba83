"""The examples of a fine-tuning run, and their labels as a model takes them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.nn.utils.rnn import pad_sequence

from curvgraph.contents import TEMPLATE, Arguments, Encoded, Segments
from curvgraph.geometry.sampling import draw
from curvgraph.inputs.batch_sizes import token_count
from curvgraph.inputs.loader import Input, Loader
from curvgraph.inputs.sources import Source
from curvgraph.models.text_encoder import TextEncoder
from curvgraph.regularizing.segment_ends import SEGMENT_ENDS, SegmentEnds

_MASKED_SHARE = 0.15
_MOST_PIXEL_BYTES_KEPT = 16_384  # Decoding such an image takes as long as training on it.


@dataclass(frozen=True)
class Examples:
    """The inputs of one data set. A long text for language modelling gives several."""

    loader: Loader
    inputs: list[Input]
    sources: pd.Series  # of the loader's usable inputs, by position
    skipped: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def read(cls, loader: Loader, related: str) -> "Examples":
        inputs = list(map(_drop_cached_tensors, loader.inputs()))
        return cls(loader, inputs, loader.relations.sources(related), loader.skipped)

    @property
    def longest(self) -> int:
        """The most tokens that an example has."""
        return max(token_count(entry.encoded.arguments) for entry in self.inputs)

    @property
    def source_of_each(self) -> np.ndarray:
        return np.asarray(self.sources.loc[[entry.position for entry in self.inputs]])

    def without(self, positions: Collection[int]) -> "Examples":
        kept = [entry for entry in self.inputs if entry.position not in positions]
        return replace(self, inputs=kept)

    def sample(self, count: int, seed: int) -> Source:
        """Some of the inputs, to profile."""
        positions = np.unique([entry.position for entry in self.inputs])
        drawn = positions[draw(positions, count, (seed,))]
        return replace(self.loader.source, positions=drawn.tolist())


def _drop_cached_tensors(own: Input) -> Input:
    """Keep only the model's arguments, or for a large image only what it is decoded from again."""
    pixels = own.encoded.arguments.get("pixel_values")
    if pixels is not None and (own.encoded.segments or pixels.nbytes > _MOST_PIXEL_BYTES_KEPT):
        return own._replace(content=None, encoded=replace(own.encoded, arguments={}))
    return own._replace(content=None, columns={})


@dataclass(eq=False)
class TaskDataset(torch.utils.data.Dataset):
    examples: Examples
    task: str
    numbers: dict[str, int]  # each label's class
    class_count: int
    segment: str | None
    with_choosers: bool  # whether a segment has the queries that chose its tokens
    seed: int
    epoch: int = 0  # Kept up to date by the run, for the training set.

    def __len__(self) -> int:
        return len(self.examples.inputs)

    def __getitem__(self, index: int) -> Arguments:
        own, loader = self.examples.inputs[index], self.examples.loader
        encoded = own.encoded
        if not encoded.arguments:
            [encoded] = loader.encoder.pieces(loader.source.content(own.columns))
        item = encoded.arguments | self._targets(own, encoded, index)
        return item | {SEGMENT_ENDS: encoded} if self.segment else item

    def collate(self, items: Sequence[Arguments]) -> Arguments:
        labels = [item["labels"] for item in items]
        inputs = [
            {k: v for k, v in own.items() if k not in ("labels", SEGMENT_ENDS)} for own in items
        ]
        padded = pad_sequence(labels, True, -100) if labels[0].ndim else torch.stack(labels)
        batch = self.examples.loader.encoder.collate(inputs) | {"labels": padded}
        if self.segment:
            batch[SEGMENT_ENDS] = SegmentEnds(
                [item[SEGMENT_ENDS] for item in items], self.segment, self.with_choosers
            )
        return batch

    def _targets(self, own: Input, encoded: Encoded, index: int) -> Arguments:
        if isinstance(own.label, float):
            return {"labels": torch.tensor(own.label)}
        if isinstance(own.label, str):
            return {"labels": torch.tensor(self.numbers[own.label])}
        if own.label is not None:
            chosen = [self.numbers[label] for label in own.label]
            return {"labels": torch.tensor(np.isin(np.arange(self.class_count), chosen)).float()}
        ids, _ = encoded.answer_tokens()
        if self.task == "masked-lm":
            return self._masked(ids, index)
        if encoded.decoder_segments is not None:  # That model does not shift its labels itself.
            return {"labels": torch.cat([ids[1:], torch.tensor([-100])])}
        if not self.examples.loader.source.has_answers:
            return {"labels": ids}
        assert encoded.segments is not None
        return {"labels": ids.masked_fill(torch.tensor(~_is_taught(encoded.segments)), -100)}

    def _masked(self, ids: torch.Tensor, index: int) -> Arguments:
        """BERT's masking, seeded by the example and the epoch so that batching cannot change it."""
        encoder = self.examples.loader.encoder
        assert isinstance(encoder, TextEncoder)
        tokenizer = encoder.tokenizer
        generator = np.random.default_rng((self.seed, self.epoch, index))
        markers = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}
        words = [k for k, token in enumerate(ids.tolist()) if token not in markers] or [0]
        count = max(generator.binomial(len(words), _MASKED_SHARE), 1)
        masked, labels = ids.clone(), torch.full_like(ids, -100)
        for place in generator.choice(words, count, replace=False).tolist():
            labels[place] = ids[place]
            if (chance := generator.random()) < 0.8:
                masked[place] = tokenizer.mask_token_id
            elif chance < 0.9:
                masked[place] = int(generator.integers(tokenizer.vocab_size))
        return {"input_ids": masked, "labels": labels}


def _is_taught(segments: Segments) -> np.ndarray:
    """An answer's tokens, and the marker that follows them, so that the model learns to stop."""
    if segments.taught is not None:
        return segments.taught
    answers = segments["assistant"]
    return np.asarray(answers | (np.append(False, answers[:-1]) & segments[TEMPLATE]))
