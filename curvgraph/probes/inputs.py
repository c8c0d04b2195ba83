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
        """Read the data once, to find what is wrong with it or its labels before any long work."""
        self.predictor = predictor
        self.seed = options.seed
        self._segment = options.segment
        self.remarks: dict[int, Sequence[str]] = {}
        self.rows: dict[int, dict[str, Any]] = {}  # of inputs.csv, by position
        label_texts: dict[int, str] = {}
        for sample in loader.inputs():
            references = "|".join(sample.label) if isinstance(sample.label, tuple) else ""
            identity = {
                column.name: cell
                for column, cell in zip(INPUT_IDENTITY_COLUMNS, sample.identity, strict=True)
            }
            self.rows[sample.position] = identity | {"label": references, "prediction": ""}
            if sample.label is not None:
                label_texts[sample.position] = str(sample.label)
        for position, related in loader.relations.table(options.related).to_dict("index").items():
            self.rows[position] |= related
        self.skipped = loader.skipped
        self._has_labels = bool(label_texts)
        self._loader = replace(loader, source=replace(loader.source, positions=list(self.rows)))
        self._labels: dict[int, int] = {}
        self._logits: dict[int, torch.Tensor] = {}
        self._labels_are_ids = False
        classes = predictor.classes
        if labels and classes is not None:
            numbers, self._labels_are_ids = match_classes(
                set(label_texts.values()), classes, labels.class_names
            )
            self._labels = {position: numbers[text] for position, text in label_texts.items()}
            for position, number in self._labels.items():
                self.rows[position]["label"] = classes[number]

    def classify(self) -> None:
        """Predict each clean input once. Without labels, these predictions take their place."""
        classes = self.predictor.classes
        if classes is None:
            return
        logits = self._all_logits()
        predicted = logits.argmax(-1).numpy()
        if self._labels_are_ids:
            self._require_plausible_ids(np.array(list(self._labels.values())), predicted)
        if not self._labels:
            self._labels = dict(zip(self.rows, predicted.tolist(), strict=True))
        self._logits = dict(zip(self.rows, logits, strict=True))
        for row, number in zip(self.rows.values(), predicted, strict=True):
            row["prediction"] = classes[number]

    def _all_logits(self) -> torch.Tensor:
        return torch.cat([batch.logits.cpu() for batch in self.batches()])

    def _require_plausible_ids(self, truth: np.ndarray, predicted: np.ndarray) -> None:
        try:
            require_plausible_ids(truth, predicted)
        except CurvgraphError:
            if variant_in(self.predictor.model) is None:
                raise
            with plain_attention(self.predictor.model):  # A variant may have ruined the model.
                require_plausible_ids(truth, self._all_logits().argmax(-1).numpy())

    def batches(self) -> Iterator[Batch]:
        device = self.predictor.device
        for inputs, arguments in self._loader.batches():
            positions = [sample.position for sample in inputs]
            for sample in inputs:
                if sample.encoded.remarks:
                    self.remarks[sample.position] = sample.encoded.remarks
                if sample.encoded.answer is not None:
                    self.rows[sample.position]["prediction"] = sample.encoded.answer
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
