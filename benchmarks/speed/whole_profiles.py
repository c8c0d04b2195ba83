"""A default profile beside its model's eager forward passes."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from workloads import Row, Workload, load, timed

import curvgraph as cg

# Each profile has a model, a number of inputs, and their length if they are texts.
_PROFILES = [("BERT", 64, 128), ("ViT", 32, 0), ("distilgpt2", 8, 1024)]
# Only the first three inputs get curvature on their tokens, so a single input costs the most.
_PROFILES += [("distilgpt2", 1, 1024), ("SmolLM2", 1, 2048)]


def _beside_forward(work: Workload, title: str, rounds: int, **options: Any) -> Row:
    """Return the row of the median round. Each profile is timed between two forward passes."""
    warm_up = work._replace(data=work.data[:1], batches=work.batches[:1])
    warm_up.forward()
    warm_up.profile(layers=0, **options)
    forward_before = timed(work.forward).seconds
    timings = []
    for _ in range(rounds):
        profile_seconds = timed(work.profile, **options).seconds
        forward_after = timed(work.forward).seconds
        forward_seconds = (forward_before + forward_after) / 2
        timings.append((profile_seconds / forward_seconds, profile_seconds, forward_seconds))
        forward_before = forward_after
    ratio, profile_seconds, forward_seconds = sorted(timings)[rounds // 2]
    inputs = f"× {work.tokens:,} tokens" if work.tokens else "photos"
    return (
        f"{title}, {len(work.data)} {inputs}",
        "its forward passes",
        f"{profile_seconds:.3g} s",
        f"{forward_seconds:.3g} s",
        f"{ratio:.2f} as long",
    )


def profiles(arguments: Namespace) -> Iterator[Row]:
    for title, count, tokens in _PROFILES:
        work = load(arguments, title, count, tokens)
        yield *_beside_forward(work, f"A profile of {title}", arguments.rounds), ""


def value_profile(arguments: Namespace) -> Iterator[Row]:
    work = load(arguments, "ViT", 32)
    spec = cg.GraphSpec(length="values")
    title = "In value space, a profile of ViT"
    yield *_beside_forward(work, title, arguments.rounds, spec=spec), ""
