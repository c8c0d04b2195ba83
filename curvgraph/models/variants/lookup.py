"""Which variant a command runs: the one that it is given, or else the model's own."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from torch import nn

from curvgraph.config import InferenceOptions, ModelOptions, Numbers
from curvgraph.errors import CurvgraphError, OptionError
from curvgraph.models.loading import Checkpoint
from curvgraph.models.variants.base import Variant
from curvgraph.models.variants.context import variant_in, vary_attention
from curvgraph.models.variants.saved import saved_name
from curvgraph.options import options_of, run_user_file


def choose_variant(checkpoint: Checkpoint, given: ModelOptions) -> tuple[Variant | None, list[str]]:
    """The variant to put into the model, and notes. What is not given is as the model was saved."""
    variant, notes = _given_or_saved(checkpoint, given)
    if variant is None or not variant.only_in_training or not isinstance(given, InferenceOptions):
        return variant, notes
    note = f"The variant {variant.name} acts only in training, so this is the full attention."
    if given.attention is None:
        return None, [note]
    if variant.name == "edge-dropout":
        note += " Train with it in finetune, or remove edges with the probe edge-dropout."
    return None, [*(own for own in notes if own != _runs_as_saved(variant.name)), note]


def _given_or_saved(
    checkpoint: Checkpoint, given: ModelOptions
) -> tuple[Variant | None, list[str]]:
    options: Any = given.attention_option or {}
    layers = given.attention_layers
    if isinstance(given.attention, Variant):
        if options or layers:
            raise CurvgraphError("A Variant has its own options and layers: leave out the others.")
        return given.attention, []
    name, own = _defined(given.attention), saved_name(checkpoint)
    if checkpoint.live is not None and (active := variant_in(checkpoint.live)):
        if name is not None or options or layers:
            raise CurvgraphError(f"The model already runs {active.name}: leave out attention.")
        return None, []
    if (name or own or "none") == "none" and (options or layers):
        raise CurvgraphError("Options and layers need a variant: name one with --attention.")
    if own is None or name not in (None, own):
        notes = [f"The model was saved with {own} attention, which is not used."] if own else []
        if name in (None, "none"):
            return None, notes
        return _named(str(name), layers, options), notes
    saved = Variant.load(checkpoint)
    assert saved is not None
    variant = _named(own, layers or saved.layers, {**options_of(saved), **options})
    variant.learned = saved.learned
    return variant, [_runs_as_saved(own)]


def _runs_as_saved(name: str) -> str:
    return f"The model runs the {name} attention that it was saved with."


def with_variant(model: nn.Module, variant: Variant | None) -> AbstractContextManager[Any]:
    return nullcontext() if variant is None else vary_attention(model, variant)


def _named(name: str, layers: Numbers, options: Mapping[str, Any]) -> Variant:
    if {"name", "layers"} & set(options):
        raise CurvgraphError(
            "name and layers are no options: use --attention and --attention-layers."
        )
    return Variant.named(name, layers=layers, **options)


def _defined(name: object) -> str | None:
    """Return the variant's name, after running FILE.py if the user wrote FILE.py:NAME."""
    if name is not None and not isinstance(name, str):
        raise OptionError("attention", name, "give a variant's name, or a Variant")
    if name is None or ".py:" not in name:
        return name
    file, _, name = name.rpartition(":")
    run_user_file(file)
    return name
