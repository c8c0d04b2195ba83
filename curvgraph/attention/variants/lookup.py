"""Which variant a command runs: the one that it is given, or else the model's own."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from torch import nn

from curvgraph.attention.variants.base import Variant
from curvgraph.attention.variants.context import variant_in, vary_attention
from curvgraph.attention.variants.saved import saved_name
from curvgraph.errors import CurvgraphError, OptionError
from curvgraph.models.loading import Checkpoint
from curvgraph.notes import Note, warning
from curvgraph.options.common import InferenceOptions, ModelOptions, Numbers
from curvgraph.options.declaring import options_of, run_user_file

_RUNS_AS_SAVED = "saved-variant"


def choose_variant(
    checkpoint: Checkpoint, model_options: ModelOptions
) -> tuple[Variant | None, list[Note]]:
    """Choose the variant to put into the model, with notes for the user.

    Whatever the options leave open stays as the model was saved.
    """
    variant, notes = _requested_or_saved(checkpoint, model_options)
    is_inference = isinstance(model_options, InferenceOptions)
    if variant is None or not variant.only_in_training or not is_inference:
        return variant, notes
    text = f"The variant {variant.name} acts only in training, so this is the full attention."
    if model_options.attention is not None and variant.name == "edge-dropout":
        text += " Train with it in finetune, or remove edges with the probe edge-dropout."
    other_notes = [note for note in notes if note.code != _RUNS_AS_SAVED]
    return None, [*other_notes, warning("variant-only-in-training", text)]


def _requested_or_saved(
    checkpoint: Checkpoint, model_options: ModelOptions
) -> tuple[Variant | None, list[Note]]:
    options: Any = model_options.attention_option or {}
    layers = model_options.attention_layers
    if isinstance(model_options.attention, Variant):
        if options or layers:
            raise CurvgraphError("A Variant has its own options and layers: leave out the others.")
        return model_options.attention, []
    requested_name = _resolve_name(model_options.attention)
    stored_name = saved_name(checkpoint)
    active = None if checkpoint.live is None else variant_in(checkpoint.live)
    if active:
        if requested_name is not None or options or layers:
            raise CurvgraphError(f"The model already runs {active.name}: leave out attention.")
        return None, []
    effective_name = requested_name or stored_name or "none"
    if effective_name == "none" and (options or layers):
        raise CurvgraphError("Options and layers need a variant: name one with --attention.")
    if stored_name is None or requested_name not in (None, stored_name):
        notes = []
        if stored_name:
            text = f"The model was saved with {stored_name} attention, which is not used."
            notes.append(warning("saved-variant-unused", text))
        if requested_name in (None, "none"):
            return None, notes
        return _make_variant(str(requested_name), layers, options), notes
    saved = Variant.load(checkpoint)
    assert saved is not None
    variant = _make_variant(stored_name, layers or saved.layers, {**options_of(saved), **options})
    variant.learned = saved.learned
    text = f"The model runs the {stored_name} attention that it was saved with."
    return variant, [Note(_RUNS_AS_SAVED, text)]


def with_variant(model: nn.Module, variant: Variant | None) -> AbstractContextManager[Any]:
    return nullcontext() if variant is None else vary_attention(model, variant)


def _make_variant(name: str, layers: Numbers, options: Mapping[str, Any]) -> Variant:
    if {"name", "layers"} & set(options):
        raise CurvgraphError(
            "name and layers are not options of a variant: use --attention and --attention-layers."
        )
    return Variant.named(name, layers=layers, **options)


def _resolve_name(name: object) -> str | None:
    """Return the variant's name, after running FILE.py if the user wrote FILE.py:NAME."""
    if name is not None and not isinstance(name, str):
        raise OptionError("attention", name, "give a variant's name, or a Variant")
    if name is None or ".py:" not in name:
        return name
    file, _, name_in_file = name.rpartition(":")
    run_user_file(file)
    return name_in_file
