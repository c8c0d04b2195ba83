from types import SimpleNamespace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from curvgraph.finetuning.ordering import SimilarLengths


def dataset(lengths, epoch=0):
    """Return a stand-in for a training set whose examples have these lengths."""
    encodings = (SimpleNamespace(arguments={"input_ids": range(length)}) for length in lengths)
    inputs = [SimpleNamespace(encoded=encoding) for encoding in encodings]
    return SimpleNamespace(examples=SimpleNamespace(inputs=inputs), seed=0, epoch=epoch)


@given(st.lists(st.integers(1, 30), min_size=1, max_size=200), st.integers(1, 9))
def test_an_epoch_has_every_example_once(lengths, step_size):
    assert sorted(SimilarLengths(dataset(lengths), step_size)) == list(range(len(lengths)))


def test_steps_have_little_padding_and_each_epoch_an_order_of_its_own():
    lengths = np.random.default_rng(0).integers(1, 60, 803)
    first, again, second = (list(SimilarLengths(dataset(lengths, epoch), 8)) for epoch in (0, 0, 1))
    assert first == again != second
    steps = lengths[first[:800]].reshape(-1, 8)
    assert 8 * steps.max(1).sum() < 1.05 * steps.sum()
    assert abs(np.corrcoef(steps[:-1, 0], steps[1:, 0])[0, 1]) < 0.3
