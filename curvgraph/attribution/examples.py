"""What is kept of an input for the page: each word of its answer, by chosen head and span."""

import base64
import re
from itertools import pairwise
from typing import Any

import numpy as np

from curvgraph.attribution.tracing import Trace
from curvgraph.contents import images_in, split_answer
from curvgraph.inputs.loader import Input
from curvgraph.reporting.examples import JsonObject, base64_thumbnail

# Two characters of one word. From Thai upward, scripts put no spaces between words.
_WITHIN_A_WORD = re.compile(r"[^\W\u0e00-\U0010ffff]{2}")
_LONGEST_QUESTION = 2000


def example_of(
    sample: Input, trace: Trace, rows: list[dict[str, Any]], answer: str, token_ends: list[int]
) -> dict[str, Any]:
    """Make an entry of answers.json.

    `rows` are its rows of sources.csv, and `token_ends` the characters after the answer's tokens.
    """
    starts = [0, *token_ends[:-1]]
    first_tokens = [0]
    for token in range(1, len(token_ends)):
        start = starts[token]
        has_a_word_before = bool(answer[starts[first_tokens[-1]] : start].strip())
        is_joined = _WITHIN_A_WORD.fullmatch(answer[max(start - 1, 0) : start + 1])
        if has_a_word_before and not is_joined and answer[start:].strip():
            first_tokens.append(token)
    token_counts = np.diff([*first_tokens, len(token_ends)])
    by_word = np.add.reduceat(trace.by_query, first_tokens, axis=1) / token_counts[:, None]
    bounds = [*(starts[token] for token in first_tokens), len(answer)]
    prompt, _ = split_answer(sample.content)
    images = images_in(prompt) if "region" in trace.spans.rows[0] else []
    return {
        "input": sample.position,
        "name": sample.name,
        "question": (trace.spans.question or sample.name)[:_LONGEST_QUESTION],
        "words": [answer[start:end] for start, end in pairwise(bounds)],
        "token_counts": token_counts.tolist(),
        "spans": rows,
        "images": [{"jpeg": base64_thumbnail(image), "size": image.size} for image in images],
        "attention": _packed(by_word),
    }


def _packed(shares: np.ndarray) -> str:
    """Write shares as 16-bit square roots, which keep small ones precise, in base64."""
    levels = np.rint(np.sqrt(shares.clip(0, 1)) * 0xFFFF).astype("<u2")
    return base64.b64encode(levels.tobytes()).decode()


def attention_by_word(example: JsonObject) -> np.ndarray:
    """Return an example's attention (chosen heads, words, spans)."""
    levels = np.frombuffer(base64.b64decode(example["attention"]), "<u2")
    return np.asarray((levels / 0xFFFF) ** 2).reshape(
        -1, len(example["words"]), len(example["spans"])
    )
