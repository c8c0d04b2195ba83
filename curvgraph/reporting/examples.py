"""Reading a run's examples for pages and figures."""

import base64
import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from PIL import Image

from curvgraph.columns import Head
from curvgraph.errors import CurvgraphError, OptionError
from curvgraph.reporting.phrases import printable

_PICTURE_SIDE = 448

JsonObject = Mapping[str, Any]  # an example, a layout or a head's view, as examples.json has it
# Each example has one side for each run: a single one, or two in a comparison.
Examples = Sequence[Sequence[JsonObject]]

_MOST_CHOICES_IN_MESSAGE = 20
_VISIBLE_WHITESPACE = str.maketrans({"\n": "↵", "\t": "⇥"})


def token_text(text: str) -> str:
    """Make a token's text visible. A token that only begins a character becomes an ellipsis."""
    if len(text) > 1:
        text = text.removeprefix(" ")
    text = text.translate(_VISIBLE_WHITESPACE)
    if not text.strip(" ↵⇥"):
        text = text.replace(" ", "␣")
    return printable(text) or "…"


def tokens_of(layout: JsonObject) -> dict[str, Any]:
    """Return the layout's shape, and the text and segment of each token a `Drawing` can name."""
    shape = {name: layout[name] for name in ("grid", "cells", "n_tokens")}
    shape |= {name: layout[name] for name in ("positions", "ends") if name in layout}
    return shape | {
        "texts": list(map(token_text, layout["texts"])),
        "segments": layout["all_segments"],
    }


def head_of(view: JsonObject) -> Head:
    """Return the stack, the layer and the number of the head that a view shows."""
    return view["stack"], view["layer"], view["head"]


def with_heads(example: JsonObject, is_kept: Callable[[Head], bool]) -> JsonObject:
    return {**example, "heads": [view for view in example["heads"] if is_kept(head_of(view))]}


def chosen_examples(
    examples: Examples, inputs: Sequence[int] | None, layers: Sequence[int] | None
) -> Examples:
    """Return the examples of these inputs, with the heads of these layers. None stands for all."""

    def is_in_layers(head: Head) -> bool:
        _, layer, _ = head
        return layers is None or layer in layers

    narrowed = ([with_heads(side, is_in_layers) for side in sides] for sides in examples)
    by_input = {sides[0]["input"]: sides for sides in narrowed if sides[0]["heads"]}
    if not by_input:
        where = " in those layers" if layers else ""
        raise CurvgraphError(f"This run has no graphs{where}: leave out --show and --layers.")
    if not inputs:
        return list(by_input.values())
    if absent := [number for number in inputs if number not in by_input]:
        choices = ", ".join(map(str, sorted(by_input)[:_MOST_CHOICES_IN_MESSAGE]))
        remedy = (
            f"choose from {choices}, or profile both runs with --resume --show and compare them"
        )
        raise OptionError("show", absent[0], remedy)
    return [by_input[number] for number in inputs]


def base64_thumbnail(picture: Image.Image) -> str:
    """Return a small copy of a picture as a JPEG file, in base64."""
    file = io.BytesIO()
    thumbnail = picture.copy()
    thumbnail.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    thumbnail.save(file, "JPEG", quality=85)
    return base64.b64encode(file.getvalue()).decode()


def open_thumbnail(text: str) -> Image.Image:
    return Image.open(io.BytesIO(base64.b64decode(text)))
