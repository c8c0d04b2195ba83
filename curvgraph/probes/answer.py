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
    number_text,
    overlap_caveat,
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
    what_ran = f"{record.model.full_name} was probed on {record.describe_inputs()}."
    rows = summary.dropna(subset="value")
    scores = rows[rows.metric.isin(PROBE_SCORES) & (rows.probe != "calibration")]
    findings = [*_about_robustness(scores), *_about_edge_removal(scores), *_about_geometry(rows)]
    if rows.empty:
        findings.append("no probe gave a value")
    caveats = [
        *cautions.from_notes(record.notes, NO_LABELS, BOUNDARY_NOT_REACHED, HALF_PRECISION),
        *cautions.about_inputs(record, record.notes),
        *cautions.about_few_sources(record.sources),
    ]
    return compose(findings, caveats, record.notes, [what_ran])


def comparison_answer(record: ProbeComparisonRecord, rows: pd.DataFrame) -> Answer:
    """Return the answer of a comparison of two runs. `rows` are those of the page's table."""
    clean = rows[(rows.probe == "clean") & rows.metric.isin(["accuracy", "perplexity"])]
    findings = [
        f"{_describe_measurement(row)} is {_digits(row.value_a)} in A and "
        f"{_digits(row.value_b)} in B, a difference of {with_interval(row, 'difference', '+#.3g')}"
        for _, row in clean.dropna(subset="difference").iterrows()
    ]
    caveats = [*cautions.from_notes(record.notes, UNPAIRED, MODELS_DIFFER)]
    tested = rows.dropna(subset="ci_low")
    if tested.empty:
        findings.append("no difference has an interval")
    else:
        significant = tested[are_significant(tested)]
        count = f"{len(significant)} of {counted(len(tested), 'measurement')}"
        is_singular = len(significant) == 1 or len(tested) == 1
        verb = "differs" if is_singular else "differ"
        findings.append(f"{count} {verb} significantly{_clearest_difference(significant)}")
        if len(significant) and len(tested) > 1:
            caveats.append(
                Caution(
                    "by chance alone, about one measurement in twenty would differ significantly"
                )
            )
    caveats += cautions.about_inputs_of_both(record.a, record.b)
    caveats += cautions.about_few_sources(min(record.a.sources, record.b.sources))
    what_ran = cautions.describe_both(record.a, record.b, record.paired)
    return compose(findings, caveats, record.notes, [what_ran])


def are_significant(rows: pd.DataFrame) -> pd.Series:
    """Tell for each row of a comparison whether its difference's interval leaves out 0."""
    return (rows.ci_low > ROUNDING) | (rows.ci_high < -ROUNDING)


def _clearest_difference(rows: pd.DataFrame) -> str:
    """Describe the row whose interval is narrowest for the size of its difference, if any."""
    if rows.empty:
        return ""
    relative_widths = (rows.ci_high - rows.ci_low) / rows.difference.abs()
    row = rows.loc[relative_widths.idxmin()]
    difference = with_interval(row, "difference", "+#.3g")
    lead = "most clearly for" if len(rows) > 1 else "namely"
    return f", {lead} {_describe_measurement(row)}: {difference}"


def _about_robustness(scores: pd.DataFrame) -> Iterator[str]:
    for _, clean in scores[scores.probe == "clean"].iterrows():
        finding = f"{_describe_measurement(clean)} is {_digits(clean.value)}"
        changed = scores[~scores.probe.isin(["clean", "edge-dropout"])]
        if len(changed):
            sign = -1 if clean.metric == "perplexity" else 1
            worst = changed.loc[(sign * changed.value).idxmin()]
            if sign * worst.value >= sign * clean.value:
                finding += ", and no change to the inputs made it worse"
            elif clean.metric == "agreement":  # The clean inputs agree with themselves.
                finding = f"agreement is at worst {with_interval(worst, 'value', '.3g')},"
                finding += _describe_condition(worst)
            else:
                finding += f", and at worst {_digits(worst.value)},{_describe_condition(worst)}"
                finding += overlap_caveat(clean, worst)
        yield finding


def _about_edge_removal(scores: pd.DataFrame) -> Iterator[str]:
    rows = scores[scores.probe == "edge-dropout"]
    rows = rows[rows.level == rows.level.max()].set_index("condition")
    if len(rows):
        random = rows.loc["random"]
        values = listed(f"{_digits(rows.value[name])} {how}" for name, how in _ORDERS.items())
        is_clear = any(are_apart(row, random) for _, row in rows.iterrows())
        caveat = "" if is_clear else ", but neither order's 95% interval is clear of the random one"
        removed = f"with {_level_in_percent(random)} of the candidate edges removed"
        yield f"{removed}, {random.metric} is {values}{caveat}"


def _about_geometry(rows: pd.DataFrame) -> Iterator[str]:
    findings = []
    similarities = rows[rows.metric == "similarity"]
    if len(similarities) > 1:
        first, last = similarities.value.iloc[[0, -1]]
        findings.append(
            f"token similarity goes from {_digits(first)} to {_digits(last)} over the depth"
        )
    is_single_number = rows.metric.isin(["ece", "distance", "mean_angle", "topolip"])
    for _, row in rows[is_single_number & (rows.condition != "after-jump")].iterrows():
        findings.append(f"{_describe_measurement(row)} is {_digits(row.value)}")
    if findings:
        yield listed(findings)


def _digits(value: float) -> str:
    return number_text(value, ".3g")


def _level_in_percent(row: pd.Series) -> str:
    return f"{100 * row.level:.3g}%"


def _describe_measurement(row: pd.Series) -> str:
    return f"{_METRICS.get(row.metric, row.metric)}{_describe_condition(row)}"


def _describe_condition(row: pd.Series) -> str:
    """Describe the condition under which a row was measured, with a leading space."""
    if row.probe in ATTACKS:
        return f" under {row.probe.upper()} at ε = {255 * row.level:.3g}/255"
    if row.probe == "corruptions":
        severity = "" if row.condition.startswith("flip") else f" at severity {row.level:.0f}"
        return f" under {row.condition}{severity}"
    if row.probe == "word-swap":
        how = "swapped" if row.condition == "swap" else "replaced"
        return f" with {_level_in_percent(row)} of the words {how}"
    if row.probe == "edge-dropout":
        order = _ORDERS[row.condition]
        return f" with {_level_in_percent(row)} of the candidate edges removed {order}"
    if row.probe == "oversmoothing":
        return f" in hidden state {row.level:.0f}"
    if row.probe == "clean":
        return " on the clean inputs"
    return " after a random jump" if row.condition == "after-jump" else ""
