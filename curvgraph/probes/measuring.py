"""Taking the probes through the inputs, and keeping each batch's results."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from curvgraph.probes import journal
from curvgraph.probes.base import Batch, Probe
from curvgraph.probes.inputs import Inputs
from curvgraph.reporting.progress import progress_bar
from curvgraph.reporting.workplace import Workplace, data_changed


def measure(
    probes: Sequence[Probe], inputs: Inputs, place: Workplace, progress: bool
) -> pd.DataFrame:
    """The samples of all inputs, those of an earlier start included."""
    with journal.opened(place.unfinished) as kept:
        require_unchanged(earlier := kept.inputs(), inputs)
        done = {position for position, *_ in earlier}
        inputs.classify()
        count = float(len(done))
        with progress_bar(len(inputs.rows), progress, "Probing", "inputs", len(done)) as show:
            for batch in inputs.batches():
                left, rows = [k for k in batch.positions if k not in done], []
                for probe in probes:
                    if left or probe.keeps_inputs:
                        rows += [row for row in _rows(probe, batch) if row[0] not in done]
                    show(count := count + len(left) / len(probes))
                kept.add([inputs.rows[k] for k in left], rows)
        return kept.samples()


def require_unchanged(earlier: Iterable[Sequence[Any]], inputs: Inputs) -> None:
    for position, *identity in earlier:
        row = inputs.rows.get(position, {})
        if identity != [row.get(key) for key in journal.IDENTITY[1:]]:
            raise data_changed(f"input {position} or its label is another")


def _rows(probe: Probe, batch: Batch) -> list[tuple[Any, ...]]:
    return [
        (position, probe.name, condition, float(level), metric, float(value))
        for metric, values, condition, level in probe.measure(batch)
        for position, value in zip(
            batch.positions, values.tolist() if hasattr(values, "tolist") else values, strict=True
        )
    ]
