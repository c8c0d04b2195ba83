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
    with_choosers: bool  # whether a causal stack includes the queries that chose the tokens

    def of(self, attention: AttentionMap) -> np.ndarray:
        """Return masks (maps, 2, n) of the tokens that an edge starts from, and may go to."""
        is_real = attention.token_mask.cpu().numpy()
        with_choosers = self.with_choosers and not attention._visibility.looks_ahead()
        ends = np.zeros((len(is_real), 2, is_real.shape[1]), bool)
        for row, real_tokens in enumerate(is_real):
            encoded = self.inputs[row * len(self.inputs) // len(is_real)]
            is_encoder_decoder = encoded.decoder_segments is not None
            segments = encoded.segments_of(attention.stack, is_encoder_decoder, real_tokens.sum())
            ends[row][:, real_tokens] = segments.ends(self.choice, with_choosers)
        return ends
