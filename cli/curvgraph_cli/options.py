"""Options that several commands share, and their parsing."""

import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from curvgraph import CurvgraphError


def option(panel: str, help: str, *names: str, **details: Any) -> Any:
    return typer.Option(*names, help=help, rich_help_panel=panel, **details)


Model = Annotated[
    str, typer.Argument(metavar="MODEL", help="A hub name, a folder or a Trainer checkpoint.")
]
Run = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
Processor = Annotated[
    str | None, option("Model", "Take the tokenizer or image processor from this model.")
]
Revision = Annotated[str | None, option("Model", "A branch, tag or commit on the hub.")]
TrustRemoteCode = Annotated[
    bool, option("Model", "Let the checkpoint's own code run.", "--trust-remote-code")
]
Device = Annotated[
    str, option("Model", "cpu, cuda, cuda:1, mps; auto takes an accelerator if there is one.")
]
Threads = Annotated[int | None, option("Model", "Cores to use.", min=1, show_default="all")]

Dtype = Annotated[str, option("Model", "float32, float64, bfloat16 or float16.")]
BatchSize = Annotated[int, option("Model", "Inputs per forward pass.", min=1)]

Data = Annotated[
    Path | None,
    option(
        "Data",
        "A text or table file, images, or a dataset's name or folder.",
        show_default="built-in samples",
    ),
]
TextColumn = Annotated[
    str | None, option("Data", "The column with the texts: a name, or a number from 1.")
]
Split = Annotated[str | None, option("Data", "A dataset's split.", show_default="train")]
Subset = Annotated[str | None, option("Data", "A dataset's configuration.")]
Limit = Annotated[
    int | None, option("Data", "Draw this many inputs from the whole data, by the seed.", min=1)
]
MaxLength = Annotated[int, option("Data", "Truncate texts to this many tokens.", min=1)]
Seed = Annotated[int, option("Data", "Seeds every random draw.", min=0)]

Layers = Annotated[str | None, option("Model", "Layers from 0, as in 0,3-5.", show_default="all")]
Heads = Annotated[str | None, option("Model", "Heads from 0, as in 0,3-5.", show_default="all")]
Length = Annotated[
    Literal["inverse", "log", "hop"], option("Curvature", "An edge's length: 1/W, 1 - ln W, or 1.")
]
Measure = Annotated[
    Literal["rows", "symmetric"], option("Curvature", "Mass follows the rows of A, or of W.")
]
Laziness = Annotated[float, option("Curvature", "The share of mass that stays on its token.")]
MinWeight = Annotated[float, option("Curvature", "Pairs with more weight than this are edges.")]
TopK = Annotated[int | None, option("Curvature", "Keep only each token's k heaviest edges.", min=1)]
DropSpecial = Annotated[
    bool, option("Curvature", "Remove CLS, SEP, BOS and registers first.", "--drop-special")
]

Attention = Annotated[
    str | None,
    option(
        "Attention",
        "twicing, neutreno, featscale, temperature, rkde-huber, rkde-hampel, spkde, mom, none, "
        "or your own FILE.py:NAME.",
        show_default="as the model was saved",
    ),
]
AttentionOption = Annotated[
    list[str] | None,
    option("Attention", "As in strength=0.5. May be repeated.", metavar="NAME=VALUE"),
]
AttentionLayers = Annotated[
    str | None, option("Attention", "The layers to change, as in 9-11.", show_default="all")
]

Out = Annotated[Path | None, option("Output", "The run folder.", show_default="reports/MODEL-TIME")]
Figures = Annotated[
    str, option("Output", "Any of png, svg and pdf, as in png,pdf; none also leaves out the page.")
]
Resume = Annotated[
    bool,
    option("Output", "Keep the work in --out, if there is any, and do what is left.", "--resume"),
]
Overwrite = Annotated[bool, option("Output", "Replace what is there.", "--overwrite")]


def shared_keywords(given: dict[str, Any]) -> dict[str, Any]:
    """The flags that `profile` and `probe` both pass on as they are."""
    names = "seed limit text_column split subset max_length batch_size processor revision"
    names += " trust_remote_code device dtype threads figures resume overwrite"
    return {name: given[name] for name in names.split()}


def is_launched() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1


def is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def run_folder(out: Path | None, name: str, resume: bool) -> Path:
    from curvgraph.reporting.folders import default_folder

    if out is None and (resume or is_launched()):
        raise CurvgraphError(
            "Resuming, and running on several processes, need a folder: give --out."
        )
    return (out or default_folder(name)).expanduser()


@contextmanager
def telling_how_to_resume(folder: Path) -> Iterator[None]:
    from curvgraph.reporting.folders import UNFINISHED

    try:
        yield
    except KeyboardInterrupt:
        if is_first_process() and ((folder / UNFINISHED).exists() or any(folder.glob("step-*"))):
            where = shlex.quote(str(folder))
            print(f"Interrupted. To go on, repeat it with --out {where} --resume", file=sys.stderr)
        raise


def parse_settings(flag: str, words: list[str] | None) -> dict[str, str]:
    if wrong := [word for word in words or [] if "=" not in word]:
        raise CurvgraphError(f"{flag} is {wrong[0]!r}: write it as NAME=VALUE.")
    return dict(word.split("=", 1) for word in words or [])


def parse_attention(name: str | None, settings: list[str] | None, layers: str | None) -> Any:
    from curvgraph.models.variants.choosing import Request

    options = parse_settings("--attention-option", settings)
    return Request(name, options, parse_numbers("--attention-layers", layers))


def parse_numbers(flag: str, text: str | None) -> list[int] | None:
    if text is None or text == "all":
        return None
    numbers: list[int] = []
    for part in text.split(","):
        match = re.fullmatch(r"\s*(\d{1,4})(?:-(\d{1,4}))?\s*", part)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else None
        if not span:
            raise CurvgraphError(
                f"{flag} is {text!r}: give numbers from 0 and ranges, as in 0,3-5."
            )
        numbers += span
    return numbers
