"""The criteria by which an ablation can rank heads: those defined here, and every measure."""

from typing import NamedTuple

from curvgraph.ablation.options import DEFAULT_CRITERIA, AblationOptions
from curvgraph.errors import OptionError
from curvgraph.measures.registry import MEASURES, meaning_of, name_in_prose
from curvgraph.profiling.curvature_kinds import AttentionCurvature, ValueSpaceCurvature

_ORDERS = ("highest", "lowest")


class Criterion(NamedTuple):
    label: str
    meaning: str


ABLATION_CRITERIA = {
    "influence": Criterion(
        "Influence", "An estimate, from forward passes, of the KL of removing the head alone."
    ),
    "gradient": Criterion(
        "Gradient importance",
        "How steeply the loss changes as the head's output is turned towards its replacement.",
    ),
    "value_curvature": Criterion("Curvature in value space", ValueSpaceCurvature.meaning),
    "curvature": Criterion("Curvature", AttentionCurvature.meaning),
}


def label_of(name: str) -> str:
    return ABLATION_CRITERIA[name].label if name in ABLATION_CRITERIA else MEASURES[name].label


def criterion_meaning(name: str) -> str:
    return ABLATION_CRITERIA[name].meaning if name in ABLATION_CRITERIA else meaning_of(name)


def criterion_in_prose(name: str) -> str:
    return ValueSpaceCurvature.name if name == "value-curvature" else name_in_prose(name)


def read_criteria(options: AblationOptions) -> dict[str, list[str]]:
    """Map each chosen criterion, by its column in heads.csv, to the orders in which it ranks."""
    default = () if options.heads is not None else DEFAULT_CRITERIA
    known_names = [*ABLATION_CRITERIA, *MEASURES, "random"]
    criteria: dict[str, list[str]] = {}
    for text in options.by or default:
        name, _, order = text.strip().lower().replace("-", "_").partition(":")
        if name not in known_names or order not in ("", *_ORDERS):
            choices = ", ".join(choice.replace("_", "-") for choice in known_names)
            raise OptionError(
                "by", text, f"choose from {choices}, perhaps with :highest or :lowest"
            )
        new_orders = (order,) if order else _ORDERS
        criteria[name] = sorted({*criteria.get(name, ()), *new_orders})
    return criteria
