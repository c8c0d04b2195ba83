"""Two probe runs side by side."""

from collections.abc import Iterator

import pandas as pd
from scipy.sparse import csr_array

from curvgraph.errors import CurvgraphError
from curvgraph.notes import UNPAIRED, Note, warning
from curvgraph.probes.columns import COMPARED_SUMMARY, KEY_COLUMNS, PROBE_KEY
from curvgraph.probes.estimates import SHARES, Estimate, estimates
from curvgraph.probes.record import MODELS_DIFFER, ProbeComparisonRecord, ProbeRecord, ProbeSummary
from curvgraph.probes.result import ProbeComparison, ProbeReport
from curvgraph.runs.records import library_versions, now
from curvgraph.runs.tables import make_table
from curvgraph.statistics.intervals import Spread, source_sums
from curvgraph.statistics.sources import sources_of

# These options only choose what is read, and `every` exists to match models of different depths.
_MAY_DIFFER = ("kinds", "every")


def compare_probes(
    reports: tuple[ProbeReport, ProbeReport], names: tuple[str, str], seed: int
) -> ProbeComparison:
    first, second = reports
    _require_same_options(first.record, second.record)
    # In the order of their checksums, the same inputs line up.
    inputs = [report.inputs.sort_values("checksum", kind="stable") for report in reports]
    paired = inputs[0].checksum.tolist() == inputs[1].checksum.tolist()
    by_source = [
        source_sums(sources_of(*inputs) if paired else sources_of(table)) for table in inputs
    ]
    side_a, side_b = (
        report.summary.merge(_estimates_table(report, table), on=PROBE_KEY, how="left")
        for report, table in zip(reports, inputs, strict=True)
    )
    # Rows that only one run has are kept, such as a deeper model's layers, or calibration bins.
    keys = pd.concat([side_a[PROBE_KEY], side_b[PROBE_KEY]]).drop_duplicates()
    shared = [name for name in first.record.probes if name in second.record.probes]
    if not shared:
        raise CurvgraphError("The runs have no probe in common: run the same ones on both.")
    shared_keys = pd.concat([keys[keys.probe == name] for name in shared])
    both = shared_keys.merge(side_a, how="left", on=PROBE_KEY)
    both = both.merge(side_b, how="left", on=PROBE_KEY, suffixes=("_a", "_b"))
    both = both.fillna({"n_inputs_a": 0, "n_inputs_b": 0})
    rows = []
    for row in both.to_dict("records"):
        row["difference"] = row["value_b"] - row["value_a"]
        pair = row["estimate_a"], row["estimate_b"]
        if all(isinstance(estimate, Estimate) for estimate in pair):
            row |= _spread_of_difference(*pair, by_source, paired).around(row["difference"])
        rows.append(row)
    record = ProbeComparisonRecord(
        a=ProbeSummary.extending(first.record, name=names[0]),
        b=ProbeSummary.extending(second.record, name=names[1]),
        created=now(),
        paired=paired,
        seed=seed,
        notes=list(_notes(first.record, second.record, paired)),
        versions=library_versions(),
    )
    return ProbeComparison(record, {"summary": make_table(COMPARED_SUMMARY, rows)})


def _notes(first: ProbeRecord, second: ProbeRecord, paired: bool) -> Iterator[Note]:
    if not paired:
        yield warning(UNPAIRED, "The inputs differ, so they are not paired.")
    unshared = sorted(set(first.probes) ^ set(second.probes))
    if unshared:
        yield Note("probes-differ", f"Only one of the runs has {', '.join(unshared)}.")
    if first.model.type != second.model.type:
        yield warning(
            MODELS_DIFFER,
            "Between kinds of model, layers are matched by number, and perplexity depends on the "
            "tokenizer.",
        )


def _estimates_table(report: ProbeReport, inputs: pd.DataFrame) -> pd.DataFrame:
    """Make a row for each measurement, with its key and its `Estimate`."""
    run_estimates = list(estimates(report.samples, inputs.input.tolist()))
    keys = make_table(KEY_COLUMNS, [estimate.key for estimate in run_estimates])
    return keys.assign(estimate=pd.Series(run_estimates, dtype=object))


def _spread_of_difference(
    a: Estimate, b: Estimate, by_source: list[csr_array], paired: bool
) -> Spread:
    by_source_a, by_source_b = by_source
    if paired:  # Both runs then have the same sources.
        sizes = by_source_a @ (a.is_counted | b.is_counted).astype(float)
        spread = Spread.of(b.pulls(by_source_a) - a.pulls(by_source_a), sizes)
    else:
        spread = b.spread(by_source_b) - a.spread(by_source_a)
    return spread.allowing_flips() if a.metric in (*SHARES, "drop") else spread


def _require_same_options(first: ProbeRecord, second: ProbeRecord) -> None:
    differences = first.probe_differences(second, ignored=_MAY_DIFFER)
    differences += first.differences_in(second, ["segment", "generate", "stop"])
    if differences:
        raise CurvgraphError(
            f"The runs measure different things ({'; '.join(differences)}): "
            "probe both with the same options."
        )
