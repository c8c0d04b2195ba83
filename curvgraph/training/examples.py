"""Training examples: read and checked, split, and turned into batches."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from curvgraph.errors import CurvgraphError
from curvgraph.geometry.sampling import draw
from curvgraph.inputs.labels import label_of
from curvgraph.inputs.sources import Source, nothing_usable
from curvgraph.inputs.table import Row
from curvgraph.models.encoding import Arguments, Encoder, TextEncoder

_MASKED_SHARE = 0.15
_HELD_OUT_DRAW = 1  # Keeps this draw apart from that of --limit.


class Example(NamedTuple):
    position: int
    row: Row
    label: str | None
    tokens: Arguments | None  # An image is decoded again each time, to keep memory flat.
    truncated: bool


@dataclass(frozen=True)
class Examples:
    source: Source
    items: list[Example]
    skipped: list[dict[str, Any]] = field(default_factory=list)

    @property
    def positions(self) -> list[int]:
        return sorted({item.position for item in self.items})

    def sample(self, count: int, seed: int) -> Source:
        """Some of the inputs, to profile."""
        positions = np.array(self.positions)
        return replace(self.source, positions=positions[draw(positions, count, (seed,))].tolist())

    def split(self, share: float, seed: int) -> tuple["Examples", "Examples"]:
        positions = np.array(self.positions)
        if len(positions) < 2:
            raise CurvgraphError(f"{self.source.table.name} has one usable input: give more data.")
        count = min(max(round(share * len(positions)), 1), len(positions) - 1)
        held_out = set(positions[draw(positions, count, (seed, _HELD_OUT_DRAW))].tolist())
        return (
            replace(self, items=[item for item in self.items if item.position not in held_out]),
            Examples(self.source, [item for item in self.items if item.position in held_out]),
        )


def read_examples(source: Source, label_column: str | None, encoder: Encoder) -> Examples:
    """Without a label column, a long text becomes several examples and loses no words."""
    items, skipped = [], []
    for position, row in source.rows():
        try:
            label = None if label_column is None else label_of(source, label_column, row)
            content = source.content(row)
            if not isinstance(encoder, TextEncoder):
                items.append(Example(position, row, label, None, False))
            elif label is None:
                items += [
                    Example(position, {}, None, part, False) for part in encoder.chunks(content)
                ]
            else:
                items.append(Example(position, {}, label, *encoder.encode(content)))
        except CurvgraphError as reason:
            skipped.append(source.skip(position, row, reason))
    if not items:
        raise nothing_usable(skipped)
    return Examples(source, items, skipped)


class TaskDataset(torch.utils.data.Dataset):
    def __init__(
        self, examples: Examples, task: str, encoder: Encoder, numbers: dict[str, int], seed: int
    ) -> None:
        self.examples, self.task, self.encoder = examples, task, encoder
        self.numbers, self.seed = numbers, seed
        self.epoch = 0  # Kept up to date by the run, for the training set.

    def __len__(self) -> int:
        return len(self.examples.items)

    def __getitem__(self, index: int) -> Arguments:
        item = self.examples.items[index]
        arguments = item.tokens or self.encoder.encode(self.examples.source.content(item.row))[0]
        if item.label is not None:
            return arguments | {"labels": torch.tensor(self.numbers[item.label])}
        if self.task == "causal-lm":
            return arguments | {"labels": arguments["input_ids"]}
        return arguments | self._masked(arguments["input_ids"], index)

    def collate(self, items: Sequence[Arguments]) -> Arguments:
        labels = [item["labels"] for item in items]
        inputs = [{k: v for k, v in item.items() if k != "labels"} for item in items]
        padded = pad_sequence(labels, True, -100) if labels[0].ndim else torch.stack(labels)
        return self.encoder.collate(inputs) | {"labels": padded}

    def _masked(self, ids: torch.Tensor, index: int) -> Arguments:
        """BERT's masking, seeded by the example and the epoch so that batching cannot change it."""
        assert isinstance(self.encoder, TextEncoder)
        tokenizer = self.encoder.tokenizer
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
