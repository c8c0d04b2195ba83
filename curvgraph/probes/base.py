"""The base class of probes, and the labelled batches that they are given."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, dataclass_transform

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from curvgraph.errors import CurvgraphError
from curvgraph.inputs.labels import match_classes, require_plausible_ids
from curvgraph.inputs.loader import Arguments, Encoder, Loader
from curvgraph.models.predictor import Predictor
from curvgraph.models.variants.context import plain_attention, variant_in
from curvgraph.storage.schema import PROBE_COLUMNS

# What a probe may need, in words that end "it needs ...".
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
    predictor: Predictor
    encoder: Encoder
    positions: Sequence[int]
    contents: Sequence[Any]  # the texts or images
    arguments: Arguments
    labels: torch.Tensor | None  # of a classifier: the data's, or else its own clean predictions
    has_labels: bool
    seed: int
    known_logits: torch.Tensor | None = None

    @property
    def pixels(self) -> torch.Tensor:
        pixels: torch.Tensor = self.arguments["pixel_values"]
        return pixels

    @property
    def classes(self) -> torch.Tensor:
        assert self.labels is not None
        return self.labels

    def only(self, k: int) -> "Batch":
        """The batch of input k alone, without padding."""
        own, mask = slice(k, k + 1), self.arguments.get("attention_mask")
        end = None if mask is None else int(mask[k].sum())
        return replace(
            self,
            positions=self.positions[own],
            contents=self.contents[own],
            arguments={name: value[own, :end] for name, value in self.arguments.items()},
            labels=None if self.labels is None else self.labels[own],
            known_logits=None if self.known_logits is None else self.known_logits[own],
        )

    def classify(self, pixels: torch.Tensor) -> torch.Tensor:
        return self.predictor.logits({"pixel_values": pixels}).to(pixels.device)

    def generators(self, purpose: str) -> list[np.random.Generator]:
        """A random generator for each input, so that its draws do not depend on its batch."""
        salt = zlib.crc32(purpose.encode())
        return [np.random.default_rng((self.seed, salt, position)) for position in self.positions]

    @cached_property
    def states(self) -> list[list[torch.Tensor]]:
        return self.predictor.states(self.arguments)

    @cached_property
    def clean(self) -> list[Measurement]:
        return self._scores(self.arguments, self.logits)

    @cached_property
    def logits(self) -> torch.Tensor:
        if self.known_logits is not None:
            return self.known_logits
        return self.predictor.logits(self.arguments)

    def scored(
        self, arguments: Arguments, condition: str = "", level: float = np.nan
    ) -> Iterator[Measurement]:
        """Score the model on changed inputs. A classifier also gets its drop in accuracy."""
        scores = self._scores(arguments, self.predictor.logits(arguments))
        if self.labels is not None:
            scores.append(Measurement("drop", self.clean[0].values - scores[0].values))
        return (score._replace(condition=condition, level=level) for score in scores)

    def _scores(self, arguments: Arguments, logits: torch.Tensor) -> list[Measurement]:
        if self.labels is not None:
            is_right = logits.argmax(-1).cpu() == self.labels.cpu()
            return [Measurement("accuracy" if self.has_labels else "agreement", is_right.double())]
        lengths, ids = arguments["attention_mask"].sum(1), arguments["input_ids"].to(logits.device)
        losses = [
            cross_entropy(own[: end - 1].float(), tokens[1:end]).item()
            for own, tokens, end in zip(logits, ids, lengths.tolist(), strict=True)
        ]
        return [Measurement("loss", losses), Measurement("tokens", lengths - 1)]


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
        """Further rows of the summary, for statistics of the inputs as a whole."""
        return []


def stacked_like(pixels: torch.Tensor, draws: Sequence[np.ndarray]) -> torch.Tensor:
    return torch.as_tensor(np.stack(draws), dtype=pixels.dtype).to(pixels.device)


def random_signs(pixels: torch.Tensor, generators: Sequence[np.random.Generator]) -> torch.Tensor:
    return stacked_like(
        pixels, [g.integers(2, size=pixels.shape[1:], dtype=np.int8) * 2 - 1 for g in generators]
    )


class Inputs:
    def __init__(self, loader: Loader, predictor: Predictor, seed: int) -> None:
        """Reads the data once, to find what is wrong with it or its labels before any long work."""
        self.predictor, self.seed = predictor, seed
        self.rows: dict[int, dict[str, Any]] = {}  # of inputs.csv, by position
        labels = {}
        for own in loader.inputs():
            cells = (*own[:4], "", "")
            self.rows[own.position] = dict(zip(PROBE_COLUMNS["inputs"], cells, strict=True))
            if own.label is not None:
                labels[own.position] = own.label
        self.skipped, self._has_labels = loader.skipped, bool(labels)
        self._loader = replace(loader, source=replace(loader.source, positions=list(self.rows)))
        self._labels: dict[int, int] = {}
        self._logits: dict[int, torch.Tensor] = {}
        self._is_by_id = False
        if labels and (classes := predictor.classes) is not None:
            numbers, self._is_by_id = match_classes(set(labels.values()), classes)
            self._labels = {position: numbers[label] for position, label in labels.items()}
            for position, number in self._labels.items():
                self.rows[position]["label"] = classes[number]

    def classify(self) -> None:
        """Predict each clean input once. Without labels, these predictions take their place."""
        if (classes := self.predictor.classes) is None:
            return
        logits = self._predict()
        predicted = logits.argmax(-1).numpy()
        if self._is_by_id:
            self._require_plausible(np.array(list(self._labels.values())), predicted)
        self._labels = self._labels or dict(zip(self.rows, predicted.tolist(), strict=True))
        self._logits = dict(zip(self.rows, logits, strict=True))
        for row, guess in zip(self.rows.values(), predicted, strict=True):
            row["prediction"] = classes[guess]

    def _predict(self) -> torch.Tensor:
        return torch.cat([batch.logits.cpu() for batch in self.batches()])

    def _require_plausible(self, truth: np.ndarray, predicted: np.ndarray) -> None:
        try:
            require_plausible_ids(truth, predicted)
        except CurvgraphError:
            if variant_in(self.predictor.model) is None:
                raise
            with plain_attention(self.predictor.model):  # A variant may have ruined the model.
                require_plausible_ids(truth, self._predict().argmax(-1).numpy())

    def batches(self) -> Iterator[Batch]:
        device = self.predictor.model.device
        for inputs, arguments in self._loader.batches():
            positions = [own.position for own in inputs]
            if "pixel_values" in arguments:
                pixels = self.predictor.unnormalised(arguments["pixel_values"])
                arguments = {"pixel_values": pixels.to(device)}
            labels = logits = None
            if self._logits:
                labels = torch.tensor([self._labels[k] for k in positions], device=device)
                logits = torch.stack([self._logits[k] for k in positions]).to(device)
            yield Batch(
                predictor=self.predictor,
                encoder=self._loader.encoder,
                positions=positions,
                contents=[own.content for own in inputs],
                arguments=arguments,
                labels=labels,
                has_labels=self._has_labels,
                seed=self.seed,
                known_logits=logits,
            )
