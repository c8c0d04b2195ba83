"""The work of one thread: the curvature and the other measures of some heads on one input."""

import time
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from curvgraph.geometry.curvature import EdgeCurvatures
from curvgraph.geometry.graph import TokenGraph, build_graph, normalise_rows
from curvgraph.geometry.sampling import edges_between
from curvgraph.geometry.spec import DEFAULT_SPEC
from curvgraph.geometry.value_space import contraction
from curvgraph.measures.measure import Measure, pool_values
from curvgraph.profiling.curvature_kinds import MapProblem, curvature_kind
from curvgraph.profiling.head_results import HeadResult, Nodes
from curvgraph.profiling.node_maps import NodeMaps
from curvgraph.profiling.options import ProfileOptions
from curvgraph.profiling.token_views import (
    View,
    head_view,
    shown_windows,
)


class HeadGroup(NamedTuple):
    """Some heads of one input."""

    place: tuple[int, str, int]  # the input's position, the stack and the layer
    heads: list[int]
    nodes: Nodes
    maps: NodeMaps
    is_example: bool


class _Solved(NamedTuple):
    """What is kept of one map's graph."""

    edges: EdgeCurvatures
    mean: float | None
    contraction: float
    view: View | None
    seconds_on_view: float


class HeadMeasurer:
    def __init__(self, options: ProfileOptions, measures: Sequence[Measure]) -> None:
        self._options, self._measures = options, measures
        self.curvature = curvature_kind(options.spec, options.graph)
        self._needs = {need for measure in measures for need in measure.needs}
        self.seconds_on_examples = 0.0

    @property
    def needs_values(self) -> bool:
        is_measured = bool(self._needs & {"values", "contractions"})
        return is_measured or self.curvature.needs_values

    def run(
        self, workers: int, threads: int, on_solved: Callable[[float], None], task: HeadGroup
    ) -> list[HeadResult]:
        """Measure a task with some `threads`, as one of so many `workers`."""
        position, stack, layer = task.place
        key = self._options.seed, position, zlib.crc32(stack.encode()), layer
        solved = [
            [
                self._solve(task, (k, window), (*key, head, window), threads, on_solved)
                for window in range(len(task.nodes.allowed))
            ]
            for k, head in enumerate(task.heads)
        ]
        measured, results = self._measure(task, solved), []
        for k, head in enumerate(task.heads):
            edges, means, _, views, seconds = zip(*solved[k], strict=True)
            own = {name: float(numbers[k]) for name, numbers in measured.items()}
            result = HeadResult(*task.place, head, task.nodes, edges, means, own)
            if task.is_example:
                started = time.monotonic()
                result = replace(result, on_tokens=head_view(result, [*filter(None, views)]))
                self.seconds_on_examples += (sum(seconds) + time.monotonic() - started) / workers
            results.append(result)
        return results

    def _solve(
        self,
        task: HeadGroup,
        index: tuple[int, int],
        key: tuple[int, ...],
        threads: int,
        on_solved: Callable[[float], None],
    ) -> _Solved:
        options, maps, ends = self._options, task.maps, task.nodes.ends
        attention = maps.attention[index]
        values = None if maps.values is None else maps.values[index]
        graph = build_graph(attention, options.spec, values)
        problem = MapProblem(attention, graph, ends, options.edges, key)
        edges, mean = self.curvature.solve(problem, threads, on_solved)
        pulled = np.nan
        if values is not None and maps.outputs is not None and "contractions" in self._needs:
            is_edge = edges_between(_default_edges(graph, attention), ends)
            pulled = contraction(values, maps.outputs[index], is_edge)
        started, view = time.monotonic(), None
        if task.is_example and index[1] < shown_windows(task.nodes):
            view = self.curvature.view(problem, task.nodes, edges)
        return _Solved(edges, mean, pulled, view, time.monotonic() - started)

    def _measure(self, task: HeadGroup, solved: list[list[_Solved]]) -> dict[str, np.ndarray]:
        """Each registered measure's value for each head. A map without nodes has none."""
        is_real = task.nodes.allowed.diagonal(axis1=-2, axis2=-1)
        if is_real.all():
            return self._measure_alike(task, solved)
        each = [
            self._measure_alike(*_unpadded(task, solved, window, np.flatnonzero(real)))
            for window, real in enumerate(is_real)
            if real.any()
        ]
        return {
            own.name: pool_values(np.array([found[own.name] for found in each]), own.pool)
            for own in self._measures
        }

    def _measure_alike(self, task: HeadGroup, solved: list[list[_Solved]]) -> dict[str, np.ndarray]:
        """The same, for windows that have no padding."""
        (maps, sums, values, _), nodes, shape = task.maps, task.nodes, task.maps.attention.shape
        given: dict[str, Any] = {
            "sums": sums,
            "attention": maps,
            "ends": nodes.ends,
            "contractions": [[own.contraction for own in head] for head in solved],
            "edges": [[own.edges for own in head] for head in solved],
            "segments": [[nodes.segments] * shape[1]] * shape[0],
        }
        # A user's measure must not change what the others, and the report, go on to read.
        makers: dict[str, Callable[[], Any]] = {
            "map": lambda: _read_only(normalise_rows(maps.astype(float))),
            "mask": lambda: np.broadcast_to(nodes.allowed, shape),
            "values": lambda: None if values is None else _read_only(values.astype(float)),
            "queries": lambda: np.broadcast_to(nodes.ends[0], shape[:-1]),
        }
        given |= {need: make() for need, make in makers.items() if need in self._needs}
        if "edges" in self._needs:
            for array in (array for head in solved for own in head for array in own.edges):
                _read_only(array)
        return {own.name: own.of_heads(given, shape[:2]) for own in self._measures if maps.size}


def _unpadded(
    task: HeadGroup, solved: list[list[_Solved]], window: int, real: np.ndarray
) -> tuple[HeadGroup, list[list[_Solved]]]:
    """One window among its `real` nodes alone, since an input's images may differ in size."""
    (maps, sums, values, _), nodes, one = task.maps, task.nodes, slice(window, window + 1)
    sums = sums.within(one, real)
    values = None if values is None else values[:, one, real]
    nodes = replace(
        nodes,
        segments=nodes.segments.at(real),
        ends=nodes.ends[:, real],
        allowed=nodes.allowed[one, real][..., real],
    )
    renumbered = [
        [own._replace(edges=own.edges._replace(pairs=real.searchsorted(own.edges.pairs)))]
        for own in (head[window] for head in solved)
    ]
    own_maps = NodeMaps(maps[:, one, real][..., real], sums, values, None)
    return task._replace(nodes=nodes, maps=own_maps), renumbered


def _read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


def _default_edges(graph: TokenGraph, attention: np.ndarray) -> np.ndarray:
    is_default = graph.spec.min_weight == DEFAULT_SPEC.min_weight and graph.spec.top_k is None
    return (graph if is_default else build_graph(attention, DEFAULT_SPEC)).is_edge
