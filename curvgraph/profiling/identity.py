"""Telling whether two profiles' records describe the same measurement."""

from curvgraph.reporting.records import Record, differences, input_differences

_OPTIONS = ("edges", "layers", "heads", "save_edges", "examples")


def graph_differences(first: Record, second: Record) -> list[str]:
    of_spec = differences(first["spec"], second["spec"], first["spec"])
    return of_spec + differences(first, second, ["graph"])


def option_differences(first: Record, second: Record) -> list[str]:
    return (
        graph_differences(first, second)
        + differences(first, second, _OPTIONS)
        + input_differences(first, second)
    )
