"""The methods paragraph of an attribution."""

from curvgraph.attribution.record import AttributionRecord
from curvgraph.reporting.phrases import counted
from curvgraph.runs.methods import describe_reading


def methods(record: AttributionRecord, chosen_heads: str, checked_count: int) -> list[str]:
    unit = record.removed_unit
    scored = "patch of the image, relative to a grey image," if record.has_patches else "span"
    removal = "painting it grey" if record.has_patches else "deleting it"
    sentences = [
        describe_reading(record.model, record),
        f"We scored each {scored} by the attention that it received from the positions that "
        f"predict the answer, averaged over those positions and over the heads {chosen_heads} "
        "(layer.head, from 0).",
    ]
    if record.calibration_inputs or checked_count:
        sentences.append(
            f"The effect of a {unit} is the fall in the answer's log-probability on {removal}."
        )
    if record.calibration_inputs:
        sentences.append(
            "We chose the heads whose attention had the highest mean Pearson correlation with that "
            f"effect, on {counted(len(record.calibration_inputs), 'input')}."
        )
    if checked_count:
        baseline = "the image's centre" if record.has_patches else "IDF-weighted word overlap"
        sentences.append(
            f"On {counted(checked_count, 'held-out input')}, we report the mean effect of the "
            f"top-ranked {unit} as a share of the mean largest effect, beside {baseline}, the mean "
            f"of all heads, curvature and a random {unit}."
        )
    return sentences
