"""The examples of a fine-tuning run, and their labels as a model takes them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch.nn.utils.rnn import pad_sequence

from curvgraph.contents import NO_LABEL, TEMPLATE, Arguments, Encoded, Segments
from curvgraph.geometry.sampling import draw
from curvgraph.inputs.batch_sizes import token_count
from curvgraph.inputs.loader import Input, Loader
from curvgraph.inputs.sources import Source
from curvgraph.models.text_encoder import TextEncoder
from curvgraph.regularizing.segment_ends import SEGMENT_ENDS, SegmentEnds

_MASKED_SHARE = 0.15
# Images up to this size stay in memory, since decoding one takes as long as training on it.
_MOST_PIXEL_BYTES_KEPT = 16_384


@dataclass(frozen=True)
class Examples:
    """The inputs of one data set. In language modelling, a long text gives several inputs."""

    loader: Loader
    inputs: list[Input]
    sources: pd.Series  # the source of each of the loader's usable inputs, indexed by position
    skipped: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def read(cls, loader: Loader, related: str) -> "Examples":
        inputs = list(map(_drop_cached_tensors, loader.inputs()))
        return cls(loader, inputs, loader.relations.sources(related), loader.skipped)

    @property
    def longest(self) -> int:
        """The number of tokens in the longest example."""
        return max(token_count(example.encoded.arguments) for example in self.inputs)

    @property
    def source_of_each(self) -> np.ndarray:
        return np.asarray(self.sources.loc[[example.position for example in self.inputs]])

    def without(self, positions: Collection[int]) -> "Examples":
        kept = [example for example in self.inputs if example.position not in positions]
        return replace(self, inputs=kept)

    def sample(self, count: int, seed: int) -> Source:
        """Draw some of the inputs for a profile."""
        positions = np.unique([example.position for example in self.inputs])
        drawn = positions[draw(positions, count, (seed,))]
        return replace(self.loader.source, positions=drawn.tolist())


def _drop_cached_tensors(example: Input) -> Input:
    """Keep only the model's arguments, or for a large image only the columns to decode it from."""
    encoded = example.encoded
    pixels = encoded.arguments.get("pixel_values")
    if pixels is not None and (encoded.segments or pixels.nbytes > _MOST_PIXEL_BYTES_KEPT):
        return example._replace(content=None, encoded=replace(encoded, arguments={}))
    return example._replace(content=None, columns={})


@dataclass(eq=False)
class TaskDataset(torch.utils.data.Dataset):
    """Gives the Trainer each example's model arguments, with the labels that the task needs."""

    examples: Examples
    task: str
    numbers: dict[str, int]  # the class number of each label
    class_count: int
    segment: str | None
    with_choosers: bool  # whether a segment includes the queries that chose its tokens
    seed: int
    epoch: int = 0  # The run keeps this up to date for the training set.

    def __len__(self) -> int:
        return len(self.examples.inputs)

    def __getitem__(self, index: int) -> Arguments:
        example = self.examples.inputs[index]
        loader = self.examples.loader
        encoded = example.encoded
        if not encoded.arguments:  # Its tensors were dropped to save memory.
            [encoded] = loader.encoder.pieces(loader.source.content(example.columns))
        arguments = encoded.arguments | self._label_arguments(example, encoded, index)
        return arguments | {SEGMENT_ENDS: encoded} if self.segment else arguments

    def collate(self, rows: Sequence[Arguments]) -> Arguments:
        labels = [row["labels"] for row in rows]
        inputs = [
            {
                name: argument
                for name, argument in row.items()
                if name not in ("labels", SEGMENT_ENDS)
            }
            for row in rows
        ]
        if labels[0].ndim:
            batch_labels = pad_sequence(labels, batch_first=True, padding_value=NO_LABEL)
        else:
            batch_labels = torch.stack(labels)
        batch = self.examples.loader.encoder.collate(inputs) | {"labels": batch_labels}
        if self.segment:
            batch[SEGMENT_ENDS] = SegmentEnds(
                [row[SEGMENT_ENDS] for row in rows], self.segment, self.with_choosers
            )
        return batch

    def _label_arguments(self, example: Input, encoded: Encoded, index: int) -> Arguments:
        """Return the example's `labels`, and in masked language modelling its masked tokens."""
        if isinstance(example.label, float):
            return {"labels": torch.tensor(example.label)}
        if isinstance(example.label, str):
            return {"labels": torch.tensor(self.numbers[example.label])}
        if example.label is not None:
            classes = [self.numbers[label] for label in example.label]
            return {"labels": torch.tensor(np.isin(np.arange(self.class_count), classes)).float()}
        ids, _ = encoded.answer_tokens()
        if self.task == "masked-lm":
            return self._mask_tokens(ids, index)
        if encoded.decoder_segments is not None:  # An encoder-decoder does not shift its labels.
            return {"labels": torch.cat([ids[1:], torch.tensor([NO_LABEL])])}
        if not self.examples.loader.source.has_answers:
            return {"labels": ids}
        assert encoded.segments is not None
        return {"labels": ids.masked_fill(torch.tensor(~_is_taught(encoded.segments)), NO_LABEL)}

    def _mask_tokens(self, ids: torch.Tensor, index: int) -> Arguments:
        """Mask as BERT does, seeded by the example and the epoch so that batching has no effect."""
        encoder = self.examples.loader.encoder
        assert isinstance(encoder, TextEncoder)
        tokenizer = encoder.tokenizer
        generator = np.random.default_rng((self.seed, self.epoch, index))
        special_ids = set(tokenizer.all_special_ids) - {tokenizer.unk_token_id}
        maskable = [k for k, token in enumerate(ids.tolist()) if token not in special_ids] or [0]
        count = max(generator.binomial(len(maskable), _MASKED_SHARE), 1)
        masked = ids.clone()
        labels = torch.full_like(ids, NO_LABEL)
        for position in generator.choice(maskable, count, replace=False).tolist():
            labels[position] = ids[position]
            chance = generator.random()
            if chance < 0.8:
                masked[position] = tokenizer.mask_token_id
            elif chance < 0.9:
                masked[position] = int(generator.integers(tokenizer.vocab_size))
        return {"input_ids": masked, "labels": labels}


def _is_taught(segments: Segments) -> np.ndarray:
    """Mark an answer's tokens, and the marker after them, so that the model learns to stop."""
    if segments.taught is not None:
        return segments.taught
    is_answer = segments["assistant"]
    follows_answer = np.append(False, is_answer[:-1])
    return np.asarray(is_answer | (follows_answer & segments[TEMPLATE]))
