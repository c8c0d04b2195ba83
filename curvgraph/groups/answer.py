"""The answer of a comparison of groups: what tells them apart, and whether curvature helps."""

from collections.abc import Iterator, Mapping

import pandas as pd

from curvgraph.columns import HEAD
from curvgraph.comparing.answer import about_heavy_sinks
from curvgraph.groups.record import LEFT_OUT, LENGTH_SEPARATES, UNTESTED_GROUPS, GroupsRecord
from curvgraph.measures.registry import name_in_prose
from curvgraph.notes import TRUNCATED
from curvgraph.profiling.answer import about_the_graph
from curvgraph.reporting.page import Answer
from curvgraph.reporting.phrases import counted, listed, sentence, with_interval
from curvgraph.runs import cautions
from curvgraph.runs.cautions import Caution, compose

GROUPS_SHOWN = 6
CONTROLS = {"length": "Length", "confidence": "Confidence"}


def answer(
    record: GroupsRecord, ranked: pd.DataFrame, by_measure: Mapping[str, pd.DataFrame]
) -> Answer:
    profile = record.profile
    what_ran = (
        f"{profile.model.full_name} was profiled on {profile.describe_inputs()}, which are "
        "grouped by "
        f"{describe_groups(record)}."
    )
    # Any group and its rest make up all inputs.
    overall = {
        name: rows.assign(mean=rows.mean_a + (rows.mean_b - rows.mean_a) * _share(rows))
        for name, rows in by_measure.items()
    }
    caveats = [
        *_about_length(ranked),
        *cautions.from_notes(record.notes, UNTESTED_GROUPS, LEFT_OUT),
        *about_heavy_sinks(profile.curvature, overall, "mean"),
        *about_the_graph(profile.curvature),
        *cautions.from_notes(record.notes, TRUNCATED),
        *cautions.about_skipped(profile.inputs.skipped),
    ]
    return compose([what_ran, verdict(ranked, by_measure["curvature"])], caveats, record.notes)


def _share(rows: pd.DataFrame) -> pd.Series:
    return rows.n_inputs_b / (rows.n_inputs_a + rows.n_inputs_b)


def _about_length(ranked: pd.DataFrame) -> Iterator[Caution]:
    if ranked.set_index("measure").ci_low["length"] > 0.5:
        yield Caution(
            "length alone separates the groups and every measure depends on it, so read what each "
            "adds to length",
            LENGTH_SEPARATES,
        )


def describe_groups(record: GroupsRecord) -> str:
    groups = record.groups
    sizes = ", ".join(f"{group.name} ({group.inputs:,})" for group in groups[:GROUPS_SHOWN])
    description = f"{record.by}: {sizes}"
    if len(groups) > GROUPS_SHOWN:
        description += f" and {len(groups) - GROUPS_SHOWN} more"
    if record.cluster:
        description += f", from {record.sources:,} sources by {record.cluster}"
    elif record.sources < sum(group.inputs for group in groups):
        description += f", from {record.sources:,} sources (copies, or inputs that share a passage)"
    return description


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
        first = f"{listed(map(name_in_prose, tied))} {verb} with {score}, where 0.5 is chance"
    else:
        first = f"no measure separates the groups clearly: {name_in_prose(best)} has {score}"
    # The strongest of the simpler measures is the one that curvature must add to.
    rival = next((name for name in rows.index if name not in ("curvature", *CONTROLS)), "length")
    others = [name for name in rows.index if name in ("curvature", rival, *CONTROLS)]
    if scores := [
        f"{name_in_prose(name)} scores {rows.auroc[name]:.2f}"
        for name in others
        if name not in tied
    ]:
        first += f"; {listed(scores)}"
    gain = "nothing clear"
    if (row := rows.loc[rival]).curvature_adds_ci_low > 0:
        gain = with_interval(row, "curvature_adds", ".2f", "curvature_adds_")
    second = f"curvature adds {gain} to {name_in_prose(rival)}"
    if heads.p_adjusted.count():
        count = f"{rows.heads_that_differ['curvature']:.0f}"
        total = counted(len(heads.drop_duplicates(HEAD)), "head")
        second += f", and at equal length it differs significantly in {count} of {total}"
    return f"{sentence(first)} {sentence(second)}"
