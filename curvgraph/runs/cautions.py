"""A run's answer, and the cautions in it: what would mislead a reader of the numbers."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from curvgraph.notes import RELATED_INPUTS, SKIPPED, TRUNCATED, UNKNOWN_TOKENS, Note
from curvgraph.reporting.page import Answer
from curvgraph.reporting.phrases import counted, sentence
from curvgraph.runs.model_records import InputsRead, RunSummary

# With fewer independent inputs, a sample says little of how skewed their values are.
_ENOUGH_SOURCES = 8
_MOST_FINDINGS = 3


class Caution(NamedTuple):
    """Something that would mislead a reader of the findings."""

    clause: str  # It becomes a sentence.
    replaces: str | None = None  # the code of the notes that say the same
    # Any further sentences. They may name the values of such a note in braces.
    remainder: str = ""


def compose(
    findings: Iterable[str],
    cautions: Iterable[Caution],
    notes: Sequence[Note],
    details: Iterable[str] = (),
) -> Answer:
    """Make an answer. `findings` are clauses, the most important first, and `details` sentences.

    Findings past the third join the details. A note that is a warning becomes a caution.
    """
    sentences = [sentence(finding) for finding in findings if finding]
    cautions = list(cautions)
    note_values = {note.code: note.values for note in notes}
    caution_texts = []
    for clause, code, remainder in cautions:
        further = ""
        if code is not None and code in note_values:
            further = remainder.format_map(note_values[code])
        caution_texts.append(f"{sentence(clause)} {further}".rstrip())
    replaced_codes = {caution.replaces for caution in cautions}
    other_notes = [note for note in notes if note.code not in replaced_codes]
    caution_texts += [note.text for note in other_notes if note.is_warning]
    return Answer(
        findings=sentences[:_MOST_FINDINGS],
        cautions=list(dict.fromkeys(caution_texts)),
        details=[*sentences[_MOST_FINDINGS:], *filter(None, details)],
        notes=list(dict.fromkeys(note.text for note in other_notes if not note.is_warning)),
    )


def from_notes(notes: Iterable[Note], *codes: str) -> Iterator[Caution]:
    """Turn the notes that have one of these codes into cautions."""
    for note in notes:
        if note.code in codes:
            yield Caution(note.text.removesuffix("."), note.code)


def about_inputs(
    inputs_read: InputsRead, notes: Iterable[Note] = (), where: str = ""
) -> Iterator[Caution]:
    """Yield cautions on inputs that are truncated, skipped, related or full of unknown tokens."""
    counts = inputs_read.inputs
    if counts.truncated:
        to_limit = f" to {inputs_read.token_limit} tokens" if inputs_read.token_limit else ""
        yield Caution(f"{_inputs_were(counts.truncated)} truncated{to_limit}{where}", TRUNCATED)
    yield from about_skipped(counts.skipped, where)
    yield from from_notes(notes, RELATED_INPUTS, UNKNOWN_TOKENS)


def about_inputs_of_both(a: InputsRead, b: InputsRead) -> list[Caution]:
    """Return `about_inputs` for both runs of a comparison, or only once if the two agree."""
    if list(about_inputs(a)) == list(about_inputs(b)):
        return list(about_inputs(a))
    return [*about_inputs(a, where=" in A"), *about_inputs(b, where=" in B")]


def about_skipped(count: int, where: str = "") -> Iterator[Caution]:
    if count:
        clause = f"{_inputs_were(count)} skipped{where}"
        yield Caution(clause, SKIPPED, "The first is {first}.")


def about_few_sources(count: int) -> Iterator[Caution]:
    if count == 1:
        yield Caution("one independent input cannot show how far others would differ")
    elif count < _ENOUGH_SOURCES:
        yield Caution(f"the intervals rest on only {count} independent inputs")


def describe_both(a: RunSummary, b: RunSummary, paired: bool) -> str:
    """Say in a sentence what the two runs of a comparison are, and what they read."""
    name_a, name_b = _model_and_run_name(a), _model_and_run_name(b)
    inputs_a, inputs_b = a.describe_inputs(), b.describe_inputs()
    if paired and inputs_a == inputs_b:
        return f"A is {name_a} and B is {name_b}, both on the same {inputs_a}."
    pairing = "; the inputs are the same" if paired else ""
    return f"A is {name_a} on {inputs_a}, and B is {name_b} on {inputs_b}{pairing}."


def _model_and_run_name(run: RunSummary) -> str:
    model_name = run.model.full_name
    return model_name if model_name.startswith(run.name) else f"{model_name} (the run {run.name})"


def _inputs_were(count: int) -> str:
    return f"{counted(count, 'input')} {'was' if count == 1 else 'were'}"
