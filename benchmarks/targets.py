"""Whether a model follows a target above and below its control's curvature, and at what cost.

    python benchmarks/targets.py MODEL --out DIR [--fresh "PROFILE FLAGS"] -- FLAGS

FLAGS go to every `curvgraph finetune`, and name at least the data. `--fresh` names inputs that
the controller never saw, on which each model is profiled once more. Finished runs in DIR are kept,
and unfinished ones resumed.
"""

import argparse
import shlex
import sys
from pathlib import Path

import numpy as np

import curvgraph as cg
from curvgraph.finetuning.outcome import cost_intervals
from curvgraph_cli.main import main as curvgraph

SINK_MASS_MARGIN = 0.05


def run(command: str, model: str, flags: list[str], folder: Path) -> Path:
    status = curvgraph([command, model, *flags, "--out", str(folder), "--resume"])
    if status != 0:
        sys.exit(status)
    return folder


def score_and_cost(tuned: cg.FineTuning, control: cg.FineTuning) -> str:
    """Format the held-out score, and its change from the control's with a 95% interval."""
    if tuned.run["task"].endswith("-lm"):
        score_name, column, interval_name, unit = "perplexity", "loss", "loss", "%"
    else:
        score_name, column, interval_name, unit = "accuracy", "n_correct", "accuracy", " points"
    differences = tuned.held_out[column] - control.held_out[column]
    interval = cost_intervals(tuned.held_out, control.held_out)[interval_name]
    changes = np.array([differences.sum() / tuned.held_out.n_targets.sum(), *interval.values()])
    if score_name == "perplexity":
        changes = np.expm1(changes)
    change, low, high = 100 * changes
    score = tuned.run["results"][f"eval_{score_name}"]
    cost = "" if tuned is control else f"{change:+.1f}{unit} ({low:+.1f} to {high:+.1f})"
    return f"{score:.3f} | {cost}"


def print_sinks_by_head(runs: dict[str, cg.FineTuning]) -> None:
    """Print whether single heads grew sinks, which the mean over the heads would hide."""
    control_heads = runs["control"].after.heads
    print(
        "\n| Run | Largest growth | Heads above the control | Their share of the shift "
        "| Shift in the other heads |"
    )
    print("|---|---|---|---|---|")
    for name, tuned in runs.items():
        heads = tuned.after.heads
        largest_growth = (heads.sink_mass - tuned.before.heads.sink_mass).max()
        count = share = shift_in_others = ""
        if name != "control":
            is_above = heads.sink_mass - control_heads.sink_mass > SINK_MASS_MARGIN
            shifts = heads["mean"] - control_heads["mean"]
            count = f"{is_above.sum()} of {len(heads)}"
            share = f"{shifts[is_above].sum() / shifts.sum():.0%}"
            shift_in_others = f"{shifts[~is_above].mean():+.3f}"
        print(f"| {name} | {largest_growth:.2f} | {count} | {share} | {shift_in_others} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--out", type=Path, required=True)
    shifts = {"type": float, "nargs": "*", "help": "from the control's curvature"}
    parser.add_argument("--shifts", default=[-0.15, 0.15], **shifts)
    parser.add_argument("--shifts-by-shortcuts", default=[], **shifts)
    parser.add_argument("--fresh", type=shlex.split, help="flags of curvgraph profile")
    separator = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    arguments = parser.parse_args(sys.argv[1:separator])
    flags = sys.argv[separator + 1 :]

    def finetune(name: str, *more_flags: str) -> cg.FineTuning:
        folder = run("finetune", arguments.model, [*flags, *more_flags], arguments.out / name)
        return cg.FineTuning.load(folder)

    control = finetune("control")
    runs = {"control": control}
    arms = [(f"{shift:+}", shift, []) for shift in arguments.shifts]
    for shift in arguments.shifts_by_shortcuts:
        arms.append((f"{shift:+}-by-shortcuts", shift, ["--allow-shortcuts"]))
    for name, shift, more_flags in arms:
        target = control.run["results"]["curvature_after"] + shift
        runs[name] = finetune(name, "--target", f"{target:.3f}", *more_flags)
    fresh_curvature = {}
    if arguments.fresh:
        for name, tuned in runs.items():
            model = str(tuned.folder / "model")
            folder = run("profile", model, arguments.fresh, arguments.out / f"{name}-fresh")
            fresh_curvature[name] = cg.Report.load(folder).heads["mean"].mean()

    print("| Run | Target | Held-out κ | Fresh shift | Sink mass | Entropy | Std | Score | Cost |")
    print("|---|---|---|---|---|---|---|---|---|")
    for name, tuned in runs.items():
        fresh_shift = ""
        if fresh_curvature and tuned is not control:
            fresh_shift = f"{fresh_curvature[name] - fresh_curvature['control']:+.3f}"
        target_text = tuned.run["job"]["target"] or ""
        reached = tuned.run["results"]["curvature_after"]
        means = tuned.after.heads[["sink_mass", "entropy", "std"]].mean()
        geometry = " | ".join(f"{mean:.2f}" for mean in means)
        print(
            f"| {name} | {target_text} | {reached:.3f} | {fresh_shift} | {geometry} "
            f"| {score_and_cost(tuned, control)} |"
        )
    print_sinks_by_head(runs)


if __name__ == "__main__":
    main()
