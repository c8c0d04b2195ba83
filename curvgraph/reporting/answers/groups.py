"""The answer of a comparison of groups: what tells them apart, and whether curvature helps."""

from collections.abc import Iterator, Mapping

import pandas as pd

from curvgraph.reporting.answers import cautions
from curvgraph.reporting.answers.cautions import Answer, Caution, compose
from curvgraph.reporting.answers.wording import measure_name, sentence, with_interval
from curvgraph.reporting.phrases import counted, describe_inputs, listed, model_name
from curvgraph.storage.records import Record
from curvgraph.storage.schema import HEAD

GROUPS_SHOWN = 6
CONTROLS = {"length": "Length", "confidence": "Confidence"}
_LEFT_OUT = (r"[\d,]+ inputs have no ", "Groups of fewer")


def answer(run: Record, ranked: pd.DataFrame, by_measure: Mapping[str, pd.DataFrame]) -> Answer:
    profile = run["profile"]
    ran = (
        f"{model_name(profile)} was profiled on {describe_inputs(profile)}, which are grouped by "
        f"{describe_groups(run)}."
    )
    # Any group and its rest make up all inputs.
    overall = {
        name: rows.assign(mean=rows.mean_a + (rows.mean_b - rows.mean_a) * _share(rows))
        for name, rows in by_measure.items()
    }
    warnings = [
        *_length(ranked),
        *cautions.noted(run["notes"], "The heads cannot be tested", *_LEFT_OUT),
        *cautions.sinks_beside(profile, overall, "mean"),
        *cautions.of_graph(profile),
        *cautions.noted(run["notes"], r"[\d,]+ of the inputs were truncated"),
        *cautions.skipped(profile["inputs"]["skipped"]),
    ]
    return compose([ran, verdict(ranked, by_measure["curvature"])], warnings, run["notes"])


def _share(rows: pd.DataFrame) -> pd.Series:
    return rows.n_inputs_b / (rows.n_inputs_a + rows.n_inputs_b)


def _length(ranked: pd.DataFrame) -> Iterator[Caution]:
    if ranked.set_index("measure").ci_low["length"] > 0.5:
        yield Caution(
            "length alone separates the groups and every measure depends on it, so read what each "
            "adds to length",
            "Length alone.*",
        )


def describe_groups(run: Record) -> str:
    groups, cluster = run["groups"], run["cluster"]
    shown = [f"{own['name']} ({own['inputs']:,})" for own in groups[:GROUPS_SHOWN]]
    more = f" and {len(groups) - GROUPS_SHOWN} more" * (len(groups) > GROUPS_SHOWN)
    together = ""
    if cluster:
        together = f", from {run['sources']:,} sources by {cluster}"
    elif run["sources"] < sum(group["inputs"] for group in groups):
        together = f", from {run['sources']:,} sources (copies, or inputs that share a passage)"
    return f"{run['by']}: {', '.join(shown)}{more}{together}"


def verdict(ranked: pd.DataFrame, heads: pd.DataFrame) -> str:
    """`ranked` is the separation from best to worst, and `heads` has curvature's differences."""
    rows = ranked.set_index("measure")
    clear = rows.index[rows.ci_low > 0.5]
    best = clear[0] if len(clear) else rows.index[0]
    score = f"an AUROC of {with_interval(rows.loc[best], 'auroc', '.2f')}"
    tied = [best]
    if len(clear):
        tied = [name for name in clear if f"{rows.auroc[name]:.2f}" == f"{rows.auroc[best]:.2f}"]
        verb = "separates the groups" if len(tied) == 1 else "tie: each separates the groups"
        first = f"{listed(map(measure_name, tied))} {verb} with {score}, where 0.5 is chance"
    else:
        first = f"no measure separates the groups clearly: {measure_name(best)} has {score}"
    # The strongest of the simpler measures is the one that curvature must add to.
    rival = next((name for name in rows.index if name not in ("curvature", *CONTROLS)), "length")
    others = [name for name in rows.index if name in ("curvature", rival, *CONTROLS)]
    if scores := [
        f"{measure_name(name)} scores {rows.auroc[name]:.2f}" for name in others if name not in tied
    ]:
        first += f"; {listed(scores)}"
    gain = "nothing clear"
    if (row := rows.loc[rival]).curvature_adds_ci_low > 0:
        gain = with_interval(row, "curvature_adds", ".2f", "curvature_adds_")
    second = f"curvature adds {gain} to {measure_name(rival)}"
    if heads.p_adjusted.count():
        count = f"{rows.heads_that_differ['curvature']:.0f}"
        total = counted(len(heads.drop_duplicates(HEAD)), "head")
        second += f", and at equal length it differs significantly in {count} of {total}"
    return f"{sentence(first)} {sentence(second)}"
