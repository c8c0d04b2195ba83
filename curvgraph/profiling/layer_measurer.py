"""Measuring the selected heads of each layer on a pool of threads, during the forward pass."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from functools import partial
from itertools import islice
from typing import NamedTuple

from curvgraph.attention.maps import AttentionMap, missing_values_error
from curvgraph.attention.selection import Selection
from curvgraph.geometry.curvature import share_threads
from curvgraph.geometry.spec import MAX_TILED_TOKENS, require_token_limit
from curvgraph.inputs.loader import InputBatch
from curvgraph.models.runtime import torch_threads
from curvgraph.parallel import thread_count
from curvgraph.profiling.examples import ExampleChoice
from curvgraph.profiling.head_measurer import HeadGroup, HeadMeasurer, LongHead
from curvgraph.profiling.head_results import HeadResult, TokenResult
from curvgraph.profiling.long_maps import first_pass, is_long
from curvgraph.profiling.node_finder import NodeFinder
from curvgraph.profiling.node_maps import read_maps
from curvgraph.profiling.node_masks import ENTRIES_AT_ONCE, NodeMask
from curvgraph.profiling.options import ProfileOptions
from curvgraph.profiling.token_numbers import measure_mean_map

# A task takes enough heads of one input to outweigh its overhead in Python, as long as that leaves
# each thread a few tasks.
_ENTRIES_PER_TASK = 1 << 18
_TASKS_PER_THREAD = 4
# Maps are copied and solved in rounds of about this size, which bounds the memory.
_ENTRIES_PER_ROUND = 1 << 24
_ENTRIES_PER_COPY = 1 << 22
# Long inputs may exceed that budget, so that no thread idles, but only up to this share of a
# layer's maps: solving one map takes about as much memory as the model needs for three.
_SHARE_OF_A_LAYER = 1 / 3


class _InputWork(NamedTuple):
    """What is to be measured of one input in one layer."""

    position: int
    mask: NodeMask
    heads: list[int]
    is_example: bool


class LayerMeasurer:
    """Hands each layer's maps to the threads of `pool`, and their results to `on_result`."""

    def __init__(
        self,
        options: ProfileOptions,
        measurer: HeadMeasurer,
        finder: NodeFinder,
        pool: Executor,
        on_result: Callable[[HeadResult], None],
        on_tokens: Callable[[TokenResult], None],
        on_progress: Callable[[float], None],
    ) -> None:
        """`on_progress` gets the share of a layer that was just finished, on any thread."""
        self._options = options
        self._measurer = measurer
        self._finder = finder
        self._pool = pool
        self._on_result = on_result
        self._on_tokens = on_tokens
        self._on_progress = on_progress
        self._selection = Selection.of(options.layers, options.heads)
        self._threads = thread_count(options.threads)
        self._rounds: deque[list[Future[list[HeadResult]]]] = deque()

    def measure(self, attention: AttentionMap, batch: InputBatch, examples: ExampleChoice) -> None:
        """Measure every selected head. The `examples` also get their graphs drawn.

        If the model runs on an accelerator, the last round is solved while it computes the next
        layer. Call `finish` after the forward pass.
        """
        rows, head_count = attention.shape[:2]
        heads = self._selection.heads_of(attention.stack, attention.layer, head_count)
        if not heads:
            return
        if self._measurer.curvature.needs_values and attention.values is None:
            raise missing_values_error(attention)
        whole_inputs, long_inputs = [], []
        for input_, mask in zip(batch.inputs, self._finder.masks(attention, batch), strict=True):
            if self._options.segment and not mask.nodes.ends.any(1).all():
                continue  # This input has no token of a chosen segment.
            needed_heads = [
                head
                for head in heads
                if examples.needs(input_, (attention.stack, attention.layer, head))
            ]
            work = _InputWork(input_.position, mask, needed_heads, examples.has(input_))
            if is_long(attention, mask) and not self._measurer.needs_whole_maps:
                require_token_limit(len(mask.nodes.columns), MAX_TILED_TOKENS)
                long_inputs.append(work)
            else:
                require_token_limit(len(mask.nodes.columns))
                whole_inputs.append(work)
        share_per_map = 1 / (rows * len(heads))

        def on_solved(map_count: float) -> None:
            self._on_progress(map_count * share_per_map)

        if whole_inputs:
            self._measure_whole(attention, whole_inputs, len(heads), on_solved)
        if long_inputs:
            self._measure_in_tiles(attention, long_inputs, on_solved)
        if self._options.mean_of_heads:
            self._measure_mean_maps(attention, [*whole_inputs, *long_inputs])

    def _measure_mean_maps(self, attention: AttentionMap, inputs: list[_InputWork]) -> None:
        def measure(work: _InputWork) -> TokenResult:
            spec = self._options.spec
            return measure_mean_map(attention, work.mask, work.heads, work.position, spec)

        self.finish()
        with torch_threads(1):
            for tokens in self._pool.map(measure, inputs):
                self._on_tokens(tokens)

    def _measure_in_tiles(
        self, attention: AttentionMap, inputs: list[_InputWork], on_solved: Callable[[float], None]
    ) -> None:
        """Give each thread one head at a time, whose tiles it also computes itself."""
        tasks = [
            LongHead(
                place=(work.position, attention.stack, attention.layer),
                head=head,
                mask=work.mask,
                first_pass=partial(first_pass, attention, work.mask, head, work.position),
                is_example=work.is_example,
            )
            for work in inputs
            for head in work.heads
        ]
        workers = min(self._threads, len(tasks))
        run = partial(self._measurer.run_long, workers, on_solved)
        self.finish()
        with torch_threads(1):
            self._rounds.append([self._pool.submit(run, task) for task in tasks])
            self.finish()

    def _measure_whole(
        self,
        attention: AttentionMap,
        inputs: list[_InputWork],
        selected_heads: int,
        on_solved: Callable[[float], None],
    ) -> None:
        """Copy the maps to the host in rounds, and solve each round on the threads."""
        head_count = attention.shape[1]
        input_count = len(inputs)
        window_count = len(inputs[0].mask.nodes.is_real)
        n = max(len(work.mask.nodes.columns) for work in inputs)
        entries_per_head = max(window_count * n * n, 1)  # on one input
        heads_per_task = self._heads_per_task(input_count, selected_heads, entries_per_head)
        tasks_per_round = self._tasks_per_round(
            input_count, head_count, heads_per_task * entries_per_head
        )
        tasks = _tasks(attention, inputs, entries_per_head, heads_per_task)
        forks = self._measurer.curvature.forks_processes
        while round_ := list(islice(tasks, tasks_per_round)):
            workers, threads = share_threads(self._threads, len(round_), self._options.edges, n)
            if forks:
                workers = 1
                threads = self._threads
            run = partial(self._measurer.run, workers, threads, on_solved)
            if workers == 1 and (forks or threads > 1 or _shares_cores(attention)):
                self.finish()
                for task in round_:
                    self._deliver(run(task))
            else:
                self._rounds.append([self._pool.submit(run, task) for task in round_])
                self.finish(leaving=0 if _shares_cores(attention) else 1)
            del round_  # This frees its maps before the next round's are copied.

    def _heads_per_task(self, input_count: int, selected_heads: int, entries_per_head: int) -> int:
        most_by_size = _ENTRIES_PER_TASK // entries_per_head
        most_by_balance = input_count * selected_heads // (_TASKS_PER_THREAD * self._threads)
        most = max(min(most_by_size, most_by_balance, selected_heads), 1)
        tasks_per_input = math.ceil(selected_heads / most)
        return math.ceil(selected_heads / tasks_per_input)  # This spreads the heads evenly.

    def _tasks_per_round(self, input_count: int, head_count: int, entries_per_task: int) -> int:
        to_keep_threads_busy = min(self._threads, int(_SHARE_OF_A_LAYER * input_count * head_count))
        within_budget = _ENTRIES_PER_ROUND // entries_per_task
        return max(to_keep_threads_busy, within_budget, 1)

    def finish(self, leaving: int = 0) -> None:
        """Wait for all rounds but the latest `leaving`, and hand on their results in order."""
        while len(self._rounds) > leaving:
            for future in self._rounds.popleft():
                self._deliver(future.result())

    def _deliver(self, results: list[HeadResult]) -> None:
        for result in results:
            self._on_result(result)
            if result.tokens is not None:
                self._on_tokens(result.tokens)


def _tasks(
    attention: AttentionMap, inputs: list[_InputWork], entries_per_head: int, heads_per_task: int
) -> Iterator[HeadGroup]:
    """The tasks of one layer. Their maps are copied to the host only as they are asked for."""
    for work in inputs:
        place = work.position, attention.stack, attention.layer
        window_count, n = work.mask.nodes.is_real.shape
        block_rows = work.mask.blocks[0].rows.stop if work.mask.blocks else 0
        entries_per_block = max(window_count * block_rows * n, 1)
        within_budget = min(
            2 * ENTRIES_AT_ONCE // entries_per_block, _ENTRIES_PER_COPY // entries_per_head
        )
        heads_per_copy = max(within_budget, 1)
        for copy_start in range(0, len(work.heads), heads_per_copy):
            copied_heads = work.heads[copy_start : copy_start + heads_per_copy]
            maps = read_maps(attention, work.mask, copied_heads, work.position)
            for task_start in range(0, len(copied_heads), heads_per_task):
                part = slice(task_start, task_start + heads_per_task)
                yield HeadGroup(
                    place, copied_heads[part], work.mask, maps.of(part), work.is_example
                )


def _shares_cores(attention: AttentionMap) -> bool:
    """Whether the model runs on the same cores as the solver."""
    return attention.token_mask.device.type == "cpu"
