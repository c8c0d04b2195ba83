"""A default profile of a loaded model, beside its eager forward passes alone."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from against_peers import Row, timed

import curvgraph as cg
from curvgraph.inputs.folders import visible_files
from curvgraph.inputs.images import looks_like_image, open_image

_BATCH = 8


def long_texts(file: Path, words: int) -> list[str]:
    return [line for line in file.read_text("utf-8").splitlines() if len(line.split()) >= words]


@torch.no_grad()
def _forward(model: Any, batches: list[Any]) -> None:
    for batch in batches:
        model(**batch)


def profiles(arguments: Namespace) -> Iterator[Row]:
    vit, bert = "google/vit-base-patch16-224", "google-bert/bert-base-uncased"
    images = [
        open_image(path)
        for path in list(filter(looks_like_image, visible_files(arguments.photos)))[:16]
    ]
    texts, cut = long_texts(arguments.texts, 128)[:64], {"truncation": True, "max_length": 128}
    for title, name, data, processor, options in (
        (
            "ViT-B/16",
            vit,
            images,
            transformers.AutoImageProcessor.from_pretrained(vit, backend="pil"),
            {},
        ),
        ("bert-base", bert, texts, transformers.AutoTokenizer.from_pretrained(bert), cut),
    ):
        model = transformers.AutoModel.from_pretrained(name, attn_implementation="eager")
        batches = [
            processor(data[k : k + _BATCH], return_tensors="pt", **options)
            for k in range(0, len(data), _BATCH)
        ]
        _forward(model, batches[:1])
        before, _ = timed(_forward, model, batches)
        ours, _ = timed(cg.profile, model, data, processor=processor)
        theirs = (before + timed(_forward, model, batches)[0]) / 2
        work, times = (
            f"A profile of {title} on {len(data)} inputs",
            (f"{ours:.1f} s", f"{theirs:.1f} s"),
        )
        yield work, "its forward passes", *times, f"{ours / theirs:.1f} as long", "at most 5", ""
