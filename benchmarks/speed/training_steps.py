"""The time and peak memory of a training step with each regularizer, beside a plain eager step.

The kinds take turns on one model, so that a drift in the machine's speed affects all alike.
"""

import statistics
from argparse import Namespace
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import torch
import transformers
from in_processes import in_new_process, peak_megabytes
from workloads import MODELS, Row, load, timed

import curvgraph as cg

_PLAIN = "a plain step"
_KINDS = {
    _PLAIN: None,
    "`curvature`": {"kind": "curvature"},
    "`variance`": {"kind": "variance"},
    "`variance` and a target": {"kind": "variance", "target": 0.5},
}
_STEPS = 12


def _time_steps(arguments: Namespace, names: list[str], steps: int) -> dict[str, list[float]]:
    """Return the seconds of each step, for each of the named kinds of step."""
    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        MODELS["DistilBERT"], attn_implementation="eager"
    )
    model.to(arguments.device).train()
    # At a rate of 0 every kind meets the pretrained maps, and the optimizer still does its work.
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.0, fused=True)
    regularizers = {
        name: None if name == _PLAIN else cg.Regularizer(model, **_KINDS[name]) for name in names
    }

    def step(batch: Any, regularizer: cg.Regularizer | None) -> None:
        labels = torch.arange(len(batch.input_ids), device=model.device) % 2
        with regularizer or nullcontext():
            loss = model(**batch, labels=labels).loss
            if regularizer:
                loss = loss + regularizer.loss()
            loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    seconds = {name: [] for name in names}
    for batch in load(arguments, "DistilBERT", 8 * (steps + 1)).batches:
        for name, regularizer in regularizers.items():
            seconds[name].append(timed(step, batch.to(model.device), regularizer).seconds)
    return {name: times[1:] for name, times in seconds.items()}  # The first step compiles.


def steps(arguments: Namespace) -> Iterator[Row]:
    seconds = _time_steps(arguments, list(_KINDS), _STEPS)
    plain_times = seconds.pop(_PLAIN)
    for name, regularized_times in seconds.items():
        pairs = zip(regularized_times, plain_times, strict=True)
        ratio = statistics.median(regularized / plain for regularized, plain in pairs)
        medians = (
            f"{statistics.median(times):.3g} s" for times in (regularized_times, plain_times)
        )
        yield f"A training step with {name}", _PLAIN, *medians, f"{ratio:.2f} as long", ""


def _peak_of_steps(arguments: Namespace, name: str) -> float:
    _time_steps(arguments, [name], steps=3)
    return peak_megabytes()


def step_memory(arguments: Namespace) -> Iterator[str]:
    peaks = {name: in_new_process(_peak_of_steps, arguments, name) for name in _KINDS}
    plain = peaks.pop(_PLAIN)
    for name, peak in peaks.items():
        yield f"With {name} a step peaks at {peak / plain:.2f} times a plain one's {plain:,.0f} MB."
