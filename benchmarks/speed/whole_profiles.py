"""What needs a loaded model: a default profile beside its forward passes, and value space."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from against_peers import Row, one_set, timed

import curvgraph as cg
from curvgraph.inputs.folders import visible_files
from curvgraph.inputs.images import looks_like_image, open_image

_BATCH = 8
_VALUES = cg.GraphSpec(length="values")
_MODELS = {
    "bert-base": "google-bert/bert-base-uncased",
    "gpt2": "openai-community/gpt2",
    "ViT-B/16": "google/vit-base-patch16-224",
}


def long_texts(file: Path, words: int) -> list[str]:
    return [line for line in file.read_text("utf-8").splitlines() if len(line.split()) >= words]


@torch.no_grad()
def _forward(model: Any, batches: list[Any]) -> None:
    for batch in batches:
        model(**batch)


def _loaded(
    arguments: Namespace, names: list[str]
) -> Iterator[tuple[str, Any, Any, Any, list[Any]]]:
    """Each model's title, the model, its data and processor, and that data in batches."""
    for title in names:
        name, options = _MODELS[title], {"truncation": True, "max_length": 128}
        if "vit" in name:
            photos = list(filter(looks_like_image, visible_files(arguments.photos)))[:16]
            data, options = list(map(open_image, photos)), {}
            processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
        else:
            data = long_texts(arguments.texts, 128)[:64]
            processor = transformers.AutoTokenizer.from_pretrained(name)
        model = transformers.AutoModel.from_pretrained(name, attn_implementation="eager")
        starts = range(0, len(data), _BATCH)
        batches = [processor(data[k : k + _BATCH], return_tensors="pt", **options) for k in starts]
        yield title, model, data, processor, batches


def profiles(arguments: Namespace) -> Iterator[Row]:
    for title, model, data, processor, batches in _loaded(arguments, ["ViT-B/16", "bert-base"]):
        _forward(model, batches[:1])
        cg.profile(model, data[:1], processor=processor, layers=0)  # Loads the kernels.
        after, _ = timed(_forward, model, batches)
        for where, spec in (("", cg.GraphSpec()), (", in value space", _VALUES)):
            ours, _ = timed(cg.profile, model, data, processor=processor, spec=spec)
            before, (after, _) = after, timed(_forward, model, batches)
            work, theirs = (
                f"A profile of {title} on {len(data)} inputs{where}",
                (before + after) / 2,
            )
            times = f"{ours:.1f} s", f"{theirs:.1f} s"
            yield (
                work,
                "its forward passes",
                *times,
                f"{ours / theirs:.1f} as long",
                "at most 5",
                "",
            )


def value_maps(arguments: Namespace) -> Iterator[Row]:
    """All edges in value space, of head k in layer k on one input."""
    for title, model, _, _, batches in _loaded(arguments, list(_MODELS)):
        found: list[cg.AttentionMap] = []
        with cg.capture(model, found.append, values=True):
            _forward(model, [{name: own[:1] for name, own in batches[0].items()}])
        maps = np.array([own.probabilities[0, own.layer] for own in found])
        values = np.array([own.values[0, own.layer] for own in found], np.float64)
        for *row, error in one_set(maps, _VALUES, ["POT's C core"], arguments.sample, values):
            yield f"{title}, in value space", *row, "3", error
