"""The inputs of a probe run, with their labels and the model's clean predictions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from curvgraph.attention.variants.context import plain_attention, variant_in
from curvgraph.columns import INPUT_IDENTITY_COLUMNS
from curvgraph.errors import CurvgraphError
from curvgraph.inputs.label_values import Labels
from curvgraph.inputs.labels import match_classes, require_plausible_ids
from curvgraph.inputs.loader import Loader
from curvgraph.options.common import DataOptions
from curvgraph.probes.base import Batch
from curvgraph.probes.predictor import Predictor


class Inputs:
    def __init__(
        self, loader: Loader, predictor: Predictor, labels: Labels | None, options: DataOptions
    ) -> None:
        """Reads the data once, to find what is wrong with it or its labels before any long work."""
        self.predictor, self.seed, self._segment = predictor, options.seed, options.segment
        self.remarks: dict[int, Sequence[str]] = {}
        self.rows: dict[int, dict[str, Any]] = {}  # of inputs.csv, by position
        found: dict[int, str] = {}
        for own in loader.inputs():
            label = "|".join(own.label) if isinstance(own.label, tuple) else ""
            identity = {
                column.name: value
                for column, value in zip(INPUT_IDENTITY_COLUMNS, own.identity, strict=True)
            }
            self.rows[own.position] = identity | {"label": label, "prediction": ""}
            if own.label is not None:
                found[own.position] = str(own.label)
        for position, related in loader.relations.table(options.related).to_dict("index").items():
            self.rows[position] |= related
        self.skipped, self._has_labels = loader.skipped, bool(found)
        self._loader = replace(loader, source=replace(loader.source, positions=list(self.rows)))
        self._labels: dict[int, int] = {}
        self._logits: dict[int, torch.Tensor] = {}
        self._is_by_id = False
        if labels and (classes := predictor.classes) is not None:
            numbers, self._is_by_id = match_classes(
                set(found.values()), classes, labels.class_names
            )
            self._labels = {position: numbers[label] for position, label in found.items()}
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
        device = self.predictor.device
        for inputs, arguments in self._loader.batches():
            positions = [own.position for own in inputs]
            for own in inputs:
                if own.encoded.remarks:
                    self.remarks[own.position] = own.encoded.remarks
                if own.encoded.answer is not None:
                    self.rows[own.position]["prediction"] = own.encoded.answer
            if self.predictor.kind == "image":
                pixels = self.predictor.unnormalised(arguments["pixel_values"])
                arguments = {"pixel_values": pixels.to(device)}
            labels = logits = None
            if self._logits:
                labels = torch.tensor([self._labels[k] for k in positions], device=device)
                logits = torch.stack([self._logits[k] for k in positions]).to(device)
            yield Batch(
                predictor=self.predictor,
                encoder=self._loader.encoder,
                inputs=inputs,
                sources=[self.rows[position]["source_input"] for position in positions],
                segment=self._segment,
                has_answers=self._loader.source.has_answers,
                arguments=arguments,
                labels=labels,
                has_labels=self._has_labels,
                seed=self.seed,
                known_logits=logits,
            )
