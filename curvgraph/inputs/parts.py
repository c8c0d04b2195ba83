"""Choosing one of several splits or sheets."""

from collections.abc import Sequence
from pathlib import Path

from curvgraph.errors import CurvgraphError
from curvgraph.inputs.cells import normalised_name, quoted_list
from curvgraph.notes import Note
from curvgraph.paths import shown_path

SPLIT_NAMES = frozenset(
    "train training test testing val valid validation dev eval evaluation".split()
)


def choose_part(
    source: Path | str, kind: str, names: Sequence[str], wanted: str | None, likely: Sequence[str]
) -> tuple[str, list[Note]]:
    """Choose the `wanted` split or sheet, or else train, or else the only `likely` one.

    Returns its name, and a note if it was chosen among several without being asked for.
    """
    if wanted is not None:
        if wanted not in names:
            raise CurvgraphError(
                f"{source} has no {kind} {wanted!r}: choose from {quoted_list(names)}."
            )
        return wanted, []
    candidates = [name for name in names if normalised_name(name) == "train"] or likely or names
    if len(candidates) > 1:
        raise CurvgraphError(
            f"{source} has several {kind}s that may hold the data: give --{kind} one of "
            f"{quoted_list(candidates)}."
        )
    text = (
        f"The {kind} {candidates[0]!r} of {shown_path(source)} is read; --{kind} chooses from "
        f"{quoted_list(names)}."
    )
    # A split called train is the expected choice, but the right sheet is less sure.
    note = Note(f"{kind}-chosen", text, is_warning=kind == "sheet")
    return candidates[0], [note] if len(names) > 1 else []


def refuse_split(name: Path | str, split: str | None, subset: str | None) -> None:
    """Raise if a split or a subset is asked of data that has none."""
    if split is not None or subset is not None:
        raise CurvgraphError(f"{name} has no such split or subset: leave out --split and --subset.")
