"""curvgraph finetune"""

from typing import Annotated, Literal

from curvgraph_cli import options
from curvgraph_cli.options import option, parse_numbers

Task = Literal["text-classification", "image-classification", "causal-lm", "masked-lm"]
Kind = Literal["none", "variance", "curvature", "curvature-variance"]


def finetune(
    model: options.Model,
    data: Annotated[str, option("Data", "Texts or images, with labels or without.")],
    eval_data: Annotated[
        str | None, option("Data", "Held-out data.", show_default="a share of --data")
    ] = None,
    eval_share: Annotated[float, option("Data", "The share of --data to hold out.")] = 0.1,
    text_column: options.TextColumn = None,
    label_column: Annotated[str | None, option("Data", "The column with the labels.")] = None,
    split: options.Split = None,
    eval_split: Annotated[str | None, option("Data", "The dataset's split to hold out.")] = None,
    subset: options.Subset = None,
    limit: options.Limit = None,
    max_length: options.MaxLength = 128,
    seed: options.Seed = 0,
    regularizer: Annotated[
        Kind | None,
        option(
            "Regularizer", "What to regularize.", show_default="curvature with --target, else none"
        ),
    ] = None,
    direction: Annotated[
        Literal["raise", "lower"] | None,
        option("Regularizer", "Of the regularized quantity.", show_default="lower"),
    ] = None,
    strength: Annotated[
        float | None,
        option(
            "Regularizer",
            "The penalty's weight.",
            show_default="variance 0.3, curvature 0.1, curvature-variance 1",
        ),
    ] = None,
    target: Annotated[
        float | None, option("Regularizer", "A mean curvature to reach by feedback.")
    ] = None,
    axis: Annotated[
        Literal["queries", "total"], option("Regularizer", "Of the attention variance.")
    ] = "queries",
    layers: options.Layers = None,
    heads: options.Heads = None,
    task: Annotated[Task | None, option("Training", "The task.", show_default="inferred")] = None,
    epochs: Annotated[float, option("Training", "Passes over the data.")] = 3,
    max_steps: Annotated[
        int | None, option("Training", "Steps, in place of --epochs.", min=1)
    ] = None,
    learning_rate: Annotated[
        float | None,
        option(
            "Training",
            "AdamW's peak rate.",
            show_default="5e-5; 5e-4 with --lora or --from-scratch",
        ),
    ] = None,
    batch_size: Annotated[int, option("Training", "Inputs per pass and process.", min=1)] = 16,
    accumulate: Annotated[int, option("Training", "Passes per step.", min=1)] = 1,
    precision: Annotated[
        Literal["fp32", "bf16", "fp16"], option("Training", "Mixed precision.")
    ] = "fp32",
    gradient_checkpointing: Annotated[
        bool, option("Training", "Trade time for memory.", "--gradient-checkpointing")
    ] = False,
    lora: Annotated[
        int | None, option("Training", "Train LoRA adapters of this rank.", min=1)
    ] = None,
    from_scratch: Annotated[
        bool,
        option(
            "Training", "Start from random weights; MODEL may be a config.json.", "--from-scratch"
        ),
    ] = False,
    attention: options.Attention = None,
    attention_option: options.AttentionOption = None,
    attention_layers: options.AttentionLayers = None,
    processor: options.Processor = None,
    revision: options.Revision = None,
    trust_remote_code: options.TrustRemoteCode = False,
    device: options.Device = "auto",
    threads: options.Threads = None,
    out: options.Out = None,
    log_steps: Annotated[int, option("Output", "Steps per row of training.csv.", min=1)] = 10,
    save_steps: Annotated[
        int | None,
        option(
            "Output",
            "Steps between checkpoints.",
            min=1,
            show_default="a tenth of the run, at most 500",
        ),
    ] = None,
    keep_checkpoints: Annotated[
        int, option("Output", "How many of the latest checkpoints to keep.", min=1)
    ] = 2,
    figures: options.Figures = "png",
    profile_inputs: Annotated[
        int, option("Output", "Held-out inputs to profile before and after.", min=1)
    ] = 64,
    resume: options.Resume = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Fine-tune a model while steering the curvature of its attention."""
    given = dict(locals())
    from dataclasses import fields

    from curvgraph.training import run
    from curvgraph.training.job import Job
    from curvgraph_cli.summary import print_finetuning

    folder = options.run_folder(out, model, resume)
    given |= {
        "regularizer": regularizer or ("none" if target is None else "curvature"),
        "layers": parse_numbers("--layers", layers),
        "heads": parse_numbers("--heads", heads),
        "attention_option": options.parse_settings("--attention-option", attention_option),
        "attention_layers": parse_numbers("--attention-layers", attention_layers),
    }
    job = Job(**{field.name: given[field.name] for field in fields(Job)})
    record = run.finetune(
        job,
        folder,
        resume=resume,
        overwrite=overwrite,
        announce=lambda line: print(line, flush=True),
    )
    if record is not None:
        print_finetuning(record, folder, run.TARGET_TOLERANCE)
