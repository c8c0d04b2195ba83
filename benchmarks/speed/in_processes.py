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

# Time grows with the layers and peak memory does not, so a few show as much as all.
_LAYERS = 8
_COMPILING = """
import time, networkx, numpy, curvgraph as cg
cg.ollivier_ricci, cg.graph_curvature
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
    """A process inherits its parent's ru_maxrss, but not this."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def _set_up(attention: Any) -> None:
    """All that comes before a map's first exact solve."""
    graph = build_graph(attention, DEFAULT_SPEC)
    graph.prepare(stratify(graph, graph.is_edge, (0,)).pairs)


def _one_length(arguments: Namespace, tokens: int) -> str:
    work = load(arguments, "SmolLM2", 1, tokens, num_hidden_layers=_LAYERS)
    work._replace(tokens=64).profile()  # Loads the kernels.
    forward, before = timed(work.forward)[0], peak_megabytes()
    profile, after = timed(work.profile)[0], peak_megabytes()
    maps, _ = work.maps(_LAYERS)
    set_up = sum(timed(_set_up, own)[0] for own in maps) / maps.size
    return (
        f"| {tokens:,} | {forward:.1f} | {profile:.1f} | {profile / forward:.1f} "
        f"| {before:,.0f} | {after:,.0f} | {after / before:.2f} | {set_up * 1e9:.1f} |"
    )


def lengths(arguments: Namespace) -> Iterator[str]:
    yield (
        "| Tokens | Forward pass, s | Profile, s | Ratio | Its peak, MB | Ours, MB | Ratio "
        "| Set-up, ns an entry |\n|---|---|---|---|---|---|---|---|"
    )
    for tokens in (512, 2048, 8192):
        yield in_new_process(_one_length, arguments, tokens)


def compiling(_: Namespace) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as cache:
        command, environment = [sys.executable, "-c", _COMPILING], {"NUMBA_CACHE_DIR": cache}
        for run in ("first", "second"):
            maps, graphs = json.loads(
                subprocess.check_output(command, env=os.environ | environment)
            )
            yield f"The {run} run waits {maps:.1f} s for maps, and {graphs:.1f} s more for graphs."
