"""What must be measured in a new process: peak memory, and compiling."""

import json
import os
import re
import subprocess
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from workloads import load, timed

from curvgraph.geometry.graph import build_graph
from curvgraph.geometry.spec import DEFAULT_SPEC
from curvgraph.geometry.strata import stratify

# Time grows with the layers and peak memory does not, so a few layers show as much as all.
_LAYERS = 8
_COMPILING_SCRIPT = """
import time, networkx, numpy, curvgraph as cg
cg.ollivier_ricci, cg.graph_curvature  # The lazy imports happen here, before the timing.
start = time.perf_counter()
cg.ollivier_ricci(numpy.random.default_rng(0).random((70, 70), "f4"), edges="auto")
middle = time.perf_counter()
cg.graph_curvature(networkx.karate_club_graph())
print([middle - start, time.perf_counter() - middle])
"""


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_megabytes() -> float:
    """Return this process's peak memory. Unlike ru_maxrss, it is not inherited from the parent."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def _set_up(attention: Any) -> None:
    """Do all that comes before a map's first exact solve."""
    graph = build_graph(attention, DEFAULT_SPEC)
    graph.prepare(stratify(graph, graph.is_edge, key=(0,)).pairs)


def _row_of_length(arguments: Namespace, tokens: int) -> str:
    work = load(arguments, "SmolLM2", 1, tokens, num_hidden_layers=_LAYERS)
    work._replace(tokens=64).profile()  # This loads the kernels.
    forward_seconds = timed(work.forward).seconds
    forward_peak = peak_megabytes()
    profile_seconds = timed(work.profile).seconds
    profile_peak = peak_megabytes()
    maps, _ = work.maps(_LAYERS)
    set_up_per_entry = sum(timed(_set_up, attention).seconds for attention in maps) / maps.size
    return (
        f"| {tokens:,} | {forward_seconds:.1f} | {profile_seconds:.1f} "
        f"| {profile_seconds / forward_seconds:.1f} | {forward_peak:,.0f} | {profile_peak:,.0f} "
        f"| {profile_peak / forward_peak:.2f} | {set_up_per_entry * 1e9:.1f} |"
    )


def lengths(arguments: Namespace) -> Iterator[str]:
    yield (
        "| Tokens | Forward pass, s | Profile, s | Ratio | Its peak, MB | Ours, MB | Ratio "
        "| Set-up, ns an entry |\n|---|---|---|---|---|---|---|---|"
    )
    for tokens in (512, 2048, 8192):
        yield in_new_process(_row_of_length, arguments, tokens)


def compiling(_: Namespace) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-c", _COMPILING_SCRIPT]
        environment = os.environ | {"NUMBA_CACHE_DIR": cache}
        for run in ("first", "second"):
            output = subprocess.check_output(command, env=environment)
            map_seconds, graph_seconds = json.loads(output)
            yield (
                f"The {run} run waits {map_seconds:.1f} s for maps, "
                f"and {graph_seconds:.1f} s more for graphs."
            )
