"""The groups of options that several kinds of run share, in Python and on the command line."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import Any, Literal

from curvgraph.errors import CurvgraphError
from curvgraph.options.declaring import Options, option
from curvgraph.options.values import (
    figure_formats,
    read_columns,
    read_encoding,
    read_head_choice,
    read_numbers,
    read_segment,
    read_settings,
    read_stops,
)
from curvgraph.paths import shown_name

Folder = str | os.PathLike[str]
Numbers = int | str | Iterable[int] | None

MODEL_HELP = "A hub name, a folder from save_pretrained, or a live model, which is not changed."
DATA_HELP = (
    "A file of texts, pairs or chats, images, or a dataset's name or folder. From Python also a "
    "list, a DataFrame or a datasets.Dataset."
)


def numbers_option(help: str, panel: str, **details: Any) -> Any:
    """Declare an option that lists layers or heads."""
    return option(
        None, f"{help}, from 0, as in 0,3-5.", panel, read=read_numbers, shown="all", **details
    )


def measures_file_option() -> Any:
    return option(
        None,
        "A Python file that registers measures of your own.",
        "Output",
        compared_by="the names of the measures",
        given_again=True,
        write=shown_name,
    )


def distributed_option() -> Any:
    return option(
        False,
        "Share the inputs among the processes of torchrun or accelerate. Each must make this call, "
        "with the same arguments and the whole of the data.",
        is_recorded=False,
    )


def model_option() -> Any:
    return option(
        MISSING,
        MODEL_HELP,
        compared_by="a checksum of the weights",
        given_again=True,
        write=shown_name,
    )


def data_option(default: Any, help: str, **details: Any) -> Any:
    """Declare an option that names data. A resumed run lets the data move, but not change."""
    return option(
        default,
        help,
        "Data",
        flag_type=Path,
        compared_by="the checksums of the inputs",
        given_again=True,
        write=shown_name,
        **details,
    )


@dataclass(frozen=True)
class ModelAndData(Options):
    model: Any = model_option()
    data: Any = data_option(None, DATA_HELP, shown="built-in samples")


def _file_option(help: str, **details: Any) -> Any:
    """Declare an option that says how to read a file. By default, the answer is detected."""
    details.setdefault("shown", "detected")
    return option(None, help, "Files", compared_by="the checksums of the inputs", **details)


@dataclass(frozen=True, kw_only=True)
class TableOptions(Options):
    """The options that say how to read a file, where the file itself leaves that unclear."""

    header: bool | None = _file_option(
        "Whether a table's first row, below any title, names its columns.",
        flag="--header/--no-header",
    )
    delimiter: Literal["comma", "semicolon", "tab", "bar", "space", "none"] | None = _file_option(
        "What separates the fields of a line. With none, a line is one field."
    )
    quoting: Literal["csv", "lines", "none"] | None = _file_option(
        "With csv, a field in double quotes may span lines; with lines, each line is a row; with "
        "none, quotes are plain text."
    )
    decimal: Literal["point", "comma"] | None = _file_option(
        "The decimal mark of labels or weights."
    )
    sheet: str | None = _file_option("A workbook's sheet.", shown="the only one with data")
    encoding: str | None = _file_option("Of text files.", read=read_encoding)


@dataclass(frozen=True, kw_only=True)
class DataOptions(TableOptions):
    text_column: str | None = option(
        None, "The column with the texts: a name, or a number from 1.", "Data"
    )
    pair_column: str | None = option(None, "The column with each pair's second text.", "Data")
    answer_column: str | None = option(
        None, "The column with the answers that follow the texts.", "Data"
    )
    template: str | None = option(
        None,
        "Make each text from any columns, as in 'Q: {question}\\nA:'.",
        "Data",
        has_escapes=True,
    )
    chat: bool = option(
        False, "Give each text as a user's turn, through the model's chat template.", "Data"
    )
    label_column: str | None = option(
        None,
        "The column with the labels or the reference answers, or none.",
        "Data",
        shown="found by its name",
    )
    generate: int | None = option(
        None, "Let the model answer each input, in up to this many tokens.", "Answers", low=1
    )
    stop: str | Iterable[str] | None = option(
        None,
        "End a generated answer before this text, such as '\\n'. May be repeated.",
        "Answers",
        read=read_stops,
        flag_type=list[str],
        has_escapes=True,
    )
    segment: str | None = option(
        None,
        "Take only the edges with an end in this segment, such as answer, user or a field of the "
        "template; or those between two, as in answer:prompt.",
        "Answers",
        read=read_segment,
    )
    answer_queries: Literal["choosing", "inside"] = option(
        "choosing",
        "In a causal model, whether the segment answer also has the query before it, which chose "
        "its first token, or only the queries inside it.",
        "Answers",
    )
    split: str | None = option(
        None, "The split of a dataset, a folder or a JSON file.", "Data", shown="train"
    )
    subset: str | None = option(None, "A dataset's configuration.", "Data")
    missing_labels: str | Iterable[str] | None = _file_option(
        "The labels that stand for no label, as in NA,unknown. With '', only an empty cell does.",
        shown="NA, null and the like",
        read=read_columns,
    )
    limit: int | None = option(
        None, "Draw this many inputs from the whole of the data, by the seed.", "Data", low=1
    )
    max_length: int | None = option(
        None,
        "Truncate inputs to this many tokens.",
        "Data",
        low=1,
        shown="all that the model can read",
    )
    related: Literal["passages", "copies", "none"] = option(
        "passages",
        "Which inputs count as one source in splits, tests and intervals: copies and those that "
        "share a passage, copies alone, or none.",
        "Data",
    )
    seed: int = option(0, "Seeds every random draw.", "Data", low=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.template is not None and self.text_column is not None:
            raise CurvgraphError("--template names its own columns: leave out --text-column.")
        if self.pair_column is not None and self.answer_column is not None:
            raise CurvgraphError("Both --pair-column and --answer-column are given: keep one.")
        if self.stop and not self.generate:
            raise CurvgraphError("--stop ends a generated answer: give --generate too.")

    @property
    def reading(self) -> dict[str, Any]:
        """The options that a profile needs to read some of a run's inputs as that run does."""
        names = "generate stop segment answer_queries max_length related seed".split()
        return {name: getattr(self, name) for name in names}

    @property
    def named_columns(self) -> list[str]:
        """The columns that the options and the template name."""
        in_options = (self.text_column, self.pair_column, self.answer_column, self.label_column)
        in_template = re.findall(r"\{([^{}\[\]]+)", self.template or "")
        return [name for name in (*in_options, *in_template) if name not in (None, "none")]


@dataclass(frozen=True, kw_only=True)
class ModelOptions(Options):
    processor: Any = option(
        None,
        "A tokenizer or image processor, or its model's name, if not MODEL's own.",
        "Model",
        compared_by="a checksum of the processor",
        given_again=True,
        write=shown_name,
    )
    revision: str | None = option(
        None,
        "The model's branch, tag or commit on the hub.",
        "Model",
        compared_by="a checksum of the weights",
    )
    trust_remote_code: bool = option(
        False, "Let the checkpoint's own code run.", "Model", may_change=True, given_again=True
    )
    device: Any = option(
        None,
        "cpu, cuda, cuda:1, mps, or auto for the best.",
        "Model",
        shown="auto",
        may_change=True,
        given_again=True,
        write=str,
    )
    threads: int | None = option(
        None,
        "How many cores to use.",
        "Model",
        low=1,
        shown="all",
        may_change=True,
        given_again=True,
    )
    attn_implementation: str | None = option(
        None,
        "The attention kernel to load the model with, such as sdpa, flash_attention_2 or eager.",
        "Model",
        shown="that of transformers",
        may_change=True,
        given_again=True,
    )
    attention: Any = option(
        None,
        "An attention variant: twicing, neutreno, featscale, temperature, rkde-huber, rkde-hampel, "
        "spkde, mom, edge-dropout, none, or your own FILE.py:NAME. From Python also a Variant.",
        "Attention",
        shown="as the model was saved",
        given_again=True,
        write=shown_name,
    )
    attention_option: Mapping[str, Any] | Iterable[str] | None = option(
        None,
        "The variant's options, as in strength=0.5. From Python also a dict.",
        "Attention",
        read=read_settings,
        flag_type=list[str],
        metavar="NAME=VALUE",
        given_again=True,
        write=lambda settings: {name: str(value) for name, value in settings.items()} or None,
    )
    attention_layers: Numbers = numbers_option(
        "The layers that get the variant", "Attention", given_again=True
    )


@dataclass(frozen=True, kw_only=True)
class InferenceOptions(ModelOptions):
    dtype: Any = option(
        None,
        "float32, float64, bfloat16 or float16.",
        "Model",
        shown="float32 if that fits, else the checkpoint's own",
        compared_by="the dtype of the loaded weights",
        write=lambda dtype: str(dtype).removeprefix("torch."),
    )
    device_map: Any = option(
        None,
        "Spread the model over the accelerators and the CPU: auto, balanced or sequential. From "
        "Python also a dict, as in transformers.",
        "Model",
        may_change=True,
        given_again=True,
        write=str,
    )
    batch_size: int = option(
        8,
        "Inputs per forward pass; fewer if they have over 512 tokens.",
        "Model",
        low=1,
        may_change=True,
    )


@dataclass(frozen=True, kw_only=True)
class OutputOptions(Options):
    out: Folder | None = option(
        None,
        "The run folder.",
        "Output",
        shown="a new one in reports/",
        flag_type=Path,
        is_recorded=False,
    )
    figures: str | Iterable[str] = option(
        "png",
        "Any of png, svg and pdf, as in png,pdf. none also leaves out the page.",
        "Output",
        read=lambda _, figures: ",".join(figure_formats(figures)) or "none",
        may_change=True,
        given_again=True,
    )
    resume: bool = option(
        False, "Keep the work in the folder, and do what is left.", "Output", is_recorded=False
    )
    overwrite: bool = option(
        False, "Replace the run in the folder, once this one ends.", "Output", is_recorded=False
    )
    progress: bool = option(False, "Show a progress bar on standard error.", is_recorded=False)


@dataclass(frozen=True, kw_only=True)
class HeadOptions(Options):
    layers: Numbers = numbers_option("The layers to measure or regularize", "Model")
    heads: Any = option(
        None,
        "The heads to measure or regularize, as in 3.7,5.0 for LAYER.HEAD, or as in 0,3-5 for "
        "those heads of every layer.",
        "Model",
        read=read_head_choice,
        shown="all",
    )
    measures: Folder | None = measures_file_option()
