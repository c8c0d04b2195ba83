"""How far each regularizer moves held-out curvature, and what that costs in accuracy.

    python benchmarks/steering.py MODEL --out DIR [--seeds 0 1 2] [--runs NAME ...] -- FLAGS

FLAGS go to every `curvgraph finetune`, and name at least the data. Finished runs in DIR are kept,
and unfinished ones resumed.
"""

import argparse
import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd

MEASURES = {"std": "Std of κ", "entropy": "Entropy", "sink_mass": "Sink mass"}
RUNS = {"control": "--regularizer none"}
for kind in ("variance", "curvature", "curvature-variance"):
    for direction in ("lower", "raise"):
        RUNS[f"{kind}-{direction}"] = f"--regularizer {kind} --direction {direction}"
for kind in ("variance", "curvature"):
    for target in (0.2, 0.8):
        RUNS[f"{kind}-to-{target}"] = f"--regularizer {kind} --target {target}"


def finetune(model: str, flags: list[str], folder: Path, name: str, seed: int) -> dict:
    """Do one of the `RUNS`, and return its results with the means of the simpler measures."""
    command = [sys.executable, "-m", "curvgraph_cli", "finetune", model, *flags]
    command += [*RUNS[name].split(), "--seed", str(seed), "--out", str(folder), "--resume"]
    subprocess.run(command, check=True, stdout=sys.stderr)
    results = json.loads((folder / "finetune.json").read_text())["results"]
    means = pd.read_csv(folder / "after" / "samples.csv")[list(MEASURES)].mean()
    return {"run": name, **means} | results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--jobs", type=int, default=1, help="runs at a time")
    separator = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    arguments = parser.parse_args(sys.argv[1:separator])
    flags = sys.argv[separator + 1 :]

    with ThreadPoolExecutor(arguments.jobs) as pool:
        futures = [
            pool.submit(
                finetune, arguments.model, flags, arguments.out / f"{name}-{seed}", name, seed
            )
            for seed in arguments.seeds
            for name in arguments.runs
        ]
    results = pd.DataFrame(future.result() for future in futures)
    metric = "accuracy" if results.eval_perplexity.isna().all() else "perplexity"
    print(
        f"| Run | Mean κ | By seed | {' | '.join(MEASURES.values())} | {metric.title()} | By seed |"
    )
    print("|---" * (5 + len(MEASURES)) + "|")
    for name, runs in results.groupby("run", sort=False):
        curvature, score = (
            f"{values.mean():.3f} | {', '.join(f'{value:.3f}' for value in values)}"
            for values in (runs.curvature_after, runs[f"eval_{metric}"])
        )
        measures = " | ".join(f"{runs[measure].mean():.2f}" for measure in MEASURES)
        print(f"| {name} | {curvature} | {measures} | {score} |")
    print(f"\nBefore training, mean κ was {results.curvature_before.mean():.3f}.")


if __name__ == "__main__":
    main()
