"""The sentences that a page shows for curvature and for the measures."""

from collections.abc import Mapping

from curvgraph.measures.registry import meaning_of
from curvgraph.profiling.curvature_kinds import AttentionCurvature
from curvgraph.profiling.record import MeasureRecord


def profile_terms(
    curvature: AttentionCurvature, measures: Mapping[str, MeasureRecord]
) -> dict[str, str]:
    """The sentence that explains each term on a profile's page."""
    terms = dict.fromkeys(("Curvature", "curvature"), curvature.meaning)
    for name, measure in measures.items():
        terms |= terms_of(name, measure.label, meaning_of(name))
    return terms


def terms_of(name: str, label: str, meaning: str) -> dict[str, str]:
    """A measure's sentence, under each name that it is shown by."""
    return dict.fromkeys((name, name.replace("_", "-"), label), meaning) if meaning else {}


def labels_with_a_meaning(labels: Mapping[str, str]) -> list[str]:
    """The labels that a page can explain. `labels` maps each measure's name to its label."""
    return [label for name, label in labels.items() if meaning_of(name)]
