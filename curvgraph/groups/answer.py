"""The answer of a comparison of groups: what tells them apart, and whether curvature helps."""

from collections.abc import Iterator, Mapping

import pandas as pd

from curvgraph.columns import HEAD
from curvgraph.comparing.answer import heavy_sink_cautions
from curvgraph.groups.record import LEFT_OUT, LENGTH_SEPARATES, UNTESTED_GROUPS, GroupsRecord
from curvgraph.measures.registry import name_in_prose
from curvgraph.notes import TRUNCATED
from curvgraph.profiling.answer import graph_cautions
from curvgraph.reporting.page import Answer
from curvgraph.reporting.phrases import counted, listed, with_interval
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
        f"grouped by {describe_groups(record)}."
    )
    overall = {name: rows.assign(mean=_overall_mean(rows)) for name, rows in by_measure.items()}
    caveats = [
        *_about_length(ranked),
        *cautions.from_notes(record.notes, UNTESTED_GROUPS, LEFT_OUT),
        *heavy_sink_cautions(profile.curvature, overall, "mean"),
        *graph_cautions(profile.curvature),
        *cautions.from_notes(record.notes, TRUNCATED),
        *cautions.about_skipped(profile.inputs.skipped),
    ]
    return compose(findings(ranked, by_measure["curvature"]), caveats, record.notes, [what_ran])


def _overall_mean(rows: pd.DataFrame) -> pd.Series:
    """Return the mean over all inputs, which any group and its rest make up together."""
    share_in_group = rows.n_inputs_b / (rows.n_inputs_a + rows.n_inputs_b)
    return rows.mean_a + (rows.mean_b - rows.mean_a) * share_in_group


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


def findings(ranked: pd.DataFrame, heads: pd.DataFrame) -> list[str]:
    """Say which measure separates the groups best, and what curvature adds.

    `ranked` is the separation table from best to worst, and `heads` has curvature's differences.
    """
    rows = ranked.set_index("measure")
    # Curvature must add to the strongest of the simpler measures.
    rival = next((name for name in rows.index if name not in ("curvature", *CONTROLS)), "length")
    return [*_about_separation(rows, rival), _about_curvature_gain(rows, rival, heads)]


def _about_separation(rows: pd.DataFrame, rival: str) -> list[str]:
    above_chance = rows.index[rows.ci_low > 0.5]
    best = above_chance[0] if len(above_chance) else rows.index[0]
    score = f"an AUROC of {with_interval(rows.loc[best], 'auroc', '.2f')}"
    if len(above_chance):
        best_auroc = f"{rows.auroc[best]:.2f}"
        tied = [name for name in above_chance if f"{rows.auroc[name]:.2f}" == best_auroc]
        verb = "separates the groups" if len(tied) == 1 else "tie: each separates the groups"
        clause = f"{listed(map(name_in_prose, tied))} {verb} with {score}, where 0.5 is chance"
    else:
        tied = [best]
        clause = f"no measure separates the groups clearly: {name_in_prose(best)} has {score}"
    other_scores = [
        f"{name_in_prose(name)} scores {rows.auroc[name]:.2f}"
        for name in rows.index
        if name in ("curvature", rival, *CONTROLS) and name not in tied
    ]
    return [clause, listed(other_scores)] if other_scores else [clause]


def _about_curvature_gain(rows: pd.DataFrame, rival: str, heads: pd.DataFrame) -> str:
    rival_row = rows.loc[rival]
    if rival_row.curvature_adds_ci_low > 0:
        gain = with_interval(rival_row, "curvature_adds", ".2f", prefix="curvature_adds_")
    else:
        gain = "nothing clear"
    clause = f"curvature adds {gain} to {name_in_prose(rival)}"
    if heads.p_adjusted.count():
        count = f"{rows.heads_that_differ['curvature']:.0f}"
        total = counted(len(heads.drop_duplicates(HEAD)), "head")
        clause += f", and at equal length it differs significantly in {count} of {total}"
    return clause
