"""Coverage-guided fuzzing of the table reader and the edge-list parser. CI does not run it.

    pip install '.[fuzz]'
    python tests/fuzz.py tables|edges CORPUS -max_total_time=1200 -timeout=10 -max_len=2048

Any exception but a CurvgraphError is a crash. So is a letter that the splitter loses.
"""

import contextlib
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["curvgraph"]):
    from curvgraph.errors import CurvgraphError
    from curvgraph.inputs.files import read_table
    from curvgraph.inputs.tables.splitting import Splitter
    from curvgraph.networks.options import FileOptions
    from curvgraph.networks.reading import edge_table
    from curvgraph.networks.reading.files import read_graph
    from curvgraph.options.common import DataOptions

# A few bytes can declare millions of nodes. That is a large job, but would count as a hang.
edge_table._MAX_NODES = 100_000
FOLDER = tempfile.TemporaryDirectory()


def written(data, suffixes):
    """Write the bytes to a file, and return its path, its text and the options to read it with."""
    # Only the last byte chooses the options, so that a sample file is a good starting input.
    choice = data[-1] if data else 0
    text = data[:-1].decode(errors="ignore")
    path = Path(FOLDER.name, f"file{suffixes[choice % len(suffixes)]}")
    path.write_text(text, "utf-8")
    quoting = (None, None, "lines", "none")[choice // 16 % 4]
    options = {"header": (None, None, True, False)[choice // 64], "quoting": quoting}
    return path, text, options | {"encoding": "utf-8"}


def tables(data):
    path, text, options = written(data, (".csv", ".tsv", ".txt", ".md"))
    for splitter in (Splitter(",", "csv"), Splitter("\t", "rows", 2), Splitter(" ")):
        records = splitter.records(enumerate(text.split("\n"), 1))
        assert sum("".join(record.fields).count("a") for record in records) == text.count("a")
    with contextlib.suppress(CurvgraphError):
        table = read_table(path, DataOptions(**options))
        assert len(list(table.rows_at(range(table.size)))) == table.size


def edges(data):
    path, _, options = written(data, (".txt", ".csv"))
    with contextlib.suppress(CurvgraphError):
        network = read_graph(path, FileOptions(invert=False, **options)).network
        assert len(set(network.nodes)) == len(network.nodes) > network.edges.max()
        assert (network.lengths > 0).all()


if __name__ == "__main__":
    atheris.Setup([sys.argv[0], *sys.argv[2:]], {"tables": tables, "edges": edges}[sys.argv[1]])
    atheris.Fuzz()
