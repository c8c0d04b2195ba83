"""The answer of an attribution: whether attention finds the sources, beside what needs no model."""

from collections.abc import Iterator

import pandas as pd

from curvgraph.attribution.columns import (
    ALL_HEADS,
    BEST,
    CENTRE,
    CHOSEN_HEADS,
    HIGHEST_CURVATURE,
    LOWEST_CURVATURE,
    MATCHING_WORDS,
    RANDOM,
)
from curvgraph.attribution.options import DEFAULT_CHECKS
from curvgraph.attribution.record import AttributionRecord
from curvgraph.reporting.page import Answer
from curvgraph.reporting.phrases import counted, with_interval
from curvgraph.runs import cautions
from curvgraph.runs.cautions import Caution, compose

# Below this mean drop in nats, no single span matters to the answers.
_SMALL_DROP = 0.5


def answer(
    record: AttributionRecord, checks: pd.DataFrame, positions: pd.DataFrame, inputs: pd.DataFrame
) -> Answer:
    by_way = checks.set_index("by")
    verdict = _verdict(record, by_way) if len(checks) else _why_unchecked(record)
    caveats = [
        *cautions.about_inputs(record, record.notes),
        *_about_checks(record, by_way, inputs),
    ]
    if unanswered := int(inputs.first_span.isna().sum()):
        caveats.append(Caution(f"{unanswered:,} of the answers are empty, and have no sources"))
    if record.context is None and not record.data.template:
        caveats.append(
            Caution(
                "a question that shares a text with its context is scored as a span too, which "
                "a --template would prevent"
            )
        )
    details = [
        _about_accuracy(positions, inputs),
        f"{record.model.full_name} read {record.describe_inputs()}.",
    ]
    return compose(verdict, caveats, record.notes, details)


def _verdict(record: AttributionRecord, checks: pd.DataFrame) -> list[str]:
    unit = record.removed_unit
    checked = counted(int(checks.n_inputs.iloc[0]), "checked input")
    if pd.isna(checks.share_of_best[BEST]):
        return [f"no {unit} is a source here: on {checked}, removing one costs the answer nothing"]
    rival = checks.loc[CENTRE if record.has_patches else MATCHING_WORDS]
    rival_name = "looking at the centre" if record.has_patches else MATCHING_WORDS
    if rival.gain_ci_low > 0:
        opening = f"Attention finds the answers' sources better than {rival_name} does"
    elif rival.gain > 0:
        opening = f"Attention is not shown to do better than {rival_name} on this data"
    else:
        opening = f"Attention does no better than {rival_name} on this data"
    shares = checks.share_of_best
    chosen = with_interval(checks.loc[CHOSEN_HEADS], "share_of_best", "z.2f")
    curvature = shares[[HIGHEST_CURVATURE, LOWEST_CURVATURE]].max()
    return [
        opening,
        f"on {checked}, removing the {unit} that the chosen heads rank first has {chosen} of the "
        f"effect of removing the most important {unit}",
        f"that share is {rival.share_of_best:z.2f} for {rival_name}, {shares[ALL_HEADS]:z.2f} for "
        f"all heads, at best {curvature:z.2f} for curvature in the chosen heads, and "
        f"{shares[RANDOM]:z.2f} for a random {unit}",
    ]


def _why_unchecked(record: AttributionRecord) -> list[str]:
    opening = "the scores were not checked"
    if record.checks == 0 or (record.heads and record.checks is None):
        return [
            f"{opening} on this data, so they may be no better than a simpler guess",
            f"pass --checks {DEFAULT_CHECKS} to check them by removal",
        ]
    reason = f"{opening}, since no other input has an answer and two {record.removed_unit}s"
    if record.heads:
        return [reason]
    return [reason, "trust the column drop, which says what removing each one really costs"]


def _about_checks(
    record: AttributionRecord, checks: pd.DataFrame, inputs: pd.DataFrame
) -> Iterator[Caution]:
    if checks.empty:
        return
    best_drop = checks.loc[BEST, "drop"]
    if 0 < best_drop < _SMALL_DROP:
        yield Caution(
            f"even the best {record.removed_unit} is worth only {best_drop:.2f} nats, so the "
            "answers hardly depend on any single one"
        )
    checked = inputs.source_input[(inputs.role == "check") & inputs.first_span.notna()]
    if checked.isin(inputs.source_input[inputs.role == "calibration"]).any():
        yield Caution("the checked inputs share passages with those that chose the heads")
    if checked.nunique() < len(checked):
        yield Caution(
            f"the checked inputs count as {checked.nunique()}, since some share a passage"
        )
    yield from cautions.about_few_sources(checked.nunique())


def _about_accuracy(positions: pd.DataFrame, inputs: pd.DataFrame) -> str:
    correct = inputs.correct.dropna()
    if correct.empty:
        return ""
    text = f"{correct.sum():,} of {counted(len(correct), 'answer')} match a reference answer."
    if positions.accuracy.nunique() < 2:
        return text
    worst, best = (
        positions.loc[k] for k in (positions.accuracy.idxmin(), positions.accuracy.idxmax())
    )
    text += (
        f" Depending on which fifth of the context holds the reference answer, the accuracy ranges "
        f"from {worst.accuracy:.2f} (fifth {worst.fifth:.0f}) to {best.accuracy:.2f} "
        f"(fifth {best.fifth:.0f})"
    )
    return text + ("." if worst.ci_high < best.ci_low else ", which may be chance.")
