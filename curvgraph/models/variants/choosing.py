"""Which variant a command runs: the one that it is given, or else the model's own."""

import sys
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from importlib.util import module_from_spec, spec_from_file_location
from typing import Any

from torch import nn

from curvgraph.errors import CurvgraphError, first_line
from curvgraph.models.loading import Checkpoint
from curvgraph.models.variants.applying import variant_in, vary_attention
from curvgraph.models.variants.storing import saved_name
from curvgraph.models.variants.variant import Variant
from curvgraph.options import options_of


@dataclass(frozen=True)
class Request:
    """A variant as a shell gives it. What is left out is as the model was saved."""

    name: str | None
    options: Mapping[str, Any] = field(default_factory=dict)
    layers: list[int] | None = None


Attention = str | Variant | Request | None


def choose_variant(checkpoint: Checkpoint, given: Attention) -> tuple[Variant | None, list[str]]:
    """The variant to put into the model, and notes for the user."""
    if isinstance(given, Variant):
        return given, []
    request = given if isinstance(given, Request) else Request(given)
    name, own = _defined(request.name), saved_name(checkpoint)
    if checkpoint.live is not None and (active := variant_in(checkpoint.live)):
        if name is not None:
            raise CurvgraphError(f"The model already runs {active.name}: leave out attention.")
        return None, []
    if (name or own or "none") == "none" and (request.options or request.layers):
        raise CurvgraphError("Options and layers need a variant: name one with --attention.")
    if own is None or name not in (None, own):
        notes = [f"The model was saved with {own} attention, which is not used."] if own else []
        if name in (None, "none"):
            return None, notes
        return _named(str(name), request.layers, request.options), notes
    saved = Variant.load(checkpoint)
    assert saved is not None
    variant = _named(own, request.layers or saved.layers, {**options_of(saved), **request.options})
    variant.learned = saved.learned
    return variant, [f"The model runs the {own} attention that it was saved with."]


def running(model: nn.Module, variant: Variant | None) -> AbstractContextManager[Any]:
    return nullcontext() if variant is None else vary_attention(model, variant)


def _named(name: str, layers: list[int] | None, options: Mapping[str, Any]) -> Variant:
    if {"name", "layers"} & set(options):
        raise CurvgraphError(
            "name and layers are no options: use --attention and --attention-layers."
        )
    return Variant.named(name, layers=layers, **options)


def _defined(name: object) -> str | None:
    """FILE.py:NAME runs that file. Only the user can ask for this, never a saved model."""
    if name is not None and not isinstance(name, str):
        raise CurvgraphError(f"attention is {name!r}: give a variant's name, or a Variant.")
    if name is None or ".py:" not in name:
        return name
    file, _, name = name.rpartition(":")
    try:
        spec = spec_from_file_location("curvgraph_own_variant", file)
        assert spec is not None
        assert spec.loader is not None
        sys.modules[spec.name] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[spec.name])
    except CurvgraphError:
        raise
    except Exception as error:  # The user's code may raise anything.
        raise CurvgraphError(f"{file} cannot be run ({first_line(error)}): correct it.") from error
    return name
