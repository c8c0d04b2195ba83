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

_LENGTHS: dict[str, Length] = {"value_curvature": "values", "curvature": "inverse"}


@dataclass(frozen=True)
class Calibration:
    means: Mapping[Layer, torch.Tensor]  # (heads, d), in the order in which the layers run
    criteria: Mapping[str, np.ndarray]  # a value for each head, in that order

    @property
    def counts(self) -> dict[Layer, int]:
        return {layer: len(own) for layer, own in self.means.items()}

    def fill(self, replacement: str) -> Mapping[Layer, torch.Tensor]:
        """What removed heads give, as `gated` takes it: their means, or nothing for zero."""
        return self.means if replacement == "mean" else {}

    def table(self) -> pd.DataFrame:
        heads = [(*layer, head) for layer, n in self.counts.items() for head in range(n)]
        return make_table(HEAD_COLUMNS, heads).join(pd.DataFrame(dict(self.criteria), dtype=float))

    def save(self, path: Path) -> None:
        arrays = {
            f"{k:05} mean {number} {stack}": own.numpy()
            for k, ((stack, number), own) in enumerate(self.means.items())
        } | {f"{k:05} by {name}": own for k, (name, own) in enumerate(self.criteria.items())}
        content = safetensors.numpy.save({k: np.ascontiguousarray(v) for k, v in arrays.items()})
        replace_file(path, lambda file: file.write(content))

    @classmethod
    def load(cls, path: Path) -> Self:
        with reraise_as_user_error(f"{path} cannot be read", "start again with --overwrite"):
            arrays = safetensors.numpy.load(path.read_bytes())
        means, criteria = {}, {}
        for key, own in sorted(arrays.items()):
            _, kind, name, *stack = key.split(" ", 3)
            if kind == "mean":
                means[stack[0], int(name)] = torch.tensor(own)
            else:
                criteria[name] = own
        return cls(means, criteria)


def mean_outputs(scorer: Scorer, problems: Iterable[Problem]) -> Calibration:
    with head_outputs(scorer.runner.model, averaging := MeanOutputs()):
        for problem in problems:
            scorer.outputs(problem)
    if not (means := averaging.means()):
        raise CurvgraphError(
            f"{type(scorer.runner.model).__name__} computed no self-attention map: use a model "
            "with softmax attention."
        )
    return Calibration(means, {})


def with_criteria(
    found: Calibration,
    names: Sequence[str],
    scorer: Scorer,
    problems: Sequence[Problem],
    profiled: tuple[Source, Any],
    options: AblationOptions,
) -> Calibration:
    """Add each head's value of the named criteria. `profiled` is the data with its processor."""
    given = scorer, problems, found.counts, found.fill(options.replacement)
    by_layer = {
        "gradient": partial(gradient_importance, *given),
        "influence": partial(influence, *given, options.seed),
    }
    shared: dict[str, Any] = options.reading | {
        "threads": options.threads,
        "batch_size": options.batch_size,
    }
    shared |= {"processor": profiled[1], "examples": 0, "label_column": "none"}
    profiles: dict[Any, pd.DataFrame] = {}
    criteria = {}
    for name in names:
        if name in by_layer:
            criteria[name] = np.concatenate(list(by_layer[name]().values()))
            continue
        # Other measures come from a profile that is made anyway, or else from a cheap one.
        length = _LENGTHS.get(name, "values" if "value_curvature" in names else "inverse")
        if length not in profiles:
            edges: Any = {} if set(_LENGTHS) & set(names) else {"edges": 1}
            spec = GraphSpec(length=length)
            report = profile(scorer.runner.model, profiled[0], spec=spec, **shared, **edges)
            profiles[length] = found.table().merge(report.heads, "left", HEAD)
        criteria[name] = profiles[length]["mean" if name in _LENGTHS else name].to_numpy()
        if np.isnan(criteria[name]).all():
            raise CurvgraphError(f"No head has a value of {name} here: leave it out of --by.")
    return Calibration(found.means, criteria)
