"""Finding a model's attention layers and their stacks, and choosing among them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from torch import nn
from transformers.models.auto import modeling_auto

from curvgraph.errors import CurvgraphError
from curvgraph.models.loading import refuse_unsupported

_ATTENTION_CLASS = re.compile(r"(Attention|Attn)(V?\d+)?$")
_CROSS_PATH = re.compile(r"cross|encoder_attn|EncDec", re.IGNORECASE)
_CROSS_ARGUMENTS = (
    "key_value_states",
    "encoder_hidden_states",
    "cross_attention_states",
    "context",
)
_HEAD_COUNTS = ("num_attention_heads", "num_heads", "n_heads", "num_attn_heads")
_HEAD_SIZES = ("v_head_dim", "attention_head_size", "head_dim", "key_value_proj_dim", "head_size")
_TOWERS = {"text": "text", "language": "text", "vision": "vision", "visual": "vision"}


@dataclass(frozen=True)
class Site:
    """One attention module and its place in the model."""

    module: nn.Module
    path: str
    stack: str
    container: nn.Module  # runs the stack's layers in turn
    block: int  # the layer's number where the path tells it, else 0


def require_module(model: object, function: str) -> None:
    """Raise if the `model` that was passed to the named `function` is not a torch module."""
    if not isinstance(model, nn.Module):
        raise CurvgraphError(
            f"{function} got a {type(model).__name__}: give it a loaded model, "
            "such as transformers.AutoModel.from_pretrained(name)."
        )


def refuse_blocks(site: Site) -> None:
    """Refuse block-sparse attention, which BigBird runs only on long inputs."""
    if type(site.module).__name__.endswith("BlockSparseAttention"):
        longest = (5 + 2 * site.module.num_random_blocks) * site.module.block_size  # type: ignore[operator]
        raise CurvgraphError(
            f"Past {longest} tokens BigBird keeps attention in blocks, not as a map of tokens to "
            "tokens: lower --max-length, or load it with attention_type='original_full'."
        )


def find_sites(model: nn.Module) -> list[Site]:
    """Find the innermost attention modules. Raises if there are none."""
    for module in model.modules():
        refuse_unsupported(getattr(module, "config", None))
        if type(module).__name__ == "PrefixEncoder":
            raise CurvgraphError(
                "Prefix tuning adds keys that are no tokens, so its attention is not a graph on "
                "one set of tokens: use the base model."
            )
    stack_of_container: dict[str, str] = {}
    sites = []
    for path, module in model.named_modules():
        is_innermost = _is_attention(module) and sum(map(_is_attention, module.modules())) == 1
        if not is_innermost:
            continue
        container_path = _container_path(model, path)
        if container_path not in stack_of_container:
            name = _stack_name(model, path, module)
            if name in stack_of_container.values():  # Another stack has taken this name.
                name = container_path or "main"
            stack_of_container[container_path] = name
        numbers = [int(part) for part in path[len(container_path) :].split(".") if part.isdigit()]
        block = numbers[0] if len(numbers) == 1 else 0
        container = model.get_submodule(container_path)
        sites.append(Site(module, path, stack_of_container[container_path], container, block))
    if not sites:
        raise CurvgraphError(
            f"{type(model).__name__} has no attention layers: "
            "use a transformer, such as google/vit-base-patch16-224 or openai-community/gpt2."
        )
    return sites


def layer_sites(model: Any, sites: Sequence[Site]) -> dict[tuple[str, int], Site]:
    """Key the self-attention modules by stack and layer, as a forward pass would number them."""
    if hasattr(model.config, "num_hidden_groups"):  # ALBERT's layers share their modules.
        return {(sites[0].stack, k): sites[0] for k in range(model.config.num_hidden_layers)}
    site_of_layer: dict[tuple[str, int], Site] = {}
    next_layer: dict[str, int] = {}  # by stack
    for site in sites:
        if not _CROSS_PATH.search(site.path) and "Pooling" not in type(site.container).__name__:
            layer = max(site.block, next_layer.get(site.stack, 0))
            site_of_layer[site.stack, layer] = site
            next_layer[site.stack] = layer + 1
    return site_of_layer


def stack_depth(model: nn.Module, site: Site) -> int:
    """Count the layers of the site's stack, with attention or not. Returns 0 if that is unknown."""
    parts = site.path.split(".")
    number_positions = [k for k, part in enumerate(parts) if part.isdigit()]
    if len(number_positions) != 1:
        return 0
    layer_list = model.get_submodule(".".join(parts[: number_positions[0]]))
    return len(list(layer_list.children()))


def is_cross_attention(module: nn.Module, arguments: dict[str, Any]) -> bool:
    if isinstance(module, nn.MultiheadAttention):  # SigLIP pools its tokens with one.
        return bool(arguments["query"].shape != arguments["key"].shape)
    return "Cross" in type(module).__name__ or any(
        arguments.get(name) is not None for name in _CROSS_ARGUMENTS
    )


def has_sink(site: Site) -> bool:
    """Whether the module's softmax has one more column, for a learned sink."""
    return hasattr(site.module, "sinks") or hasattr(site.module, "sink_proj")


def head_count(site: Site) -> int:
    """Read the number of heads from the module's attributes, without a forward pass."""
    return _integer_attribute(site, _HEAD_COUNTS)


def head_shape(site: Site) -> tuple[int, int]:
    """Return the number of heads, and the size of each."""
    return head_count(site), _integer_attribute(site, _HEAD_SIZES)


def _integer_attribute(site: Site, names: Sequence[str]) -> int:
    """Return the first integer that the module, or else its config, has under one of `names`."""
    for owner in (site.module, getattr(site.module, "config", None)):
        for name in names:
            value = getattr(owner, name, None)
            if isinstance(value, int):
                return value
    raise CurvgraphError(
        f"The heads of {type(site.module).__name__} cannot be told from its attributes: "
        "choose a variant that learns nothing, or ablate with the mean."
    )


def has_attention(model: nn.Module) -> bool:
    return any(map(_is_attention, model.modules()))


def _is_attention(module: nn.Module) -> bool:
    return bool(_ATTENTION_CLASS.search(type(module).__name__))


def _container_path(model: nn.Module, path: str) -> str:
    """Find the path of the module that calls the outermost list of layers on `path`."""
    parts = path.split(".")
    end = next((k for k, part in enumerate(parts) if part.isdigit()), len(parts) - 1)
    while end and isinstance(
        model.get_submodule(".".join(parts[:end])), nn.ModuleList | nn.ModuleDict
    ):
        end -= 1
    return ".".join(parts[:end])


def _stack_name(model: nn.Module, path: str, module: nn.Module) -> str:
    words = re.split(r"[._]", path)
    for word in words:
        if word in _TOWERS:
            return _TOWERS[word]
    is_causal = getattr(module, "is_causal", None)
    if is_causal is None and "encoder" not in words:
        model_type = getattr(getattr(model, "config", None), "model_type", None)
        is_causal = (
            model_type in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
            and model_type not in modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES
        )
    return "decoder" if is_causal or "decoder" in words else "encoder"
