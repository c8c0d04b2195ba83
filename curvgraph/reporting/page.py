"""A result's figures as files, and as one page that needs no network."""

import base64
import html
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2
import pandas as pd

from curvgraph.option_values import FIGURE_FORMATS

if TYPE_CHECKING:
    from curvgraph.reporting.plots.canvas import Sheet

PAGE_FILE = "report.html"

_DIGITS = {"p_value": ".4f", "p_adjusted": ".4f", "level": ".3g"}
_DIGITS |= dict.fromkeys(("kl", "influence", "gradient"), "#.3g")


class Plot(NamedTuple):
    title: str
    caption: str
    draw: Callable[[], "Sheet"]
    terms: Sequence[str] = ()  # those of the page's that are explained beside it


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
    explains_curvature: bool = True
    explorer: Callable[[], Mapping[str, Any]] | None = None

    def render(self, pngs: Mapping[str, bytes]) -> str:
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("curvgraph.reporting"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters["cell"] = _cell
        environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
        pictures = {name: base64.b64encode(png).decode() for name, png in pngs.items()}
        page = environment.get_template("page.html").render(
            page=self, pictures=pictures, explorer=self.explorer and self.explorer()
        )
        return page.encode(errors="replace").decode()  # A file name that is not valid UTF-8.

    def files(self, formats: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        """The name and content of each figure's files, and of the page."""
        pngs = {}
        for name, plot in self.plots.items():
            sheet = plot.draw()
            pngs[name] = sheet.encoded("png")
            for format in formats:
                content = pngs[name] if format == "png" else sheet.encoded(format)
                yield f"figures/{name}.{format}", content
        yield PAGE_FILE, self.render(pngs).encode()

    def in_frame(self) -> str:
        """The page in an iframe, so that a notebook's styles and scripts do not mix with it."""
        page = self.render({name: plot.draw().encoded("png") for name, plot in self.plots.items()})
        return (
            '<iframe sandbox="allow-scripts" style="width:100%;height:760px;border:0" '
            f'srcdoc="{html.escape(page)}"></iframe>'
        )


def picture_files(plots: Iterable[str]) -> list[str]:
    return [PAGE_FILE, *(f"figures/{name}.{format}" for name in plots for format in FIGURE_FORMATS)]


def _cell(value: Any, column: str) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if pd.isna(value):
        return ""
    return format(value, _DIGITS.get(column, ".3f")) if isinstance(value, float) else str(value)
