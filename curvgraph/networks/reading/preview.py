"""`--dry-run`: what is read from a graph's file."""

from pathlib import Path

from curvgraph.networks.options import FileOptions
from curvgraph.networks.reading.files import read_graph
from curvgraph.reporting.phrases import counted

_SHOWN_EDGES = 5


def preview_file(path: Path, options: FileOptions) -> list[str]:
    """Return the lines to print: how the file is read, and its first edges."""
    file = read_graph(path, options)
    network = file.network
    kind = "directed edge" if network.is_directed else "undirected edge"
    lengths = "all 1" if file.weight is None else f"from {file.weight}"
    arrow = "->" if network.is_directed else "--"
    return [
        f"Data: {path}",
        f"Read as: {file.description}",
        f"Graph: {counted(len(network.nodes), 'node')} and {counted(len(network.edges), kind)}",
        f"Lengths: {lengths}, inverted" if options.invert else f"Lengths: {lengths}",
        *(f"Note: {note}" for note in file.notes),
        "",
        *(
            f"{network.nodes[source]!r} {arrow} {network.nodes[target]!r}, length {length:g}"
            for (source, target), length in zip(
                network.edges[:_SHOWN_EDGES], network.lengths, strict=False
            )
        ),
    ]
