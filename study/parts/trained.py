"""What the parts that train have in common."""

from typing import Any

import curvgraph as cg
from study.parts.reading import SIMPLER_MEASURES

TRAINING_FLAGS = "--log-steps 50 --keep-checkpoints 1 --profile-inputs 128"


def outcome(tuned: cg.FineTuning) -> dict[str, Any]:
    """Return a run's accuracy, and its curvature beside the simpler measures."""
    results = tuned.run["results"]
    return {
        "accuracy": results["eval_accuracy"],
        "curvature": results["curvature_after"],
        "target_reached": results["target_reached"],
        **tuned.after.heads[SIMPLER_MEASURES].mean(),
    }
