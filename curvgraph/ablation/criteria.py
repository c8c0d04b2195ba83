"""The criteria by which an ablation can rank heads: a few of its own, and every measure."""

from typing import NamedTuple

from curvgraph.ablation.options import DEFAULT_CRITERIA, AblationOptions
from curvgraph.errors import OptionError
from curvgraph.measures.registry import MEASURES, meaning_of, name_in_prose
from curvgraph.profiling.curvature_kinds import AttentionCurvature, ValueSpaceCurvature

_ORDERS = ("highest", "lowest")


class Criterion(NamedTuple):
    label: str
    meaning: str


OWN_CRITERIA = {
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
    return OWN_CRITERIA[name].label if name in OWN_CRITERIA else MEASURES[name].label


def criterion_meaning(name: str) -> str:
    return OWN_CRITERIA[name].meaning if name in OWN_CRITERIA else meaning_of(name)


def criterion_in_prose(name: str) -> str:
    return ValueSpaceCurvature.name if name == "value-curvature" else name_in_prose(name)


def read_criteria(options: AblationOptions) -> dict[str, list[str]]:
    """Each criterion's column in heads.csv, and the orders to take."""
    default = () if options.heads is not None else DEFAULT_CRITERIA
    known, found = [*OWN_CRITERIA, *MEASURES], dict[str, list[str]]()
    for given in options.by or default:
        name, _, order = given.strip().lower().replace("-", "_").partition(":")
        if name not in (*known, "random") or order not in ("", *_ORDERS):
            choices = ", ".join(own.replace("_", "-") for own in (*known, "random"))
            raise OptionError(
                "by", given, f"choose from {choices}, perhaps with :highest or :lowest"
            )
        orders = {*found.get(name, ()), *([order] if order else _ORDERS)}
        found[name] = sorted(orders)
    return found
