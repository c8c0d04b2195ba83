"""Probes that leave the inputs unchanged."""

from collections.abc import Iterator

import torch

from curvgraph.probes.base import CLASSIFIER, LABELS, Batch, Measurement, Probe


class Clean(Probe):
    """The score on the unchanged inputs, which is the baseline of the other probes."""

    name = "clean"

    def measure(self, batch: Batch) -> Iterator[Measurement]:
        return iter(batch.clean)


class Calibration(Probe):
    """The expected calibration error over ten bins of confidence, and its signed form, which is
    positive for an underconfident model.
    """

    name = "calibration"
    needs = (CLASSIFIER, LABELS)
    is_quick = True

    def measure(self, batch: Batch) -> Iterator[Measurement]:
        confidence, predicted = batch.logits.cpu().double().softmax(-1).max(-1)
        yield Measurement("confidence", confidence)
        yield Measurement("accuracy", predicted == batch.classes.cpu())


class Oversmoothing(Probe):
    """For each hidden state, the mean cosine similarity of distinct real tokens."""

    name = "oversmoothing"
    is_quick = True

    def measure(self, batch: Batch) -> Iterator[Measurement]:
        for layer, inputs in enumerate(batch.states):
            yield Measurement("similarity", list(map(token_similarity, inputs)), level=layer)


def token_similarity(tokens: torch.Tensor) -> float:
    """Return the mean cosine similarity of distinct non-zero tokens, or NaN for fewer than two."""
    tokens = tokens.cpu().double()
    tokens = tokens[tokens.any(-1)]
    n = len(tokens)
    total = (tokens / tokens.norm(dim=-1, keepdim=True)).sum(0)
    return ((total @ total).item() - n) / (n * (n - 1)) if n > 1 else torch.nan
