"""The base class of attention variants, and the tensors that one is given."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, dataclass_transform

import torch
from torch import nn

from curvgraph.attention.variants.saved import saved_record
from curvgraph.errors import CurvgraphError
from curvgraph.options.common import Numbers
from curvgraph.options.declaring import configure, options_of
from curvgraph.options.values import read_numbers

_KINDS: dict[str, type["Variant"]] = {}


@dataclass(frozen=True, eq=False, kw_only=True)
class AttentionCall:
    """One layer's self-attention, at the moment that it would multiply its map and its values.

    Attributes:
        stack: As in `AttentionMap`.
        layer: As in `AttentionMap`.
        logits: The model's own masked logits, (batch, heads, n, n).
        probabilities: Their softmax.
        keys: (batch, heads, n, d), or None if the model does not compute them separately.
        values: (batch, heads, n, d).
        first_values: The values of the stack's first layer, if the variant `needs_first_values`.
        allowed: Booleans of shape (batch, 1, n, n): the keys that each real query may see.
        parameters: This layer's learned parameters, as `new_parameters` named them.
        training: Whether the layer is in training mode.

    Example:
        >>> class Residual(cg.Variant):
        ...     def output(self, call: cg.AttentionCall, weights):
        ...         return weights @ call.values + call.values
    """

    stack: str
    layer: int
    logits: torch.Tensor
    probabilities: torch.Tensor
    keys: torch.Tensor | None
    values: torch.Tensor
    first_values: torch.Tensor | None
    allowed: torch.Tensor
    parameters: Mapping[str, torch.Tensor]
    training: bool

    @cached_property
    def token_mask(self) -> torch.Tensor:
        """Booleans of shape (batch, 1, 1, n), false for padding."""
        return self.allowed.diagonal(dim1=-2, dim2=-1)[..., None, :]

    @cached_property
    def is_causal(self) -> bool:
        """Whether some token may see another that may not see it."""
        return not torch.equal(self.allowed, self.allowed.mT)

    @property
    def context(self) -> torch.Tensor:
        """The tokens that may influence each query: `allowed` if causal, else `token_mask`."""
        return self.allowed if self.is_causal else self.token_mask


@dataclass_transform(kw_only_default=True)
@dataclass(kw_only=True, eq=False)
class Variant:
    """Another form of attention. A subclass declares options as fields, and overrides some steps.

    Attributes:
        layers: The layers to change, from 0, or None for all.
        learned: The learned parameters of all layers, once the variant has been in a model.

    Example:
        >>> class Sharpen(cg.Variant, name="sharpen"):
        ...     power: float = 2.0
        ...
        ...     def weights(self, call):
        ...         return torch.nn.functional.normalize(call.probabilities**self.power, 1, -1)
        >>> with cg.vary_attention(model, "sharpen", power=3):
        ...     output = model(**batch)
    """

    name: ClassVar[str] = "none"
    needs_first_values: ClassVar[bool] = False
    works_when_causal: ClassVar[bool] = True
    only_in_training: ClassVar[bool] = False

    def __init_subclass__(cls, name: str | None = None) -> None:
        dataclass(kw_only=True, eq=False)(cls)
        if name is None and not _is_built_in(cls):
            name = cls.__name__
        if name is not None:
            if not _is_built_in(cls) and (name == "none" or _is_built_in(_KINDS.get(name, cls))):
                raise CurvgraphError(f"A built-in variant is called {name}: choose another name.")
            cls.name = name
            _KINDS[name] = cls

    def __post_init__(self) -> None:
        self.layers: list[int] | None = None
        self.learned = nn.ParameterDict()

    @staticmethod
    def named(name: str, *, layers: Numbers = None, **options: Any) -> "Variant":
        """Make the variant of this `name`, for the chosen `layers`, with its options checked."""
        if name not in _KINDS:
            raise CurvgraphError(
                f"There is no attention variant {name!r}: choose from {', '.join(_KINDS)}, "
                "or give your own as FILE.py:NAME."
            )
        variant = configure(_KINDS[name], name, options)
        variant.layers = read_numbers("layers", layers)
        return variant

    @staticmethod
    def load(model: Any) -> "Variant | None":
        """Return the variant that `model`, a folder or a hub name, was saved with, or None."""
        record = saved_record(model)
        if record is None:
            return None
        variant = Variant.named(record["name"], layers=record["layers"], **record["options"])
        variant.learned = record["learned"]
        return variant

    def new_parameters(self, heads: int, head_size: int) -> dict[str, torch.Tensor]:
        """The starting values of what one layer learns."""
        return {}

    def keys(self, keys: torch.Tensor) -> torch.Tensor:
        """The keys to compute the logits from."""
        return keys

    def weights(self, call: AttentionCall) -> torch.Tensor:
        """The attention map. Curvature is taken on it, with its rows renormalised."""
        return call.probabilities

    def training_weights(self, call: AttentionCall, weights: torch.Tensor) -> torch.Tensor:
        """The map that a training pass goes on with. Like dropout, it does not reach curvature."""
        return weights

    def output(self, call: AttentionCall, weights: torch.Tensor) -> torch.Tensor:
        """The heads' output, shaped like `call.values`, from the map after dropout."""
        return weights @ call.values


def describe_variant(variant: Variant) -> dict[str, Any]:
    return {"name": variant.name, "options": options_of(variant), "layers": variant.layers}


def _is_built_in(variant_class: type) -> bool:
    return variant_class.__module__.startswith(f"{__package__}.")
