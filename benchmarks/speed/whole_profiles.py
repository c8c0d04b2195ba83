"""A default profile beside its model's eager forward passes."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any

from workloads import Row, Workload, load, timed

import curvgraph as cg

# The model, how many inputs, and their length if they are texts.
_PROFILES = [("BERT", 64, 128), ("ViT", 32, 0), ("distilgpt2", 8, 1024)]
# A single input has the curvature on its tokens, which is otherwise for the first three.
_PROFILES += [("distilgpt2", 1, 1024), ("SmolLM2", 1, 2048)]


def _beside_forward(work: Workload, title: str, rounds: int, **options: Any) -> Row:
    """The round with the median ratio. Each profile lies between two forward passes."""
    warm_up = work._replace(data=work.data[:1], batches=work.batches[:1])
    warm_up.forward()
    warm_up.profile(layers=0, **options)
    after, found = timed(work.forward)[0], []
    for _ in range(rounds):
        ours = timed(work.profile, **options)[0]
        before, after = after, timed(work.forward)[0]
        found.append((2 * ours / (before + after), ours, (before + after) / 2))
    ratio, *seconds = sorted(found)[rounds // 2]
    inputs = f"× {work.tokens:,} tokens" if work.tokens else "photos"
    times = (f"{own:.3g} s" for own in seconds)
    return (
        f"{title}, {len(work.data)} {inputs}",
        "its forward passes",
        *times,
        f"{ratio:.2f} as long",
    )


def profiles(arguments: Namespace) -> Iterator[Row]:
    for title, count, tokens in _PROFILES:
        work = load(arguments, title, count, tokens)
        yield *_beside_forward(work, f"A profile of {title}", arguments.rounds), ""


def value_profile(arguments: Namespace) -> Iterator[Row]:
    work, spec = load(arguments, "ViT", 32), cg.GraphSpec(length="values")
    title = "In value space, a profile of ViT"
    yield *_beside_forward(work, title, arguments.rounds, spec=spec), ""
