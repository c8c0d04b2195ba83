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

_COMPILING_SCRIPT = """
import time, networkx, numpy, curvgraph as cg
cg.ollivier_ricci, cg.graph_curvature  # The lazy imports happen here, before the timing.
start = time.perf_counter()
cg.ollivier_ricci(numpy.random.default_rng(0).random((70, 70), "f4"), edges="auto")
middle = time.perf_counter()
cg.graph_curvature(networkx.karate_club_graph(), invert=True)
print([middle - start, time.perf_counter() - middle])
"""


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def peak_megabytes() -> float:
    """Return this process's peak memory. Unlike ru_maxrss, it is not inherited from the parent."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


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
