"""Orders of the examples that leave little padding."""

from collections.abc import Iterator

import numpy as np
import torch

from curvgraph.finetuning.examples import TaskDataset

_STEPS_SORTED_TOGETHER = 50


def longest_first(dataset: TaskDataset) -> list[int]:
    """Return the order in which held-out examples are scored."""
    return list(np.argsort(-_lengths(dataset), kind="stable").tolist())


def _lengths(dataset: TaskDataset) -> np.ndarray:
    inputs = dataset.examples.inputs
    return np.array([len(example.encoded.arguments.get("input_ids", ())) for example in inputs])


class SimilarLengths(torch.utils.data.Sampler):
    """`--group-by-length`: each step gets examples of about one length, in a random order of steps.

    The Trainer's own sampler draws from the global generator, so a resumed run would differ.
    """

    def __init__(self, dataset: TaskDataset, step_size: int) -> None:
        self.dataset = dataset
        self.step_size = step_size
        self.lengths = _lengths(dataset)

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[int]:
        generator = np.random.default_rng((self.dataset.seed, self.dataset.epoch))
        order = generator.permutation(len(self))
        in_full_steps, leftover = np.split(order, [len(self) - len(self) % self.step_size])
        # Examples are sorted by length within each pool of several steps.
        pools = np.arange(len(in_full_steps)) // (self.step_size * _STEPS_SORTED_TOGETHER)
        by_length = in_full_steps[np.lexsort((self.lengths[in_full_steps], pools))]
        steps = by_length.reshape(-1, self.step_size)
        yield from (*generator.permutation(steps).ravel().tolist(), *leftover.tolist())
