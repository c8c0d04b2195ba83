"""A result's figures as files, and as one page that needs no network."""

import base64
import html
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from importlib.resources import files
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2
import pandas as pd

from curvgraph.columns import Column
from curvgraph.options.values import FIGURE_FORMATS
from curvgraph.reporting.examples import chosen_examples
from curvgraph.reporting.explorer import Explorer

if TYPE_CHECKING:
    from curvgraph.reporting.canvas import ReportFigure

PAGE_FILE = "report.html"

# For captions.
CURVATURE_SCALE = "Curvature is red at −1 and below, white at 0 and blue at 1."
LAYER_SCALE = "Later layers are darker."
NO_VALUE = "A grey cell with a cross has no value."
# A page stays under 10 MB, unless that leaves a large model less than so much for each head.
_MOST_BYTES, _BYTES_PER_HEAD = 9_950_000, 6000
_PIXELS_PER_INCH = 112


class Answer(NamedTuple):
    """What a page opens with."""

    paragraphs: list[str]
    notes: list[str]  # the run's notes, without what the paragraphs say


class Plot(NamedTuple):
    title: str
    caption: str
    draw: Callable[[], "ReportFigure"]
    terms: Sequence[str] = ()  # those of the page's that are explained beside it


class _Picture(NamedTuple):
    svg: str  # in base64
    width: int

    @classmethod
    def of(cls, sheet: "ReportFigure", svg: bytes) -> "_Picture":
        return cls(base64.b64encode(svg).decode(), round(sheet.get_figwidth() * _PIXELS_PER_INCH))


@dataclass(frozen=True)
class Page:
    title: str
    answer: Answer
    plots: Mapping[str, Plot]
    tables: Mapping[str, pd.DataFrame]
    facts: Mapping[str, str] = field(default_factory=dict)
    links: Mapping[str, str] = field(default_factory=dict)  # to pages in subfolders
    columns: Sequence[Column] = ()  # of the tables; these give their formats and their meanings
    terms: Mapping[str, str] = field(default_factory=dict)  # any others, with a sentence for each
    explorer: Callable[[], Explorer] | None = None
    leading: int = 0  # how many of the plots come before the explorer

    @cached_property
    def glossary(self) -> dict[str, str]:
        """The sentence of each term that the page may show."""
        meanings = {column.name: column.meaning for column in self.columns if column.meaning}
        return meanings | dict(self.terms)

    def cell_text(self, value: Any, column_name: str) -> str:
        if isinstance(value, bool):
            return "yes" if value else "no"
        if pd.isna(value):
            return ""
        if not isinstance(value, float):
            return str(value)
        formats = {column.name: column.format for column in self.columns}
        return format(value, formats.get(column_name, Column.format))

    def files(self, formats: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        """The name and content of each figure's files, and of the page."""
        pictures = {}
        for name, plot in self.plots.items():
            sheet = plot.draw()
            pictures[name] = _Picture.of(sheet, svg := sheet.encoded("svg"))
            for format in formats:
                yield f"figures/{name}.{format}", svg if format == "svg" else sheet.encoded(format)
        yield PAGE_FILE, self._render(pictures)

    def in_frame(self) -> str:
        """The page in an iframe, so that a notebook's styles and scripts do not mix with it."""
        page = dict(replace(self, links={}).files(()))[PAGE_FILE].decode()
        return (
            f'<iframe sandbox="allow-scripts allow-downloads" title="{html.escape(self.title)}" '
            f'style="width:100%;height:85vh;min-height:600px;border:0" '
            f'srcdoc="{html.escape(page)}"></iframe>'
        )

    def narrowed(self, inputs: Sequence[int] | None, layers: Sequence[int] | None) -> "Page":
        """With only the graphs of these examples and layers, so that there is room for those."""
        explorer = self.explorer() if self.explorer else Explorer(pd.DataFrame(), ())
        examples = chosen_examples(explorer.examples, inputs, layers)
        return replace(self, explorer=partial(replace, explorer, examples=examples))

    def terms_of(self, table: pd.DataFrame) -> list[str]:
        """The terms among a table's headings and the names of its rows."""
        cells = table.select_dtypes(["object", "string"]).to_numpy().ravel()
        names = dict.fromkeys(map(str, (*table.columns, *cells)))
        return [name for name in names if name in self.glossary]

    def _render(self, pictures: Mapping[str, _Picture]) -> bytes:
        def filled(data: Mapping[str, Any] | None) -> bytes:
            text = _template().render(page=self, pictures=pictures, data=data, vega=_vega)
            return text.encode(errors="replace")  # A file name that is not valid UTF-8.

        if self.explorer is None:
            return filled(None)
        explorer = self.explorer()
        limit = max(_MOST_BYTES, _BYTES_PER_HEAD * len(explorer.heads))
        return filled(explorer.data(limit - len(filled({}))))


def picture_files(plots: Iterable[str]) -> list[str]:
    return [PAGE_FILE, *(f"figures/{name}.{format}" for name in plots for format in FIGURE_FORMATS)]


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("curvgraph.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"exact": _exact}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.get_template("page.html")


@cache
def _vega() -> str:
    """The plotting library as one script, which the package's build has bundled."""
    return files("curvgraph.reporting").joinpath("templates", "vega.bundle.js").read_text("utf-8")


def _exact(value: Any) -> str:
    """A number with every digit, for saving its table. Anything else is saved as it is shown."""
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return str(value) if is_number and not pd.isna(value) else ""
