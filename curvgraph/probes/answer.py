"""The answers of a probe run, and of a comparison of two."""

from collections.abc import Iterator

import pandas as pd

from curvgraph.columns import ROUNDING
from curvgraph.notes import HALF_PRECISION, UNPAIRED
from curvgraph.probes.columns import ATTACKS, PROBE_SCORES
from curvgraph.probes.record import (
    BOUNDARY_NOT_REACHED,
    MODELS_DIFFER,
    NO_LABELS,
    ProbeComparisonRecord,
    ProbeRecord,
)
from curvgraph.reporting.page import Answer
from curvgraph.reporting.phrases import (
    are_apart,
    counted,
    listed,
    overlap_caveat,
    sentence,
    with_interval,
)
from curvgraph.runs import cautions
from curvgraph.runs.cautions import Caution, compose

_METRICS = {
    "similarity": "token similarity",
    "ece": "the calibration error",
    "signed_ece": "the signed calibration error",
    "distance": "the distance to the decision boundary",
    "crossed": "the share that crossed the boundary",
    "mean_angle": "the features' mean turn in radians",
    "first_angle": "the features' first turn in radians",
    "attention_removed": "the attention lost",
    "topolip": "TopoLip",
}
_ORDERS = {
    "random": "at random",
    "least-curved": "from the least curved on",
    "most-curved": "from the most curved on",
}


def answer(record: ProbeRecord, summary: pd.DataFrame) -> Answer:
    ran = f"{record.model.full_name} was probed on {record.describe_inputs()}."
    rows = summary.dropna(subset="value")
    scores = rows[rows.metric.isin(PROBE_SCORES) & (rows.probe != "calibration")]
    found = [*_robustness(scores), *_edge_removal(scores), *_geometry(rows)]
    found += ["no probe gave a value"] * rows.empty
    caveats = [
        *cautions.from_notes(record.notes, NO_LABELS, BOUNDARY_NOT_REACHED, HALF_PRECISION),
        *cautions.about_inputs(record, record.notes),
        *cautions.about_few_sources(record.sources),
    ]
    return compose([ran, " ".join(map(sentence, found))], caveats, record.notes)


def compared(record: ProbeComparisonRecord, rows: pd.DataFrame) -> Answer:
    """`rows` are those of the page's table."""
    clean = rows[(rows.probe == "clean") & rows.metric.isin(["accuracy", "perplexity"])]
    found = [
        f"{_measured(row)} is {row.value_a:.3g} in A and {row.value_b:.3g} in B, a difference of "
        + with_interval(row, "difference", "+.3g")
        for _, row in clean.dropna(subset="difference").iterrows()
    ]
    caveats = [*cautions.from_notes(record.notes, UNPAIRED, MODELS_DIFFER)]
    if (tested := rows.dropna(subset="ci_low")).empty:
        found.append("no difference has an interval")
    else:
        clear = tested[(tested.ci_low > ROUNDING) | (tested.ci_high < -ROUNDING)]
        count = f"{len(clear)} of {counted(len(tested), 'measurement')}"
        found.append(f"the 95% interval of B − A leaves out 0 in {count}{_clearest(clear)}")
        if len(clear) and len(tested) > 1:
            caveats.append(Caution("by chance alone, about one interval in twenty leaves out 0"))
    caveats += cautions.about_inputs_of_both(record.a, record.b)
    caveats += cautions.about_few_sources(min(record.a.sources, record.b.sources))
    paragraphs = [
        cautions.describe_both(record.a, record.b, record.paired),
        " ".join(map(sentence, found)),
    ]
    return compose(paragraphs, caveats, record.notes)


def _clearest(rows: pd.DataFrame) -> str:
    if rows.empty:
        return ""
    row = rows.loc[((rows.ci_high - rows.ci_low) / rows.difference.abs()).idxmin()]
    difference = with_interval(row, "difference", "+.3g")
    return f"{', most clearly' * (len(rows) > 1)} for {_measured(row)}: {difference}"


def _robustness(scores: pd.DataFrame) -> Iterator[str]:
    for _, clean in scores[scores.probe == "clean"].iterrows():
        found = f"{_measured(clean)} is {clean.value:.3g}"
        changed = scores[~scores.probe.isin(["clean", "edge-dropout"])]
        if len(changed):
            sign = -1 if clean.metric == "perplexity" else 1
            worst = changed.loc[(sign * changed.value).idxmin()]
            if sign * worst.value >= sign * clean.value:
                found += ", and no change to the inputs made it worse"
            elif clean.metric == "agreement":  # The clean inputs agree with themselves.
                found = f"agreement is at worst {with_interval(worst, 'value', '.3g')},"
                found += _condition(worst)
            else:
                found += f", and at worst {worst.value:.3g},{_condition(worst)}"
                found += overlap_caveat(clean, worst)
        yield found


def _edge_removal(scores: pd.DataFrame) -> Iterator[str]:
    rows = scores[scores.probe == "edge-dropout"]
    if len(rows := rows[rows.level == rows.level.max()].set_index("condition")):
        random = rows.loc["random"]
        values = listed(f"{rows.value[name]:.3g} {how}" for name, how in _ORDERS.items())
        is_clear = any(are_apart(row, random) for _, row in rows.iterrows())
        unsure = ", but neither order's 95% interval is clear of the random one" * (not is_clear)
        removed = f"with {_percent(random)} of the candidate edges removed"
        yield f"{removed}, {random.metric} is {values}{unsure}"


def _geometry(rows: pd.DataFrame) -> Iterator[str]:
    found = []
    if len(similar := rows[rows.metric == "similarity"]) > 1:
        first, last = similar.value.iloc[[0, -1]]
        found.append(f"token similarity goes from {first:.3g} to {last:.3g} over the depth")
    single = rows.metric.isin(["ece", "distance", "mean_angle", "topolip"])
    for _, row in rows[single & (rows.condition != "after-jump")].iterrows():
        found.append(f"{_measured(row)} is {row.value:.3g}")
    if found:
        yield listed(found)


def _percent(row: pd.Series) -> str:
    return f"{100 * row.level:.3g}%"


def _measured(row: pd.Series) -> str:
    return f"{_METRICS.get(row.metric, row.metric)}{_condition(row)}"


def _condition(row: pd.Series) -> str:
    """Under what a row was measured, with a leading space."""
    if row.probe in ATTACKS:
        return f" under {row.probe.upper()} at ε = {255 * row.level:.3g}/255"
    if row.probe == "corruptions":
        severity = f" at severity {row.level:.0f}" * (not row.condition.startswith("flip"))
        return f" under {row.condition}{severity}"
    if row.probe == "word-swap":
        how = "swapped" if row.condition == "swap" else "replaced"
        return f" with {_percent(row)} of the words {how}"
    if row.probe == "edge-dropout":
        return f" with {_percent(row)} of the candidate edges removed {_ORDERS[row.condition]}"
    if row.probe == "oversmoothing":
        return f" in hidden state {row.level:.0f}"
    if row.probe == "clean":
        return " on the clean inputs"
    return " after a random jump" if row.condition == "after-jump" else ""
