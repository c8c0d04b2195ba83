"""Building an attribution's tables from what the journal keeps of each input."""

from collections.abc import Iterator
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from curvgraph.attribution.calibration import EMPTY_ANSWERS_REMEDY
from curvgraph.attribution.columns import (
    BEST,
    CHECKS,
    CHOSEN_HEADS,
    HEADS,
    INPUTS,
    POSITIONS,
    RANDOM,
    SAMPLES,
    SOURCES,
    WAYS_OF_SCORING,
)
from curvgraph.attribution.record import AttributionRecord
from curvgraph.columns import INPUT_COLUMNS, INPUT_IDENTITY_COLUMNS
from curvgraph.errors import CurvgraphError
from curvgraph.inputs.loader import data_notes
from curvgraph.runs.journal import Journal
from curvgraph.runs.tables import AnyTable, LongTable, make_table
from curvgraph.statistics.intervals import (
    NORMAL_QUANTILE,
    Spread,
    jackknife_differences,
    ratio,
    source_sums,
    spread_of_mean,
    wilson_interval,
)

_ROWS_AT_ONCE = 10_000


def make_tables(
    journal: Journal, plan: AttributionRecord, relations: pd.DataFrame, heads: pd.DataFrame | None
) -> tuple[AttributionRecord, dict[str, AnyTable]]:
    """Return the finished record and its tables. `heads` is None if the user named them."""
    further = ["remarks", "fifth", "outcomes", "stack"]
    names = [*INPUTS.names[len(INPUT_COLUMNS) :], *further]
    details = pd.DataFrame(journal.documents("details"), columns=names)
    if not journal.total("spans"):
        raise CurvgraphError(f"All of the model's answers are empty: {EMPTY_ANSWERS_REMEDY}.")
    inputs = make_table(INPUT_IDENTITY_COLUMNS, list(journal.input_rows())).join(relations, "input")
    roles = dict.fromkeys(plan.calibration_inputs, "calibration")
    roles |= dict.fromkeys(plan.checked_inputs, "check")
    details["role"] = [roles.get(position, "") for position in inputs.input]
    inputs = make_table(INPUTS, inputs.join(details))
    if heads is None:
        stack = details["stack"].dropna().iloc[0]
        named = dict.fromkeys((layer, head) for _, layer, head in plan.heads or ())
        rows = [(stack, *head, rank, True, None, None) for rank, head in enumerate(named, 1)]
        heads = make_table(HEADS, rows)
    samples = make_table(
        SAMPLES,
        [
            (inputs.input[index], way, *outcomes[way])
            for index, outcomes in details.outcomes.dropna().items()
            for way in WAYS_OF_SCORING
            if way in outcomes
        ],
    )
    remarks = chain.from_iterable(details.remarks)
    notes = data_notes(plan.inputs.truncated, plan.token_limit, plan.stored()["skipped"], remarks)
    return plan.changed(notes=[*plan.notes, *notes]), {
        "sources": _source_table(journal, plan.has_patches),
        "heads": heads,
        "checks": check_table(samples, relations.source_input),
        "samples": samples,
        "positions": _position_table(inputs, details.fifth),
        "inputs": inputs,
    }


def _source_table(journal: Journal, has_patches: bool) -> LongTable:
    columns = [*SOURCES, *(SOURCES.optional_columns if has_patches else ())]

    def pieces() -> Iterator[pd.DataFrame]:
        rows: list[dict[str, Any]] = []
        for rows_of_input in journal.documents("spans"):
            if len(rows) >= _ROWS_AT_ONCE:
                yield make_table(columns, rows)
                rows = []
            rows += rows_of_input
        yield make_table(columns, rows)

    return LongTable(journal.total("spans", "n_rows"), pieces)


def check_table(samples: pd.DataFrame, sources: pd.Series) -> pd.DataFrame:
    """Make checks.csv from samples.csv, and from each input's source by position."""
    if samples.empty:
        return make_table(CHECKS, [])
    by_way = dict(list(samples.groupby("by", sort=False)))
    best_drops, chosen_drops = (by_way[way]["drop"].to_numpy() for way in (BEST, CHOSEN_HEADS))
    by_source = source_sums(sources[by_way[BEST].input].to_numpy())

    def share_of_best(drops: np.ndarray) -> tuple[float, Spread]:
        """An input weighs as much as its best span's drop, also in the number of sources."""
        terms = np.column_stack([drops, best_drops])
        pulls = jackknife_differences(ratio, terms, by_source)
        return float(ratio(terms.sum(0))), Spread.of(pulls, by_source @ best_drops.clip(1e-9))

    rows = []
    for way, rows_of_way in by_way.items():
        drops = rows_of_way["drop"].to_numpy()
        share, spread = share_of_best(drops)
        row = {"by": way, "n_inputs": len(drops), "drop": drops.mean(), "share_of_best": share}
        row["first_is_best"] = rows_of_way.first_is_best.mean()
        if way == RANDOM or not share >= 0:
            row |= spread.around(share, high=1)
        elif way != BEST and by_source.shape[0] > 1:
            # A first span is mostly the best or worthless, and a few inputs may show no miss.
            row |= wilson_interval(share, NORMAL_QUANTILE**2 / spread.sources)
        if way != CHOSEN_HEADS:
            row["gain"], spread = share_of_best(chosen_drops - drops)
            interval = spread.allowing_flips().around(
                row["gain"], high=0 if way == BEST else np.inf
            )
            row |= {f"gain_{end}": bound for end, bound in interval.items()}
        rows.append(row)
    return make_table(CHECKS, rows)


def _position_table(inputs: pd.DataFrame, fifths: pd.Series) -> pd.DataFrame:
    """Make positions.csv. `fifths` says where each input's reference lies, if anywhere."""
    rows = []
    for fifth, group in inputs.groupby(fifths):
        is_correct = group.correct.to_numpy(float)
        spread = spread_of_mean(is_correct, group.source_input.to_numpy())
        has_reference = (group.first_span == group.reference_span).fillna(False)
        rows.append(
            {"fifth": fifth, "n_inputs": len(group), "accuracy": is_correct.mean()}
            | spread.around_share(is_correct.mean())
            | {"first_has_reference": has_reference.mean()}
        )
    return make_table(POSITIONS, rows)
