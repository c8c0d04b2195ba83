"""Removing attention edges at random in training."""

import torch

from curvgraph.attention.variants.base import AttentionCall, Variant
from curvgraph.attention.variants.simple import masked_softmax
from curvgraph.models.runtime import at_least_float32
from curvgraph.options.declaring import option


class EdgeDropout(Variant, name="edge-dropout"):
    only_in_training = True
    share: float = option(0.1, low=0, high=1)

    def training_weights(self, call: AttentionCall, weights: torch.Tensor) -> torch.Tensor:
        if not self.share:
            return weights
        # torch's global generator is used, since gradient checkpointing replays it and a
        # checkpoint stores it.
        draws = torch.rand(weights.shape, dtype=torch.float32, device=weights.device)
        # An edge is a pair of tokens. Each token keeps itself, so no row is left empty.
        is_dropped = (draws < self.share).tril(-1)
        # Start again from the logits: beside a sink, all remaining weights may have rounded to 0.
        return masked_softmax(
            at_least_float32(call.logits), call.allowed & ~(is_dropped | is_dropped.mT)
        )
