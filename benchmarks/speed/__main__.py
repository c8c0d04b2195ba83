"""curvgraph's speed beside what people use today, all in one run.

    python benchmarks/speed --photos FOLDER --texts TEXTS.txt [--device cuda] [--parts PART ...]

The texts are one a line, and the long ones are used. Without --parts, it prints the table of
profiles and training steps.
"""

import argparse
import os
import warnings
from pathlib import Path

os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")

import against_peers
import in_processes
import training_steps
import whole_profiles
from workloads import TIME_AND_MEMORY, table_head

# Each table has a header, and the parts that yield its rows.
TABLES = {
    TIME_AND_MEMORY: {
        "short": whole_profiles.short_inputs,
        "long": whole_profiles.long_inputs,
        "other-models": whole_profiles.other_models,
        "value-space": whole_profiles.value_space,
        "steps": training_steps.steps,
    },
    "| Work | Beside | curvgraph | The peer | Ratio | Largest difference |": {
        "solver": against_peers.solver,
        "other-graphs": against_peers.other_graphs,
        "threads": against_peers.threads,
    },
}
PARTS = [*(part for parts in TABLES.values() for part in parts), "compiling"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--photos", type=Path, required=True)
    parser.add_argument("--texts", type=Path, required=True)
    parser.add_argument("--device", default="cpu", help="where the models run")
    parser.add_argument("--rounds", type=int, default=1, help="of each profile; the median counts")
    parser.add_argument("--sample", type=int, default=60, help="edges per map that a peer solves")
    parser.add_argument("--only", default="", help="run only the rows that contain this text")
    parser.add_argument(
        "--parts", nargs="+", choices=PARTS, default=["short", "long", "other-models", "steps"]
    )
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    os.environ["PYTHONWARNINGS"] = "ignore"  # for the processes that measure the rows

    against_peers.warm_up()
    for header, parts in TABLES.items():
        chosen_parts = [part for part in arguments.parts if part in parts]
        if chosen_parts:
            print(table_head(header))
        for part in chosen_parts:
            for row in parts[part](arguments):
                print(f"| {' | '.join(row)} |", flush=True)
    if "compiling" in arguments.parts:
        print("", *in_processes.compiling(arguments), sep="\n")


if __name__ == "__main__":
    main()
