"""The work of one thread: the curvature and the other measures of some heads on one input."""

import time
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from curvgraph.geometry.curvature import EdgeCurvatures, solve_candidates
from curvgraph.geometry.forman import FormanSums
from curvgraph.geometry.graph import TokenGraph, build_graph, normalise_rows
from curvgraph.geometry.heavy_edges import HeavyEdges
from curvgraph.geometry.sampling import EdgeReservoir, edges_between
from curvgraph.geometry.solver.edges import Weights, edge_mask
from curvgraph.geometry.spec import DEFAULT_SPEC, GraphSpec
from curvgraph.geometry.strata import MOST_DRAWN
from curvgraph.geometry.tiled_graph import TiledGraph
from curvgraph.geometry.tiled_values import TiledValueGraph
from curvgraph.geometry.value_space import ContractionSums, contraction
from curvgraph.measures.measure import Measure, pool_values
from curvgraph.profiling.curvature_kinds import MapProblem, curvature_kind
from curvgraph.profiling.head_results import HeadResult, Nodes, TokenNumbers, TokenResult
from curvgraph.profiling.long_maps import HeadTiles, needs_whole_maps
from curvgraph.profiling.node_maps import NodeMaps
from curvgraph.profiling.node_masks import NodeMask
from curvgraph.profiling.options import ProfileOptions
from curvgraph.profiling.token_numbers import mean_over_queries
from curvgraph.profiling.token_views import View, ViewScope, head_view, shown_windows, window_view

Place = tuple[int, str, int]  # the input's position, the stack and the layer


class HeadGroup(NamedTuple):
    """One task of a thread: some heads of one layer, on one input."""

    place: Place
    heads: list[int]
    mask: NodeMask
    maps: NodeMaps
    is_example: bool


class LongHead(NamedTuple):
    """One task of a thread: one head on a long input, whose map has not been read yet."""

    place: Place
    head: int
    mask: NodeMask
    first_pass: Callable[[], HeadTiles]
    is_example: bool


class _SolvedMap(NamedTuple):
    """What is kept of one map's graph."""

    edges: EdgeCurvatures
    mean: float | None  # an estimate of the map's mean, if it beats the plain mean of the edges
    contraction: float
    forman: float
    view: View | None
    seconds_on_view: float
    total_variations: np.ndarray | None  # if edges are saved
    token_curvature: np.ndarray | None  # if each head's tokens are saved


_SolvedHeads = list[list[_SolvedMap]]  # indexed by head, and then by window


class _Measured(NamedTuple):
    """What the measures of some heads on one input are taken from."""

    nodes: Nodes
    maps: NodeMaps
    allowed: np.ndarray | None  # (windows, n, n), if a measure needs it
    solved_heads: _SolvedHeads

    def without_padding(self, window: int, real_nodes: np.ndarray) -> "_Measured":
        """Cut this down to the real nodes of one window.

        Windows have padding when the images of one input differ in size.
        """
        maps = self.maps
        this_window = slice(window, window + 1)
        assert maps.attention is not None
        unpadded_maps = NodeMaps(
            attention=maps.attention[:, this_window, real_nodes][..., real_nodes],
            sums=maps.sums.within(this_window, real_nodes),
            values=None if maps.values is None else maps.values[:, this_window, real_nodes],
            outputs=None,
        )
        unpadded_nodes = replace(
            self.nodes,
            segments=self.nodes.segments.at(real_nodes),
            ends=self.nodes.ends[:, real_nodes],
        )
        allowed = self.allowed
        if allowed is not None:
            allowed = allowed[this_window, real_nodes][..., real_nodes]
        renumbered_heads = []
        for head in self.solved_heads:
            solved = head[window]
            edges = solved.edges._replace(pairs=real_nodes.searchsorted(solved.edges.pairs))
            renumbered_heads.append([solved._replace(edges=edges)])
        return _Measured(unpadded_nodes, unpadded_maps, allowed, renumbered_heads)


class HeadMeasurer:
    def __init__(self, options: ProfileOptions, measures: Sequence[Measure]) -> None:
        self._options = options
        self._measures = measures
        self.curvature = curvature_kind(options.spec, options.graph)
        self._needs = {need for measure in measures for need in measure.needs}
        self.needs_whole_maps = needs_whole_maps(options, measures)
        self._saves_tokens = options.save_tokens and not options.mean_of_heads
        self._view_scope = ViewScope(solves_all=bool(options.show_heads))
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
        solved_heads = [
            [
                self._solve(task, k, window, threads, on_solved)
                for window in range(len(task.mask.nodes.is_real))
            ]
            for k in range(len(task.heads))
        ]
        return self._results(task, solved_heads, workers)

    def run_long(
        self, workers: int, on_solved: Callable[[float], None], task: LongHead
    ) -> list[HeadResult]:
        """Measure a head in two passes over its tiles. `workers` tasks run side by side."""
        tiles = task.first_pass()
        maps, nodes = tiles.maps, task.mask.nodes
        spec, edge_choice = self._options.spec, self._options.edges
        reservoir_size = edge_choice if isinstance(edge_choice, int) else MOST_DRAWN
        candidates = EdgeReservoir(reservoir_size, self._key(task.place, task.head, window=0))
        forman_sums = FormanSums(nodes.ends)
        heavy_edges = HeavyEdges()
        contraction_sums = None
        if maps.values is not None and maps.outputs is not None and "contractions" in self._needs:
            contraction_sums = ContractionSums(maps.values[0, 0], maps.outputs[0, 0])

        def on_tile(tile: Weights, is_edge: np.ndarray) -> None:
            candidates.add(edges_between(is_edge, nodes.ends))
            forman_sums.add(tile)
            if task.is_example:
                heavy_edges.add(tile, is_edge)
            if contraction_sums is not None:
                contraction_sums.add(edges_between(_default_edges(spec, tile, is_edge), nodes.ends))

        graph: TiledGraph
        if spec.is_in_value_space:
            assert maps.values is not None
            graph = TiledValueGraph(tiles, spec, maps.values[0, 0], on_tile)
        else:
            graph = TiledGraph(tiles, spec, on_tile)
        edges, mean = solve_candidates(graph, candidates, edge_choice, 1, on_solved)
        started = time.monotonic()
        scope = self._view_scope._replace(heavy_edges=heavy_edges)
        view = window_view(graph, nodes, edges, scope) if task.is_example else None
        seconds = time.monotonic() - started
        map_contraction = np.nan if contraction_sums is None else contraction_sums.contraction()
        saved = self._numbers_to_save(graph, edges)
        solved = _SolvedMap(edges, mean, map_contraction, forman_sums.mean(), view, seconds, *saved)
        group = HeadGroup(task.place, [task.head], task.mask, maps, task.is_example)
        return self._results(group, [[solved]], workers)

    def _key(self, place: Place, head: int, window: int) -> tuple[int, ...]:
        """The key that seeds the draw of one map's edges."""
        position, stack, layer = place
        return self._options.seed, position, zlib.crc32(stack.encode()), layer, head, window

    def _results(
        self, task: HeadGroup, solved_heads: _SolvedHeads, workers: int
    ) -> list[HeadResult]:
        position, stack, layer = task.place
        measured = self._measure(task, solved_heads)
        results = []
        for k, head in enumerate(task.heads):
            windows = solved_heads[k]
            result = HeadResult(
                input=position,
                stack=stack,
                layer=layer,
                head=head,
                nodes=task.mask.nodes,
                windows=tuple(solved.edges for solved in windows),
                means=tuple(solved.mean for solved in windows),
                measures={name: float(by_head[k]) for name, by_head in measured.items()},
            )
            if self._options.save_edges:
                variations = np.concatenate([solved.total_variations for solved in windows])
                result = replace(result, total_variations=variations)
            if self._saves_tokens:
                sums = task.maps.sums
                numbers = TokenNumbers(
                    received=mean_over_queries(sums.received[k], result.nodes),
                    entropy=np.maximum(-sums.logs[k], 0),
                    curvature=np.array([solved.token_curvature for solved in windows]),
                )
                tokens = TokenResult(*task.place, head, result.nodes, numbers)
                result = replace(result, tokens=tokens)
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
        threads: int,
        on_solved: Callable[[float], None],
    ) -> _SolvedMap:
        """Solve one map. `head_index` is its head's place among those of the task."""
        maps, nodes = task.maps, task.mask.nodes
        ends = nodes.ends
        key = self._key(task.place, task.heads[head_index], window)
        assert maps.attention is not None
        attention = maps.attention[head_index, window]
        values = None if maps.values is None else maps.values[head_index, window]
        graph = build_graph(attention, self._options.spec, values)
        problem = MapProblem(attention, graph, ends, self._options.edges, key)
        edges, mean = self.curvature.solve(problem, threads, on_solved)

        map_contraction = np.nan
        if values is not None and maps.outputs is not None and "contractions" in self._needs:
            is_edge = edges_between(_default_edges(graph.spec, graph.tile, graph.is_edge), ends)
            map_contraction = contraction(values, maps.outputs[head_index, window], is_edge)

        forman_sums = FormanSums(ends)
        if "formans" in self._needs:
            forman_sums.add(graph.tile)

        started = time.monotonic()
        view = None
        if task.is_example and window < shown_windows(nodes):
            view = self.curvature.view(problem, nodes, edges, self._view_scope)
        seconds = time.monotonic() - started
        saved = self._numbers_to_save(graph, edges)
        return _SolvedMap(edges, mean, map_contraction, forman_sums.mean(), view, seconds, *saved)

    def _numbers_to_save(
        self, graph: TokenGraph, edges: EdgeCurvatures
    ) -> tuple[np.ndarray | None, np.ndarray | None]:
        """Each edge's total variation and each token's curvature, if they are to be saved."""
        return (
            graph.total_variations(edges.pairs) if self._options.save_edges else None,
            self.curvature.of_tokens(graph, edges) if self._saves_tokens else None,
        )

    def _measure(self, task: HeadGroup, solved_heads: _SolvedHeads) -> dict[str, np.ndarray]:
        """Each registered measure's value for each head. A map without nodes has none."""
        nodes = task.mask.nodes
        allowed = task.mask.allowed() if "mask" in self._needs else None
        whole_task = _Measured(nodes, task.maps, allowed, solved_heads)
        if nodes.is_real.all():
            return self._measure_unpadded(whole_task)
        by_window = [
            self._measure_unpadded(whole_task.without_padding(window, np.flatnonzero(is_real)))
            for window, is_real in enumerate(nodes.is_real)
            if is_real.any()
        ]
        return {
            measure.name: pool_values(
                np.array([measured[measure.name] for measured in by_window]), measure.pool
            )
            for measure in self._measures
        }

    def _measure_unpadded(self, measured: _Measured) -> dict[str, np.ndarray]:
        """Each measure's value for each head, in a task whose windows have no padding."""
        nodes, maps, allowed, solved_heads = measured
        attention: Any = maps.attention
        values = maps.values
        head_count, window_count, n = maps.sums.self_attention.shape
        arguments: dict[str, Any] = {
            "sums": maps.sums,
            "contractions": [[solved.contraction for solved in head] for head in solved_heads],
            "formans": [[solved.forman for solved in head] for head in solved_heads],
            "edges": [[solved.edges for solved in head] for head in solved_heads],
            "segments": [[nodes.segments] * window_count] * head_count,
        }
        # These are read-only: a user's measure must not change what the other measures and the
        # report go on to read.
        makers: dict[str, Callable[[], Any]] = {
            "map": lambda: _read_only(normalise_rows(attention.astype(float))),
            "mask": lambda: np.broadcast_to(np.asarray(allowed), (head_count, window_count, n, n)),
            "values": lambda: None if values is None else _read_only(values.astype(float)),
            "queries": lambda: np.broadcast_to(nodes.ends[0], (head_count, window_count, n)),
        }
        arguments |= {need: make() for need, make in makers.items() if need in self._needs}
        if "edges" in self._needs:
            for solved in chain.from_iterable(solved_heads):
                for array in solved.edges:
                    _read_only(array)
        if not n:
            return {}
        return {
            measure.name: measure.of_heads(arguments, (head_count, window_count))
            for measure in self._measures
        }


def _read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array


def _default_edges(spec: GraphSpec, tile: Weights, is_edge: np.ndarray) -> np.ndarray:
    """The edges of a tile under the default `min_weight` and `top_k`, given those under `spec`."""
    if spec.min_weight == DEFAULT_SPEC.min_weight and spec.top_k is None:
        return is_edge
    least = np.zeros_like(tile.least)
    return edge_mask(tile._replace(min_weight=DEFAULT_SPEC.min_weight, least=least))
