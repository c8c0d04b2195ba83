"""Measuring the selected heads of each layer on a pool of threads, during the forward pass."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from functools import partial
from itertools import islice

from curvgraph.attention.maps import AttentionMap, unseen_values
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

# A task takes enough heads of one input to outweigh its overhead in Python, if that leaves each
# thread a few.
_ENTRIES_PER_TASK = 1 << 18
_TASKS_PER_THREAD = 4
# Maps are copied and solved in rounds of about this size, which bounds the memory.
_ENTRIES_PER_ROUND = 1 << 26
# Long inputs may exceed this budget, so that no thread idles.
# Solving one takes about as much memory as the
# model needs for three.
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
        self._options, self._measurer, self._finder = options, measurer, finder
        self._pool, self._on_result, self._on_progress = pool, on_result, on_progress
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
        if not (heads := self._selection.heads_of(attention.layer, head_count)):
            return
        if self._measurer.curvature.needs_values and attention.values is None:
            raise unseen_values(attention)
        masks = self._finder.masks(attention, batch)
        entries = max(rows // len(masks) * n * n, 1)  # of one head on one input
        for_balance = len(masks) * len(heads) // (_TASKS_PER_THREAD * self._threads)
        per_task = max(min(_ENTRIES_PER_TASK // entries, for_balance, len(heads)), 1)
        per_task = math.ceil(len(heads) / math.ceil(len(heads) / per_task))  # evenly
        per_round = min(self._threads, int(_SHARE_OF_A_LAYER * len(masks) * head_count))
        per_round = max(per_round, _ENTRIES_PER_ROUND // (per_task * entries), 1)
        tasks = self._tasks(attention, batch, examples, masks, heads, entries, per_task)
        share = 1 / (rows * len(heads))
        while round_ := list(islice(tasks, per_round)):
            workers, threads = share_threads(self._threads, len(round_), self._options.edges, n)
            if forks := self._measurer.curvature.forks_processes:
                workers, threads = 1, self._threads
            run = partial(
                self._measurer.run, workers, threads, lambda maps: self._on_progress(maps * share)
            )
            if workers == 1 and (forks or threads > 1 or _shares_cores(attention)):
                self.finish()
                for task in round_:
                    self._deliver(run(task))
            else:
                self._rounds.append([self._pool.submit(run, task) for task in round_])
                self.finish(leaving=0 if _shares_cores(attention) else 1)
            del round_  # before the next is copied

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
        entries: int,
        per_task: int,
    ) -> Iterator[HeadGroup]:
        per_copy = max(ENTRIES_AT_ONCE // entries, 1)
        for own, mask in zip(batch.inputs, masks, strict=True):
            if self._options.segment and not mask.nodes.ends.any(1).all():
                continue
            place = own.position, attention.stack, attention.layer
            needed = [head for head in heads if examples.needs(own, (*place[1:], head))]
            for copied in (needed[k : k + per_copy] for k in range(0, len(needed), per_copy)):
                maps = read_maps(attention, mask, copied, own.position)
                for part in (slice(k, k + per_task) for k in range(0, len(copied), per_task)):
                    yield HeadGroup(
                        place, copied[part], mask.nodes, maps.of(part), examples.has(own)
                    )


def _shares_cores(attention: AttentionMap) -> bool:
    return attention.probabilities.device.type == "cpu"
