"""`capture`, which hands over each attention map at the moment that a model computes it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import torch
from torch import nn

from curvgraph.attention.interceptor import Participant
from curvgraph.attention.maps import AttentionMap, read_softmax, stack_maps
from curvgraph.attention.packed_rows import Packing
from curvgraph.attention.sites import Site, find_sites, require_module
from curvgraph.attention.stages import ModuleCall, Outcome, Softmax, Stages
from curvgraph.errors import CurvgraphError


@dataclass
class LeftOut:
    """The paths of attention modules that ran but gave no map."""

    cross_attention: set[str] = field(default_factory=set)
    without_softmax: set[str] = field(default_factory=set)


class Capture(Participant):
    """Observes the calls during which `is_wanted()` holds, and gives each map to `on_map`."""

    def __init__(
        self,
        on_map: Callable[[AttentionMap], object],
        wants_values: bool,
        is_wanted: Callable[[], bool] = lambda: True,
    ) -> None:
        super().__init__()
        self.on_map = on_map
        self.wants_values = wants_values
        self.is_wanted = is_wanted
        self.left_out = LeftOut()

    def on_cross_attention(self, site: Site) -> None:
        if self.is_wanted():
            self.left_out.cross_attention.add(site.path)

    def stages(self, call: ModuleCall) -> Stages | None:
        if not self.is_wanted():
            return None
        parts: list[AttentionMap] = []  # one for each softmax of the call

        def observe(softmax: Softmax, values: torch.Tensor | None) -> None:
            layer = parts[0].layer if parts else self.count_layer(call.site)
            parts.append(read_softmax(call, layer, softmax, values))
            if sum(part.allowed.shape[-1] for part in parts) >= call.query_count:
                attention = stack_maps(parts)
                parts.clear()
                self.on_map(_with_sequences(attention, self.packed_rows.of(call.site)))

        def finish(outcome: Outcome) -> None:
            if not outcome.softmax_count:
                self.left_out.without_softmax.add(call.site.path)

        return Stages(observe=observe, observes_values=self.wants_values, finish=finish)


@contextmanager
def capture(
    model: nn.Module, on_map: Callable[[AttentionMap], object], *, values: bool = False
) -> Iterator[LeftOut]:
    """Call `on_map` with each self-attention map at the moment that `model` computes it.

    Args:
        model: A transformers model, wrapped or not. Inside the block it runs eager attention, and
            torch.compile is suspended. It is restored afterwards.
        on_map: Takes an `AttentionMap`. No map stays in memory unless this keeps it.
        values: Also give each map its `values`.

    Returns:
        A context manager, whose value lists the attention modules that gave no map.

    Example:
        >>> with cg.capture(model, lambda attention: print(attention.layer)):
        ...     output = model(**batch)
        0
        1
    """
    require_module(model, "capture")
    participant = Capture(on_map, values)
    with participant.attached(model, find_sites(model)):
        yield participant.left_out


def _with_sequences(attention: AttentionMap, packing: Packing) -> AttentionMap:
    """Record the sequences of packed rows in the map. Raises if they can see each other.

    Under a caller's own mask that is no error, since positions may restart within one input.
    """
    if not packing.spans:
        return attention
    allowed = attention.allowed
    if not (allowed & packing.crossings(allowed)).any():
        return replace(attention, sequences=packing.spans)
    if packing.has_own_mask:
        return attention
    raise CurvgraphError(
        f"{attention.module} lets the sequences of a packed row see each other: give the model a "
        "padded batch."
    )
