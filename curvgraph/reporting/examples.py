"""Reading a run's examples for pages and figures."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from curvgraph.columns import Head
from curvgraph.errors import CurvgraphError, OptionError
from curvgraph.reporting.phrases import printable

JsonObject = Mapping[str, Any]  # an example, a layout or a head's view, as examples.json has it
Examples = Sequence[Sequence[JsonObject]]  # each as it is in one run, or in the two of a comparison

_CHOICES_NAMED = 20
_BLANKS = str.maketrans({"\n": "↵", "\t": "⇥"})


def token_text(text: str) -> str:
    """A token as it can be seen. One that only begins a character is an ellipsis."""
    text = (text[1:] if text[1:] and text[0] == " " else text).translate(_BLANKS)
    text = text if text.strip(" ↵⇥") else text.replace(" ", "␣")
    return printable(text) or "…"


def tokens_of(layout: JsonObject) -> dict[str, Any]:
    """The text and the segment of each token that a `Drawing` can name."""
    shape = {name: layout[name] for name in ("grid", "cells", "n_tokens")}
    return shape | {
        "texts": list(map(token_text, layout["texts"])),
        "segments": layout["all_segments"],
    }


def place_of(view: JsonObject) -> Head:
    return view["stack"], view["layer"], view["head"]


def with_heads(example: JsonObject, is_kept: Callable[[Head], bool]) -> JsonObject:
    return {**example, "heads": [view for view in example["heads"] if is_kept(place_of(view))]}


def chosen_examples(
    examples: Examples, inputs: Sequence[int] | None, layers: Sequence[int] | None
) -> Examples:
    """These examples, with the heads of these layers. None stands for all."""
    kept = (
        [with_heads(own, lambda head: layers is None or head[1] in layers) for own in sides]
        for sides in examples
    )
    if not (found := {sides[0]["input"]: sides for sides in kept if sides[0]["heads"]}):
        where = " in those layers" * bool(layers)
        raise CurvgraphError(f"This run has no graphs{where}: leave out --show and --layers.")
    if absent := [own for own in inputs or () if own not in found]:
        listed = ", ".join(map(str, sorted(found)[:_CHOICES_NAMED]))
        remedy = f"choose from {listed}, or profile with --resume --show"
        raise OptionError("show", absent[0], remedy)
    return [found[own] for own in inputs or found]
