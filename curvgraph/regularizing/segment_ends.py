"""Which tokens of a batch a penalty is about, if it is limited to a segment."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from curvgraph.attention.maps import AttentionMap
from curvgraph.contents import Encoded

# The key of a batch's `SegmentEnds`. The meter takes it out before the model sees the batch.
SEGMENT_ENDS = "segment_ends"


@dataclass(frozen=True)
class SegmentEnds:
    """Which tokens of a batch's inputs a penalty is about."""

    inputs: Sequence[Encoded]
    choice: str
    with_choosers: bool  # in a causal stack

    def of(self, attention: AttentionMap) -> np.ndarray:
        """Masks (maps, 2, n) of the tokens that an edge starts from, and may go to."""
        is_real = attention.token_mask.cpu().numpy()
        with_choosers = self.with_choosers and not attention.allowed.triu(1).any()
        ends = np.zeros((len(is_real), 2, is_real.shape[1]), bool)
        for row, real in enumerate(is_real):
            own = self.inputs[row * len(self.inputs) // len(is_real)]
            segments = own.segments_of(
                attention.stack, own.decoder_segments is not None, real.sum()
            )
            ends[row][:, real] = segments.ends(self.choice, with_choosers)
        return ends
