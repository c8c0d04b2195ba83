"""What an ablation learns from its calibration inputs: each head's mean output and criteria."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import safetensors.numpy
import torch

from curvgraph.ablation.importance import gradient_importance, influence
from curvgraph.ablation.options import AblationOptions
from curvgraph.ablation.scoring import Problem, Scorer
from curvgraph.attention.head_outputs import MeanOutputs, head_outputs
from curvgraph.columns import HEAD, HEAD_COLUMNS, Layer
from curvgraph.errors import CurvgraphError, reraise_as_user_error
from curvgraph.geometry.spec import GraphSpec, Length
from curvgraph.inputs.sources import Source
from curvgraph.profiling.run import profile
from curvgraph.runs.commits import replace_file
from curvgraph.runs.tables import make_table

# Each criterion that is a curvature has its own kind of edge length.
_EDGE_LENGTHS: dict[str, Length] = {"value_curvature": "values", "curvature": "inverse"}


@dataclass(frozen=True)
class Calibration:
    means: Mapping[Layer, torch.Tensor]  # (heads, d), in the order in which the layers run
    criteria: Mapping[str, np.ndarray]  # a value for each head, in that order

    @property
    def counts(self) -> dict[Layer, int]:
        """The number of heads in each layer."""
        return {layer: len(head_means) for layer, head_means in self.means.items()}

    def fill(self, replacement: str) -> Mapping[Layer, torch.Tensor]:
        """Return the outputs that `gated` gives to removed heads. No outputs stand for zeros."""
        return self.means if replacement == "mean" else {}

    def table(self) -> pd.DataFrame:
        """Return a row for each head, with a column for each criterion."""
        heads = [(*layer, head) for layer, count in self.counts.items() for head in range(count)]
        return make_table(HEAD_COLUMNS, heads).join(pd.DataFrame(dict(self.criteria), dtype=float))

    def save(self, path: Path) -> None:
        # Each key starts with a number, so that sorting the keys restores the order.
        means = {
            f"{k:05} mean {number} {stack}": head_means.numpy()
            for k, ((stack, number), head_means) in enumerate(self.means.items())
        }
        criteria = {
            f"{k:05} by {name}": values for k, (name, values) in enumerate(self.criteria.items())
        }
        arrays = {key: np.ascontiguousarray(array) for key, array in (means | criteria).items()}
        content = safetensors.numpy.save(arrays)
        replace_file(path, lambda file: file.write(content))

    @classmethod
    def load(cls, path: Path) -> Self:
        with reraise_as_user_error(f"{path} cannot be read", "start again with --overwrite"):
            arrays = safetensors.numpy.load(path.read_bytes())
        means, criteria = {}, {}
        for key, array in sorted(arrays.items()):
            _, kind, name = key.split(" ", 2)
            if kind == "mean":
                number, stack = name.split(" ", 1)
                means[stack, int(number)] = torch.tensor(array)
            else:
                criteria[name] = array
        return cls(means, criteria)


def mean_outputs(scorer: Scorer, problems: Iterable[Problem]) -> Calibration:
    """Return a calibration that has each head's mean output, but no criteria yet."""
    averaging = MeanOutputs()
    with head_outputs(scorer.runner.model, averaging):
        for problem in problems:
            scorer.outputs(problem)
    means = averaging.means()
    if not means:
        raise CurvgraphError(
            f"{type(scorer.runner.model).__name__} computed no self-attention map: use a model "
            "with softmax attention."
        )
    return Calibration(means, {})


def with_criteria(
    calibration: Calibration,
    names: Sequence[str],
    scorer: Scorer,
    problems: Sequence[Problem],
    profiled: tuple[Source, Any],
    options: AblationOptions,
) -> Calibration:
    """Add each head's value of the named criteria. `profiled` is the data with its processor."""
    source, processor = profiled
    arguments = scorer, problems, calibration.counts, calibration.fill(options.replacement)
    importances = {
        "gradient": partial(gradient_importance, *arguments),
        "influence": partial(influence, *arguments, options.seed),
    }
    keywords: dict[str, Any] = options.reading | {
        "threads": options.threads,
        "batch_size": options.batch_size,
        "processor": processor,
        "examples": 0,
        "label_column": "none",
    }
    # Other measures come from a curvature's profile if there is one, and else from a cheap one.
    length_for_measures: Length = "values" if "value_curvature" in names else "inverse"
    needs_curvature = any(name in _EDGE_LENGTHS for name in names)
    edge_limit: Any = {} if needs_curvature else {"edges": 1}
    heads_by_length: dict[Any, pd.DataFrame] = {}
    criteria = {}
    for name in names:
        if name in importances:
            by_layer = importances[name]()
            criteria[name] = np.concatenate(list(by_layer.values()))
            continue
        length = _EDGE_LENGTHS.get(name, length_for_measures)
        if length not in heads_by_length:
            spec = GraphSpec(length=length)
            report = profile(scorer.runner.model, source, spec=spec, **keywords, **edge_limit)
            heads_by_length[length] = calibration.table().merge(report.heads, how="left", on=HEAD)
        column = "mean" if name in _EDGE_LENGTHS else name
        criteria[name] = heads_by_length[length][column].to_numpy()
        if np.isnan(criteria[name]).all():
            raise CurvgraphError(f"No head has a value of {name} here: leave it out of --by.")
    return Calibration(calibration.means, criteria)
