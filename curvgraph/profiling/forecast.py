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
# In the journal and in the tables together, since both exist at the end.
_BYTES_PER_MAP = 500
_BYTES_PER_EDGE = 11
_BYTES_PER_SAVED_EDGE = 110
_GEODESIC_EDGES_PER_TOKEN = 4


class Forecast:
    def __init__(
        self, options: ProfileOptions, folder: Path, inputs: int | None, processes: int
    ) -> None:
        """`inputs` counts those left for all processes. If it is unknown, there is no warning."""
        self._options, self._folder = options, folder
        self._inputs, self._processes = inputs, processes
        self._start: tuple[float, float] | None = None
        self.has_estimated_size = self._has_estimated_time = False

    def expect(self, tokens: float, maps_per_input: int) -> None:
        """Estimate the size from the first layer, before anything is solved."""
        self.has_estimated_size = True
        if self._inputs is None:
            return
        options, pairs = self._options, tokens * (tokens - 1) / 2
        if isinstance(options.edges, int):
            pairs = min(pairs, options.edges)
        elif options.edges == "auto" and pairs > FEW_EDGES:
            pairs = STRATA[options.spec.length]
        elif options.edges == "geodesic" and options.spec.length == "inverse":
            pairs = min(pairs, _GEODESIC_EDGES_PER_TOKEN * tokens)
        per_edge = _BYTES_PER_SAVED_EDGE if options.save_edges else _BYTES_PER_EDGE
        size = self._inputs * maps_per_input * (_BYTES_PER_MAP + pairs * per_edge)
        free = shutil.disk_usage(self._folder).free
        if size > min(_MANY_BYTES, free):
            _LOG.warning(
                "Warning: this profile needs roughly %s of disk, and %s%s is free. "
                "Fewer --edges, a --limit or no --save-edges would need less.",
                _bytes(size),
                "only " * (size > free),
                _bytes(free),
            )

    def advance(self, done: float, seconds_aside: float) -> None:
        """Estimate the time from this process's inputs `done`, without the compiling."""
        now = time.monotonic() - seconds_aside - seconds_compiling()
        self._start = self._start or (now, done)
        elapsed, gained = now - self._start[0], done - self._start[1]
        is_due = elapsed >= _SECONDS_TO_JUDGE and gained and not self._has_estimated_time
        if self._inputs is None or not is_due:
            return
        self._has_estimated_time = True
        if (seconds := (self._inputs / self._processes - done) * elapsed / gained) > _LONG_SECONDS:
            _LOG.warning(
                "Note: at this rate the profile takes roughly %s. Fewer --edges or a --limit "
                "would shorten it. %s",
                duration(seconds),
                resuming_hint(bool(self._options.out)),
            )


def _bytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.1f} MB"
