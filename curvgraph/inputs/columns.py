"""Finding the column of the inputs: by the user's word, by its name, or by what it holds."""

import os
import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

from curvgraph.errors import CurvgraphError
from curvgraph.inputs.cells import is_missing, is_prose, plain, quoted_list, structure_in
from curvgraph.inputs.images import looks_like_image
from curvgraph.inputs.numbers import is_number
from curvgraph.inputs.table import Rows, Table

TEXT_NAMES = frozenset(
    "text texts sentence content prompt question review body document article comment message "
    "caption query utterance tweet".split()
)
SCORE_NAMES = frozenset("score similarity similarity_score relevance".split())  # of pairs
PAIR_NAMES = [
    tuple(names.split("+"))
    for names in "text+text_pair,sentence1+sentence2,sentence_1+sentence_2,sentence_a+sentence_b,"
    "question1+question2,premise+hypothesis,question+sentence,text_a+text_b,text1+text2,"
    "#1 string+#2 string".split(",")
]
LABEL_NAMES = frozenset(
    "label labels category class target intent sentiment gold_label is_duplicate".split()
)
IDENTIFIER = re.compile(r"(?i:(.*[\W_])?(id|idx|uid|uuid|guid|index|key|hash|url))|.*[a-z]I[dD]")
_IMAGE_NAMES = ("file_name", "image", "img")
_WORD_LIST_NAMES = ("words", "tokens")
_USUAL_NAMES = frozenset(
    "messages conversations instruction input output answer response completion context title "
    "abstract summary description headline feedback phrase post id".split()
).union(TEXT_NAMES, LABEL_NAMES, _IMAGE_NAMES, chain(*PAIR_NAMES))


def is_usual_name(name: str) -> bool:
    """Whether a cell in lowercase is a column's usual name, or one such as `review_body`."""
    *others, last = name.split("_")
    is_compound = bool(others) and name.isidentifier() and last in TEXT_NAMES
    return name in _USUAL_NAMES or is_compound or bool(re.fullmatch(r"\w+ text", name))


def holds_words(column: str, sample: Rows) -> bool:
    """Whether each cell is a text that has been split into a list of its words."""
    cells = [structure_in(row[column]) for row in sample if not is_missing(row.get(column))]
    return any(cells) and all(
        isinstance(cell, list) and all(isinstance(w, str) and len(w.split()) < 2 for w in cell)
        for cell in cells
    )


def named_column(source: str, columns: Sequence[str], wanted: str, flag: str) -> str:
    """A column by its name, in any case, or by its number from 1."""
    alike = [c for c in columns if plain(c) == plain(wanted)]
    matches = [wanted] if wanted in alike else alike
    if len(matches) == 1:
        return matches[0]
    if re.fullmatch(r"\d{1,6}", wanted) and 1 <= int(wanted) <= len(columns):
        return columns[int(wanted) - 1]
    raise CurvgraphError(
        f"{source} has no single column {wanted!r}: give {flag} one of {quoted_list(columns)}."
    )


def nested_columns(columns: Sequence[str]) -> set[str]:
    """The columns that are fields of another, as `translation.en` is."""
    names = set(columns)
    return {name for name in names if "." in name and name.partition(".")[0] in names}


def text_column(source: str, columns: Sequence[str], sample: Rows) -> str:
    if len(columns) == 1 and plain(columns[0]) not in LABEL_NAMES:
        return columns[0]
    strings = [c for c in columns if any(isinstance(row.get(c), str) for row in sample)]
    unlabelled = [
        c for c in strings if plain(c) not in LABEL_NAMES and not IDENTIFIER.fullmatch(c.strip())
    ]
    prose = [c for c in unlabelled if is_prose([row.get(c) for row in sample])]
    likely = {*prose, *(c for c in strings if plain(c) in TEXT_NAMES)}
    nested = nested_columns(columns)
    others = [c for c in unlabelled if not all(is_number(row.get(c)) for row in sample)]
    has_lists = any(
        isinstance(row.get(c), list)
        for row in sample
        for c in columns
        if plain(c) not in LABEL_NAMES
    )
    for candidates in (
        [c for c in strings if plain(c) == "text"],
        [c for c in strings if c in likely and c not in nested],
        [c for c in columns if plain(c) in _WORD_LIST_NAMES and holds_words(c, sample)],
        [c for c in prose if c in nested],
        [] if has_lists else others,  # Beside lists, a column of single words is hardly the text.
    ):
        if len(candidates) == 1:
            return candidates[0]
        if candidates:
            break
    several = "; --pair-column or --template reads several" * bool(candidates)
    raise CurvgraphError(
        f"It is not clear which column of {source} holds the text: "
        f"give --text-column one of {quoted_list(candidates or columns)}{several}."
    )


def image_column(table: Table, sample: Rows) -> str | None:
    """The column in which most cells are images, and not sentences that end in a file name."""

    def is_image(cell: Any) -> bool:
        is_sentence = isinstance(cell, str) and is_prose([cell])
        return looks_like_image(cell) and (not is_sentence or os.path.exists(table.folder / cell))

    def holds_images(column: str) -> bool:
        cells = [row[column] for row in sample if not is_missing(row.get(column))]
        if plain(column) in _IMAGE_NAMES:
            return any(map(looks_like_image, cells))
        return any(map(is_image, cells)) and 2 * sum(map(looks_like_image, cells)) > len(cells)

    found = list(filter(holds_images, table.columns))
    preferred = [c for c in found if plain(c) in _IMAGE_NAMES]
    if len(preferred or found) > 1:
        raise CurvgraphError(
            f"{table.name} has images in {quoted_list(found)}: call the one to read image."
        )
    return next(iter(preferred or found), None)
