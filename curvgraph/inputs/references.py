"""Reference answers, and whether a generated answer gives one of them."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any

from curvgraph.inputs.cells import is_missing, structure_in

REFERENCE_NAMES = ("answers", "answer", "references", "reference")
_ARTICLES = ("a", "an", "the")
_VERDICTS = ({"yes", "no"}, {"true", "false"})
_NUMBER_WORDS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen "
    "sixteen seventeen eighteen nineteen twenty"
).split()
# These scripts put no spaces between words, so each character counts as one.
_UNSPACED = re.compile("([\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff])")
_NUMBER = re.compile(
    r"(?<![A-Za-z\d.])(?P<sign>(?<![\w)])-)?[$€£]?"
    r"(?P<digits>\d{1,9}/[1-9]\d{0,8}(?![\d/])"
    r"|(?>\d{1,3}(?:,\d{3}(?!\d)){1,9}|\d{1,40}|(?=\.\d))(?:\.\d{1,40})?+(?:e[-+]?\d{1,2})?+)"
    r"(?!\d|(?:s|st|nd|rd|th)\b)"  # as in 1990s and 3rd
)
_CALCULATION = re.compile(r"\d[\d,.]{0,40}(?: (?:[-+*/x×÷]|plus|minus|times) -?\d+(?:[,.]\d+)*)+")
_BOXED = re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}")
_ANNOUNCEMENT = re.compile(r"####|\b(?:answer|option|choice)\W{0,3}(?:is\b|:)", re.IGNORECASE)
# A and I are also words, but as words they are followed by another.
_LETTER = re.compile(r"(?<![\w'.-])(?![AI] (?!is\b)[a-z])([A-Z])(?![\w'-]|\.\w)")


def references_in(cell: Any) -> list[str]:
    """The answers in a cell: a list, a record as in SQuAD and TriviaQA, or a text.

    A text may be a worked solution that ends in its result, or list alternatives as in `a; b`.
    """
    cell = structure_in(cell)
    if not isinstance(cell, str):
        return _listed_references(cell)
    _, _, final_answer = cell.rpartition("####")
    if boxed := _BOXED.findall(final_answer):
        return [boxed[-1]]
    alternatives = [part.strip() for part in re.split(r";| \| ", final_answer) if part.strip()]
    return alternatives or _listed_references(cell)


def _listed_references(cell: Any) -> list[str]:
    if isinstance(cell, Mapping):
        cell = [cell.get(key) for key in ("text", "value", "aliases")]
    if isinstance(cell, list):
        return [answer for part in cell for answer in _listed_references(structure_in(part))]
    return [] if is_missing(cell) else [str(cell)]


def is_correct(answer: str, references: Sequence[str]) -> bool:
    """Whether the answer gives one of the references: its number, its choice, or its words."""
    return any(
        _gives_reference(_normalised(answer), _normalised(reference)) for reference in references
    )


def _gives_reference(answer: str, reference: str) -> bool:
    bare = reference.strip("()").rstrip(".%) ")
    if number := _NUMBER.fullmatch(bare):
        return _number_value(number) in _numbers_given(answer)
    if re.fullmatch("[A-Za-z]", bare):
        return _letter_chosen(answer) == bare.upper()
    for verdicts in _VERDICTS:
        if bare.casefold() in verdicts:
            answer_verdicts = (word for word in words_in(answer) if word in verdicts)
            return next(answer_verdicts, None) == bare.casefold()
    return contains_words(answer, reference)


def contains_words(text: str, reference: str) -> bool:
    """Whether the text has the reference's words in order, apart from the English articles."""
    text_words = words_in(text)
    reference_words = words_in(reference)
    if not reference_words:
        return reference in text
    if set(reference_words) - set(_ARTICLES):
        text_words = [word for word in text_words if word not in _ARTICLES]
        reference_words = [word for word in reference_words if word not in _ARTICLES]
    return f" {' '.join(reference_words)} " in f" {' '.join(text_words)} "


def _numbers_given(answer: str) -> list[Fraction]:
    """The numbers that may be the answer's result, without those of its working."""
    if announced := _NUMBER.search(_after_announcement(answer)):
        return [_number_value(announced)]
    is_numbered_list = re.match(r"1\. .*\n2\. ", answer, re.DOTALL)
    opening = _NUMBER.match(answer)
    if opening and not is_numbered_list and re.match(r"%?([,.;\n]|$)", answer[opening.end() :]):
        return [_number_value(opening)]
    _, equals_sign, right_side = answer.rpartition("=")
    if equals_sign and (equated := _NUMBER.search(right_side)):
        return [_number_value(equated)]
    if not _NUMBER.search(answer):
        spelled_out = [word for word in words_in(answer) if word.isascii() and word.isdecimal()]
        return [Fraction(spelled_out[0])] if spelled_out else []
    # In "8 - 4 is 3", the 4 only repeats the question.
    sentences = re.split(r"(?<=[.!?])\s+|\n", _CALCULATION.sub("", answer))
    sentences = [text for text in sentences if _NUMBER.search(text)]
    first_and_last = sentences[:1] + sentences[-1:]
    return [_number_value(number) for text in first_and_last for number in _NUMBER.finditer(text)]


def _letter_chosen(answer: str) -> str | None:
    """The letter that the answer announces or opens with, or else the only one that it names."""
    for text in (_after_announcement(answer), answer):
        text = text.lstrip(" \n([*'\":")
        opening = re.match(r"([a-z])(?:[).:,\n]|$)(?!\w)", text) or _LETTER.match(text)
        if opening:
            return opening[1].upper()
    named = set(_LETTER.findall(answer))
    return named.pop() if len(named) == 1 else None


def _after_announcement(answer: str) -> str:
    """What follows a mark such as `####` or "the answer is". Empty if there is none."""
    if boxed := _BOXED.search(answer):
        return boxed[1]
    mark = _ANNOUNCEMENT.search(answer)
    return answer[mark.end() :] if mark else ""


def _number_value(number: re.Match[str]) -> Fraction:
    return Fraction((number["sign"] or "") + number["digits"].replace(",", ""))


def _normalised(text: str) -> str:
    """The text in Unicode's compatibility form, with ASCII minus signs and fraction slashes."""
    return unicodedata.normalize("NFKC", text).replace("−", "-").replace("\u2044", "/").strip()


def words_in(text: str) -> list[str]:
    """The words without case or punctuation. A number has one spelling, and keeps its sign."""
    text = _normalised(text)
    words = []
    end = 0
    for number in _NUMBER.finditer(text):
        words += [*_plain_words(text[end : number.start()]), str(_number_value(number))]
        end = number.end()
    return words + _plain_words(text[end:])


def _plain_words(text: str) -> list[str]:
    """The words in lowercase, without punctuation or symbols, and with number words as digits."""
    text = "".join(
        character
        for character in text.casefold()
        if not unicodedata.category(character).startswith(("P", "S"))
    )
    return [
        str(_NUMBER_WORDS.index(word)) if word in _NUMBER_WORDS else word
        for word in _UNSPACED.sub(r" \1 ", text).split()
    ]
