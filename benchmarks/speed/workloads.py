"""The models and inputs that the benchmarks run, and how they are timed."""

import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers

import curvgraph as cg
from curvgraph.inputs.folders import visible_files
from curvgraph.inputs.images import looks_like_image, open_image

Row = tuple[str, ...]
TIME_AND_MEMORY = (
    "| Work | Time | The model's own | Ratio | Peak memory | The model's own | Ratio |"
)
MODELS = {
    "BERT": "google-bert/bert-base-uncased",
    "RoBERTa": "FacebookAI/roberta-base",
    "GPT-2": "openai-community/gpt2",
    "SmolLM2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "SmolLM2-1.7B": "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    "ModernBERT": "answerdotai/ModernBERT-base",
    "T5": "google-t5/t5-small",
    "ViT": "google/vit-base-patch16-224",
    "DINOv2": "facebook/dinov2-small",
    "DistilBERT": "distilbert/distilbert-base-uncased",
}
MAIN_MODELS = ["BERT", "RoBERTa", "GPT-2", "SmolLM2", "T5", "ViT", "DINOv2"]
_BATCH_SIZE = 8  # a profile's default


class Timed(NamedTuple):
    seconds: float
    result: Any


def timed(work: Callable[..., Any], *args: Any, **kwargs: Any) -> Timed:
    start = time.perf_counter()
    result = work(*args, **kwargs)
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return Timed(time.perf_counter() - start, result)


def table_head(header: str) -> str:
    """Return a Markdown table's header with the rule below it."""
    return f"\n{header}\n{'|---' * (header.count('|') - 1)}|"


def beside_peer(
    work: str, seconds: float, peer_seconds: float, ratio: float, peak: float, peer_peak: float
) -> Row:
    """Return a row of the table `TIME_AND_MEMORY`. The peaks are in megabytes."""
    return (
        work,
        *(f"{each:,.{2 if each < 10 else 1}f} s" for each in (seconds, peer_seconds)),
        f"{ratio:.2f}",
        *(f"{megabytes:,.0f} MB" for megabytes in (peak, peer_peak)),
        f"{peak / peer_peak:.2f}",
    )


def long_texts(file: Path, tokens: int, count: int) -> list[str]:
    """Return texts of at least `tokens` words: long lines, joined where one is not enough."""
    texts = [""]
    for line in file.read_text("utf-8").splitlines():
        if len(line.split()) >= 128:
            texts[-1] += line
            if len(texts[-1].split()) >= tokens:
                texts.append("")
    assert len(texts) > count, f"{file} has too few long lines."
    return texts[:count]


class Workload(NamedTuple):
    """A model with its inputs, both as they are and as batches of tensors."""

    model: Any
    data: list[Any]
    processor: Any
    tokens: int | None
    batches: list[Any]

    @torch.no_grad()
    def forward(self) -> None:
        cache_options = (
            {"use_cache": False} if getattr(self.model.config, "use_cache", False) else {}
        )
        for batch in self.batches:
            self.model(**batch.to(self.model.device), **cache_options)

    def warm_up(self) -> None:
        """Run the model once on a small input, which brings its weights into memory."""
        first_input = {name: values[:1] for name, values in self.batches[0].items()}
        if self.tokens:
            first_input = {name: values[:, :16] for name, values in first_input.items()}
        self._replace(batches=[transformers.BatchEncoding(first_input)]).forward()

    def profile(self, **options: Any) -> "cg.Report":
        return cg.profile(
            self.model, self.data, processor=self.processor, max_length=self.tokens, **options
        )

    def maps(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the maps and values (heads × inputs, n, ...) of `count` heads across layers."""
        layer_count = self.model.config.num_hidden_layers
        maps = [[] for _ in range(count)]
        values = [[] for _ in range(count)]

        def keep(attention: cg.AttentionMap) -> None:
            for k in range(count):
                if k * layer_count // count == attention.layer:
                    head = k % attention.shape[1]
                    maps[k].extend(attention.rows(slice(None), head)[:, 0].cpu().numpy().copy())
                    values[k].extend(attention.values[:, head].cpu().double().numpy())

        with cg.capture(self.model, keep, values=True):
            self.forward()
        return np.concatenate(maps), np.concatenate(values)


def load(
    arguments: Namespace,
    title: str,
    count: int,
    tokens: int = 128,
    model_class: Any = None,
    batch_size: int = _BATCH_SIZE,
    dtype: str = "float32",
    is_untrained: bool = False,
    **config: Any,
) -> Workload:
    """Load one of the `MODELS`, with `count` photos, or `count` texts of so many tokens."""
    name = MODELS[title]
    model_class = model_class or (
        transformers.T5EncoderModel if title == "T5" else transformers.AutoModel
    )
    model = model_class.from_pretrained(name, dtype=dtype, **config)
    if is_untrained:
        torch.manual_seed(0)
        model.config.initializer_range = 0.02
        model = type(model)(model.config).eval()
    if title in ("ViT", "DINOv2"):
        photos = list(filter(looks_like_image, visible_files(arguments.photos)))[:count]
        data = list(map(open_image, photos))
        options = {}
        processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    else:
        data = long_texts(arguments.texts, tokens, count)
        options = {"truncation": True, "max_length": tokens}
        processor = transformers.AutoTokenizer.from_pretrained(name)
    starts = range(0, len(data), batch_size)
    batches = [processor(data[k : k + batch_size], return_tensors="pt", **options) for k in starts]
    return Workload(model.to(arguments.device), data, processor, options.get("max_length"), batches)
