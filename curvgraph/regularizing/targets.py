"""What a controller steers to: one mean curvature, one for each layer, or a stored profile's."""

import math
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple, Self

import pandas as pd
from torch import nn

from curvgraph.attention.selection import Selection
from curvgraph.attention.sites import find_sites, layer_sites
from curvgraph.columns import LAYER
from curvgraph.errors import CurvgraphError
from curvgraph.geometry.spec import GraphSpec
from curvgraph.models.loading import pretrained_part
from curvgraph.options.recording import option_differences
from curvgraph.profiling.result import Report
from curvgraph.regularizing.options import OWN_PROFILE


class TargetScope(NamedTuple):
    """The regularized heads that share a target. None stands for all stacks, or all layers."""

    stack: str | None = None
    layer: int | None = None

    def __str__(self) -> str:
        return "" if self.layer is None else f"{self.stack or ''} layer {self.layer}".strip()

    def key(self, quantity: str) -> str:
        """Return the name under which a quantity of this scope is tallied and logged."""
        return f"{quantity}/{str(self).replace(' ', '_')}" if str(self) else quantity

    def holds(self, stack: str, layer: int) -> bool:
        return self.stack in (None, stack) and self.layer in (None, layer)

    def mean_in(self, report: Report, selection: Selection) -> float:
        """Return the scope's mean curvature in a profile, or NaN if it has no edges there."""
        heads = chosen_heads(report, selection)
        is_in_scope = list(map(self.holds, heads["stack"], heads.layer))
        return float(heads["mean"][is_in_scope].mean())


@dataclass(frozen=True)
class Targets:
    """The mean curvature to reach in each scope. Without a target, `values` is empty."""

    values: dict[TargetScope, float]
    selection: Selection  # narrowed to the layers and heads that have a target

    @classmethod
    def of(
        cls,
        target: Any,
        model: nn.Module,
        selection: Selection,
        spec: GraphSpec,
        segment: str | None = None,
    ) -> Self:
        """Make the targets from the option `target`, as `read_target` gives it."""
        if target is None or isinstance(target, float):
            return cls({} if target is None else {TargetScope(): target}, selection)
        model_layers = list(layer_sites(pretrained_part(model), find_sites(model)))
        if isinstance(target, list):
            layers = selection.layers or sorted({layer for _, layer in model_layers})
            if len(target) != len(layers):
                raise CurvgraphError(
                    f"There are {len(target)} targets for {len(layers)} layers: give one for each, "
                    "or name their layers, as in 0=0.5,3=0.7."
                )
            target = dict(zip(layers, target, strict=True))
        if isinstance(target, Mapping):
            if selection.layers not in (None, sorted(target)):
                raise CurvgraphError("The target names its own layers: leave out --layers.")
            values = {TargetScope(None, layer): curvature for layer, curvature in target.items()}
            return cls(values, Selection(sorted(target), selection.heads))
        report = _load_profile(target) if isinstance(target, str) else target
        _require_same_graph(report, spec, segment)
        return cls._of_profile(report, model_layers, selection)

    @classmethod
    def _of_profile(
        cls, report: Report, model_layers: list[tuple[str, int]], selection: Selection
    ) -> Self:
        """Take each layer's mean curvature in a profile as its target."""
        profile_depths = {
            stack: len(layout.heads) for stack, layout in report.record.stacks.items()
        }
        model_depths = pd.Series([stack for stack, _ in model_layers]).value_counts().to_dict()
        if any(model_depths.get(stack) != depth for stack, depth in profile_depths.items()):
            raise CurvgraphError(
                f"The target's profile has the layers {profile_depths}, and the model has "
                f"{model_depths}: give a profile of this model, or a target for each layer."
            )
        _require_profiled(selection, report)
        heads = selection.heads or report.record.heads
        means = chosen_heads(report, selection).groupby(LAYER, sort=False)["mean"].mean().dropna()
        if means.empty:
            raise CurvgraphError("The target's profile has no edges in the regularized heads.")
        values = {
            TargetScope(stack if len(model_depths) > 1 else None, int(layer)): float(mean)
            for (stack, layer), mean in means.items()
        }
        return cls(values, Selection(sorted({int(layer) for _, layer in means.index}), heads))

    def means_in(self, report: Report) -> dict[TargetScope, float]:
        """Return the mean curvature of each scope that has edges in a profile."""
        means = {scope: scope.mean_in(report, self.selection) for scope in self.values}
        return {scope: mean for scope, mean in means.items() if not math.isnan(mean)}


def _require_profiled(selection: Selection, report: Report) -> None:
    """Refuse a target's profile that lacks a layer or a head which the user has chosen."""
    profiled = Selection.of(report.record.layers, report.record.heads)
    if profiled.layers and (absent := set(selection.layers or ()) - set(profiled.layers)):
        raise CurvgraphError(f"The target's profile lacks layer {min(absent)}: change --layers.")
    if selection.heads is None:
        return
    for stack, layer, head in selection.among(report.record.head_counts):
        if layer in (profiled.layers or [layer]) and not profiled.has(stack, layer, head):
            raise CurvgraphError(
                f"The target's profile lacks head {head} of layer {layer}: change --heads."
            )


def _load_profile(folder: str) -> Report:
    if folder == OWN_PROFILE:
        raise CurvgraphError(
            f"Only finetune knows the target {OWN_PROFILE!r}: give curvgraph.profile(model, data)."
        )
    if not os.path.isdir(os.path.expanduser(folder)):
        raise CurvgraphError(
            f"The target {folder!r} is neither a number nor a folder: give a curvature, one for "
            f"each layer as in 0=0.5,3=0.7, a profile's folder, or {OWN_PROFILE}."
        )
    return Report.load(folder)


def _require_same_graph(report: Any, spec: GraphSpec, segment: str | None) -> None:
    """Refuse a target's profile that measures another curvature than the regularizer does."""
    if not isinstance(report, Report):
        raise CurvgraphError(
            f"The target is a {type(report).__name__}: give a number, one for each layer, or a "
            "Report."
        )
    record = report.record
    differences = option_differences(asdict(record.spec), asdict(spec), GraphSpec)
    if record.segment != segment:
        differences.append(f"segment {record.segment} against {segment}")
    if record.graph != "attention":
        differences.append(f"--graph {record.graph}")
    if record.has_geodesic_edges_only:
        differences.append("--edges geodesic")
    if differences:
        raise CurvgraphError(
            f"The target's profile measures another curvature ({'; '.join(differences)}): "
            "profile with the options of the training."
        )


def chosen_heads(report: Report, selection: Selection) -> pd.DataFrame:
    heads = report.heads
    return heads[list(map(selection.has, heads["stack"], heads.layer, heads["head"]))]
