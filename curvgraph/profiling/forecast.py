"""Warning early that a profile will take long, or need much disk space."""

import logging
import shutil
import time
from pathlib import Path

from curvgraph.geometry.solver.compiling import seconds_compiling
from curvgraph.geometry.strata import FEW_EDGES, STRATA
from curvgraph.profiling.options import ProfileOptions
from curvgraph.reporting.phrases import duration, resuming_hint

_LOG = logging.getLogger("curvgraph")
_SECONDS_TO_JUDGE = 10
_LONG_SECONDS = 600
_MANY_BYTES = 1e9
# These sizes cover the journal and the tables together, since both exist at the end.
_BYTES_PER_MAP = 500
_BYTES_PER_EDGE = 11
_BYTES_PER_SAVED_EDGE = 140
_BYTES_PER_SAVED_TOKEN = 140
_GEODESIC_EDGES_PER_TOKEN = 4


class Forecast:
    def __init__(
        self, options: ProfileOptions, folder: Path, inputs: int | None, processes: int
    ) -> None:
        """`inputs` counts those left for all processes. If it is None, there is no warning."""
        self._options = options
        self._folder = folder
        self._inputs_left = inputs
        self._processes = processes
        self._first_progress: tuple[float, float] | None = None  # the time, and the inputs done
        self.has_estimated_size = False
        self._has_estimated_time = False

    def expect(self, tokens: float, maps_per_input: int, heads_per_layer: int) -> None:
        """Estimate the size on disk from the first layer, before anything is solved."""
        self.has_estimated_size = True
        if self._inputs_left is None:
            return
        edges = _edges_per_map(self._options, tokens)
        bytes_per_edge = _BYTES_PER_SAVED_EDGE if self._options.save_edges else _BYTES_PER_EDGE
        bytes_per_map = _BYTES_PER_MAP + edges * bytes_per_edge
        if self._options.save_tokens:
            maps_per_row = heads_per_layer if self._options.mean_of_heads else 1
            bytes_per_map += tokens * _BYTES_PER_SAVED_TOKEN / maps_per_row
        size = self._inputs_left * maps_per_input * bytes_per_map
        free = shutil.disk_usage(self._folder).free
        if size > min(_MANY_BYTES, free):
            _LOG.warning(
                "Warning: this profile needs roughly %s of disk, and %s%s is free. "
                "A --limit, fewer --edges or --layers, or no --save-edges or --save-tokens would "
                "need less.",
                _describe_size(size),
                "only " if size > free else "",
                _describe_size(free),
            )

    def advance(self, done: float, seconds_aside: float) -> None:
        """Estimate the time left from the number of inputs that this process has `done`.

        The time spent compiling does not count, nor do the `seconds_aside`.
        """
        now = time.monotonic() - seconds_aside - seconds_compiling()
        if self._first_progress is None:
            self._first_progress = now, done
        started, done_at_start = self._first_progress
        elapsed = now - started
        done_since = done - done_at_start
        is_due = elapsed >= _SECONDS_TO_JUDGE and done_since != 0 and not self._has_estimated_time
        if self._inputs_left is None or not is_due:
            return
        self._has_estimated_time = True
        seconds_left = (self._inputs_left / self._processes - done) * elapsed / done_since
        if seconds_left > _LONG_SECONDS:
            _LOG.warning(
                "Note: at this rate the profile takes roughly %s. Fewer --edges or a --limit "
                "would shorten it. %s",
                duration(seconds_left),
                resuming_hint(bool(self._options.out)),
            )


def _edges_per_map(options: ProfileOptions, tokens: float) -> float:
    """Roughly how many edges are solved in a map of so many tokens."""
    pairs = tokens * (tokens - 1) / 2
    if isinstance(options.edges, int):
        return min(pairs, options.edges)
    if options.edges == "auto" and pairs > FEW_EDGES:
        return STRATA[options.spec.length]
    if options.edges == "geodesic" and options.spec.length == "inverse":
        return min(pairs, _GEODESIC_EDGES_PER_TOKEN * tokens)
    return pairs


def _describe_size(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
