"""The base class of probes, and the labelled batches that they are given."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, dataclass_transform

import numpy as np
import torch

from curvgraph.contents import Arguments, Encoded
from curvgraph.inputs.loader import Encoder, Input
from curvgraph.inputs.references import is_correct
from curvgraph.models.predictions import language_losses, next_tokens
from curvgraph.models.runner import on_model_device
from curvgraph.probes.predictor import Predictor

# A probe may need these. Each completes the sentence "it needs ...".
IMAGE_CLASSIFIER = "an image classifier"
CLASSIFIER = "a classifier"
LABELS = "data with labels"
ATTENTION = "a model with attention"
TEXT_PREDICTOR = "a text classifier or a causal language model"


class Measurement(NamedTuple):
    """One number for each input of a batch."""

    metric: str
    values: Any
    condition: str = ""
    level: float = np.nan


@dataclass(frozen=True)
class Batch:
    """A batch of inputs, with the model and the labels that score it."""

    predictor: Predictor
    encoder: Encoder
    inputs: Sequence[Input]
    sources: Sequence[int]  # of the inputs
    segment: str | None
    arguments: Arguments
    labels: torch.Tensor | None  # for a classifier: the data's, or else the clean predictions
    has_labels: bool
    has_answers: bool  # whether the data has answers
    seed: int
    known_logits: torch.Tensor | None = None

    @property
    def positions(self) -> list[int]:
        return [sample.position for sample in self.inputs]

    @property
    def encoded(self) -> list[Encoded]:
        return [sample.encoded for sample in self.inputs]

    @property
    def pixels(self) -> torch.Tensor:
        pixels: torch.Tensor = self.arguments["pixel_values"]
        return pixels

    @property
    def classes(self) -> torch.Tensor:
        assert self.labels is not None
        return self.labels

    def only(self, k: int) -> "Batch":
        """Return a batch of input k alone, without padding."""
        row = slice(k, k + 1)
        mask = self.arguments.get("attention_mask")
        length = None if mask is None else int(mask[k].sum())
        return replace(
            self,
            inputs=self.inputs[row],
            sources=self.sources[row],
            arguments={name: tensor[row, :length] for name, tensor in self.arguments.items()},
            labels=None if self.labels is None else self.labels[row],
            known_logits=None if self.known_logits is None else self.known_logits[row],
        )

    def classify(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.predictor.logits({"pixel_values": pixels}).to(pixels.device)

    def generators(self, purpose: str) -> list[np.random.Generator]:
        """Make a random generator for each input, so that its draws do not depend on its batch."""
        salt = zlib.crc32(purpose.encode())
        return [np.random.default_rng((self.seed, salt, position)) for position in self.positions]

    @cached_property
    def states(self) -> list[list[torch.Tensor]]:
        """Each hidden state of each input, on the tokens of the segment."""
        if self.segment is None or self.predictor.kind == "image":
            return self.predictor.states(self.arguments)
        name, _, _ = self.segment.partition(":")
        has_decoder_segments = self.encoded[0].decoder_segments is not None
        of_decoder = name in ("answer", "assistant") and has_decoder_segments
        segments: Any = [
            encoded.decoder_segments if of_decoder else encoded.segments for encoded in self.encoded
        ]
        return [
            [tokens[masks[name]] for tokens, masks in zip(state, segments, strict=True)]
            for state in self.predictor.states(self.arguments, of_decoder)
        ]

    @cached_property
    def clean(self) -> list[Measurement]:
        """The model's scores on the unchanged inputs."""
        if self.labels is not None:
            return self._class_scores(self.logits)
        return self._language_scores(self.arguments, self.encoded)

    @cached_property
    def logits(self) -> torch.Tensor:
        if self.known_logits is not None:
            return self.known_logits
        return self.predictor.logits(self.arguments)

    def scored(
        self,
        arguments: Arguments,
        condition: str = "",
        level: float = np.nan,
        encoded: Sequence[Encoded] = (),
    ) -> Iterator[Measurement]:
        """Score the model on changed inputs. An accuracy or an agreement comes with its drop.

        A language model also needs the inputs as they are `encoded`.
        """
        if self.labels is not None:
            scores = self._class_scores(self.predictor.logits(arguments))
        else:
            scores = self._language_scores(arguments, encoded)
        if scores[0].metric != "loss":
            scores.append(Measurement("drop", self.clean[0].values - scores[0].values))
        return (score._replace(condition=condition, level=level) for score in scores)

    def _class_scores(self, logits: torch.Tensor) -> list[Measurement]:
        return self._accuracy_or_agreement(logits.argmax(-1).cpu() == self.classes.cpu())

    def _accuracy_or_agreement(self, is_right: Any) -> list[Measurement]:
        metric = "accuracy" if self.has_labels else "agreement"
        return [Measurement(metric, torch.as_tensor(is_right).double())]

    def _language_scores(
        self, arguments: Arguments, encoded: Sequence[Encoded]
    ) -> list[Measurement]:
        if encoded[0].answer is not None:
            return self._accuracy_or_agreement(list(map(_is_right, self.inputs, encoded)))
        tokens = next_tokens(encoded, only_answers=self.has_answers)
        losses = language_losses(
            self.predictor.runner, on_model_device(arguments, self.predictor.model), tokens
        )
        return [Measurement("loss", losses), Measurement("tokens", list(map(len, tokens.targets)))]


def _is_right(clean: Input, changed: Encoded) -> bool:
    """Whether the answer matches a reference or, if there is none, the clean input's answer."""
    if isinstance(clean.label, tuple):
        return is_correct(changed.answer or "", clean.label)
    return changed.answer == clean.encoded.answer


@dataclass_transform(kw_only_default=True)
@dataclass(kw_only=True)
class Probe(ABC):
    """One measurement of a model on batches. A subclass declares its options as fields."""

    name: ClassVar[str]
    needs: ClassVar[tuple[str, ...]] = ()
    is_quick: ClassVar[bool] = False
    # Whether `conclude` needs the inputs. If so, a resumed run gives the probe every batch again.
    keeps_inputs: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        dataclass(kw_only=True)(cls)

    @abstractmethod
    def measure(self, batch: Batch) -> Iterator[Measurement]: ...

    def conclude(self) -> list[dict[str, Any]]:
        """Return further rows of the summary, for statistics of the inputs as a whole."""
        return []


def stacked_like(pixels: torch.Tensor, draws: Sequence[np.ndarray]) -> torch.Tensor:
    """Stack arrays into a tensor that has the type and the device of `pixels`."""
    return torch.as_tensor(np.stack(draws), dtype=pixels.dtype).to(pixels.device)


def random_signs(pixels: torch.Tensor, generators: Sequence[np.random.Generator]) -> torch.Tensor:
    """Draw an image of -1 and 1 from each generator."""
    signs = [
        generator.integers(2, size=pixels.shape[1:], dtype=np.int8) * 2 - 1
        for generator in generators
    ]
    return stacked_like(pixels, signs)
