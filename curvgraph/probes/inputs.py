"""A probe run's inputs: read, labelled, classified once, and handed out in batches."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any

import numpy as np
import torch

from curvgraph.errors import CurvgraphError
from curvgraph.inputs.labels import label_of, match_classes, require_plausible_ids
from curvgraph.inputs.sources import Source, checksum, nothing_usable
from curvgraph.models.encoding import Encoder, image_size
from curvgraph.models.predicting import Predictor
from curvgraph.models.variants.applying import plain_attention, variant_in
from curvgraph.probes.base import Batch


@dataclass
class Inputs:
    source: Source
    label_column: str | None
    predictor: Predictor
    encoder: Encoder
    batch_size: int
    seed: int
    rows: dict[int, dict[str, Any]] = field(default_factory=dict)  # of inputs.csv, by position
    skipped: list[dict[str, Any]] = field(default_factory=list)
    _labels: dict[int, int] = field(default_factory=dict)
    _is_by_id: bool = False
    _logits: dict[int, torch.Tensor] = field(default_factory=dict)

    def survey(self) -> None:
        """Find what is wrong with the data or its labels before any long work."""
        labels = {}
        for position, row in self.source.rows():
            try:
                if self.label_column is not None:
                    labels[position] = label_of(self.source, self.label_column, row)
                content = self.source.content(row)
                truncated = self.encoder.encode(content)[1]
            except CurvgraphError as reason:
                self.skipped.append(self.source.skip(position, row, reason))
                continue
            self.rows[position] = {"input": position, "name": self.source.name(row)}
            self.rows[position] |= {"truncated": truncated, "checksum": checksum(content)}
            self.rows[position] |= {"label": "", "prediction": ""}
        if not self.rows:
            raise nothing_usable(self.skipped)
        self.source = replace(self.source, positions=list(self.rows))
        if labels and (classes := self.predictor.classes) is not None:
            numbers, self._is_by_id = match_classes({labels[k] for k in self.rows}, classes)
            self._labels = {k: numbers[labels[k]] for k in self.rows}
            for position, number in self._labels.items():
                self.rows[position]["label"] = classes[number]

    def classify(self) -> None:
        """Without labels, the predictions stand for them."""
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
        contents = ((position, self.source.content(row)) for position, row in self.source.rows())
        encoded = ((position, x, self.encoder.encode(x)[0]) for position, x in contents)
        for _, group in groupby(
            enumerate(encoded), lambda entry: (entry[0] // self.batch_size, image_size(entry[1][2]))
        ):
            positions, own, items = zip(*(entry for _, entry in group), strict=True)
            arguments, device = self.encoder.collate(items), self.predictor.model.device
            if "pixel_values" in arguments:
                pixels = self.predictor.unnormalised(arguments["pixel_values"])
                arguments = {"pixel_values": pixels.to(device)}
            labels = logits = None
            if self._logits:
                labels = torch.tensor([self._labels[k] for k in positions], device=device)
                logits = torch.stack([self._logits[k] for k in positions]).to(device)
            has_labels = self.label_column is not None
            yield Batch(
                self.predictor,
                self.encoder,
                positions,
                own,
                arguments,
                labels,
                has_labels,
                self.seed,
                logits,
            )
