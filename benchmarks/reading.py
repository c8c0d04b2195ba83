"""How the time to open a file grows with its rows and columns, and how soon a limit refuses it.

    python benchmarks/reading.py [--rows 20000] [--columns 1000]

The files are made up, and written to a temporary folder.
"""

import argparse
import gzip
import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd

from curvgraph.errors import CurvgraphError
from curvgraph.inputs.labels import label_columns
from curvgraph.inputs.sources import open_data
from curvgraph.networks.options import FileOptions
from curvgraph.networks.reading.files import read_graph
from curvgraph.options.common import DataOptions

ROWS_OF_A_WIDE_FILE = 50
MEMORY_CAP = 2_000_000_000
# Each format has a function that writes it, and a peer that reads it.
FORMATS = {
    "texts.csv": (lambda table, path: table.to_csv(path, index=False), pd.read_csv),
    "texts.jsonl": (
        lambda table, path: table.to_json(path, orient="records", lines=True),
        lambda path: pd.read_json(path, lines=True),
    ),
    "texts.json": (lambda table, path: table.to_json(path, orient="records"), pd.read_json),
    "texts.xlsx": (lambda table, path: table.to_excel(path, index=False), pd.read_excel),
    "edges.csv": (
        lambda table, path: table.to_csv(path, index=False),
        lambda path: nx.from_pandas_edgelist(pd.read_csv(path), edge_attr="length"),
    ),
}
# Each case has a file name, and a function that makes the file's content.
PAST_A_LIMIT = {
    "A line of 100 MB": ("a.csv", lambda: b"text\n" + b"a" * 10**8),
    "A text of 100 MB in a JSON list": ("a.json", lambda: b'["' + b"a" * 10**8 + b'"]'),
    "A quote that is open for 100 MB": ("a.csv", lambda: b'text\n"' + b"some words\n" * 10**7),
    "A million columns": ("a.csv", lambda: b"text" + b",c" * 10**6 + b"\n"),
    "A million levels of nesting": ("a.jsonl", lambda: b'{"a":' * 10**6 + b"1" + b"}" * 10**6),
    "A JSON object of 300 MB, gzipped": (
        "a.json.gz",
        lambda: gzip.compress(b'{"text": [\n' + b'"a few words",\n' * 2 * 10**7, compresslevel=1),
    ),
    "An edge list of 600 MB, gzipped": (
        "edges.txt.gz",
        lambda: gzip.compress(b"10 20\n" * 10**8, compresslevel=1),
    ),
    "A matrix that declares a billion nodes": (
        "edges.mtx",
        lambda: b"%%MatrixMarket matrix coordinate pattern general\n1000000000 1000000000 1\n",
    ),
}


def made_up_table(name: str, rows: int, columns: int) -> pd.DataFrame:
    """Make edges or labelled texts, as the file's name says, with so many further columns."""
    generator = np.random.default_rng(0)
    if name.startswith("edges"):
        sources, targets = generator.integers(rows, size=(2, rows))
        lengths = 1 + (sources + targets) / 8
        table = pd.DataFrame({"source": sources, "target": targets, "length": lengths})
    else:
        texts = [f'On day {k}, the "ferry" left at dawn and came back late.' for k in range(rows)]
        table = pd.DataFrame({"text": texts, "label": generator.choice(["a", "b"], rows)})
    further_columns = pd.DataFrame(generator.integers(100, size=(rows, columns))).add_prefix("x")
    return table.join(further_columns)


def open_file(path: Path) -> None:
    if path.name.startswith("edges"):
        read_graph(path, FileOptions())
    else:
        label_columns(open_data(path, ["text"], "model", DataOptions()), wanted=None)


def median_seconds(read: Callable[[Path], object], path: Path) -> float:
    times = []
    for _ in range(3):
        start = time.perf_counter()
        read(path)
        times.append(time.perf_counter() - start)
    return float(np.median(times))


def refuse(path: Path) -> None:
    """Print the seconds until a file is refused, and the added memory. This needs a new process."""
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    peak_before = peak_megabytes()
    start = time.perf_counter()
    try:
        open_file(path)
    except CurvgraphError as error:
        if "limit" in str(error):
            print(json.dumps([time.perf_counter() - start, peak_megabytes() - peak_before]))
            return
        raise
    sys.exit(f"{path} was not refused.")


def peak_megabytes() -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=20_000, help="of the smaller long file")
    parser.add_argument("--columns", type=int, default=1000, help="of the smaller wide file")
    parser.add_argument("--refuse", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.refuse:
        return refuse(arguments.refuse)
    shapes = [(arguments.rows * factor, 0) for factor in (1, 10)]
    shapes += [(ROWS_OF_A_WIDE_FILE, arguments.columns * factor) for factor in (1, 10)]
    with tempfile.TemporaryDirectory() as folder:
        print("| File | 10 × the rows | 10 × the columns | The longer file | Beside the peer |")
        print("|---" * 5 + "|")
        for name, (write, peer) in FORMATS.items():
            paths = [Path(folder, f"{k}", name) for k in range(len(shapes))]
            for path, shape in zip(paths, shapes, strict=True):
                path.parent.mkdir(exist_ok=True)
                write(made_up_table(name, *shape), path)
            short, long, narrow, wide = (median_seconds(open_file, path) for path in paths)
            ratios = f"{long / short:.1f} | {wide / narrow:.1f}"
            _, long_file, _, _ = paths
            peer_seconds = median_seconds(peer, long_file)
            print(f"| `{name}` | {ratios} | {long:.1f} s | {long / peer_seconds:.1f} |")
        print("\n| Past a limit | Refused after | Memory added |\n|---|---|---|")
        for case, (name, make_content) in PAST_A_LIMIT.items():
            path = Path(folder, name)
            path.write_bytes(make_content())
            output = subprocess.check_output([sys.executable, __file__, "--refuse", path])
            seconds, megabytes = json.loads(output)
            print(f"| {case} | {seconds:.2f} s | {megabytes:.0f} MB |")


if __name__ == "__main__":
    main()
