"""curvgraph's speed beside what people use today, all in one run.

    python benchmarks/speed --photos FOLDER --texts TEXTS.txt [--device cuda] [--parts PART ...]

The texts are one a line, and the long ones are used. Without --parts, it prints the main table.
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

# These parts yield rows of the main table.
RATIOS = {
    "profiles": whole_profiles.profiles,
    "solver": against_peers.solver,
    "steps": training_steps.steps,
    "value-profile": whole_profiles.value_profile,
    "other-graphs": against_peers.other_graphs,
    "threads": against_peers.threads,
}
# These parts yield whole lines.
REPORTS = {
    "lengths": in_processes.lengths,
    "step-memory": training_steps.step_memory,
    "compiling": in_processes.compiling,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--photos", type=Path, required=True)
    parser.add_argument("--texts", type=Path, required=True)
    parser.add_argument("--device", default="cpu", help="where the models run")
    parser.add_argument("--rounds", type=int, default=1, help="of each profile; the median counts")
    parser.add_argument("--sample", type=int, default=60, help="edges per map that a peer solves")
    parser.add_argument(
        "--parts", nargs="+", choices=[*RATIOS, *REPORTS], default=["profiles", "solver", "steps"]
    )
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")

    against_peers.warm_up()
    ratio_parts = [part for part in arguments.parts if part in RATIOS]
    report_parts = [part for part in arguments.parts if part in REPORTS]
    if ratio_parts:
        print("| Work | Beside | curvgraph | The peer | Ratio | Largest difference |")
        print("|---|---|---|---|---|---|")
    for part in ratio_parts:
        for row in RATIOS[part](arguments):
            print(f"| {' | '.join(row)} |", flush=True)
    for part in report_parts:
        print()
        for line in REPORTS[part](arguments):
            print(line, flush=True)


if __name__ == "__main__":
    main()
