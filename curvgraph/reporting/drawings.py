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

_LEVELS = 32
_LEAST_EXPONENT = -40


class _Code(NamedTuple):
    """A rounding to whole numbers from 0."""

    encode: Callable[[np.ndarray], np.ndarray]
    decode: Callable[[np.ndarray], np.ndarray]


def _to_three_digits(values: np.ndarray) -> np.ndarray:
    is_kept = values >= 10.0 ** (_LEAST_EXPONENT + 3)
    exponents = np.floor(np.log10(values := np.where(is_kept, values, 1))) - 2
    digits = values / 10**exponents
    return np.asarray(is_kept * ((exponents - _LEAST_EXPONENT) * 900 + digits - 100))


def _from_three_digits(codes: np.ndarray) -> np.ndarray:
    return np.asarray((codes > 0) * (codes % 900 + 100) * 10.0 ** (codes // 900 + _LEAST_EXPONENT))


_WHOLE = _Code(np.asarray, np.asarray)
_PERCENT = _Code(lambda share: 100 * share, lambda code: code / 100)
_ROOT = _Code(lambda share: _LEVELS * np.sqrt(share), lambda code: (code / _LEVELS) ** 2)
_THREE_DIGITS = _Code(_to_three_digits, _from_three_digits)
_CURVATURE = _Code(
    lambda kappa: np.nan_to_num(1001 - 1000 * kappa),
    lambda code: np.where(code > 0, (1001 - code) / 1000, np.nan),
)


def _array(code: _Code, dimensions: int = 1) -> Any:
    return field(default_factory=lambda: np.zeros([0] * dimensions, int), metadata={_Code: code})


@dataclass(frozen=True)
class Drawing:
    """Token k of window w has the number w * n + k. What a run does not have is empty."""

    nodes: np.ndarray = _array(_WHOLE, 2)  # (windows, m): the tokens that are drawn
    token_curvature: np.ndarray = _array(_CURVATURE, 2)
    # (windows, m, m + 1). The last column is what goes to the tokens that are not drawn.
    attention: np.ndarray = _array(_ROOT, 3)
    measures: np.ndarray = _array(_ROOT, 3)  # the same, if they are not the rows of the attention
    source: np.ndarray = _array(_WHOLE)
    target: np.ndarray = _array(_WHOLE)
    curvature: np.ndarray = _array(_CURVATURE)
    weight: np.ndarray = _array(_THREE_DIGITS)
    # The rest has a row for each of the first edges, with its transport from source to target.
    moved: np.ndarray = _array(_PERCENT)
    giver: np.ndarray = _array(_WHOLE, 2)
    taker: np.ndarray = _array(_WHOLE, 2)
    mass: np.ndarray = _array(_THREE_DIGITS, 2)
    distance: np.ndarray = _array(_THREE_DIGITS, 2)

    def packed(self) -> str:
        header, planes = [], []
        for own in fields(self):
            codes = np.rint(own.metadata[_Code].encode(getattr(self, own.name))).astype(np.int64)
            width = (int(codes.max(initial=0)).bit_length() + 7) // 8
            header.append([width, *codes.shape])
            # Each byte of all the numbers in turn, since the high ones compress well together.
            planes += [
                (codes >> 8 * k if k else codes).astype(np.uint8).tobytes() for k in range(width)
            ]
        packer = zlib.compressobj(strategy=zlib.Z_RLE)
        pieces = [packer.compress(json.dumps(header, separators=(",", ":")).encode() + b"\n")]
        for plane in planes:  # A long one gains from a Huffman code of its own.
            pieces += [packer.compress(plane), packer.flush(zlib.Z_BLOCK) if plane[200:] else b""]
        return base64.b64encode(b"".join([*pieces, packer.flush()])).decode()

    @classmethod
    def unpacked(cls, text: str) -> Self:
        errors = ValueError, zlib.error
        with reraise_as_user_error("A graph in examples.json is damaged", "profile again", errors):
            header, _, content = zlib.decompress(base64.b64decode(text)).partition(b"\n")
            left, arrays = np.frombuffer(content, np.uint8), {}
            for own, (width, *shape) in zip(fields(cls), json.loads(header), strict=True):
                size = int(np.prod(shape))
                planes, left = np.split(left, [width * size])
                codes = 256 ** np.arange(width) @ planes.reshape(width, size)
                arrays[own.name] = own.metadata[_Code].decode(codes.reshape(shape))
        return cls(**arrays)

    @classmethod
    def sketched(cls, layout: Mapping[str, Any], view: Mapping[str, Any]) -> Self:
        """A small drawing, with only the tokens' curvature and the lowest edges."""
        nodes = layout["start"] + np.arange(len(layout["tokens"])).reshape(layout["windows"], -1)
        lowest = [edge for edge in view["lowest"] if min(edge[:2]) >= 0]
        return cls(
            nodes=nodes,
            token_curvature=np.array(view["curvature"], float).reshape(nodes.shape),
            source=nodes.ravel()[[edge[0] for edge in lowest]],
            target=nodes.ravel()[[edge[1] for edge in lowest]],
            curvature=np.array([edge[-1] for edge in lowest]),
        )
