"""How a profile's time and peak memory grow with ten times the inputs.

    python benchmarks/scale.py TEXTS.txt [--model NAME] [--inputs 2000] [-- FLAGS]

Each size is a separate `curvgraph profile`, with FLAGS, on the file's lines repeated. A run on
one batch shows the fixed cost of starting up and drawing, which would otherwise flatter the ratio.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from itertools import cycle, islice
from pathlib import Path


def measure(model: str, lines: list[str], count: int, flags: list[str]) -> tuple[float, ...]:
    """Return a profile's seconds, and the megabytes of its peak memory and of its folder."""
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch, "texts.txt")
        out = Path(scratch, "run")
        with data.open("w", encoding="utf-8") as file:
            file.writelines(f"{line}\n" for line in islice(cycle(lines), count))
        command = ["-m", "curvgraph_cli", "profile", model, "--data", data, "--out", out, *flags]
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, *command], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        if status:
            sys.exit("The profile failed.")
        bytes_written = sum(path.stat().st_size for path in out.rglob("*"))
    return seconds, usage.ru_maxrss / 1024, bytes_written / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("texts", type=Path, help="one text a line")
    parser.add_argument("--model", default="google/bert_uncased_L-2_H-128_A-2")
    parser.add_argument("--inputs", type=int, default=2000, help="the smaller size")
    separator = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    arguments = parser.parse_args(sys.argv[1:separator])
    flags = sys.argv[separator + 1 :]
    lines = list(filter(str.strip, arguments.texts.read_text("utf-8").splitlines()))

    measure(arguments.model, lines, 8, flags)  # This run compiles and downloads.
    print("| Inputs | Seconds | Peak memory, MB | Written, MB |\n|---|---|---|---|")
    runs = []
    for count in (8, arguments.inputs, 10 * arguments.inputs):
        runs.append(measure(arguments.model, lines, count, flags))
        print(f"| {count:,} | {' | '.join(f'{figure:,.0f}' for figure in runs[-1])} |", flush=True)
    (fixed_seconds, _, _), (small_seconds, small_memory, _), (large_seconds, large_memory, _) = runs
    ratio_without_fixed_cost = (large_seconds - fixed_seconds) / (small_seconds - fixed_seconds)
    print(
        f"\nTen times the inputs: {large_seconds / small_seconds:.1f} times the time "
        f"({ratio_without_fixed_cost:.1f} without the fixed cost), "
        f"and {large_memory / small_memory:.2f} times the memory."
    )


if __name__ == "__main__":
    main()
