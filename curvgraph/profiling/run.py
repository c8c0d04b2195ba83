"""`profile`: from a model and data to a report."""

import os
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import torch

from curvgraph.errors import CurvgraphError, require_integer
from curvgraph.geometry.maps import require_token_limit
from curvgraph.geometry.parallel import thread_count
from curvgraph.geometry.sampling import EdgeChoice, require_edge_choice
from curvgraph.geometry.spec import DEFAULT_SPEC, GraphSpec
from curvgraph.inputs.paths import DataOptions
from curvgraph.inputs.sources import Source, open_data
from curvgraph.models.devices import own_device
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
from curvgraph.models.variants.choosing import Attention, choose_variant, running
from curvgraph.profiling.batches import encoded_batches, ready_batches
from curvgraph.profiling.conducting import Work, conduct
from curvgraph.profiling.record import describe_plan
from curvgraph.profiling.settings import Settings
from curvgraph.profiling.team import joining, own_cores
from curvgraph.reporting.folders import RUN_FILE
from curvgraph.reporting.page import figure_formats
from curvgraph.reporting.report import Report
from curvgraph.reporting.workplace import Workplace, working_folder


def profile(
    model: ModelLike,
    data: Any = None,
    *,
    spec: GraphSpec = DEFAULT_SPEC,
    edges: EdgeChoice = 128,
    graph: str = "attention",
    layers: Numbers = None,
    heads: Numbers = None,
    attention: Attention = None,
    save_edges: bool = False,
    examples: int = 3,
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
    out: str | os.PathLike[str] | None = None,
    figures: str | Iterable[str] = "png",
    resume: bool = False,
    overwrite: bool = False,
    distributed: bool = False,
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
        attention: A variant, or its name. By default, the one that the model was saved with;
            `"none"` is plain attention.
        save_edges: Keep each computed edge in `Report.edges`.
        examples: For how many inputs, the first ones, to find the curvature on each token.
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
        out: A run folder to write as the work goes on, so that memory does not grow with the data.
        figures: The formats of the figures in `out`, as in `Report.save`.
        resume: Keep the work that `out` holds, and do what is left.
        overwrite: Replace the run in `out`, once the new one is finished.
        distributed: Share the inputs among the processes of torchrun or accelerate. Each must
            make this call, with the same arguments and the whole of the data.
    """
    settings = Settings(
        spec=spec,
        graph=graph,
        edges=require_edge_choice(edges),
        seed=require_integer("seed", seed, 0),
        selection=Selection.of(layers, heads),
        threads=own_cores() if distributed and threads is None else thread_count(threads),
        save_edges=bool(save_edges),
        examples=require_integer("examples", examples, 0),
    )
    limit = None if limit is None else require_integer("limit", limit, 1)
    batch_size = require_integer("batch_size", batch_size, 1)
    max_length = require_integer("max_length", max_length, 1)
    require_token_limit(max_length)

    formats = figure_formats(figures)
    with ExitStack() as scope:
        folder = scope.enter_context(working_folder(out, resume or distributed))
        place = Workplace(folder, RUN_FILE, resume, overwrite)
        team = scope.enter_context(joining(distributed))
        team.first_does(place.check)
        checkpoint = open_checkpoint(model, revision, trust_remote_code)
        variant, notes = choose_variant(checkpoint, attention)
        reading = DataOptions(text_column, split, subset, limit, settings.seed)
        source = open_data(data, checkpoint.kinds, checkpoint.name, reading)
        if team.size > 1 and checkpoint.live is None:
            device = own_device(device)
        loaded = load_model(checkpoint, device, dtype)
        find_sites(loaded)
        scope.enter_context(running(loaded, variant))

        options: dict[str, Any] = {"limit": limit, "max_length": None, "batch_size": None}
        if isinstance(source, Source):
            processor = load_processor(checkpoint, source.kind, processor)
            encoder = make_encoder(pretrained_part(loaded), source.kind, processor, max_length)
            options |= {"max_length": getattr(encoder, "limit", None), "batch_size": batch_size}
            batches = partial(encoded_batches, source, encoder, batch_size)
            count = limit if source.stream else len(source.positions)
        else:
            processor = _optional_tokenizer(checkpoint, processor)
            batches, count = partial(ready_batches, source, limit), limit
        options["processes"] = team.size
        plan = describe_plan(checkpoint, loaded, processor, source, settings, options)
        plan["notes"] += notes
        work = Work(loaded, processor, settings, plan, batches, count)
        return conduct(work, place, team, formats if out else None, progress)


def _optional_tokenizer(checkpoint: Checkpoint, given: Any) -> Any:
    """Ready batches need a tokenizer only to name their tokens."""
    if given is not None and "text" in checkpoint.kinds:
        return load_processor(checkpoint, "text", given)
    if checkpoint.kinds != ("image",):
        with suppress(CurvgraphError):
            return load_processor(checkpoint, "text", given)
    return None
