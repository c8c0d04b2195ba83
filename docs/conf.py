"""The settings of `make docs`."""

from typing import Any

project = html_title = "curvgraph"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
# With these anchors, a link to a heading is written as on GitHub, and a broken one is a warning.
myst_heading_anchors = 3
# Docstrings mark code as Markdown does.
default_role = "literal"
smartquotes = False  # It would turn the two hyphens of a flag into a dash.
autodoc_default_options = {"members": True, "inherited-members": "Trainer, BaseException"}
autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"


def _keep_backslashes(
    app: Any, kind: str, name: str, documented: Any, options: Any, lines: list[str]
) -> None:
    """Escape the backslashes in the options' help, since reStructuredText would swallow them."""
    lines[:] = [line.replace("\\", "\\\\") if line.startswith(":param") else line for line in lines]


def _link_to_changelog_page(app: Any, path: Any, page: str, content: list[str]) -> None:
    """The README links to the file CHANGELOG.md, which this site shows as a page of its own."""
    content[0] = content[0].replace("(CHANGELOG.md)", "(docs/changelog.md)")


def setup(app: Any) -> None:
    app.connect("include-read", _link_to_changelog_page)
    app.connect("autodoc-process-docstring", _keep_backslashes)
