"""Common corruptions of an image, at the size that the model sees."""

import io
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from PIL import Image
from scipy import ndimage

from curvgraph.errors import CurvgraphError
from curvgraph.probes.base import IMAGE_CLASSIFIER, Batch, Measurement, Probe, stacked_like

# A corruption takes pixels (channels, height, width), a strength and a random generator.
Corruption = Callable[[np.ndarray, float, np.random.Generator], np.ndarray]

_REFERENCE_SIDE = 224  # A blur's radius is in pixels of an image with this side.


def _noise(pixels: np.ndarray, deviation: float, generator: np.random.Generator) -> np.ndarray:
    return np.asarray(pixels + generator.normal(0, deviation, pixels.shape))


def _blur(pixels: np.ndarray, radius: float, _: np.random.Generator) -> np.ndarray:
    scaled = radius * min(pixels.shape[1:]) / _REFERENCE_SIDE
    return np.asarray(ndimage.gaussian_filter(pixels, (0, scaled, scaled)))


def _contrast(pixels: np.ndarray, factor: float, _: np.random.Generator) -> np.ndarray:
    mean = pixels.mean((1, 2), keepdims=True)
    return np.asarray(mean + factor * (pixels - mean))


def _jpeg(pixels: np.ndarray, quality: float, _: np.random.Generator) -> np.ndarray:
    levels = np.rint(pixels * 255).astype(np.uint8).transpose(1, 2, 0)
    is_grey = len(pixels) == 1
    image = Image.fromarray(levels[..., 0] if is_grey else levels)
    file = io.BytesIO()
    image.save(file, "JPEG", quality=int(quality))
    return np.atleast_3d(np.asarray(Image.open(file)) / 255).transpose(2, 0, 1)


def _rotation(pixels: np.ndarray, degrees: float, generator: np.random.Generator) -> np.ndarray:
    angle = degrees * generator.choice([-1, 1])
    return np.asarray(ndimage.rotate(pixels, angle, (1, 2), reshape=False, order=1, mode="reflect"))


# The first four have the strengths of ImageNet-C (Hendrycks and Dietterich).
CORRUPTIONS: dict[str, tuple[Corruption, Sequence[float]]] = {
    "noise": (_noise, (0.08, 0.12, 0.18, 0.26, 0.38)),
    "blur": (_blur, (1, 2, 3, 4, 6)),
    "contrast": (_contrast, (0.4, 0.3, 0.2, 0.1, 0.05)),
    "jpeg": (_jpeg, (25, 18, 15, 10, 7)),
    "rotation": (_rotation, (5, 10, 20, 30, 45)),
    "flip-horizontal": (lambda pixels, *_: pixels[:, :, ::-1], (1,)),
    "flip-vertical": (lambda pixels, *_: pixels[:, ::-1], (1,)),
}


class Corruptions(Probe):
    """Accuracy under noise, blur, contrast, JPEG and rotation at five severities, and under flips.

    `kinds` chooses among them, with commas.
    """

    name = "corruptions"
    needs = (IMAGE_CLASSIFIER,)
    kinds: str = ",".join(CORRUPTIONS)

    def __post_init__(self) -> None:
        chosen = self.kinds.split(",") if isinstance(self.kinds, str) else list(self.kinds)
        if not chosen or not set(chosen) <= set(CORRUPTIONS):
            raise CurvgraphError(f"kinds is {self.kinds!r}: choose from {', '.join(CORRUPTIONS)}.")
        self.kinds = ",".join(kind for kind in CORRUPTIONS if kind in chosen)

    def measure(self, batch: Batch) -> Iterator[Measurement]:
        for kind in self.kinds.split(","):
            _, strengths = CORRUPTIONS[kind]
            for severity in range(1, len(strengths) + 1):
                pixels = corrupt(batch.pixels, kind, severity, batch.generators(kind))
                yield from batch.scored({"pixel_values": pixels}, kind, severity)


def corrupt(
    pixels: torch.Tensor, kind: str, severity: int, generators: Sequence[np.random.Generator]
) -> torch.Tensor:
    corruption, strengths = CORRUPTIONS[kind]
    images = zip(pixels.cpu().numpy(), generators, strict=True)
    changed = [corruption(image, strengths[severity - 1], generator) for image, generator in images]
    return stacked_like(pixels, changed).clamp(0, 1)
