"""Changes to a user's model that are undone afterwards."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedConfig


@contextmanager
def eager_attention(model: nn.Module) -> Iterator[None]:
    """Fused attention kernels never form the map, so switch every part of the model to eager."""
    configs: dict[int, Any] = {
        id(module.config): module.config
        for module in model.modules()
        if isinstance(getattr(module, "config", None), PreTrainedConfig)
    }
    # The public setter recurses into sub-configs, and so cannot put back a mixed setting.
    before = [(config, config._attn_implementation) for config in configs.values()]
    try:
        for config, _ in before:
            config._attn_implementation_internal = "eager"
        yield
    finally:
        for config, implementation in before:
            config._attn_implementation_internal = implementation


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    before = [(module, module.training) for module in model.modules()]
    try:
        model.eval()
        yield
    finally:
        for module, training in before:
            module.training = training


@contextmanager
def torch_threads(most: int) -> Iterator[None]:
    before = torch.get_num_threads()
    try:
        torch.set_num_threads(min(most, before))
        yield
    finally:
        torch.set_num_threads(before)
