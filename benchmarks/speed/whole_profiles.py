"""A default profile beside its model's own forward passes, in time and in peak memory."""

from argparse import Namespace
from collections.abc import Iterator
from typing import Any, NamedTuple

from in_processes import in_new_process, peak_megabytes
from workloads import Row, beside_peer, load, timed

import curvgraph as cg


class _Case(NamedTuple):
    model: str
    count: int
    tokens: int = 0  # 0 for photos
    remark: str = ""
    loading: dict[str, Any] = {}  # noqa: RUF012
    options: dict[str, Any] = {}  # noqa: RUF012

    def __str__(self) -> str:
        inputs = f"× {self.tokens:,} tokens" if self.tokens else "photos"
        return f"{self.model}{self.remark}, {self.count} {inputs}"


_LONGER_POSITIONS = {"num_hidden_layers": 4, "max_position_embeddings": 32768}
_SHORT = [_Case("BERT", 64, 128), _Case("ViT", 32), _Case("DINOv2", 32), _Case("SmolLM2", 8, 512)]
_LONG = [
    _Case("SmolLM2", 1, 4096),
    _Case("SmolLM2", 1, 8192),
    _Case("SmolLM2-1.7B", 1, 2048, " in bfloat16", {"dtype": "bfloat16"}),
    _Case("SmolLM2", 1, 32768, "'s first four layers", _LONGER_POSITIONS),
]
# Nothing was tuned on these.
_OTHERS = [
    _Case("GPT-2", 4, 1024),
    _Case("ModernBERT", 1, 4096),
    _Case("ModernBERT", 1, 4096, " without examples", {}, {"examples": 0}),
    _Case(
        "SmolLM2",
        1,
        2048,
        "'s first two layers, untrained",
        {"num_hidden_layers": 2, "is_untrained": True},
    ),
]
_VALUE_SPACE = _Case("ViT", 32, 0, " in value space", {}, {"spec": cg.GraphSpec(length="values")})


def _measure(arguments: Namespace, case: _Case) -> Row:
    """Return the row of the median round. Each round times the forward passes, then the profile."""
    work = load(arguments, case.model, case.count, case.tokens, **case.loading)
    work.warm_up()
    forward_seconds = timed(work.forward).seconds
    forward_peak = peak_megabytes()  # The solver and the libraries that it needs come later.
    # These load the kernels, for whole maps and for tiles.
    work._replace(data=work.data[:1], tokens=work.tokens and min(work.tokens, 1100)).profile(
        layers=0, heads=0, **case.options
    )
    timings = []
    for round_number in range(arguments.rounds):
        if round_number:
            forward_seconds = timed(work.forward).seconds
        profile_seconds = timed(work.profile, **case.options).seconds
        timings.append((profile_seconds / forward_seconds, profile_seconds, forward_seconds))
    ratio, profile_seconds, forward_seconds = sorted(timings)[arguments.rounds // 2]
    title = f"A profile of {case}"
    return beside_peer(
        title, profile_seconds, forward_seconds, ratio, peak_megabytes(), forward_peak
    )


def _rows(arguments: Namespace, cases: list[_Case]) -> Iterator[Row]:
    for case in cases:
        if arguments.only in str(case):
            yield in_new_process(_measure, arguments, case)


def short_inputs(arguments: Namespace) -> Iterator[Row]:
    return _rows(arguments, _SHORT)


def long_inputs(arguments: Namespace) -> Iterator[Row]:
    return _rows(arguments, _LONG)


def other_models(arguments: Namespace) -> Iterator[Row]:
    return _rows(arguments, _OTHERS)


def value_space(arguments: Namespace) -> Iterator[Row]:
    return _rows(arguments, [_VALUE_SPACE])
