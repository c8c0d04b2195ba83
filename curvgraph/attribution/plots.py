"""The figures of an attribution."""

import textwrap
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from curvgraph.attribution.columns import BEST, CHOSEN_HEADS, FIFTHS
from curvgraph.attribution.examples import attention_by_word
from curvgraph.reporting import canvas
from curvgraph.reporting.canvas import ReportFigure, new_figure
from curvgraph.reporting.examples import JsonObject, open_thumbnail
from curvgraph.reporting.fitting import LINE
from curvgraph.reporting.phrases import printable

_SPANS_LISTED = 4
_LINE_LENGTH = 100
_SHARE = "Share of attention"
_RELATIVE_SHARE = "Attention, relative to a blank photo"


def answer(example: JsonObject, word: int | None = None) -> ReportFigure:
    """Draw the sources of an example's answer, or of one of its words."""
    spans = pd.DataFrame(example["spans"])
    title = (
        f"{_wrapped(example['question'], 2)}\n{_wrapped('Answer: ' + ''.join(example['words']), 3)}"
    )
    if word is not None:
        spans["score"] = attention_by_word(example)[:, word].mean(0)
        title += f"\nWord: {_wrapped(example['words'][word], 1)}"
    title_height = LINE * (title.count("\n") + 1)
    draw = _on_photos if example["images"] else _in_text
    return draw(example, spans, title, title_height)


def _wrapped(text: str, lines: int) -> str:
    text = printable(" ".join(text.split()))
    return textwrap.fill(text, _LINE_LENGTH, max_lines=lines, placeholder=" …")


def _in_text(_: JsonObject, spans: pd.DataFrame, title: str, title_height: float) -> ReportFigure:
    """Draw every span's score in the order of the context, and quote the highest below."""
    highest = spans.nlargest(_SPANS_LISTED, "score")
    texts = [_wrapped(text, 2) for text in highest.text]
    line_counts = [text.count("\n") + 1.5 for text in texts]
    text_height = LINE * sum(line_counts)
    size = canvas.WIDE, (1.5 + title_height + text_height) / 2
    with new_figure(2, 1, size, height_ratios=[1, text_height]) as (figure, axes):
        bars, quotes = axes[:, 0]
        colours = np.where(spans.index == highest.index[0], canvas.ORANGE, canvas.BLUE)
        bars.bar(spans.span, spans.score, color=colours, linewidth=0)
        bars.set(xlabel="Span of the context", ylabel=_SHARE)
        bars.set_title(title, loc="left")
        canvas.whole_ticks(bars)
        tops = np.cumsum([0, *line_counts])
        for top, text, index in zip(tops, texts, highest.index, strict=False):
            style: Any = {"va": "top", "in_layout": False}
            number = f"{spans.span[index]}:"
            quotes.text(
                -0.01, top, number, ha="right", color=colours[index], weight="bold", **style
            )
            quotes.text(0, top, text, **style)
        quotes.set(xlim=(0, 1), ylim=(tops[-1], 0))
        quotes.set_axis_off()
    return figure


def _on_photos(
    example: JsonObject, spans: pd.DataFrame, title: str, title_height: float
) -> ReportFigure:
    """Draw each photo as it is, and beside it in grey under its patches' scores."""
    images = example["images"]
    tallest = max(height / width for width, height in (image["size"] for image in images))
    size = canvas.WIDE / 2, min(2.9 * tallest, 4.0) + (title_height + 0.2) / len(images)
    scale = Normalize(0, spans.score.max() or 1)
    with new_figure(len(images), 2, size) as (figure, axes):
        for number, (image, (plain, scored)) in enumerate(zip(images, axes, strict=True)):
            photo = open_thumbnail(image["jpeg"])
            width, height = image["size"]
            plain.imshow(photo, extent=(0, width, height, 0))
            scored.imshow(photo.convert("L"), cmap="gray", extent=(0, width, height, 0))
            _draw_patches(scored, spans[spans["item"] == number], scale)
            for axis in (plain, scored):
                axis.set(xlim=(0, width), ylim=(height, 0))
                axis.set_axis_off()
        figure.suptitle(title, x=0.01, ha="left", size=8)
        canvas.colour_bar(ScalarMappable(scale, canvas.AMOUNTS), list(axes[:, 1]), _RELATIVE_SHARE)
    return figure


def _draw_patches(axis: Axes, patches: pd.DataFrame, scale: Normalize) -> None:
    grid = patches.pivot(index="row", columns="column", values="score")
    extent = patches.left.min(), patches.right.max(), patches.bottom.max(), patches.top.min()
    axis.imshow(grid, canvas.AMOUNTS, scale, alpha=0.7, extent=extent, interpolation="none")


def checks(table: pd.DataFrame, unit: str) -> ReportFigure:
    rows = table[table.by != BEST]
    places = np.arange(len(rows))
    colours = np.where(rows.by == CHOSEN_HEADS, canvas.BLUE, "0.45")
    with new_figure(1, 1, (canvas.NARROW, 0.7 + 0.22 * len(rows))) as (figure, axes):
        axis = axes[0, 0]
        axis.axvline(0, color="0.8", linewidth=0.7)
        axis.axvline(1, color="0.2", linewidth=0.7, linestyle="--")
        axis.hlines(places, rows.ci_low, rows.ci_high, color=colours, linewidth=1)
        axis.scatter(rows.share_of_best, places, 18, colours, zorder=3)
        axis.set_yticks(places, rows.by.str.capitalize())
        axis.set(xlabel=f"Share of the best {unit}'s drop", ylim=(len(rows) - 0.5, -0.5))
    return figure


def heads(table: pd.DataFrame) -> ReportFigure:
    with new_figure(1, 1, canvas.heatmap_size(table)) as (figure, axes):
        canvas.head_heatmap(
            axes[0, 0],
            table.assign(significant=table.chosen),
            "correlation",
            "Correlation with removal",
            canvas.DIFFERENCES,
            annotated=False,
            dotted=True,
        )
    return figure


def positions(table: pd.DataFrame) -> ReportFigure:
    with new_figure(1, 1, (canvas.NARROW, 2.2)) as (figure, axes):
        axis = axes[0, 0]
        axis.vlines(table.fifth, table.ci_low, table.ci_high, color=canvas.BLUE, linewidth=1)
        axis.plot(table.fifth, table.accuracy, "o", color=canvas.BLUE, ms=4)
        counts = table.set_index("fifth").n_inputs.reindex(range(1, FIFTHS + 1), fill_value=0)
        axis.set_xticks(counts.index, [f"{fifth}\nn = {count}" for fifth, count in counts.items()])
        axis.set(xlabel="Fifth of the context that holds the reference", ylabel="Accuracy")
        axis.set(xlim=(0.5, FIFTHS + 0.5), ylim=(-0.03, 1.03))
    return figure
