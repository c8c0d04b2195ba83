"""The options that choose a penalty."""

from dataclasses import dataclass
from typing import Any, Literal

from curvgraph.errors import CurvgraphError
from curvgraph.options.declaring import Options, checked, option
from curvgraph.options.values import read_target
from curvgraph.paths import shown_name

DEFAULT_STRENGTHS = {"none": 0.0, "variance": 0.3, "curvature": 0.1, "curvature-variance": 1.0}
OWN_PROFILE = "before"  # This target stands for the model's own profile before training.
TARGET_TOLERANCE = 0.02  # A curvature this near to its target has reached it.
# A head's sink mass may grow this much unpenalised: the task or sampling noise often adds as much.
FREE_SINK_GROWTH = 0.04


def _recorded_target(target: Any) -> Any:
    """Return the target in the form that a run's record stores."""
    if isinstance(target, dict):  # JSON has no numbers as keys.
        return ",".join(f"{layer}={curvature!r}" for layer, curvature in target.items())
    return target if isinstance(target, float | list) else shown_name(target)


@dataclass(frozen=True, kw_only=True)
class PenaltyOptions(Options):
    regularizer: str | None = option(
        None,
        "What to regularize.",
        "Regularizer",
        shown="curvature with a target, else none",
        read=lambda name, kind: checked(name, kind, Literal[*DEFAULT_STRENGTHS]),
        flag_type=Literal[*DEFAULT_STRENGTHS],
    )
    direction: Literal["raise", "lower"] | None = option(
        None, "Whether to raise or lower the regularized quantity.", "Regularizer", shown="lower"
    )
    strength: float | None = option(
        None,
        "The penalty's weight.",
        "Regularizer",
        shown=", ".join(
            f"{name} {weight:g}" for name, weight in DEFAULT_STRENGTHS.items() if weight
        ),
    )
    target: Any = option(
        None,
        "A mean curvature to reach by feedback, in place of those two; one for each layer, as in "
        "0=0.5,3-5=0.7; a profile's folder, for its layers' curvatures; or before, to hold those "
        "that the model begins with. From Python also a list, a dict or a Report.",
        "Regularizer",
        read=read_target,
        given_again=True,
        write=_recorded_target,
    )
    axis: Literal["auto", "queries", "total"] = option(
        "auto",
        "Take the attention variance across queries, or in total. auto lowers the total and raises "
        "that across queries, since the other two ways build attention sinks.",
        "Regularizer",
    )
    allow_shortcuts: bool = option(
        False,
        "Let a curvature penalty take the cheapest ways: raising the mean by building attention "
        "sinks, and lowering it by a few extreme edges.",
        "Regularizer",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.regularizer is None:
            object.__setattr__(self, "regularizer", "none" if self.target is None else "curvature")
        kind, target = self.regularizer, self.target
        has_manual_weight = self.direction is not None or self.strength is not None
        if kind == "none" and (has_manual_weight or target is not None):
            problem = "A direction, strength or target needs a regularizer: give --regularizer."
        elif target is not None and kind == "curvature-variance":
            problem = "A target is a mean curvature: use the regularizer variance or curvature."
        elif target is not None and has_manual_weight:
            problem = "A target sets the direction and the strength itself: leave them out."
        elif kind == "variance" and not isinstance(target, float | None):
            problem = "A target for each layer needs the regularizer curvature: choose that."
        elif self.strength is not None and self.strength < 0:
            problem = "The strength is negative: give its size, and choose the direction."
        else:
            return
        raise CurvgraphError(problem)

    @property
    def logged_axis(self) -> str:
        """The axis of the logged variance. It is the same for the whole run and for its control."""
        if self.axis != "auto":
            return self.axis
        only_lowers = self.target is None and self.direction != "raise"
        return "total" if self.regularizer == "variance" and only_lowers else "queries"
