"""The answer of a fine-tuning over seeds: each effect, with its interval over the seeds."""

from collections.abc import Iterator

import pandas as pd

from curvgraph.finetuning.answer import LACKS_CONTROL, about_sinks, describe_training
from curvgraph.finetuning.columns import GEOMETRY_NAMES, SCORE_NAMES
from curvgraph.finetuning.seeds.record import SeedsRecord
from curvgraph.reporting.page import Answer
from curvgraph.reporting.phrases import as_ranges, counted, listed, plural, with_interval
from curvgraph.runs.cautions import Caution, compose

_ENOUGH_SEEDS = 5
REMEDY_FOR_A_MISS = "to reach the target, train longer, or at a higher rate"


def answer(record: SeedsRecord, seeds: pd.DataFrame, effects: pd.DataFrame) -> Answer:
    seed_count = seeds.seed.nunique()
    training = describe_training(record.job, record.steps, record.task)
    what_ran = f"{training} and {counted(seed_count, 'seed')}."
    by_measure = effects.set_index("measure")
    findings = [
        was_it_reached(seeds),
        *_about_scores(record, by_measure),
        _about_geometry(by_measure),
    ]
    caveats = [
        *about_sinks(by_measure.difference.get("sink_mass", 0)),
        *_cautions(record, effects, seed_count),
    ]
    if not seeds.target_reached.all():
        caveats.insert(0, Caution(REMEDY_FOR_A_MISS))
    return compose(findings, caveats, record.notes, [what_ran])


def was_it_reached(seeds: pd.DataFrame) -> str:
    """Say which seeds missed their target. Without a target, the text is empty."""
    is_reached = seeds.set_index("seed").target_reached.dropna()
    if is_reached.empty:
        return ""
    if is_reached.all():
        return "every seed reached its target"
    missed = is_reached.index[~is_reached].tolist()
    return f"{plural('seed', len(missed))} {as_ranges(missed)} missed the target"


def _about_scores(record: SeedsRecord, effects: pd.DataFrame) -> Iterator[str]:
    # Constant predictions have no rank correlation, so the main score may be missing.
    main_score = record.main_score if f"eval_{record.main_score}" in effects.index else "loss"
    scores = {f"eval_{main_score}": ("held-out", main_score)}
    if record.followed_score is not None and "followed_score" in effects.index:
        scores["followed_score"] = "the first task's", record.followed_score
    for measure, (whose, score) in scores.items():
        effect = effects.loc[measure]
        finding = _describe(f"{whose} {SCORE_NAMES[score]}", effect, score == "accuracy")
        could_be_zero = pd.notna(effect.difference) and effect.ci_low <= 0 <= effect.ci_high
        yield f"{finding}, which could be chance" if could_be_zero else finding


def _about_geometry(effects: pd.DataFrame) -> str:
    names = {"curvature": "mean curvature"} | GEOMETRY_NAMES
    rows = effects.reindex(list(names)).dropna(subset="mean")
    if rows.empty:
        return ""
    if rows.difference.isna().all():
        levels = (f"{names[measure]} is {mean:.3f}" for measure, mean in rows["mean"].items())
        return f"on average over the seeds, {listed(levels)}"
    changes = (f"{names[measure]} by {change:+z.3f}" for measure, change in rows.difference.items())
    finding = f"beside the controls, the regularizer moved {listed(changes)}"
    is_clear = (rows.ci_low > 0) | (rows.ci_high < 0)
    if is_clear.all():
        return finding
    unclear_names = listed(names[measure] for measure in rows.index[~is_clear])
    return f"{finding}; for {unclear_names}, that could be chance"


def _describe(name: str, effect: pd.Series, in_points: bool = False) -> str:
    if pd.isna(effect.difference):
        return f"{name} is {with_interval(effect, 'mean', '.3f')}"
    if in_points:
        in_percent = 100 * effect[["difference", "ci_low", "ci_high"]]
        estimate, space, interval = with_interval(in_percent, "difference", "+z.1f").partition(" ")
        difference = f"{estimate} points{space}{interval}"
    else:
        difference = with_interval(effect, "difference", "+z.3f")
    return (
        f"{name} is {effect['mean']:.3f} against the controls' {effect.control:.3f}: {difference}"
    )


def _cautions(record: SeedsRecord, effects: pd.DataFrame, seed_count: int) -> Iterator[Caution]:
    if seed_count == 1:
        yield Caution("one seed cannot show how far others would differ")
    elif seed_count < _ENOUGH_SEEDS:
        yield Caution(f"the intervals rest on only {seed_count} seeds")
    if seed_count > 1:
        yield Caution("an interval is over seeds, and does not cover other data")
    if record.job.regularizer != "none" and effects.difference.isna().all():
        yield LACKS_CONTROL
