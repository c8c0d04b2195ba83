"""Opening a hub name, a folder or a live model."""

import copy
import inspect
import logging
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from weakref import WeakSet

import torch
import transformers
from huggingface_hub import try_to_load_from_cache
from torch import nn
from transformers import PreTrainedModel
from transformers.models.auto import modeling_auto

from curvgraph.contents import TEXT_WITH_IMAGES
from curvgraph.errors import CurvgraphError, reraise_as_user_error
from curvgraph.models.adapters import merge_adapter, read_adapter
from curvgraph.models.hub import hub_errors, require_config
from curvgraph.models.placement import room_for_weights, running_device
from curvgraph.models.runtime import choose_device, choose_dtype, hiding_load_report
from curvgraph.models.transformers_internals import set_implementation

_KIND_OF_INPUT = {"input_ids": "text", "pixel_values": "image"}
CLASSIFIERS = ("ForSequenceClassification", "ForImageClassification", "WithTeacher")
TOWER_OF_KIND = {"image": "vision_model", "text": "text_model"}
_REMOTE_CODE = "needs code from its repository: read that code, then pass --trust-remote-code."
_UNSUPPORTED_TYPES = {
    "wavlm": "computes attention in a fused call that yields no maps",
    "longformer": "keeps attention as a band, not as a map of tokens to tokens",
    "led": "keeps attention as a band, not as a map of tokens to tokens",
    "longt5": "keeps attention in blocks, not as a map of tokens to tokens",
    "reformer": "keeps attention in buckets, not as a map of tokens to tokens",
    "nystromformer": "approximates attention, and lets padding into it",
    "vit_mae": "drops and shuffles its patches at random",
}
_WITH_RANDOM_HEAD: WeakSet[nn.Module] = WeakSet()

ModelLike = str | os.PathLike[str] | nn.Module


@dataclass(frozen=True)
class Checkpoint:
    """A model that is known but perhaps not loaded, so that bad data can be refused first."""

    name: str
    config: Any
    model_class: Any
    live: nn.Module | None = None
    revision: str | None = None
    trust_remote_code: bool = False
    adapter_base: str | None = None  # where the weights are, if `name` holds only a PEFT adapter
    base_revision: str | None = None
    attn_implementation: str | None = None  # None for the default of transformers

    @property
    def kinds(self) -> tuple[str, ...]:
        """The kinds of raw input that the model reads. The first is its default."""
        if all(hasattr(self.model_class, f"get_{kind}_features") for kind in TOWER_OF_KIND):
            return tuple(TOWER_OF_KIND)
        main_input = getattr(self.model_class, "main_input_name", "input_ids")
        if main_input == "input_ids" and is_vision_language(self.config):
            return "text", TEXT_WITH_IMAGES
        return (_KIND_OF_INPUT[main_input],) if main_input in _KIND_OF_INPUT else ()

    @property
    def predicts(self) -> bool:
        """Whether its head is that of a classifier or a causal language model."""
        return str(self.model_class.__name__).endswith((*CLASSIFIERS, "ForCausalLM", "LMHeadModel"))

    def commit(self) -> str | None:
        """The hub commit that was loaded. A folder or a live model has none that we can know."""
        if self.live is not None or Path(self.name).exists():
            return None
        file = "adapter_config.json" if self.adapter_base else "config.json"
        cached = try_to_load_from_cache(self.name, file, revision=self.revision)
        return Path(cached).parent.name if isinstance(cached, str) else self.revision

    @property
    def base(self) -> tuple[str, str | None]:
        """The name and the revision of the model that has the config and the full weights."""
        if self.adapter_base:
            return self.adapter_base, self.base_revision
        return self.name, self.revision


def refuse_unsupported(config: object) -> None:
    model_type = getattr(config, "model_type", None)
    if model_type in _UNSUPPORTED_TYPES:
        raise CurvgraphError(
            f"The model type {model_type} {_UNSUPPORTED_TYPES[model_type]}: "
            "use a model with plain softmax self-attention."
        )


def is_vision_language(config: Any) -> bool:
    """Whether this is a language model that reads images among its tokens."""
    return config.model_type in modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES


def has_decoder(model: Any) -> bool:
    """Whether the model is an encoder-decoder. T5EncoderModel's config wrongly claims to be."""
    return bool(model.config.is_encoder_decoder) and hasattr(body_of(model), "decoder")


def writes_with_a_decoder(model: Any) -> bool:
    """Whether an answer goes to a decoder of its own. BART's classifier reads one sequence."""
    return has_decoder(model) and not type(model).__name__.endswith(CLASSIFIERS)


def takes_a_mask(model: Any) -> bool:
    """Whether the model takes an attention mask. CPM-Ant, for one, guesses the padding instead."""
    bodies = (module for module in model.modules() if isinstance(module, PreTrainedModel))
    return any("attention_mask" in inspect.signature(body.forward).parameters for body in bodies)


def has_random_head(model: nn.Module) -> bool:
    """Whether the model's checkpoint lacked weights that only its predictions need."""
    return model in _WITH_RANDOM_HEAD


def pretrained_part(model: nn.Module) -> Any:
    """The transformers model inside any wrappers (PEFT, DDP, torch.compile)."""
    for module in model.modules():
        if isinstance(module, PreTrainedModel):
            return module
    raise CurvgraphError(
        f"{type(model).__name__} holds no transformers model: give a PreTrainedModel, or pass "
        "your own attention maps to ollivier_ricci."
    )


def body_of(model: Any) -> Any:
    """The model without its task head. In DINOv3, `base_model` lacks the embeddings too."""
    if model.base_model is model and hasattr(model, "classifier"):  # CLIP's image classifier
        return getattr(model, "vision_model", model)
    takes_input = model.main_input_name in inspect.signature(model.base_model.forward).parameters
    return model.base_model if takes_input else model


def open_checkpoint(
    model: ModelLike,
    revision: str | None = None,
    trust_remote_code: bool = False,
    attn_implementation: str | None = None,
) -> Checkpoint:
    """Read the config of a hub name, a folder or a live model, without loading any weights."""
    checkpoint = _open_checkpoint(model, revision, trust_remote_code)
    if attn_implementation is None:
        return checkpoint
    if checkpoint.live is not None:
        raise CurvgraphError(
            "A live model keeps its own attention kernel: call "
            f"model.set_attn_implementation({attn_implementation!r}), and leave out the option."
        )
    if "/" in attn_implementation and not trust_remote_code:
        raise CurvgraphError(f"The kernel {attn_implementation} {_REMOTE_CODE}")
    set_implementation(checkpoint.config, attn_implementation)
    return replace(checkpoint, attn_implementation=attn_implementation)


def _open_checkpoint(model: ModelLike, revision: str | None, trust_remote_code: bool) -> Checkpoint:
    if isinstance(model, nn.Module):
        inner = pretrained_part(model)
        name = inner.name_or_path or type(inner).__name__
        return Checkpoint(name, inner.config, type(inner), model, revision, trust_remote_code)
    if not isinstance(model, str | os.PathLike):
        raise CurvgraphError(
            f"The model is a {type(model).__name__}: give a hub name, a folder or a loaded model."
        )
    name = os.path.expanduser(model)
    adapter = read_adapter(name, revision)
    if adapter is None:
        config = _read_config(name, revision, trust_remote_code)
        return Checkpoint(name, config, _model_class(config), None, revision, trust_remote_code)
    # A folder has no revisions, so there the option can only mean the base model's.
    base_revision = revision if revision and os.path.exists(name) else adapter.base_revision
    config = _read_config(adapter.base, base_revision, trust_remote_code)
    return Checkpoint(
        name,
        config,
        adapter.model_class(config) or _model_class(config),
        revision=revision,
        trust_remote_code=trust_remote_code,
        adapter_base=adapter.base,
        base_revision=base_revision,
    )


def _read_config(name: str, revision: str | None, trust_remote_code: bool) -> Any:
    path = Path(name)
    if path.exists() and path.suffix != ".json" and not (path / "config.json").is_file():
        nested_configs = sorted(path.glob("*/config.json"), key=lambda file: (len(str(file)), file))
        remedy = "give a folder written by save_pretrained"
        if nested_configs:
            remedy = f"name one of the models inside, such as {nested_configs[-1].parent}"
        raise CurvgraphError(f"{name} is not a folder with a config.json: {remedy}.")
    problem = f"The config of {name} cannot be read"
    remedy = "check the file, or upgrade transformers"
    with _explaining_failure(name, problem, remedy), hub_errors(name, revision):
        try:
            config = transformers.AutoConfig.from_pretrained(
                name, revision=revision, trust_remote_code=trust_remote_code
            )
        except (OSError, ValueError):
            require_config(name, revision)
            raise
    refuse_unsupported(config)
    set_implementation(config, None)  # A config may name a kernel on the hub, which is remote code.
    return config


def _model_class(config: Any) -> Any:
    """Find the class that saved the weights, so that all of them can be loaded."""
    if config.model_type == "timm_wrapper" and not config.architectures and config.num_labels:
        return transformers.TimmWrapperForImageClassification
    if not getattr(config, "auto_map", None):
        for name in config.architectures or []:
            if hasattr(transformers, name):
                return getattr(transformers, name)
        base_class = transformers.MODEL_MAPPING.get(type(config), None)
        if isinstance(base_class, type):
            return base_class
    for name in ("AutoModel", "AutoModelForCausalLM", "AutoModelForMaskedLM"):
        if name in getattr(config, "auto_map", {}):
            return getattr(transformers, name)
    return transformers.AutoModel


def loading(checkpoint: Checkpoint, part: str, remedy: str) -> AbstractContextManager[None]:
    """Explain a failure to load a part of the checkpoint."""
    return _explaining_failure(
        checkpoint.name, f"The {part} of {checkpoint.name} cannot be loaded", remedy
    )


@contextmanager
def _explaining_failure(name: str, problem: str, remedy: str) -> Iterator[None]:
    with reraise_as_user_error(problem, remedy):
        try:
            yield
        except Exception as error:
            if "trust_remote_code" in str(error):
                raise CurvgraphError(f"{name} {_REMOTE_CODE}") from error
            raise


def load_model(
    checkpoint: Checkpoint,
    device: str | torch.device | None,
    dtype: str | torch.dtype | None,
    needs_head: bool = False,
    device_map: Any = None,
) -> nn.Module:
    """Load a checkpoint onto its devices. A live model is only checked, and never moved or cast."""
    if device_map is not None and (checkpoint.live is not None or device not in (None, "auto")):
        raise CurvgraphError(
            "--device-map places a checkpoint as it is loaded: leave it out with --device, under "
            "torchrun, and for a live model."
        )
    if checkpoint.live is not None:
        return _require_same_device_and_dtype(checkpoint.live, device, dtype)
    target = choose_device(device)
    if dtype is None:
        dtype = _default_dtype(checkpoint, target, is_spread=device_map is not None)
    if device_map is None and getattr(checkpoint.config, "quantization_config", None):
        device_map = {"": target}  # Quantized weights cannot always be moved afterwards.
    placement = {} if device_map is None else {"device_map": device_map}
    model: nn.Module = load_weights(
        checkpoint, checkpoint.model_class, needs_head, dtype=choose_dtype(dtype), **placement
    )
    if device_map is not None:
        return model
    with loading(checkpoint, "weights", "use a smaller --dtype, or --device-map auto"):
        return model.to(target)


def _default_dtype(checkpoint: Checkpoint, device: torch.device, is_spread: bool) -> torch.dtype:
    """Choose float32 if the weights fit in it, and otherwise the checkpoint's own dtype.

    In half precision the maps vary with the batch.
    """
    config = checkpoint.config
    saved_dtype: torch.dtype = config.dtype or config.get_text_config().dtype
    if saved_dtype not in (torch.bfloat16, torch.float16):
        return torch.float32
    if getattr(config, "quantization_config", None):
        return saved_dtype
    float32_bytes = 4 * sum(weight.numel() for weight in model_outline(checkpoint).parameters())
    if float32_bytes <= room_for_weights(device, is_spread):
        return torch.float32
    logging.getLogger("curvgraph").warning(
        "Note: in float32 the weights would take %.1f GB, so they are loaded in their own %s.",
        float32_bytes / 1e9,
        str(saved_dtype).removeprefix("torch."),
    )
    return saved_dtype


def model_outline(checkpoint: Checkpoint) -> Any:
    """Build the model without any weights, which is enough to encode its inputs."""
    model_class = checkpoint.model_class
    config = copy.deepcopy(checkpoint.config)
    with loading(checkpoint, "config", "correct it"), torch.device("meta"):
        if hasattr(model_class, "from_config"):  # Only an auto class has this method.
            return model_class.from_config(config, trust_remote_code=checkpoint.trust_remote_code)
        return model_class(config)


def load_weights(
    checkpoint: Checkpoint, model_class: Any, needs_head: bool = False, **options: Any
) -> Any:
    """Load a checkpoint. A missing weight is an error, except in a task head that is not needed."""
    name, revision = checkpoint.base
    if any((getattr(checkpoint.config, "pruned_heads", None) or {}).values()):
        raise CurvgraphError(
            f"{name} has pruned heads, which transformers 5 cannot load: give the model as it was "
            "before pruning. `curvgraph ablate --heads` removes heads from that."
        )
    remedy = "check that the checkpoint is complete"
    if getattr(checkpoint.config, "quantization_config", None):
        remedy = "it is quantized, so install what its method needs, or give the unquantized model"
    with (
        loading(checkpoint, "weights", remedy),
        hub_errors(name, revision, "model.safetensors"),
        hiding_load_report(),
    ):
        model, loading_info = model_class.from_pretrained(
            name,
            revision=revision,
            trust_remote_code=checkpoint.trust_remote_code,
            attn_implementation=checkpoint.attn_implementation,
            output_loading_info=True,
            ignore_mismatched_sizes=True,
            **options,
        )
        mismatched_keys = [key for key, *_ in loading_info["mismatched_keys"]]
        random_keys = [*loading_info["missing_keys"], *mismatched_keys]
        if checkpoint.adapter_base:  # An adapter may bring a head, or embeddings, of its own.
            model, adapter_keys = merge_adapter(model, checkpoint.name, checkpoint.revision)
            random_keys = [key for key in random_keys if key not in adapter_keys]
        _refuse_random_weights(checkpoint.name, model, random_keys, needs_head)
        if random_keys:
            _WITH_RANDOM_HEAD.add(model)
        return model


def _require_same_device_and_dtype(
    model: nn.Module, device: str | torch.device | None, dtype: str | torch.dtype | None
) -> nn.Module:
    inner = pretrained_part(model)
    current_device = running_device(inner)
    if (device not in (None, "auto") and choose_device(device) != current_device) or (
        dtype is not None and choose_dtype(dtype) != inner.dtype
    ):
        raise CurvgraphError(
            f"The model is on {current_device} in {inner.dtype}, and a live model is never "
            "changed: call model.to(...) yourself, and leave out device and dtype."
        )
    return model


def _refuse_random_weights(name: str, model: Any, random_keys: Any, needs_head: bool) -> None:
    """Raise if a weight of the body was left random, or any weight if the head is needed."""
    body = body_of(model)
    body_prefix = next(
        (f"{child_name}." for child_name, child in model.named_children() if child is body), ""
    )
    lacking = sorted(
        key
        for key in random_keys
        if needs_head or (key.startswith(body_prefix) and "pooler" not in key)
    )
    if lacking:
        raise CurvgraphError(
            f"{name} lacks {len(lacking)} of the model's weights, such as {lacking[0]}, which "
            "would be random: check that its config.json and its weights belong together."
        )
