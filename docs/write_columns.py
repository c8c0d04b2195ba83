"""Writes columns.md from the declarations of the columns. `make docs` runs this."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from curvgraph.columns import Column, TableSchema
from curvgraph.kinds import KINDS
from curvgraph.measures.built_in import BUILT_IN_MEASURES
from curvgraph.probes.columns import METRICS

INTRODUCTION = """\
<!-- write_columns.py makes this page from the columns' declarations. Change those, not this. -->

# Columns

These are the tables of each kind of run. [Intervals](intervals.md) explains the 95% intervals,
and [File formats](formats.md) how the files are written."""
MEASURES = """\
## Measures

A measure's column holds its mean over the inputs, on the same nodes as the curvature. With a
[segment](inputs.md#segments), it is taken over the segment's queries, and `contraction` and
`forman` over its edges. You can [add your own](measures.md)."""
TYPES = {str: "text", int: "whole number", float: "number", bool: "true or false"}


def columns_page() -> str:
    return "\n\n".join(_sections()) + "\n"


def _sections() -> Iterator[str]:
    yield INTRODUCTION
    for kind in sorted(KINDS.values(), key=lambda kind: kind.record_file != "run.json"):
        name = kind.description.partition(",")[0]
        yield f"## {name[0].upper()}{name[1:]}"
        for schema in kind.tables:
            yield from _table_sections(schema, name)
    yield MEASURES
    rows = ((f"`{entry.name}`", f"{entry.meaning} {entry.details}") for entry in BUILT_IN_MEASURES)
    yield _markdown_table(("Measure", "Meaning"), rows)
    yield "## Metrics of probes"
    yield _markdown_table(("Metric", "Meaning"), ((f"`{name}`", METRICS[name]) for name in METRICS))


def _table_sections(schema: TableSchema, kind_name: str) -> Iterator[str]:
    yield f"### {schema.name}.csv of {kind_name}"
    condition = f"It is written with `{schema.option}`." if schema.option else ""
    yield " ".join(filter(None, (schema.description, condition, schema.details)))
    yield _column_table([*schema.columns, *schema.columns_per_measure])
    if schema.optional_columns:
        yield "A run has these too, where they apply:"
        yield _column_table(schema.optional_columns)


def _column_table(columns: Iterable[Column]) -> str:
    rows = (
        (f"`{column.name}`", TYPES[column.type], f"{column.meaning} {column.details}".strip())
        for column in columns
    )
    return _markdown_table(("Column", "Type", "Meaning"), rows)


def _markdown_table(headings: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    lines = [headings, ("---",) * len(headings), *rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


if __name__ == "__main__":
    Path(__file__).with_name("columns.md").write_text(columns_page(), "utf-8")
