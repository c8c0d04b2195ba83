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
from curvgraph.reporting.phrases import number_text

if TYPE_CHECKING:
    from curvgraph.reporting.canvas import ReportFigure

PAGE_FILE = "report.html"

# These sentences are shared by the figures' captions.
CURVATURE_SCALE = "Curvature is red at −1 and below, white at 0 and blue at 1."
LAYER_SCALE = "Later layers are darker."
NO_VALUE = "A grey cell with a cross has no value."
# A page stays under 10 MB, unless a large model would then get less than `_BYTES_PER_HEAD`.
_MOST_BYTES = 9_950_000
_BYTES_PER_HEAD = 6000
_PIXELS_PER_INCH = 112


class Answer(NamedTuple):
    """The text that a page and the terminal open with. Each part is made of whole sentences."""

    findings: list[str]  # at most three sentences
    cautions: list[str]  # what would mislead a reader of the findings
    details: list[str]  # what was run, and lesser findings
    notes: list[str]  # the run's notes, without those that are cautions


class Plot(NamedTuple):
    """A figure of a page, which is only drawn when it is needed."""

    title: str
    caption: str
    draw: Callable[[], "ReportFigure"]
    terms: Sequence[str] = ()  # the terms of the page's glossary to explain beside the figure


class Panel(NamedTuple):
    """An interactive part of a page that one kind of run brings along."""

    package: str  # whose folder `templates` holds panel.html, panel.css and panel.js
    data: Any  # what the script reads, as JSON, from the element `panel-data`

    def source(self, ending: str) -> str:
        return files(self.package).joinpath("templates", f"panel.{ending}").read_text("utf-8")


class _Picture(NamedTuple):
    svg: str  # in base64
    width: int  # in pixels

    @classmethod
    def of(cls, figure: "ReportFigure", svg: bytes) -> "_Picture":
        return cls(base64.b64encode(svg).decode(), round(figure.get_figwidth() * _PIXELS_PER_INCH))


@dataclass(frozen=True)
class Page:
    """Everything that a result's report.html shows."""

    title: str
    answer: Answer
    plots: Mapping[str, Plot]
    tables: Mapping[str, pd.DataFrame]
    facts: Mapping[str, str] = field(default_factory=dict)
    links: Mapping[str, str] = field(default_factory=dict)  # to pages in subfolders
    columns: Sequence[Column] = ()  # the tables' columns, which give their formats and meanings
    terms: Mapping[str, str] = field(default_factory=dict)  # further terms, with their meanings
    explorer: Callable[[], Explorer] | None = None
    panel: Panel | None = None  # It comes before all plots.
    leading: int = 0  # how many of the plots come before the explorer
    methods: str = ""

    @cached_property
    def glossary(self) -> dict[str, str]:
        """The meaning of each term that the page may show."""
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
        return number_text(value, formats.get(column_name, Column.format))

    def files(self, formats: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        """Yield the name and the content of each figure's files, and then of the page."""
        pictures = {}
        for name, plot in self.plots.items():
            figure = plot.draw()
            svg = figure.encoded("svg")
            pictures[name] = _Picture.of(figure, svg)
            for format in formats:
                yield f"figures/{name}.{format}", svg if format == "svg" else figure.encoded(format)
        yield PAGE_FILE, self._render(pictures)

    def in_frame(self) -> str:
        """Return the page in an iframe, which keeps a notebook's styles and scripts out of it."""
        without_links = replace(self, links={})
        page = dict(without_links.files(formats=()))[PAGE_FILE].decode()
        return (
            f'<iframe sandbox="allow-scripts allow-downloads" title="{html.escape(self.title)}" '
            f'style="width:100%;height:85vh;min-height:600px;border:0" '
            f'srcdoc="{html.escape(page)}"></iframe>'
        )

    def narrowed(self, inputs: Sequence[int] | None, layers: Sequence[int] | None) -> "Page":
        """Return a page with only the graphs of these inputs and layers, so that they have room."""
        explorer = self.explorer() if self.explorer else Explorer(pd.DataFrame(), ())
        examples = chosen_examples(explorer.examples, inputs, layers)
        return replace(self, explorer=partial(replace, explorer, examples=examples))

    def terms_of(self, table: pd.DataFrame) -> list[str]:
        """Return the glossary's terms that occur among a table's headings and its cells of text."""
        cells = table.select_dtypes(["object", "string"]).to_numpy().ravel()
        names = dict.fromkeys(map(str, (*table.columns, *cells)))
        return [name for name in names if name in self.glossary]

    def _render(self, pictures: Mapping[str, _Picture]) -> bytes:
        def render_with(data: Mapping[str, Any] | None) -> bytes:
            text = _template().render(page=self, pictures=pictures, data=data, vega=_vega_script)
            return text.encode(errors="replace")  # A file name may not be valid UTF-8.

        if self.explorer is None:
            return render_with(None)
        explorer = self.explorer()
        most_bytes = max(_MOST_BYTES, _BYTES_PER_HEAD * len(explorer.heads))
        room_for_data = most_bytes - len(render_with({}))
        return render_with(explorer.data(room_for_data))


def picture_files(plots: Iterable[str]) -> list[str]:
    """Return the names of the page's file and of every file that these plots may be saved as."""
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
    environment.filters |= {"exact": _exact_number}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.get_template("page.html")


@cache
def _vega_script() -> str:
    """Return the plotting library as one script, which the package's build has bundled."""
    return files("curvgraph.reporting").joinpath("templates", "vega.bundle.js").read_text("utf-8")


def _exact_number(value: Any) -> str:
    """Return a number with all its digits, for when a reader saves its table.

    Anything else gives an empty text, and is saved as it is shown.
    """
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return str(value) if is_number and not pd.isna(value) else ""
