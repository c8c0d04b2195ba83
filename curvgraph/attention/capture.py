"""`capture`, which hands over each attention map at the moment that a model computes it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import pairwise

import torch
from torch import nn

from curvgraph.attention.eager_maps import read_softmax
from curvgraph.attention.interceptor import Participant
from curvgraph.attention.kernels import KernelCall
from curvgraph.attention.maps import AttentionMap, stack_maps
from curvgraph.attention.packed_rows import Packing
from curvgraph.attention.rebuilt_maps import prove, read_kernel
from curvgraph.attention.sites import Site, find_sites, require_module
from curvgraph.attention.stages import ModuleCall, Outcome, Softmax, Stages
from curvgraph.errors import CurvgraphError
from curvgraph.packing import Span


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
        parts: list[AttentionMap] = []  # one for each softmax or kernel of the call
        layer = cache(partial(self.count_layer, call.site))  # A module without a map is no layer.

        def observe(source: Softmax | KernelCall, values: torch.Tensor | None) -> None:
            if isinstance(source, Softmax):
                parts.append(read_softmax(call, layer(), source, values))
            else:
                parts.append(_proven_map(call, layer(), source, with_values=values is not None))
            # One part may hold all of a call's images, as rows that are padded to the largest.
            queries_seen = sum(part.shape[0] * part.shape[-1] for part in parts)
            if queries_seen >= call.query_count:
                attention = stack_maps(parts)
                parts.clear()
                _record_sequences(attention, self.packed_rows.of(call.site))
                self.on_map(attention)
                attention._logits = None  # A map that is kept must not keep its logits alive.

        def finish(outcome: Outcome) -> None:
            if not outcome.attention_count:
                self.left_out.without_softmax.add(call.site.path)

        return Stages(observe=observe, observes_values=self.wants_values, finish=finish)


@contextmanager
def capture(
    model: nn.Module, on_map: Callable[[AttentionMap], object], *, values: bool = False
) -> Iterator[LeftOut]:
    """Call `on_map` with each self-attention map at the moment that `model` computes it.

    Args:
        model: A transformers model, wrapped or not. It runs its own attention kernel, and its
            outputs do not change. Inside the block, torch.compile is suspended.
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


def _proven_map(
    call: ModuleCall, layer: int, kernel: KernelCall, with_values: bool
) -> AttentionMap:
    """Rebuild a kernel's map, and prove it against the kernel's output."""
    holds_all_images = (
        kernel.separates_sequences and kernel.queries.shape[-2] == call.query_count > 1
    )
    if holds_all_images:  # Flash attention takes Qwen2-VL's images in one call.
        bounds = pairwise(call.arguments["cu_seqlens"].tolist())
        call = replace(call, spans=tuple(Span(0, start, end) for start, end in bounds))
    attention = read_kernel(call, layer, kernel, with_values)
    prove(call, kernel, attention)
    if holds_all_images:
        return stack_maps([attention._sequence(span) for span in call.spans])
    return attention


def _record_sequences(attention: AttentionMap, packing: Packing) -> None:
    """Record the sequences of packed rows in the map. Raises if they can see each other.

    Under a caller's own mask that is no error, since positions may restart within one input.
    """
    if not packing.spans:
        return
    visibility = attention._visibility
    is_separated = visibility.sequences is not None or not (
        (visibility.allowed() & packing.crossings(visibility.token_mask)).any()
    )
    if is_separated:
        attention.sequences = packing.spans
    if is_separated or packing.has_own_mask:
        return
    raise CurvgraphError(
        f"{attention.module} lets the sequences of a packed row see each other: give the model a "
        "padded batch."
    )
