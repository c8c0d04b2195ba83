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
    result = cell.rpartition("####")[2]
    if boxed := _BOXED.findall(result):
        return [boxed[-1]]
    alternatives = [part.strip() for part in re.split(r";| \| ", result) if part.strip()]
    return alternatives or _listed_references(cell)


def _listed_references(cell: Any) -> list[str]:
    if isinstance(cell, Mapping):
        cell = [cell.get(key) for key in ("text", "value", "aliases")]
    if isinstance(cell, list):
        return [answer for item in cell for answer in _listed_references(structure_in(item))]
    return [] if is_missing(cell) else [str(cell)]


def is_correct(answer: str, references: Sequence[str]) -> bool:
    """Whether the answer gives one of the references: its number, its choice, or its words."""
    return any(_gives(_plain(answer), _plain(reference)) for reference in references)


def _gives(answer: str, reference: str) -> bool:
    bare = reference.strip("()").rstrip(".%) ")
    if number := _NUMBER.fullmatch(bare):
        return _value(number) in _numbers_given(answer)
    if re.fullmatch("[A-Za-z]", bare):
        return _letter_chosen(answer) == bare.upper()
    for verdicts in _VERDICTS:
        if bare.casefold() in verdicts:
            said = (word for word in _words(answer) if word in verdicts)
            return next(said, None) == bare.casefold()
    words, wanted = _words(answer), _words(reference)
    if not wanted:
        return reference in answer
    if set(wanted) - set(_ARTICLES):
        words, wanted = ([w for w in text if w not in _ARTICLES] for text in (words, wanted))
    return f" {' '.join(wanted)} " in f" {' '.join(words)} "


def _numbers_given(answer: str) -> list[Fraction]:
    """The numbers that may be the answer's result, without those of its working."""
    if announced := _NUMBER.search(_announced(answer)):
        return [_value(announced)]
    is_numbered_list = re.match(r"1\. .*\n2\. ", answer, re.DOTALL)
    opening = _NUMBER.match(answer)
    if opening and not is_numbered_list and re.match(r"%?([,.;\n]|$)", answer[opening.end() :]):
        return [_value(opening)]
    if "=" in answer and (result := _NUMBER.search(answer.rpartition("=")[2])):
        return [_value(result)]
    if not _NUMBER.search(answer):
        spelled_out = [word for word in _words(answer) if word.isascii() and word.isdecimal()]
        return [Fraction(word) for word in spelled_out[:1]]
    # In "8 - 4 is 3", the 4 only repeats the question.
    sentences = re.split(r"(?<=[.!?])\s+|\n", _CALCULATION.sub("", answer))
    sentences = [text for text in sentences if _NUMBER.search(text)]
    return [
        _value(number)
        for text in sentences[:1] + sentences[-1:]
        for number in _NUMBER.finditer(text)
    ]


def _letter_chosen(answer: str) -> str | None:
    """The letter that the answer announces or opens with, or else the only one that it names."""
    for text in (_announced(answer), answer):
        text = text.lstrip(" \n([*'\":")
        if opening := re.match(r"([a-z])(?:[).:,\n]|$)(?!\w)", text) or _LETTER.match(text):
            return opening[1].upper()
    named = set(_LETTER.findall(answer))
    return named.pop() if len(named) == 1 else None


def _announced(answer: str) -> str:
    """What follows a mark such as `####` or "the answer is". Empty if there is none."""
    if boxed := _BOXED.search(answer):
        return boxed[1]
    mark = _ANNOUNCEMENT.search(answer)
    return answer[mark.end() :] if mark else ""


def _value(number: re.Match[str]) -> Fraction:
    return Fraction((number["sign"] or "") + number["digits"].replace(",", ""))


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text).replace("−", "-").replace("\u2044", "/").strip()


def _words(text: str) -> list[str]:
    """The words without case or punctuation. A number has one spelling, and keeps its sign."""
    words, end = [], 0
    for number in _NUMBER.finditer(text):
        words += [*_plain_words(text[end : number.start()]), str(_value(number))]
        end = number.end()
    return words + _plain_words(text[end:])


def _plain_words(text: str) -> list[str]:
    text = "".join(c for c in text.casefold() if unicodedata.category(c)[0] not in "PS")
    return [
        str(_NUMBER_WORDS.index(word)) if word in _NUMBER_WORDS else word
        for word in _UNSPACED.sub(r" \1 ", text).split()
    ]
