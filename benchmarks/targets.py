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


def run(command: str, model: str, flags: list[str], folder: Path) -> Path:
    if code := curvgraph([command, model, *flags, "--out", str(folder), "--resume"]):
        sys.exit(code)
    return folder


def cost(tuned: cg.FineTuning, control: cg.FineTuning) -> str:
    """The held-out score, and its change from the control's with a 95% interval."""
    is_language = tuned.run["task"].endswith("-lm")
    column, score = ("loss", "perplexity") if is_language else ("n_correct", "accuracy")
    sums, counts = tuned.held_out[column] - control.held_out[column], tuned.held_out.n_targets
    bounds = cost_intervals(tuned.held_out, control.held_out)[
        "loss" if is_language else score
    ].values()
    changes = np.array([sums.sum() / counts.sum(), *bounds])
    change, low, high = 100 * (np.expm1(changes) if is_language else changes)
    shown = f"{change:+.1f}{'%' if is_language else ' points'} ({low:+.1f} to {high:+.1f})"
    return f"{tuned.run['results'][f'eval_{score}']:.3f} | {'' if tuned is control else shown}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--shift", type=float, default=0.15, help="from the control's curvature")
    parser.add_argument("--fresh", type=shlex.split, help="flags of curvgraph profile")
    own = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    arguments, flags = parser.parse_args(sys.argv[1:own]), sys.argv[own + 1 :]

    def finetune(name: str, *more: str) -> cg.FineTuning:
        folder = run("finetune", arguments.model, [*flags, *more], arguments.out / name)
        return cg.FineTuning.load(folder)

    runs = {"control": (control := finetune("control"))}
    for name, shift in (("lower", -arguments.shift), ("higher", arguments.shift)):
        target = control.run["results"]["curvature_after"] + shift
        runs[name] = finetune(name, "--target", f"{target:.3f}")
    fresh = {}
    for name, tuned in runs.items() if arguments.fresh else ():
        model, folder = str(tuned.folder / "model"), arguments.out / f"{name}-fresh"
        report = cg.Report.load(run("profile", model, arguments.fresh, folder))
        fresh[name] = report.heads["mean"].mean()

    print("| Run | Target | Held-out κ | Shift on fresh inputs | Entropy | Score | Cost |")
    print("|---|---|---|---|---|---|---|")
    for name, tuned in runs.items():
        shift = f"{fresh[name] - fresh['control']:+.3f}" if fresh and tuned is not control else ""
        target, reached = tuned.run["job"]["target"] or "", tuned.run["results"]["curvature_after"]
        cells = (name, target, f"{reached:.3f}", shift, f"{tuned.after.heads.entropy.mean():.2f}")
        print("|", *(f"{cell} |" for cell in (*cells, cost(tuned, control))))


if __name__ == "__main__":
    main()
