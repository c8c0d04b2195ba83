"""Compiling the solver's kernels on a thread, while the caller loads a model."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from curvgraph.geometry.curvature import map_curvature
from curvgraph.geometry.flows import main_flows
from curvgraph.geometry.forman import FormanSums
from curvgraph.geometry.graph import TokenGraph
from curvgraph.geometry.spec import DEFAULT_SPEC
from curvgraph.geometry.value_space import contraction
from curvgraph.profiling.cpu_softmax import sum_softmax

# Loading kernels that are compiled already takes less time than this.
_SECONDS_BEFORE_NOTE = 2.0
_is_compiled = threading.Event()


@contextmanager
def compiling_solver() -> Iterator[Callable[[], None]]:
    """Compile in the background during the block. The function that it yields waits for that."""
    is_unwanted = threading.Event()

    def compile_kernels() -> None:
        for _ in _use_kernels():
            if is_unwanted.is_set():
                return
        _is_compiled.set()

    def wait() -> None:
        if thread.is_alive():
            thread.join(_SECONDS_BEFORE_NOTE)
        if thread.is_alive():
            logging.getLogger("curvgraph").warning(
                "Note: waiting for the solver to compile. This takes about half a minute, and only "
                "at its first use."
            )
            thread.join()

    thread = threading.Thread(target=compile_kernels, name="curvgraph-compiler")
    if not _is_compiled.is_set():
        thread.start()
    try:
        yield wait
    finally:
        is_unwanted.set()


def _use_kernels() -> Iterator[None]:
    """Call the kernels of a default profile on a small map, and yield after each group of them."""
    n = 32
    attention = np.random.default_rng(0).random((n, n), np.float32)
    graph = TokenGraph(attention, DEFAULT_SPEC)
    yield
    solved, _ = map_curvature(graph, "auto", key=(0,))
    yield
    FormanSums(np.ones((2, n))).add(graph.tile)
    contraction(attention, attention, graph.is_edge)
    yield
    main_flows(graph, solved.pairs, 1)
    yield
    sum_softmax(
        np.zeros((1, 1, n, n), np.float32),
        0,
        0,
        np.zeros((1, 1, n, 0), bool),
        n,
        np.full((1, n), 1 / n, np.float32),
        np.ones((2, n), np.float32),
        np.ones((0, n), np.float32),
        np.zeros((1, 1, 9, n), np.float32),
    )
