"""Attention as a robust kernel density estimate (Han et al., NeurIPS 2023)."""

import math
from abc import abstractmethod

import numpy as np
import torch
from torch.nn.functional import normalize

from curvgraph.attention.variants.base import AttentionCall, Variant
from curvgraph.attention.variants.simple import masked_softmax
from curvgraph.attention.variants.simplex_program import minimise_on_simplex
from curvgraph.errors import CurvgraphError
from curvgraph.models.runtime import at_least_float32
from curvgraph.options.declaring import option

# This is Hampel's weight past its last threshold. If every point is that far, all weigh the same.
_NEARLY_ZERO = 1e-6


class _UnitKeys(Variant):
    """A variant that can scale its keys to unit length."""

    unit_keys: bool = False

    def keys(self, keys: torch.Tensor) -> torch.Tensor:
        return normalize(keys, dim=-1) if self.unit_keys else keys


class _Reweighted(_UnitKeys):
    """A variant that fits a weight for each point of the kernel density estimate."""

    @abstractmethod
    def fit(self, gram: torch.Tensor, context: torch.Tensor) -> torch.Tensor:
        """Fit the points' weights. Like `context`, they have one row in all, or one per query."""

    def weights(self, call: AttentionCall) -> torch.Tensor:
        if call.keys is None:
            raise CurvgraphError(
                f"{self.name} needs the keys, which this model does not compute separately: "
                "choose another variant."
            )
        # A padded query is fitted on itself alone.
        context = call.context
        if call.is_causal:
            context = context | torch.eye(context.shape[-1], device=context.device).bool()
        with torch.no_grad(), torch.autocast(call.values.device.type, enabled=False):
            keys, values = at_least_float32(call.keys), at_least_float32(call.values)
            log_marginal, log_joint = (
                self.fit(_gram(points, keys.shape[-1]), context).log()
                for points in (keys, torch.cat([keys, values], -1))
            )
        is_query = call.token_mask.mT
        logits = (
            at_least_float32(call.logits)
            .masked_fill(~call.allowed, -math.inf)
            .masked_fill(~is_query, 0)
        )
        log_total = (logits + log_marginal).logsumexp(-1, keepdim=True)
        # A window may hold no key with any weight. Its queries then attend as the model would.
        is_empty = log_total.isinf()
        if is_empty.any():
            log_marginal, log_joint = (
                part.masked_fill(is_empty, 0) for part in (log_marginal, log_joint)
            )
            log_total = (logits + log_marginal).logsumexp(-1, keepdim=True)
        return (logits + log_joint - log_total).exp()


def _gram(points: torch.Tensor, head_size: int) -> torch.Tensor:
    """Compute the Gaussian kernel between all pairs of points, once they have unit length."""
    unit = normalize(points, dim=-1)
    scale = 2 / math.sqrt(head_size)
    gram = (unit @ unit.mT).sub_(1).mul_(scale).exp_()
    gram.diagonal(dim1=-2, dim2=-1).fill_(1)
    return gram


class _Rkde(_Reweighted):
    """The robust kernel density estimate, fitted by iteratively reweighted least squares."""

    a: float = option(0.2, low=1e-6)
    iterations: int = option(1, low=0)

    @abstractmethod
    def influence(self, distances: torch.Tensor) -> torch.Tensor: ...

    def fit(self, gram: torch.Tensor, context: torch.Tensor) -> torch.Tensor:
        weights = normalize(context.to(gram.dtype), p=1, dim=-1)
        for _ in range(self.iterations):
            density = weights @ gram
            squared_distances = 1 - 2 * density + (weights * density).sum(-1, keepdim=True)
            weights = normalize(
                self.influence(squared_distances.clamp_(min=1e-12).sqrt_()) * context, p=1, dim=-1
            )
        return weights


class Huber(_Rkde, name="rkde-huber"):
    def influence(self, distances: torch.Tensor) -> torch.Tensor:
        return (self.a / distances).clamp(max=1)


class Hampel(_Rkde, name="rkde-hampel"):
    b: float = option(0.0, low=0)  # 0 stands for 2a
    c: float = option(0.0, low=0)  # 0 stands for 3a

    def __post_init__(self) -> None:
        super().__post_init__()
        self.b = self.b or 2 * self.a
        self.c = self.c or 3 * self.a
        if not self.a <= self.b < self.c:
            raise CurvgraphError("rkde-hampel needs a ≤ b < c, by default 2a and 3a: change them.")

    def influence(self, distances: torch.Tensor) -> torch.Tensor:
        fading = ((self.c - distances) / (self.c - self.b)).clamp(max=1)
        return ((self.a / distances).clamp(max=1) * fading).clamp(min=_NEARLY_ZERO)


class Spkde(_Reweighted, name="spkde"):
    works_when_causal = False
    beta: float = option(1.4, low=1)

    def fit(self, gram: torch.Tensor, context: torch.Tensor) -> torch.Tensor:
        device = "cpu" if gram.device.type == "mps" else gram.device  # MPS has no float64.
        gram_float64 = gram.to(device).double()
        context = context.to(device)
        is_real = context[..., 0, :].expand(gram.shape[:-1])
        density = (normalize(context.double(), p=1, dim=-1) @ gram_float64)[..., 0, :]
        weights = minimise_on_simplex(gram_float64, self.beta * density, is_real)
        return weights[..., None, :].to(gram.dtype).to(gram.device)


class MedianOfMeans(_UnitKeys, name="mom"):
    subsets: int = option(5, low=1)
    share: float = option(0.8, low=0.01, high=1)
    seed: int = option(0, low=0)

    def weights(self, call: AttentionCall) -> torch.Tensor:
        with torch.no_grad():
            members = self.draw(call)
            # A query's subsets are of one size, so their sums rank as their densities do.
            shares = at_least_float32(call.probabilities)
            densities = torch.stack(
                [(shares * subset[:, None]).sum(-1) for subset in members.unbind(1)]
            )
            median = densities.argsort(dim=0, stable=True)[(self.subsets - 1) // 2]
            chosen = members.gather(1, median[..., None].expand_as(shares))
        return masked_softmax(at_least_float32(call.logits), chosen)

    def draw(self, call: AttentionCall) -> torch.Tensor:
        """Draw random subsets of each query's keys, as booleans (batch, subsets, n, n).

        Outside training a key's priority depends on its position among the real tokens alone.
        """
        batch, _, n, _ = call.allowed.shape
        device = call.allowed.device
        if call.training:
            priorities = torch.rand(batch, n, self.subsets, device=device)
        else:
            generator = np.random.default_rng((self.seed, call.layer))
            by_position = generator.random((n, self.subsets), np.float32)
            real_positions = call.token_mask[:, 0, 0].cumsum(-1) - 1
            priorities = torch.as_tensor(by_position, device=device)[real_positions]
        order = priorities.mT.argsort(dim=-1, stable=True)[:, :, None].expand(-1, -1, n, -1)
        allowed_in_order = call.allowed.expand_as(order).gather(-1, order)
        size = (self.share * call.allowed.sum(-1, keepdim=True) + 0.5).floor().clamp(min=1)
        return torch.empty_like(allowed_in_order).scatter_(
            -1, order, allowed_in_order & (allowed_in_order.cumsum(-1) <= size)
        )
