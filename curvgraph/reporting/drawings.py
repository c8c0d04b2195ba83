"""What is kept of one head's graph on one example, rounded and packed so that a page holds many.

`reporting/templates/drawings.js` reads the same bytes, and docs/formats.md defines them.
"""

import base64
import json
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, Self

import numpy as np

from curvgraph.errors import reraise_as_user_error

_SQUARE_ROOT_LEVELS = 32
_LEAST_EXPONENT = -40
# A plane of more bytes than this gains from a Huffman code of its own.
_LONG_PLANE = 200


class _Encoding(NamedTuple):
    """A way to store values as codes, which are rounded to whole numbers from 0 up."""

    encode: Callable[[np.ndarray], np.ndarray]
    decode: Callable[[np.ndarray], np.ndarray]


def _to_three_digits(values: np.ndarray) -> np.ndarray:
    """Encode each value's exponent and first three digits. A tiny value gets the code 0."""
    is_kept = values >= 10.0 ** (_LEAST_EXPONENT + 3)
    positive_values = np.where(is_kept, values, 1)
    exponents = np.floor(np.log10(positive_values)) - 2
    digits = positive_values / 10**exponents
    return np.asarray(is_kept * ((exponents - _LEAST_EXPONENT) * 900 + digits - 100))


def _from_three_digits(codes: np.ndarray) -> np.ndarray:
    return np.asarray((codes > 0) * (codes % 900 + 100) * 10.0 ** (codes // 900 + _LEAST_EXPONENT))


_INTEGER = _Encoding(np.asarray, np.asarray)
_PERCENT = _Encoding(lambda share: 100 * share, lambda code: code / 100)
_SQUARE_ROOT = _Encoding(
    lambda share: _SQUARE_ROOT_LEVELS * np.sqrt(share),
    lambda code: (code / _SQUARE_ROOT_LEVELS) ** 2,
)
_THREE_DIGITS = _Encoding(_to_three_digits, _from_three_digits)
_CURVATURE = _Encoding(
    lambda kappa: np.nan_to_num(1001 - 1000 * kappa),
    lambda code: np.where(code > 0, (1001 - code) / 1000, np.nan),
)


def _array(encoding: _Encoding, dimensions: int = 1) -> Any:
    """Declare a field of `Drawing` that is stored in this encoding, and is empty by default."""
    return field(
        default_factory=lambda: np.zeros([0] * dimensions, int), metadata={_Encoding: encoding}
    )


@dataclass(frozen=True)
class Drawing:
    """One head's graph on one example.

    Token k of window w has the number w * n + k. An array that a run does not have is empty.
    """

    nodes: np.ndarray = _array(_INTEGER, 2)  # (windows, m): the tokens whose map is kept
    token_curvature: np.ndarray = _array(_CURVATURE, 2)
    # The shape is (windows, m, m + 1). The last column is what goes to the tokens not drawn.
    attention: np.ndarray = _array(_SQUARE_ROOT, 3)
    # The measures have the same shape, and are only kept if they differ from the attention's rows.
    measures: np.ndarray = _array(_SQUARE_ROOT, 3)
    source: np.ndarray = _array(_INTEGER)
    target: np.ndarray = _array(_INTEGER)
    curvature: np.ndarray = _array(_CURVATURE)  # NaN for an edge that was not solved
    weight: np.ndarray = _array(_THREE_DIGITS)
    # The remaining arrays have a row for each of the first edges. A row describes the edge's
    # transport from source to target.
    moved: np.ndarray = _array(_PERCENT)
    giver: np.ndarray = _array(_INTEGER, 2)
    taker: np.ndarray = _array(_INTEGER, 2)
    mass: np.ndarray = _array(_THREE_DIGITS, 2)
    distance: np.ndarray = _array(_THREE_DIGITS, 2)
    # Only a long input that was solved whole has this, with every token of its layout.
    all_token_curvature: np.ndarray = _array(_CURVATURE)

    def packed(self) -> str:
        """Return the drawing as a zlib stream in base64."""
        header = []
        planes = []
        for array_field in fields(self):
            encoding = array_field.metadata[_Encoding]
            codes = np.rint(encoding.encode(getattr(self, array_field.name))).astype(np.int64)
            bytes_per_code = (int(codes.max(initial=0)).bit_length() + 7) // 8
            header.append([bytes_per_code, *codes.shape])
            # A plane holds byte k of every code, since the high bytes compress well together.
            planes += [
                (codes >> 8 * k if k else codes).astype(np.uint8).tobytes()
                for k in range(bytes_per_code)
            ]
        compressor = zlib.compressobj(strategy=zlib.Z_RLE)
        pieces = [compressor.compress(json.dumps(header, separators=(",", ":")).encode() + b"\n")]
        for plane in planes:
            pieces.append(compressor.compress(plane))
            if len(plane) > _LONG_PLANE:
                pieces.append(compressor.flush(zlib.Z_BLOCK))
        pieces.append(compressor.flush())
        return base64.b64encode(b"".join(pieces)).decode()

    @classmethod
    def unpacked(cls, text: str) -> Self:
        """Read a drawing from the text that `packed` returned."""
        errors = ValueError, zlib.error
        with reraise_as_user_error("A graph in examples.json is damaged", "profile again", errors):
            header, _, content = zlib.decompress(base64.b64decode(text)).partition(b"\n")
            unread = np.frombuffer(content, np.uint8)
            arrays = {}
            array_headers = json.loads(header)
            for array_field, (bytes_per_code, *shape) in zip(
                fields(cls)[: len(array_headers)], array_headers, strict=True
            ):
                size = int(np.prod(shape))
                planes, unread = np.split(unread, [bytes_per_code * size])
                codes = 256 ** np.arange(bytes_per_code) @ planes.reshape(bytes_per_code, size)
                encoding = array_field.metadata[_Encoding]
                arrays[array_field.name] = encoding.decode(codes.reshape(shape))
        return cls(**arrays)

    @classmethod
    def sketched(cls, layout: Mapping[str, Any], view: Mapping[str, Any]) -> Self:
        """Make a small drawing, with only the tokens' curvature and the lowest edges."""
        nodes = layout["start"] + np.arange(len(layout["tokens"])).reshape(layout["windows"], -1)
        # A token that is not shown has the number -1.
        edges = [
            (source, target, curvature)
            for source, target, *_, curvature in view["lowest"]
            if source >= 0 and target >= 0
        ]
        return cls(
            nodes=nodes,
            token_curvature=np.array(view["curvature"], float).reshape(nodes.shape),
            source=nodes.ravel()[[source for source, _, _ in edges]],
            target=nodes.ravel()[[target for _, target, _ in edges]],
            curvature=np.array([curvature for _, _, curvature in edges]),
        )


def is_in_segment(pairs: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Mark the pairs that lie between a run's segments, given the two masks of their tokens."""
    (may_start, may_end), (first, second) = ends, pairs.T
    return np.asarray((may_start[first] & may_end[second]) | (may_start[second] & may_end[first]))
