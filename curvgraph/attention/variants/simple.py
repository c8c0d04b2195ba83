"""Variants that change the output or the logits by one formula."""

import math

import torch

from curvgraph.attention.variants.base import AttentionCall, Variant
from curvgraph.models.runtime import at_least_float32
from curvgraph.options.declaring import option


class Twicing(Variant, name="twicing"):
    strength: float = 1.0

    def output(self, call: AttentionCall, weights: torch.Tensor) -> torch.Tensor:
        smoothed = weights @ call.values
        return torch.add(smoothed, weights @ (call.values - smoothed), alpha=self.strength)


class Neutreno(Variant, name="neutreno"):
    needs_first_values = True
    strength: float = 0.6

    def output(self, call: AttentionCall, weights: torch.Tensor) -> torch.Tensor:
        assert call.first_values is not None
        return weights @ call.values + self.strength * (call.first_values - call.values)


class FeatScale(Variant, name="featscale"):
    def new_parameters(self, heads: int, head_size: int) -> dict[str, torch.Tensor]:
        return {name: torch.zeros(heads, 1, head_size) for name in ("a", "b")}

    def output(self, call: AttentionCall, weights: torch.Tensor) -> torch.Tensor:
        output = weights @ call.values
        shares = call.context / call.context.sum(-1, keepdim=True).clamp(min=1)
        mean = shares.to(output.dtype) @ output
        return output + call.parameters["a"] * mean + call.parameters["b"] * (output - mean)


class Temperature(Variant, name="temperature"):
    tau: float = option(1.0, low=1e-3, high=1e3)
    learn: bool = False

    def new_parameters(self, heads: int, head_size: int) -> dict[str, torch.Tensor]:
        return {"log_tau": torch.full((heads, 1, 1), math.log(self.tau))} if self.learn else {}

    def weights(self, call: AttentionCall) -> torch.Tensor:
        tau = call.parameters["log_tau"].exp() if self.learn else self.tau
        # Masked logits are zeroed first, since scaling would make them overflow or stop masking.
        return masked_softmax(
            at_least_float32(call.logits).masked_fill(~call.allowed, 0) / tau, call.allowed
        )


def masked_softmax(logits: torch.Tensor, allowed: torch.Tensor) -> torch.Tensor:
    """Take the softmax over the allowed keys.

    A padded query sees no key, and gets a finite row that is never read.
    """
    return logits.masked_fill(~allowed, torch.finfo(logits.dtype).min).softmax(-1)
