"""Finding the column of the inputs: the one that the user names, or else by name or content."""

import os
import re
from collections.abc import Sequence
from itertools import chain
from typing import Any

from curvgraph.errors import CurvgraphError
from curvgraph.inputs.cells import is_missing, is_prose, normalised_name, quoted_list, structure_in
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
    """Whether a lowercase cell is a usual column name, or a compound such as `review_body`."""
    *first_words, last_word = name.split("_")
    is_compound = bool(first_words) and name.isidentifier() and last_word in TEXT_NAMES
    return name in _USUAL_NAMES or is_compound or bool(re.fullmatch(r"\w+ text", name))


def holds_words(column: str, sample: Rows) -> bool:
    """Whether each cell is a text that has been split into a list of its words."""
    cells = [structure_in(row[column]) for row in sample if not is_missing(row.get(column))]
    return any(cells) and all(
        isinstance(cell, list)
        and all(isinstance(word, str) and len(word.split()) < 2 for word in cell)
        for cell in cells
    )


def named_column(source: str, columns: Sequence[str], wanted: str, flag: str) -> str:
    """Find the `wanted` column by its name in any case, or by its number, counted from 1."""
    in_any_case = [
        column for column in columns if normalised_name(column) == normalised_name(wanted)
    ]
    matches = [wanted] if wanted in in_any_case else in_any_case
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
    """Find the one column that holds the texts. Raises if there is none, or several."""
    if len(columns) == 1 and normalised_name(columns[0]) not in LABEL_NAMES:
        return columns[0]
    cells = {name: [row.get(name) for row in sample] for name in columns}
    with_strings = [name for name in columns if any(isinstance(cell, str) for cell in cells[name])]
    possible = [
        name
        for name in with_strings
        if normalised_name(name) not in LABEL_NAMES and not IDENTIFIER.fullmatch(name.strip())
    ]
    with_prose = [name for name in possible if is_prose(cells[name])]
    likely = {*with_prose, *(name for name in with_strings if normalised_name(name) in TEXT_NAMES)}
    nested = nested_columns(columns)
    not_numeric = [name for name in possible if not all(map(is_number, cells[name]))]
    has_lists = any(
        isinstance(cell, list)
        for name in columns
        if normalised_name(name) not in LABEL_NAMES
        for cell in cells[name]
    )
    # The first of these rules that fits any column decides.
    for candidates in (
        [name for name in with_strings if normalised_name(name) == "text"],
        [name for name in with_strings if name in likely and name not in nested],
        [
            name
            for name in columns
            if normalised_name(name) in _WORD_LIST_NAMES and holds_words(name, sample)
        ],
        [name for name in with_prose if name in nested],
        # Beside lists, a column of single words is hardly the text.
        [] if has_lists else not_numeric,
    ):
        if len(candidates) == 1:
            return candidates[0]
        if candidates:
            break
    other_remedy = "; --pair-column or --template reads several" if candidates else ""
    raise CurvgraphError(
        f"It is not clear which column of {source} holds the text: "
        f"give --text-column one of {quoted_list(candidates or columns)}{other_remedy}."
    )


def image_column(table: Table, sample: Rows) -> str | None:
    """The column in which most cells are images, and not sentences that end in a file name."""

    def is_image(cell: Any) -> bool:
        is_sentence = isinstance(cell, str) and is_prose([cell])
        return looks_like_image(cell) and (not is_sentence or os.path.exists(table.folder / cell))

    def holds_images(column: str) -> bool:
        cells = [row[column] for row in sample if not is_missing(row.get(column))]
        if normalised_name(column) in _IMAGE_NAMES:
            return any(map(looks_like_image, cells))
        return any(map(is_image, cells)) and 2 * sum(map(looks_like_image, cells)) > len(cells)

    with_images = list(filter(holds_images, table.columns))
    preferred = [column for column in with_images if normalised_name(column) in _IMAGE_NAMES]
    candidates = preferred or with_images
    if len(candidates) > 1:
        raise CurvgraphError(
            f"{table.name} has images in {quoted_list(with_images)}: call the one to read image."
        )
    return candidates[0] if candidates else None
