"""What would mislead a reader, and how an answer takes it over from a run's notes."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from curvgraph.reporting.phrases import counted, graph_kind
from curvgraph.storage.records import Record

# These match the notes that runs have stored since the first release.
TRUNCATED = r"\d+ of the texts had to be truncated.*"
_SKIPPED = r"Skipped \d+ of the inputs, first (.*)"
_SINKS = r"In most maps one token draws .* raises curvature\. (.*)"
# With fewer, a sample says little of how skewed the inputs' values are.
_ENOUGH_SOURCES = 8
# A comparison does not keep its profiles' notes, so it goes by the mean sink mass.
_HEAVY_SINK = 1 / 3


class Answer(NamedTuple):
    paragraphs: list[str]
    notes: list[str]  # the run's, less what the paragraphs say


class Caution(NamedTuple):
    clause: str
    repeats: str = ""  # a pattern for the note that says the same
    rest: str = ""  # what is left of that note, as for `re.sub`


def compose(paragraphs: Iterable[str], cautions: Iterable[Caution], notes: Sequence[str]) -> Answer:
    clauses = []
    for own in cautions:
        clauses.append(own.clause)
        if own.repeats:
            notes = [re.sub(f"(?s)^{own.repeats}$", own.rest, note) for note in notes]
    last = f"Keep in mind: {'; '.join(dict.fromkeys(clauses))}." * bool(clauses)
    return Answer([*filter(None, [*paragraphs, last])], [*filter(None, dict.fromkeys(notes))])


def noted(notes: Iterable[str], *beginnings: str) -> Iterator[Caution]:
    """The notes of one sentence that begin with one of these patterns, as clauses."""
    for note in notes:
        if any(re.match(own, note) for own in beginnings):
            yield Caution(note[:1].lower() + note[1:].removesuffix("."), re.escape(note))


def of_inputs(run: Record, where: str = "") -> Iterator[Caution]:
    if count := run["inputs"]["truncated"]:
        limit = run.get("token_limit") or run.get("max_length")
        to_limit = f" to {limit} tokens" if limit else ""
        yield Caution(f"{_were(count)} truncated{to_limit}{where}", TRUNCATED)
    yield from skipped(run["inputs"]["skipped"], where)
    yield from of_reading(run.get("notes", ()))


def of_reading(notes: Iterable[str]) -> Iterator[Caution]:
    """What the notes say of inputs that are related, or that the tokenizer hardly knows."""
    return noted(
        notes,
        r"The [\d,]+ (held-out )?inputs count as",
        "In the given split",
        r"In [\d,]+ of the inputs, many of the tokens",
    )


def of_both_sides(run: Record) -> list[Caution]:
    """`of_inputs` for A and B, but only once where they agree."""
    if (found := list(of_inputs(run["a"]))) == list(of_inputs(run["b"])):
        return found
    return [own for side in "ab" for own in of_inputs(run[side], f" in {side.upper()}")]


def skipped(count: int, where: str = "") -> Iterator[Caution]:
    if count:
        yield Caution(f"{_were(count)} skipped{where}", _SKIPPED, r"The first skipped input is \1")


def _were(count: int) -> str:
    return f"{counted(count, 'input')} {'was' if count == 1 else 'were'}"


def source_count(run: Record, counted_as: str) -> int:
    """How many independent inputs a run has. `counted_as` is its word for its inputs."""
    return int(run.get("sources") or run["inputs"][counted_as])


def few_inputs(count: int) -> Iterator[Caution]:
    """`count` is that of the independent ones."""
    if count == 1:
        yield Caution("one independent input cannot show how far others would differ")
    elif count < _ENOUGH_SOURCES:
        yield Caution(f"the intervals rest on only {count} independent inputs")


def noted_sinks(run: Record, heads: pd.DataFrame) -> Iterator[Caution]:
    if any(re.match(_SINKS, note) for note in run["notes"]):
        yield Caution(_sinks(heads.sink_mass.mean()), _SINKS, r"\1")


def sinks_beside(
    profile: Record, by_measure: Mapping[str, pd.DataFrame], *columns: str
) -> Iterator[Caution]:
    """For a comparison, by the highest mean of these columns."""
    has_edges = by_measure["curvature"][list(columns)].notna().any(axis=None)
    if has_edges and graph_kind(profile) == "attention" and "sink_mass" in by_measure:
        means = by_measure["sink_mass"][list(columns)].mean()
        if means.max() > _HEAVY_SINK:
            side = f" in {means.idxmax()[-1].upper()}" * (len(columns) > 1)
            yield Caution(_sinks(means.max(), side))


def _sinks(mass: float, where: str = "") -> str:
    return (
        f"one token draws {mass:.0%} of a head's attention on average{where}, and such sinks "
        "raise curvature"
    )


def of_graph(profile: Record) -> Iterator[Caution]:
    if graph_kind(profile) == "grc":
        yield Caution("on this graph a few faint edges can move a mean by hundreds")
