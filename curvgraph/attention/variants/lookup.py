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
    checkpoint: Checkpoint, given: ModelOptions
) -> tuple[Variant | None, list[Note]]:
    """The variant to put into the model, and notes. What is not given is as the model was saved."""
    variant, notes = _given_or_saved(checkpoint, given)
    if variant is None or not variant.only_in_training or not isinstance(given, InferenceOptions):
        return variant, notes
    text = f"The variant {variant.name} acts only in training, so this is the full attention."
    if given.attention is not None and variant.name == "edge-dropout":
        text += " Train with it in finetune, or remove edges with the probe edge-dropout."
    other_notes = [note for note in notes if note.code != _RUNS_AS_SAVED]
    return None, [*other_notes, warning("variant-only-in-training", text)]


def _given_or_saved(
    checkpoint: Checkpoint, given: ModelOptions
) -> tuple[Variant | None, list[Note]]:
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
        notes = (
            [
                warning(
                    "saved-variant-unused",
                    f"The model was saved with {own} attention, which is not used.",
                )
            ]
            if own
            else []
        )
        if name in (None, "none"):
            return None, notes
        return _named(str(name), layers, options), notes
    saved = Variant.load(checkpoint)
    assert saved is not None
    variant = _named(own, layers or saved.layers, {**options_of(saved), **options})
    variant.learned = saved.learned
    note = Note(_RUNS_AS_SAVED, f"The model runs the {own} attention that it was saved with.")
    return variant, [note]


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
