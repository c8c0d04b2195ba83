"""Measuring the selected heads of each layer on a pool of threads, during the forward pass."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from functools import partial
from itertools import islice

from curvgraph.attention.maps import AttentionMap, missing_values_error
from curvgraph.attention.sites import Selection
from curvgraph.geometry.curvature import share_threads
from curvgraph.geometry.spec import require_token_limit
from curvgraph.inputs.loader import InputBatch
from curvgraph.parallel import thread_count
from curvgraph.profiling.examples import ExampleChoice
from curvgraph.profiling.head_measurer import HeadGroup, HeadMeasurer
from curvgraph.profiling.head_results import HeadResult
from curvgraph.profiling.node_finder import NodeFinder
from curvgraph.profiling.node_maps import ENTRIES_AT_ONCE, NodeMask, read_maps
from curvgraph.profiling.options import ProfileOptions

# A task takes enough heads of one input to outweigh its overhead in Python, as long as that leaves
# each thread a few tasks.
_ENTRIES_PER_TASK = 1 << 18
_TASKS_PER_THREAD = 4
# Maps are copied and solved in rounds of about this size, which bounds the memory.
_ENTRIES_PER_ROUND = 1 << 26
# Long inputs may exceed that budget, so that no thread idles, but only up to this share of a
# layer's maps: solving one map takes about as much memory as the model needs for three.
_SHARE_OF_A_LAYER = 1 / 3


class LayerMeasurer:
    """Hands each layer's maps to the threads of `pool`, and their results to `on_result`."""

    def __init__(
        self,
        options: ProfileOptions,
        measurer: HeadMeasurer,
        finder: NodeFinder,
        pool: Executor,
        on_result: Callable[[HeadResult], None],
        on_progress: Callable[[float], None],
    ) -> None:
        """`on_progress` gets the share of a layer that was just finished, on any thread."""
        self._options = options
        self._measurer = measurer
        self._finder = finder
        self._pool = pool
        self._on_result = on_result
        self._on_progress = on_progress
        self._selection = Selection.of(options.layers, options.heads)
        self._threads = thread_count(options.threads)
        self._rounds: deque[list[Future[list[HeadResult]]]] = deque()

    def measure(self, attention: AttentionMap, batch: InputBatch, examples: ExampleChoice) -> None:
        """Measure every selected head. The `examples` also get their graphs drawn.

        If the model runs on an accelerator, the last round is solved while it computes the next
        layer. Call `finish` after the forward pass.
        """
        rows, head_count, n, _ = attention.probabilities.shape
        require_token_limit(n)
        heads = self._selection.heads_of(attention.layer, head_count)
        if not heads:
            return
        if self._measurer.curvature.needs_values and attention.values is None:
            raise missing_values_error(attention)
        masks = self._finder.masks(attention, batch)
        input_count = len(masks)
        entries_per_head = max(rows // input_count * n * n, 1)  # on one input
        heads_per_task = self._heads_per_task(input_count, len(heads), entries_per_head)
        tasks_per_round = self._tasks_per_round(
            input_count, head_count, heads_per_task * entries_per_head
        )
        tasks = self._tasks(
            attention, batch, examples, masks, heads, entries_per_head, heads_per_task
        )
        share_per_map = 1 / (rows * len(heads))

        def on_solved(map_count: float) -> None:
            self._on_progress(map_count * share_per_map)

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

    def _tasks(
        self,
        attention: AttentionMap,
        batch: InputBatch,
        examples: ExampleChoice,
        masks: list[NodeMask],
        heads: list[int],
        entries_per_head: int,
        heads_per_task: int,
    ) -> Iterator[HeadGroup]:
        """The tasks of one layer. Their maps are copied to the host only as they are asked for."""
        stack, layer = attention.stack, attention.layer
        heads_per_copy = max(ENTRIES_AT_ONCE // entries_per_head, 1)
        for input_, mask in zip(batch.inputs, masks, strict=True):
            if self._options.segment and not mask.nodes.ends.any(1).all():
                continue  # This input has no token of a chosen segment.
            place = input_.position, stack, layer
            is_example = examples.has(input_)
            needed_heads = [head for head in heads if examples.needs(input_, (stack, layer, head))]
            for copy_start in range(0, len(needed_heads), heads_per_copy):
                copied_heads = needed_heads[copy_start : copy_start + heads_per_copy]
                maps = read_maps(attention, mask, copied_heads, input_.position)
                for task_start in range(0, len(copied_heads), heads_per_task):
                    part = slice(task_start, task_start + heads_per_task)
                    yield HeadGroup(
                        place, copied_heads[part], mask.nodes, maps.of(part), is_example
                    )


def _shares_cores(attention: AttentionMap) -> bool:
    """Whether the model runs on the same cores as the solver."""
    return attention.probabilities.device.type == "cpu"
