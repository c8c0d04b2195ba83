"""The time and peak memory of a training step with each regularizer, beside a plain step.

For the times, the kinds take turns on one model, so that a drift in the machine's speed affects all
alike. For the memory, each has a process of its own.
"""

import statistics
from argparse import Namespace
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
import transformers
from in_processes import in_new_process, peak_megabytes
from workloads import Row, beside_peer, load, timed

import curvgraph as cg

_PLAIN = "plain"
_KINDS = ("variance", "curvature")


class _Case(NamedTuple):
    model: str
    is_classifier: bool
    batch_size: int
    tokens: int
    steps: int


_CASES = [_Case("SmolLM2", False, 1, 1024, steps=3), _Case("DistilBERT", True, 8, 128, steps=8)]


def _time_steps(arguments: Namespace, case: _Case, kinds: list[str]) -> dict[str, list[float]]:
    """Return the seconds of each step, for each of these kinds of step."""
    torch.manual_seed(0)
    model_class = (
        transformers.AutoModelForSequenceClassification
        if case.is_classifier
        else transformers.AutoModelForCausalLM
    )
    count = case.batch_size * (case.steps + 1)
    work = load(arguments, case.model, count, case.tokens, model_class, batch_size=case.batch_size)
    model = work.model.train()
    # At a rate of 0 every kind meets the pretrained maps, and the optimizer still does its work.
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.0, fused=True)
    regularizers = {kind: None if kind == _PLAIN else cg.Regularizer(model, kind) for kind in kinds}

    def step(batch: Any, regularizer: Any) -> None:
        classes = torch.arange(len(batch.input_ids), device=model.device) % 2
        with regularizer or nullcontext():
            loss = model(**batch, labels=classes if case.is_classifier else batch.input_ids).loss
            if regularizer:
                loss = loss + regularizer.loss()
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    seconds = {kind: [] for kind in kinds}
    for batch in work.batches:
        for kind, regularizer in regularizers.items():
            seconds[kind].append(timed(step, batch.to(model.device), regularizer).seconds)
    return {kind: times[1:] for kind, times in seconds.items()}  # The first step compiles.


def _peak_of_steps(arguments: Namespace, case: _Case, kind: str) -> float:
    _time_steps(arguments, case._replace(steps=1), [kind])
    return peak_megabytes()


def steps(arguments: Namespace) -> Iterator[Row]:
    kinds = [_PLAIN, *_KINDS]
    for case in _CASES:
        if arguments.only not in case.model:
            continue
        seconds = in_new_process(_time_steps, arguments, case, kinds)
        peaks = {kind: in_new_process(_peak_of_steps, arguments, case, kind) for kind in kinds}
        for kind in _KINDS:
            pairs = zip(seconds[kind], seconds[_PLAIN], strict=True)
            ratio = statistics.median(regularized / plain for regularized, plain in pairs)
            yield beside_peer(
                f"A step of {case.model} with `{kind}`, {case.batch_size} × {case.tokens:,} tokens",
                statistics.median(seconds[kind]),
                statistics.median(seconds[_PLAIN]),
                ratio,
                peaks[kind],
                peaks[_PLAIN],
            )
