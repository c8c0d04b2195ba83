"""`vary_attention`, which puts a variant into a user's model for the length of a block."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import wraps
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from torch import nn

from curvgraph.attention.selection import Selection
from curvgraph.attention.sites import (
    Site,
    find_sites,
    has_sink,
    head_shape,
    layer_sites,
    require_module,
)
from curvgraph.attention.variants.base import Variant, describe_variant
from curvgraph.attention.variants.participant import (
    Edit,
    VariantParticipant,
    causal_refusal,
    parameter_prefix,
)
from curvgraph.attention.variants.saved import CONFIG_KEY, write_variant
from curvgraph.errors import CurvgraphError
from curvgraph.models.loading import pretrained_part
from curvgraph.models.placement import running_device
from curvgraph.models.runtime import NEEDS_WHOLE_MAPS, temporary_attribute
from curvgraph.options.common import Numbers
from curvgraph.options.values import read_numbers

_MODULE_NAME = "attention_variant"
_ACTIVE: WeakKeyDictionary[nn.Module, VariantParticipant] = WeakKeyDictionary()


@contextmanager
def vary_attention(
    model: nn.Module, variant: str | Variant, *, layers: Numbers = None, **options: Any
) -> Iterator[Variant]:
    """Run a model with an attention variant inside a `with` block, and restore it afterwards.

    Inside, the variant's learned parameters are among the model's, and `save_pretrained` records
    the variant.

    Args:
        model: A transformers model, wrapped or not.
        variant: A name such as `"twicing"`, or a `Variant`.
        layers: The layers to change, from 0. By default, all.
        options: The named variant's options.

    Returns:
        A context manager whose value is the `Variant`, which keeps what it learns for later blocks.

    Example:
        >>> with cg.vary_attention(model, "twicing", strength=0.5):
        ...     output = model(**batch)
    """
    require_module(model, "vary_attention")
    if isinstance(variant, str):
        variant = Variant.named(variant, layers=layers, **options)
    elif not isinstance(variant, Variant) or options:
        raise CurvgraphError("Give a variant's name with its options, or a Variant without any.")
    elif layers is not None:
        variant = copy.copy(variant)
        variant.layers = read_numbers("layers", layers)
    inner = pretrained_part(model)
    active = variant_in(inner)
    if active is not None:
        raise CurvgraphError(f"The model already runs {active.name}: use one variant at a time.")
    sites = find_sites(inner)
    _make_parameters(variant, _chosen_sites(inner, sites, variant))
    participant = VariantParticipant(inner, variant)
    with ExitStack() as undo:
        undo.enter_context(participant.attached(inner, sites))
        _ACTIVE[inner] = participant
        undo.callback(_ACTIVE.pop, inner)
        if len(variant.learned):
            inner.add_module(_MODULE_NAME, variant.learned)
            undo.callback(delattr, inner, _MODULE_NAME)
        undo.enter_context(temporary_attribute(inner.config, CONFIG_KEY, variant.name))
        undo.enter_context(temporary_attribute(inner, NEEDS_WHOLE_MAPS, True))
        if getattr(inner, "generation_config", None) is not None and not variant.only_in_training:
            undo.enter_context(temporary_attribute(inner.generation_config, "use_cache", False))
        for module in model.modules():
            if hasattr(type(module), "save_pretrained") and inner in module.modules():
                save = _save_with_variant(module, variant)
                undo.enter_context(temporary_attribute(module, "save_pretrained", save))
        yield variant


def variant_in(model: nn.Module) -> Variant | None:
    """Return the variant that the model is running now, or None."""
    return next((_ACTIVE[module].variant for module in model.modules() if module in _ACTIVE), None)


@contextmanager
def editing_maps(model: nn.Module, edit: Edit) -> Iterator[None]:
    """Pass every layer's map through `edit`, after the variant if there is one."""
    with ExitStack() as undo:
        if variant_in(model) is None:
            undo.enter_context(vary_attention(model, Variant()))
        undo.enter_context(temporary_attribute(_ACTIVE[pretrained_part(model)], "edit", edit))
        yield


def plain_attention(model: nn.Module) -> AbstractContextManager[None]:
    """Suspend the model's variant for the length of a block."""
    return temporary_attribute(_ACTIVE[pretrained_part(model)], "variant", Variant())


def _chosen_sites(
    model: Any, sites: Sequence[Site], variant: Variant
) -> dict[tuple[str, int], Site]:
    """Return the sites of the variant's layers. Raises if the variant cannot run in them."""
    site_of_layer = layer_sites(model, sites)
    Selection(variant.layers, heads=None).require_present(dict.fromkeys(site_of_layer, 1))
    chosen = {
        (stack, layer): site
        for (stack, layer), site in site_of_layer.items()
        if not variant.layers or layer in variant.layers
    }
    for site in chosen.values():
        if has_sink(site):
            raise CurvgraphError(
                f"{variant.name} is not defined for {model.config.model_type}, whose attention "
                "also goes to a learned sink: use another model."
            )
        if site.stack == "decoder" and not variant.works_when_causal:
            raise causal_refusal(variant)
    return chosen


def _make_parameters(variant: Variant, sites: dict[tuple[str, int], Site]) -> None:
    """Create the variant's learned parameters for each layer, keeping those that it has."""
    if not variant.new_parameters(1, 1):
        variant.learned = nn.ParameterDict()
        return
    used_keys = set()
    for (stack, layer), site in sites.items():
        device = running_device(site.module)
        for name, initial in variant.new_parameters(*head_shape(site)).items():
            key = parameter_prefix(stack, layer) + name
            used_keys.add(key)
            if key not in variant.learned:
                variant.learned[key] = nn.Parameter(initial)
            if variant.learned[key].shape != initial.shape:
                raise CurvgraphError(
                    f"The parameters of this {variant.name} were learned in a model of another "
                    "shape: make a new variant."
                )
            variant.learned[key].data = variant.learned[key].data.to(device)
    # A parameter that no layer uses would stall training on several processes.
    variant.learned = nn.ParameterDict({key: variant.learned[key] for key in sorted(used_keys)})


def _save_with_variant(model: Any, variant: Variant) -> Any:
    """Wrap the model's `save_pretrained`, so that it also writes the variant's file."""
    save = model.save_pretrained

    @wraps(save)
    def save_pretrained(save_directory: Any, *args: Any, **kwargs: Any) -> Any:
        if kwargs.get("is_main_process", True):
            # The variant is written first, so that a checkpoint never lacks it.
            write_variant(describe_variant(variant), variant.learned, Path(save_directory))
        return save(save_directory, *args, **kwargs)

    return save_pretrained
