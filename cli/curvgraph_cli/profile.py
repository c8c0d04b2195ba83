"""curvgraph profile"""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import curvgraph as cg
from curvgraph_cli import options
from curvgraph_cli.options import option, parse_numbers


def profile(
    models: Annotated[
        list[str],
        typer.Argument(
            metavar="MODEL...",
            help="A hub name or a folder. A training run's folder, or several of its checkpoints, "
            "give curvature over steps.",
        ),
    ],
    data: options.Data = None,
    text: Annotated[list[str] | None, option("Data", "A text to profile. May be repeated.")] = None,
    text_column: options.TextColumn = None,
    split: options.Split = None,
    subset: options.Subset = None,
    limit: options.Limit = None,
    max_length: options.MaxLength = 128,
    seed: options.Seed = 0,
    edges: Annotated[
        str, option("Curvature", "How many edges to draw per map, or all, or geodesic.")
    ] = "128",
    layers: options.Layers = None,
    heads: options.Heads = None,
    drop_special: options.DropSpecial = False,
    length: options.Length = "inverse",
    measure: options.Measure = "rows",
    laziness: options.Laziness = 0.0,
    min_weight: options.MinWeight = 1e-9,
    top_k: options.TopK = None,
    graph: Annotated[
        Literal["attention", "grc"],
        option("Curvature", "grc runs GraphRicciCurvature on the raw directed attention."),
    ] = "attention",
    attention: options.Attention = None,
    attention_option: options.AttentionOption = None,
    attention_layers: options.AttentionLayers = None,
    processor: options.Processor = None,
    revision: options.Revision = None,
    trust_remote_code: options.TrustRemoteCode = False,
    device: options.Device = "auto",
    dtype: options.Dtype = "float32",
    batch_size: options.BatchSize = 8,
    threads: options.Threads = None,
    out: options.Out = None,
    save_edges: Annotated[bool, option("Output", "Also write edges.csv.", "--save-edges")] = False,
    examples: Annotated[
        int, option("Output", "Inputs to show with the curvature on their tokens.", min=0)
    ] = 3,
    figures: options.Figures = "png",
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Measure the curvature of every attention head, and write tables, figures and a page."""
    given = dict(locals())
    from curvgraph.models.checkpoints import checkpoints_in, is_model_folder
    from curvgraph_cli.summary import print_history, print_profile

    if data is not None and text:
        raise cg.CurvgraphError("Both --data and --text are given: keep one.")
    spec = cg.GraphSpec(
        length=length,
        measure=measure,
        laziness=laziness,
        min_weight=min_weight,
        top_k=top_k,
        drop_special=drop_special,
    )
    chosen_layers, chosen_heads = parse_numbers("--layers", layers), parse_numbers("--heads", heads)
    edge_choice: Any = int(edges) if edges.isdecimal() else edges
    first = Path(models[0]).expanduser()
    folder = options.run_folder(out, str(first.parent) if models[1:] else models[0], resume)
    keywords: dict[str, Any] = dict(
        data=text or data,
        out=folder,
        examples=examples,
        distributed=True,
        spec=spec,
        attention=options.parse_attention(attention, attention_option, attention_layers),
        edges=edge_choice,
        graph=graph,
        layers=chosen_layers,
        heads=chosen_heads,
        save_edges=save_edges,
        progress=True,
        **options.shared_keywords(given | {"text_column": "1" if text else text_column}),
    )
    with options.telling_how_to_resume(folder):
        if models[1:] or (not is_model_folder(first) and checkpoints_in(first)):
            history = cg.profile_checkpoints(models if models[1:] else first, **keywords)
            summarise = partial(print_history, history)
        else:
            summarise = partial(print_profile, cg.profile(models[0], **keywords))
    if options.is_first_process():
        summarise(folder)
