"""The work of one thread: the curvature and the other measures of some heads on one input."""

import time
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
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
from curvgraph.profiling.token_views import View, head_view, shown_windows


class HeadGroup(NamedTuple):
    """One task of a thread: some heads of one layer, on one input."""

    place: tuple[int, str, int]  # the input's position, the stack and the layer
    heads: list[int]
    nodes: Nodes
    maps: NodeMaps
    is_example: bool


class _SolvedMap(NamedTuple):
    """What is kept of one map's graph."""

    edges: EdgeCurvatures
    mean: float | None  # an estimate of the map's mean, if it beats the plain mean of the edges
    contraction: float
    view: View | None
    seconds_on_view: float


_SolvedHeads = list[list[_SolvedMap]]  # indexed by head, and then by window


class HeadMeasurer:
    def __init__(self, options: ProfileOptions, measures: Sequence[Measure]) -> None:
        self._options = options
        self._measures = measures
        self.curvature = curvature_kind(options.spec, options.graph)
        self._needs = {need for measure in measures for need in measure.needs}
        self.seconds_on_examples = 0.0

    @property
    def needs_values(self) -> bool:
        """Whether a measure or the curvature reads the heads' value vectors."""
        measures_need_values = bool(self._needs & {"values", "contractions"})
        return measures_need_values or self.curvature.needs_values

    def run(
        self, workers: int, threads: int, on_solved: Callable[[float], None], task: HeadGroup
    ) -> list[HeadResult]:
        """Measure the task's heads with `threads` threads. `workers` tasks run side by side."""
        position, stack, layer = task.place
        layer_key = self._options.seed, position, zlib.crc32(stack.encode()), layer
        solved_heads = [
            [
                self._solve(task, k, window, (*layer_key, head, window), threads, on_solved)
                for window in range(len(task.nodes.allowed))
            ]
            for k, head in enumerate(task.heads)
        ]
        measured = self._measure(task, solved_heads)
        results = []
        for k, head in enumerate(task.heads):
            windows = solved_heads[k]
            result = HeadResult(
                input=position,
                stack=stack,
                layer=layer,
                head=head,
                nodes=task.nodes,
                windows=tuple(solved.edges for solved in windows),
                means=tuple(solved.mean for solved in windows),
                measures={name: float(by_head[k]) for name, by_head in measured.items()},
            )
            if task.is_example:
                started = time.monotonic()
                views = [solved.view for solved in windows if solved.view is not None]
                result = replace(result, on_tokens=head_view(result, views))
                view_seconds = sum(solved.seconds_on_view for solved in windows)
                self.seconds_on_examples += (view_seconds + time.monotonic() - started) / workers
            results.append(result)
        return results

    def _solve(
        self,
        task: HeadGroup,
        head_index: int,
        window: int,
        key: tuple[int, ...],
        threads: int,
        on_solved: Callable[[float], None],
    ) -> _SolvedMap:
        """Solve one map. `head_index` is its head's place among those of the task."""
        maps = task.maps
        ends = task.nodes.ends
        attention = maps.attention[head_index, window]
        values = None if maps.values is None else maps.values[head_index, window]
        graph = build_graph(attention, self._options.spec, values)
        problem = MapProblem(attention, graph, ends, self._options.edges, key)
        edges, mean = self.curvature.solve(problem, threads, on_solved)

        map_contraction = np.nan
        if values is not None and maps.outputs is not None and "contractions" in self._needs:
            is_edge = edges_between(_default_edges(graph, attention), ends)
            map_contraction = contraction(values, maps.outputs[head_index, window], is_edge)

        started = time.monotonic()
        view = None
        if task.is_example and window < shown_windows(task.nodes):
            view = self.curvature.view(problem, task.nodes, edges)
        return _SolvedMap(edges, mean, map_contraction, view, time.monotonic() - started)

    def _measure(self, task: HeadGroup, solved_heads: _SolvedHeads) -> dict[str, np.ndarray]:
        """Each registered measure's value for each head. A map without nodes has none."""
        is_real = task.nodes.allowed.diagonal(axis1=-2, axis2=-1)
        if is_real.all():
            return self._measure_unpadded(task, solved_heads)
        by_window = [
            self._measure_unpadded(
                *_without_padding(task, solved_heads, window, np.flatnonzero(is_real_in_window))
            )
            for window, is_real_in_window in enumerate(is_real)
            if is_real_in_window.any()
        ]
        return {
            measure.name: pool_values(
                np.array([measured[measure.name] for measured in by_window]), measure.pool
            )
            for measure in self._measures
        }

    def _measure_unpadded(
        self, task: HeadGroup, solved_heads: _SolvedHeads
    ) -> dict[str, np.ndarray]:
        """Each measure's value for each head, in a task whose windows have no padding."""
        nodes = task.nodes
        attention = task.maps.attention
        values = task.maps.values
        head_count, window_count = attention.shape[:2]
        arguments: dict[str, Any] = {
            "sums": task.maps.sums,
            "attention": attention,
            "ends": nodes.ends,
            "contractions": [[solved.contraction for solved in head] for head in solved_heads],
            "edges": [[solved.edges for solved in head] for head in solved_heads],
            "segments": [[nodes.segments] * window_count] * head_count,
        }
        # These are read-only: a user's measure must not change what the other measures and the
        # report go on to read.
        makers: dict[str, Callable[[], Any]] = {
            "map": lambda: _read_only(normalise_rows(attention.astype(float))),
            "mask": lambda: np.broadcast_to(nodes.allowed, attention.shape),
            "values": lambda: None if values is None else _read_only(values.astype(float)),
            "queries": lambda: np.broadcast_to(nodes.ends[0], attention.shape[:-1]),
        }
        arguments |= {need: make() for need, make in makers.items() if need in self._needs}
        if "edges" in self._needs:
            for solved in chain.from_iterable(solved_heads):
                for array in solved.edges:
                    _read_only(array)
        if not attention.size:
            return {}
        return {
            measure.name: measure.of_heads(arguments, (head_count, window_count))
            for measure in self._measures
        }


def _without_padding(
    task: HeadGroup, solved_heads: _SolvedHeads, window: int, real_nodes: np.ndarray
) -> tuple[HeadGroup, _SolvedHeads]:
    """Cut a task down to the real nodes of one window.

    Windows have padding when the images of one input differ in size.
    """
    maps = task.maps
    this_window = slice(window, window + 1)
    unpadded_maps = NodeMaps(
        attention=maps.attention[:, this_window, real_nodes][..., real_nodes],
        sums=maps.sums.within(this_window, real_nodes),
        values=None if maps.values is None else maps.values[:, this_window, real_nodes],
        outputs=None,
    )
    unpadded_nodes = replace(
        task.nodes,
        segments=task.nodes.segments.at(real_nodes),
        ends=task.nodes.ends[:, real_nodes],
        allowed=task.nodes.allowed[this_window, real_nodes][..., real_nodes],
    )
    renumbered_heads = []
    for head in solved_heads:
        solved = head[window]
        edges = solved.edges._replace(pairs=real_nodes.searchsorted(solved.edges.pairs))
        renumbered_heads.append([solved._replace(edges=edges)])
    return task._replace(nodes=unpadded_nodes, maps=unpadded_maps), renumbered_heads


def _read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


def _default_edges(graph: TokenGraph, attention: np.ndarray) -> np.ndarray:
    """A mask of the edges that the map has under the default `min_weight` and `top_k`."""
    is_default = graph.spec.min_weight == DEFAULT_SPEC.min_weight and graph.spec.top_k is None
    return (graph if is_default else build_graph(attention, DEFAULT_SPEC)).is_edge
