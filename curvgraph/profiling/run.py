"""`profile`: from a model and data to a report."""

from contextlib import suppress
from typing import Any

import torch

from curvgraph.errors import CurvgraphError, require_integer
from curvgraph.geometry.maps import require_token_limit
from curvgraph.geometry.parallel import thread_count
from curvgraph.geometry.sampling import EdgeChoice, require_edge_choice
from curvgraph.geometry.spec import DEFAULT_SPEC, GraphSpec
from curvgraph.inputs.paths import DataOptions
from curvgraph.inputs.sources import Source, nothing_usable, open_data
from curvgraph.models.encoding import make_encoder
from curvgraph.models.loading import (
    Checkpoint,
    ModelLike,
    load_model,
    open_checkpoint,
    pretrained_part,
)
from curvgraph.models.processors import load_processor
from curvgraph.models.selection import Numbers, Selection
from curvgraph.models.stacks import find_sites
from curvgraph.profiling.batches import encoded_batches, ready_batches
from curvgraph.profiling.profiler import Profiler
from curvgraph.profiling.record import describe_run
from curvgraph.profiling.settings import Settings
from curvgraph.reporting.progress import progress_bar
from curvgraph.reporting.report import Report, describe_tables
from curvgraph.reporting.schema import make_table


def profile(
    model: ModelLike,
    data: Any = None,
    *,
    spec: GraphSpec = DEFAULT_SPEC,
    edges: EdgeChoice = 128,
    graph: str = "attention",
    layers: Numbers = None,
    heads: Numbers = None,
    save_edges: bool = False,
    seed: int = 0,
    limit: int | None = None,
    text_column: str | None = None,
    split: str | None = None,
    subset: str | None = None,
    max_length: int = 128,
    batch_size: int = 8,
    processor: Any = None,
    revision: str | None = None,
    trust_remote_code: bool = False,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype | None = None,
    threads: int | None = None,
    progress: bool = False,
) -> Report:
    """Measure the curvature of every attention head of a model on some data.

    Args:
        model: A hub name, a folder, or a live model, which is handed back as it came.
        data: A path, a dataset's name, texts, images, a `datasets.Dataset`, a DataFrame, or
            dictionaries of tensors ready for the model. By default, built-in samples.
        spec: How an attention map becomes a graph.
        edges: `"all"`, `"geodesic"`, or how many edges to draw from each map.
        graph: `"grc"` runs GraphRicciCurvature on the raw directed attention instead.
        layers: The layers to measure, from 0. By default, all.
        heads: The heads to measure, from 0. By default, all.
        save_edges: Keep each computed edge in `Report.edges`.
        seed: Seeds the draws of inputs and edges, and the bootstrap.
        limit: How many inputs to draw from the whole of the data.
        text_column: The name, or number from 1, of the column with the texts.
        split: A dataset's split. By default, `train`.
        subset: A dataset's configuration.
        max_length: Texts are truncated to this many tokens.
        batch_size: Inputs per forward pass. It does not change the result.
        processor: A tokenizer or image processor, or its name, if not the model's own.
        revision: The model's branch, tag or commit on the hub.
        trust_remote_code: Let the checkpoint's own code run.
        device: Where to load the model. By default an accelerator, if there is one.
        dtype: The precision to load the model in. By default, float32.
        threads: How many cores to use. By default, all.
        progress: Show a progress bar on standard error.
    """
    settings = Settings(
        spec=spec,
        graph=graph,
        edges=require_edge_choice(edges),
        seed=require_integer("seed", seed, 0),
        selection=Selection.of(layers, heads),
        threads=thread_count(threads),
        save_edges=bool(save_edges),
    )
    limit = None if limit is None else require_integer("limit", limit, 1)
    batch_size = require_integer("batch_size", batch_size, 1)
    max_length = require_integer("max_length", max_length, 1)
    require_token_limit(max_length)

    checkpoint = open_checkpoint(model, revision, trust_remote_code)
    reading = DataOptions(text_column, split, subset, limit, settings.seed)
    source = open_data(data, checkpoint.kinds, checkpoint.name, reading)
    loaded = load_model(checkpoint, device, dtype)
    find_sites(loaded)

    skipped: list[dict[str, Any]] = []
    options: dict[str, Any] = {"limit": limit, "max_length": None, "batch_size": None}
    total: int | None
    if isinstance(source, Source):
        processor = load_processor(checkpoint, source.kind, processor)
        encoder = make_encoder(pretrained_part(loaded), source.kind, processor, max_length)
        tokenizer = processor if source.kind == "text" else None
        options |= {"max_length": getattr(encoder, "limit", None), "batch_size": batch_size}
        batches, total = (
            encoded_batches(source, encoder, batch_size, skipped),
            len(source.positions),
        )
    else:
        tokenizer = _optional_tokenizer(checkpoint, processor)
        batches, total = ready_batches(source, limit), limit

    profiler = Profiler(loaded, source.kind, tokenizer, settings)
    with progress_bar(total, progress, "Profiling", "inputs") as show:
        profiler.run(batches, lambda done: show(done + len(skipped)))
    if not profiler.inputs:
        raise nothing_usable(skipped)

    tables = profiler.results.tables() | {"inputs": make_table("inputs", profiler.inputs)}
    run = describe_tables(tables) | describe_run(checkpoint, source, profiler, skipped, options)
    return Report(edges=tables.pop("edges", None), run=run, **tables)


def _optional_tokenizer(checkpoint: Checkpoint, given: Any) -> Any:
    """Ready batches need a tokenizer only to name their tokens."""
    if given is not None and "text" in checkpoint.kinds:
        return load_processor(checkpoint, "text", given)
    if checkpoint.kinds != ("image",):
        with suppress(CurvgraphError):
            return load_processor(checkpoint, "text", given)
    return None
