"""A result's figures as files, and as one page that needs no network."""

import base64
import html
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2
import pandas as pd

from curvgraph.option_values import FIGURE_FORMATS
from curvgraph.reporting.examples import only
from curvgraph.reporting.explorer import Explorer

if TYPE_CHECKING:
    from curvgraph.reporting.plots.canvas import Sheet

PAGE_FILE = "report.html"

_DIGITS = {"p_value": ".4f", "p_adjusted": ".4f", "level": ".3g"}
_DIGITS |= dict.fromkeys(("kl", "influence", "gradient"), "#.3g")
# A page stays under 10 MB, unless that leaves a large model less than so much for each head.
_MOST_BYTES, _BYTES_PER_HEAD = 9_950_000, 6000
_PIXELS_PER_INCH = 112


class Plot(NamedTuple):
    title: str
    caption: str
    draw: Callable[[], "Sheet"]
    terms: Sequence[str] = ()  # those of the page's that are explained beside it


class _Picture(NamedTuple):
    svg: str  # in base64
    width: int

    @classmethod
    def of(cls, sheet: "Sheet", svg: bytes) -> "_Picture":
        return cls(base64.b64encode(svg).decode(), round(sheet.get_figwidth() * _PIXELS_PER_INCH))


@dataclass(frozen=True)
class Page:
    title: str
    facts: Mapping[str, str]
    notes: Sequence[str]
    plots: Mapping[str, Plot]
    tables: Mapping[str, pd.DataFrame]
    links: Mapping[str, str] = field(default_factory=dict)  # to pages in subfolders
    answer: Sequence[str] = ()  # the paragraphs that the page opens with
    terms: Mapping[str, str] = field(default_factory=dict)  # with a sentence for each
    explorer: Callable[[], Explorer] | None = None
    leading: int = 0  # how many of the plots come before the explorer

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
        examples = only(explorer.examples, inputs, layers)
        return replace(self, explorer=partial(replace, explorer, examples=examples))

    def terms_of(self, table: pd.DataFrame) -> list[str]:
        """The terms among a table's headings and the names of its rows."""
        cells = table.select_dtypes(["object", "string"]).to_numpy().ravel()
        names = dict.fromkeys(map(str, (*table.columns, *cells)))
        return [name for name in names if name in self.terms]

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
    environment.filters |= {"cell": _cell, "exact": _exact}
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment.get_template("page.html")


@cache
def _vega() -> str:
    """The plotting library as one script. It is put together from files in the package."""
    import vl_convert

    return vl_convert.javascript_bundle("window.vegaEmbed = vegaEmbed;")


def _cell(value: Any, column: str) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if pd.isna(value):
        return ""
    return format(value, _DIGITS.get(column, "z.3f")) if isinstance(value, float) else str(value)


def _exact(value: Any) -> str:
    """A number with every digit, for saving its table. Anything else is saved as it is shown."""
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    return str(value) if is_number and not pd.isna(value) else ""
