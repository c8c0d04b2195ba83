"""curvgraph's speed beside what people use today, all in one run.

    python benchmarks/speed --maps MAPS.npy ... --photos FOLDER --texts TEXTS.txt [--only PART ...]

Each file of maps has the shape (heads, n, n). The texts are one a line, and the long ones are used.
"""

import argparse
import os
import warnings
from pathlib import Path

os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")

import against_peers
import in_processes
import whole_profiles

RATIOS = {
    "maps": against_peers.maps,
    "values": whole_profiles.value_maps,
    "graphs": against_peers.graphs,
    "threads": against_peers.threads,
    "profiles": whole_profiles.profiles,
}
REPORTS = {"lengths": in_processes.lengths, "compiling": in_processes.compiling}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--maps", nargs="+", type=Path, required=True)
    parser.add_argument("--photos", type=Path, required=True)
    parser.add_argument("--texts", type=Path, required=True)
    parser.add_argument("--sample", type=int, default=150, help="edges per map that POT solves")
    parser.add_argument("--only", nargs="+", choices=[*RATIOS, *REPORTS])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    chosen = arguments.only or [*RATIOS, *REPORTS]

    against_peers.warm_up()
    print("| Work | Beside | curvgraph | The peer | Ratio | Target | Largest difference |")
    print("|---|---|---|---|---|---|---|")
    for part in filter(chosen.__contains__, RATIOS):
        for row in RATIOS[part](arguments):
            print(f"| {' | '.join(row)} |", flush=True)
    for part in filter(chosen.__contains__, REPORTS):
        print()
        for line in REPORTS[part](arguments):
            print(line, flush=True)


main()
