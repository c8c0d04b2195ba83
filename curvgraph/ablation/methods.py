"""The methods paragraph of an ablation."""

import pandas as pd

from curvgraph.ablation.criteria import criterion_in_prose
from curvgraph.ablation.record import AblationRecord
from curvgraph.reporting.phrases import counted, listed
from curvgraph.runs.methods import JACKKNIFE_INTERVALS, describe_reading

_CITATIONS = {
    "gradient": " (Michel et al., 2019)",
    "curvature": " (Ollivier, 2009)",
    "value_curvature": " (Ollivier, 2009)",
}


def methods(record: AblationRecord, curves: pd.DataFrame) -> list[str]:
    calibration = counted(len(record.calibration_inputs), "other input")
    fill = f"its mean over the tokens of {calibration}" if record.replacement == "mean" else "zero"
    sentences = [
        describe_reading(record.model, record),
        f"We removed a head by replacing its output with {fill}.",
    ]
    if record.criteria:
        criteria = listed(
            f"{criterion_in_prose(name)}{_CITATIONS.get(name, '')}" for name in record.criteria
        )
        shares = listed(
            f"{100 * share:.3g}%" for share in curves.share[curves.order != ""].unique()
        )
        sentences.append(
            f"We ranked the heads by {criteria}, as measured on {calibration}, and removed "
            f"{shares} of them in each order."
        )
    if record.heads:
        sentences.append(f"We removed a set of {counted(len(record.heads), 'named head')}.")
    return [
        *sentences,
        f"The baseline was the mean of {counted(record.draws, 'random order')}. The score is the "
        f"KL divergence from the intact model to the ablated one, for {record.scored}, averaged "
        f"over the inputs. Intervals are {JACKKNIFE_INTERVALS}, and their upper end is at least "
        "that on a logarithmic scale.",
    ]
