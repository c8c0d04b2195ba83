"""Two probe runs side by side."""

from typing import Any

import pandas as pd
from scipy.sparse import csr_array

from curvgraph.errors import CurvgraphError
from curvgraph.intervals import Spread, source_sums
from curvgraph.probes.estimates import SHARES, Estimate, estimates
from curvgraph.results.probe_report import ProbeComparison, ProbeReport
from curvgraph.results.relations import sources_of
from curvgraph.storage.records import differences, library_versions, now
from curvgraph.storage.schema import PROBE_COMPARISON_COLUMNS, PROBE_KEY, make_table

# These choose what is read, and `every` is there to match models of different depths.
_MAY_DIFFER = ("kinds", "every")

_DESCRIBED = ("model", "data", "inputs", "sources", "probes", "segment", "generate", "token_limit")


def compare_probes(
    reports: tuple[ProbeReport, ProbeReport], names: tuple[str, str], seed: int
) -> ProbeComparison:
    first, second = reports
    _require_same_options(first, second)
    # In the order of their checksums, the same inputs line up.
    inputs = [report.inputs.sort_values("checksum", kind="stable") for report in reports]
    paired = inputs[0].checksum.tolist() == inputs[1].checksum.tolist()
    by_source = [source_sums(sources_of(*(inputs if paired else [table]))) for table in inputs]
    values = list(map(_estimates, reports, inputs))
    sides = [
        report.summary.merge(own, on=PROBE_KEY, how="left")
        for report, own in zip(reports, values, strict=True)
    ]
    # A deeper model keeps its further layers, and a run its own bins.
    keys = pd.concat([side[PROBE_KEY] for side in sides]).drop_duplicates()
    shared = [name for name in first.run["probes"] if name in second.run["probes"]]
    if not shared:
        raise CurvgraphError("The runs have no probe in common: run the same ones on both.")
    both = pd.concat([keys[keys.probe == name] for name in shared]).merge(
        sides[0], "left", PROBE_KEY
    )
    both = both.merge(sides[1], "left", PROBE_KEY, suffixes=("_a", "_b"))
    both = both.fillna({"n_inputs_a": 0, "n_inputs_b": 0})
    rows = []
    for row in both.to_dict("records"):
        row["difference"] = row["value_b"] - row["value_a"]
        pair = row["estimate_a"], row["estimate_b"]
        if all(isinstance(estimate, Estimate) for estimate in pair):
            row |= _spread_of_difference(*pair, by_source, paired).around(row["difference"])
        rows.append(row)
    record: dict[str, Any] = {
        side: {"name": name} | {key: report.run.get(key) for key in _DESCRIBED}
        for side, name, report in zip("ab", names, reports, strict=True)
    }
    notes = ["The inputs differ, so they are not paired."] * (not paired)
    if alone := sorted(set(first.run["probes"]) ^ set(second.run["probes"])):
        notes.append(f"Only one of the runs has {', '.join(alone)}.")
    if first.run["model"]["type"] != second.run["model"]["type"]:
        notes.append(
            "Between kinds of model, layers are matched by number, and perplexity depends on the "
            "tokenizer."
        )
    record |= {"created": now(), "paired": paired, "seed": seed, "notes": notes}
    table = make_table(PROBE_COMPARISON_COLUMNS["summary"], rows)
    return ProbeComparison(record | {"versions": library_versions()}, {"summary": table})


def _estimates(report: ProbeReport, inputs: pd.DataFrame) -> pd.DataFrame:
    listed = list(estimates(report.samples, inputs.input.tolist()))
    keys = make_table(PROBE_KEY, [estimate.key for estimate in listed])
    return keys.assign(estimate=pd.Series(listed, dtype=object))


def _spread_of_difference(
    a: Estimate, b: Estimate, by_source: list[csr_array], paired: bool
) -> Spread:
    if paired:
        sizes = by_source[0] @ (a.is_counted | b.is_counted).astype(float)
        spread = Spread.of(b.pulls(by_source[0]) - a.pulls(by_source[0]), sizes)
    else:
        spread = b.spread(by_source[1]) - a.spread(by_source[0])
    return spread.allowing_flips() if a.key[-1] in (*SHARES, "drop") else spread


def _require_same_options(first: ProbeReport, second: ProbeReport) -> None:
    found = [
        f"{probe}.{name} {value} against {other[name]}"
        for probe, options in first.run["probes"].items()
        if (other := second.run["probes"].get(probe))
        for name, value in options.items()
        if other.get(name, value) != value and name not in _MAY_DIFFER
    ]
    found += differences(first.run, second.run, ["segment", "generate", "stop"])
    if found:
        raise CurvgraphError(
            f"The runs measure different things ({'; '.join(found)}): "
            "probe both with the same options."
        )
