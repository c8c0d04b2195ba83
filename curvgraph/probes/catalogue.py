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
    """Make the named probes, or else the quick ones.

    Also return the names of those that the user asked for, by name or by giving them options.
    """
    are_named = names is not None
    if names is None:
        names = [name for name, probe_class in PROBES.items() if probe_class.is_quick]
    elif isinstance(names, str):
        names = names.split(",")
    chosen = [_probe_name(name) for name in names]
    options_by_probe = {_probe_name(name): settings for name, settings in options.items()}
    if not chosen:
        raise CurvgraphError("No probe is chosen: name at least one, or leave the option out.")
    unused = sorted(set(options_by_probe) - set(chosen))
    if unused:
        raise CurvgraphError(
            f"There are options for {unused[0]}, which is not run: add it to --probes."
        )
    probes = [
        configure(probe_class, name, options_by_probe.get(name, {}))
        for name, probe_class in PROBES.items()
        if name in chosen
    ]
    required = chosen if are_named else list(options_by_probe)
    return probes, required


def suitable(
    probes: Sequence[Probe], predictor: Predictor, has_labels: bool, required: Iterable[str]
) -> list[Probe]:
    """Return the probes that suit the model and the data. Raise if a `required` one does not."""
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
        name: [need for need in probe_class.needs if not is_met[need]]
        for name, probe_class in PROBES.items()
    }
    for name in required:
        if lacking[name]:
            possible = ", ".join(other for other in PROBES if not lacking[other])
            raise CurvgraphError(
                f"{name} needs {lacking[name][0]}: for {type(predictor.model).__name__} on this "
                f"data, choose from {possible}."
            )
    baseline: list[Probe] = [Clean()] if predicts else []
    return baseline + [probe for probe in probes if not lacking[probe.name]]


def _probe_name(spelling: str) -> str:
    """Return a probe's name as `PROBES` spells it. Raise if there is no such probe."""
    name = str(spelling).strip().lower().replace("_", "-")
    if name not in PROBES:
        raise CurvgraphError(f"There is no probe {spelling!r}: choose from {', '.join(PROBES)}.")
    return name
