"""Attacks within an L∞ budget, on pixels from 0 to 1."""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from curvgraph.models.runtime import at_least_float32
from curvgraph.options.declaring import option
from curvgraph.probes.base import (
    IMAGE_CLASSIFIER,
    Batch,
    Measurement,
    Probe,
    random_signs,
    stacked_like,
)

Classify = Callable[[torch.Tensor], torch.Tensor]

_PAIRS_AT_ONCE = 8


class Fgsm(Probe):
    """Accuracy after one step of size `epsilon` along the sign of the loss's gradient."""

    name = "fgsm"
    needs = (IMAGE_CLASSIFIER,)
    is_quick = True
    epsilon: float = option(4 / 255, low=0, high=1)

    def measure(self, batch: Batch) -> Iterator[Measurement]:
        attacked = ascend(
            batch.classify, batch.pixels, batch.classes, self.epsilon, step=self.epsilon, steps=1
        )
        return batch.scored({"pixel_values": attacked}, level=self.epsilon)


class Pgd(Probe):
    """Accuracy after `steps` projected steps of `step_size` times `epsilon`.

    Without `random_start` it is I-FGSM.
    """

    name = "pgd"
    needs = (IMAGE_CLASSIFIER,)
    epsilon: float = option(4 / 255, low=0, high=1)
    steps: int = option(20, low=1)
    step_size: float = option(0.15, low=0)
    random_start: bool = True

    def measure(self, batch: Batch) -> Iterator[Measurement]:
        pixels = batch.pixels
        radius = self.epsilon if self.random_start else 0.0
        offsets = [
            generator.uniform(-radius, radius, pixels.shape[1:])
            for generator in batch.generators(self.name)
        ]
        start = pixels + stacked_like(pixels, offsets)
        step = self.step_size * self.epsilon
        attacked = ascend(
            batch.classify, pixels, batch.classes, self.epsilon, step, self.steps, start
        )
        return batch.scored({"pixel_values": attacked}, level=self.epsilon)


class Spsa(Probe):
    """Accuracy under an attack that sees no gradient, and so is not fooled by a masked one.

    Each of `iterations` estimates the gradient from `pairs` random moves of ± `delta`, and takes an
    Adam step of `step_size` times `epsilon`.
    """

    name = "spsa"
    needs = (IMAGE_CLASSIFIER,)
    epsilon: float = option(1 / 255, low=0, high=1)
    iterations: int = option(40, low=1)
    pairs: int = option(32, low=1)
    delta: float = option(0.01, low=1e-6, high=1)
    step_size: float = option(0.25, low=0)

    def measure(self, batch: Batch) -> Iterator[Measurement]:
        inputs = zip(batch.pixels, batch.classes, batch.generators(self.name), strict=True)
        attacked = [
            self.attack(batch.classify, image[None], label[None], generator)
            for image, label, generator in inputs
        ]
        return batch.scored({"pixel_values": torch.cat(attacked)}, level=self.epsilon)

    def attack(
        self,
        classify: Classify,
        clean: torch.Tensor,
        label: torch.Tensor,
        generator: np.random.Generator,
    ) -> torch.Tensor:
        """Attack one input until it is misclassified, or the iterations run out."""
        pixels = clean.clone()
        adam = torch.optim.Adam([pixels], lr=self.step_size * self.epsilon, maximize=True)
        for _ in range(self.iterations):
            if classify(pixels).argmax(-1) != label:
                break
            pixels.grad = torch.zeros_like(pixels)
            for done in range(0, self.pairs, _PAIRS_AT_ONCE):
                signs = random_signs(pixels, [generator] * min(_PAIRS_AT_ONCE, self.pairs - done))
                above, below = (
                    _rival_margins(classify((pixels + move * signs).clamp(0, 1)), label).amax(-1)
                    for move in (self.delta, -self.delta)
                )
                slopes = ((above - below) / (2 * self.delta * self.pairs)).to(signs.dtype)
                pixels.grad += torch.tensordot(slopes, signs, 1)
            adam.step()
            pixels.copy_(project(pixels, clean, self.epsilon))
        return pixels


def ascend(
    classify: Classify,
    clean: torch.Tensor,
    labels: torch.Tensor,
    epsilon: float,
    step: float,
    steps: int,
    start: torch.Tensor | None = None,
) -> torch.Tensor:
    """Step along the sign of the loss's gradient, and stay within `epsilon` of the clean pixels."""
    pixels = clean if start is None else project(start, clean, epsilon)
    for _ in range(steps):
        pixels = project(pixels + step * uphill(classify, pixels, labels), clean, epsilon)
    return pixels


def uphill(classify: Classify, pixels: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Return the sign of the cross-entropy's gradient.

    The gradient is taken of the log-odds against the label. They rise with the cross-entropy, but
    do not round to a constant when the model is sure.
    """
    with torch.enable_grad():
        pixels = pixels.detach().requires_grad_()
        log_odds = _rival_margins(classify(pixels), labels).logsumexp(-1).sum()
        [gradient] = torch.autograd.grad(log_odds, pixels)
        return gradient.sign()


def project(pixels: torch.Tensor, clean: torch.Tensor, epsilon: float) -> torch.Tensor:
    """Clip pixels to within `epsilon` of the clean ones, and to the range from 0 to 1."""
    return pixels.clamp(clean - epsilon, clean + epsilon).clamp(0, 1)


def _rival_margins(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Return each other class's logit minus that of the label. The label itself gets -inf."""
    logits = at_least_float32(logits)
    label_index = labels.to(logits.device).expand(len(logits))[:, None]
    return (logits - logits.gather(1, label_index)).scatter(1, label_index, -torch.inf)
