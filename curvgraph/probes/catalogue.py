"""The probes by name, and which of them suit a model."""

from collections.abc import Iterable, Mapping, Sequence
from pkgutil import resolve_name
from typing import Any

from curvgraph.errors import CurvgraphError
from curvgraph.options.declaring import configure
from curvgraph.probes import base
from curvgraph.probes.base import Probe
from curvgraph.probes.clean import Clean
from curvgraph.probes.options import PROBE_CLASSES
from curvgraph.probes.predictor import Predictor

PROBES: dict[str, type[Probe]] = {
    name: resolve_name(f"curvgraph.probes.{path}") for name, path in PROBE_CLASSES.items()
}


def make_probes(
    names: str | Iterable[str] | None, options: Mapping[str, Mapping[str, Any]]
) -> tuple[list[Probe], list[str]]:
    """The named probes, or else the quick ones; and the names of those that the user asked for."""
    are_named = names is not None
    if names is None:
        names = [name for name, kind in PROBES.items() if kind.is_quick]
    chosen = [_spelled(name) for name in (names.split(",") if isinstance(names, str) else names)]
    given = {_spelled(name): own for name, own in options.items()}
    if not chosen:
        raise CurvgraphError("No probe is chosen: name at least one, or leave the option out.")
    if unused := sorted(set(given) - set(chosen)):
        raise CurvgraphError(
            f"There are options for {unused[0]}, which is not run: add it to --probes."
        )
    made = [configure(PROBES[name], name, given.get(name, {})) for name in PROBES if name in chosen]
    return made, chosen if are_named else list(given)


def suitable(
    probes: Sequence[Probe], predictor: Predictor, has_labels: bool, required: Iterable[str]
) -> list[Probe]:
    """The probes that suit the model and the data. It is an error if a `required` one does not."""
    is_classifier = predictor.classes is not None
    predicts = is_classifier or predictor.is_language_model
    is_met = {
        base.IMAGE_CLASSIFIER: is_classifier and predictor.kind == "image",
        base.CLASSIFIER: is_classifier,
        base.LABELS: has_labels,
        base.ATTENTION: predictor.has_attention,
        base.TEXT_PREDICTOR: predicts and predictor.kind == "text",
    }
    lacking = {
        name: [need for need in kind.needs if not is_met[need]] for name, kind in PROBES.items()
    }
    for name in required:
        if lacking[name]:
            possible = ", ".join(other for other in PROBES if not lacking[other])
            raise CurvgraphError(
                f"{name} needs {lacking[name][0]}: for {type(predictor.model).__name__} on this "
                f"data, choose from {possible}."
            )
    return [Clean()] * predicts + [probe for probe in probes if not lacking[probe.name]]


def _spelled(given: str) -> str:
    if (name := str(given).strip().lower().replace("_", "-")) not in PROBES:
        raise CurvgraphError(f"There is no probe {given!r}: choose from {', '.join(PROBES)}.")
    return name
