"""Every option of the commands that run a model, for Python and the command line alike.

This imports neither torch nor numpy, so that `--help` answers at once.
"""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, MISSING, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from curvgraph.errors import CurvgraphError, OptionError
from curvgraph.geometry.spec import (
    DEFAULT_SPEC,
    EdgeChoice,
    GraphSpec,
    Length,
    read_edges,
    require_token_limit,
)
from curvgraph.option_values import (
    figure_formats,
    read_columns,
    read_encoding,
    read_heads,
    read_inputs,
    read_numbers,
    read_probe_settings,
    read_segment,
    read_settings,
    read_shares,
    read_stops,
    read_target,
)
from curvgraph.options import Options, checked, option

Folder = str | os.PathLike[str]
Numbers = int | str | Iterable[int] | None
Task = Literal[
    "text-classification",
    "image-classification",
    "multi-label-classification",
    "regression",
    "causal-lm",
    "masked-lm",
    "seq2seq-lm",
]

DEFAULT_STRENGTHS = {"none": 0.0, "variance": 0.3, "curvature": 0.1, "curvature-variance": 1.0}
OWN_PROFILE = "before"  # as a target
DEFAULT_CRITERIA = (
    "influence gradient value-curvature contraction curvature sink-mass entropy".split()
)
# Each probe's class in curvgraph.probes, in the order in which they run.
PROBES = {
    "fgsm": "attacks.Fgsm",
    "pgd": "attacks.Pgd",
    "spsa": "attacks.Spsa",
    "corruptions": "image_corruptions.Corruptions",
    "word-swap": "words.WordSwap",
    "edge-dropout": "edge_removal.EdgeDropout",
    "oversmoothing": "clean.Oversmoothing",
    "calibration": "clean.Calibration",
    "trajectory": "gradient_paths.Trajectory",
    "boundary": "gradient_paths.Boundary",
    "topolip": "topology.TopoLip",
}

_MODEL = "A hub name, a folder from save_pretrained, or a live model, which is not changed."
_DATA = (
    "A file of texts, pairs or chats, images, or a dataset's name or folder. From Python also a "
    "list, a DataFrame or a datasets.Dataset."
)


def _numbers(help: str, panel: str, **details: Any) -> Any:
    return option(
        None, f"{help}, from 0, as in 0,3-5.", panel, read=read_numbers, shown="all", **details
    )


def _measures_file() -> Any:
    return option(
        None,
        "A Python file that registers measures of your own.",
        "Output",
        may_change=True,
        given_again=True,
    )


def _distributed() -> Any:
    return option(
        False,
        "Share the inputs among the processes of torchrun or accelerate. Each must make this call, "
        "with the same arguments and the whole of the data.",
    )


@dataclass(frozen=True)
class ModelAndData(Options):
    model: Any = option(MISSING, _MODEL, given_again=True)
    data: Any = option(
        None, _DATA, "Data", shown="built-in samples", flag_type=Path, given_again=True
    )


def _of_files(help: str, **details: Any) -> Any:
    # A resumed run checks the inputs themselves, so these are free to change.
    return option(None, help, "Files", **{"shown": "detected", "may_change": True} | details)


@dataclass(frozen=True, kw_only=True)
class TableOptions(Options):
    """What a file leaves unclear about how it is to be read."""

    header: bool | None = _of_files(
        "Whether a table's first row, below any title, names its columns.",
        flag="--header/--no-header",
    )
    delimiter: Literal["comma", "semicolon", "tab", "bar", "space", "none"] | None = _of_files(
        "What separates the fields of a line. With none, a line is one field."
    )
    quoting: Literal["csv", "lines", "none"] | None = _of_files(
        "With csv, a field in double quotes may span lines; with lines, each line is a row; with "
        "none, quotes are plain text."
    )
    decimal: Literal["point", "comma"] | None = _of_files("The decimal mark of labels or weights.")
    sheet: str | None = _of_files("A workbook's sheet.", shown="the only one with data")
    encoding: str | None = _of_files("Of text files.", read=read_encoding)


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
        "Take only the edges with an end in this segment, such as answer, user or second; or "
        "those between two, as in answer:prompt.",
        "Answers",
        read=read_segment,
    )
    answer_queries: Literal["choosing", "inside"] = option(
        "choosing",
        "In a causal model, whether the segment answer also has the query before it, which chose "
        "its first token, or only the queries inside it.",
        "Answers",
        formerly="inside",
    )
    split: str | None = option(
        None, "The split of a dataset, a folder or a JSON file.", "Data", shown="train"
    )
    subset: str | None = option(None, "A dataset's configuration.", "Data")
    missing_labels: str | Iterable[str] | None = _of_files(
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
        formerly="none",
    )
    seed: int = option(0, "Seeds every random draw.", "Data", low=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.template is not None and self.text_column is not None:
            problem = "--template names its own columns: leave out --text-column."
        elif self.pair_column is not None and self.answer_column is not None:
            problem = "Both --pair-column and --answer-column are given: keep one."
        elif self.stop and not self.generate:
            problem = "--stop ends a generated answer: give --generate too."
        else:
            return
        raise CurvgraphError(problem)

    @property
    def reading(self) -> dict[str, Any]:
        """The options that a profile needs to read some of a run's inputs as that run does."""
        names = "generate stop segment answer_queries max_length related seed".split()
        return {name: getattr(self, name) for name in names}

    @property
    def named_columns(self) -> list[str]:
        named = (self.text_column, self.pair_column, self.answer_column, self.label_column)
        in_template = re.findall(r"\{([^{}\[\]]+)", self.template or "")
        return [name for name in (*named, *in_template) if name not in (None, "none")]


@dataclass(frozen=True, kw_only=True)
class ModelOptions(Options):
    processor: Any = option(
        None,
        "A tokenizer or image processor, or its model's name, if not MODEL's own.",
        "Model",
        given_again=True,
    )
    revision: str | None = option(None, "The model's branch, tag or commit on the hub.", "Model")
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
    attention: Any = option(
        None,
        "An attention variant: twicing, neutreno, featscale, temperature, rkde-huber, rkde-hampel, "
        "spkde, mom, edge-dropout, none, or your own FILE.py:NAME. From Python also a Variant.",
        "Attention",
        shown="as the model was saved",
        given_again=True,
    )
    attention_option: Mapping[str, Any] | Iterable[str] | None = option(
        None,
        "The variant's options, as in strength=0.5. From Python also a dict.",
        "Attention",
        read=read_settings,
        flag_type=list[str],
        metavar="NAME=VALUE",
        given_again=True,
    )
    attention_layers: Numbers = _numbers(
        "The layers that get the variant", "Attention", given_again=True
    )


@dataclass(frozen=True, kw_only=True)
class InferenceOptions(ModelOptions):
    dtype: Any = option(None, "float32, float64, bfloat16 or float16.", "Model", shown="float32")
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
        None, "The run folder.", "Output", shown="a new one in reports/", flag_type=Path
    )
    figures: str | Iterable[str] = option(
        "png",
        "Any of png, svg and pdf, as in png,pdf. none also leaves out the page.",
        "Output",
        read=lambda _, given: ",".join(figure_formats(given)) or "none",
        may_change=True,
    )
    resume: bool = option(False, "Keep the work in the folder, and do what is left.", "Output")
    overwrite: bool = option(False, "Replace the run in the folder, once this one ends.", "Output")
    progress: bool = option(False, "Show a progress bar on standard error.")


@dataclass(frozen=True, kw_only=True)
class HeadOptions(Options):
    layers: Numbers = _numbers("The layers to measure or regularize", "Model")
    heads: Numbers = _numbers("The heads to measure or regularize", "Model")
    measures: Folder | None = _measures_file()


@dataclass(frozen=True, kw_only=True)
class ProfileKeywords(OutputOptions, HeadOptions, InferenceOptions, DataOptions):
    spec: GraphSpec = option(DEFAULT_SPEC, "How an attention map becomes a graph.")
    edges: EdgeChoice = option(
        "auto",
        "The edges to solve in each map: auto for a few well-chosen ones, a number to draw "
        "uniformly, all, or geodesic.",
        "Curvature",
        read=read_edges,
    )
    graph: Literal["attention", "grc"] = option(
        "attention", "grc runs GraphRicciCurvature on the raw directed attention.", "Curvature"
    )
    keep: str | Iterable[str] | None = option(
        None,
        "Columns of the data to keep in inputs.csv and the features, as in id,label.",
        "Data",
        read=read_columns,
    )
    save_edges: bool = option(False, "Also keep every computed edge, in edges.csv.", "Output")
    examples: int = option(
        3, "How many inputs, the first ones, to show as graphs on the page.", "Examples", low=0
    )
    show: Numbers = option(
        None,
        "Also show these inputs, by their numbers in inputs.csv, as in 17,40-42. With --resume, "
        "they are added to a finished run.",
        "Examples",
        read=read_inputs,
    )
    extremes: Any = option(
        None,
        "Also show the inputs on which these heads are most and least curved: all, or as in "
        "3.7,5.0 for LAYER.HEAD. With --resume, they are added to a finished run.",
        "Examples",
        read=lambda name, given: given if given == "all" else read_heads(name, given),
    )
    distributed: bool = _distributed()

    def __post_init__(self) -> None:
        super().__post_init__()
        require_token_limit(self.max_length or 0)
        if not isinstance(self.spec, GraphSpec):
            raise OptionError("spec", self.spec, "give a curvgraph.GraphSpec")
        is_plain = replace(self.spec, drop_special=False) == DEFAULT_SPEC
        if self.graph == "grc" and (not is_plain or self.edges == "geodesic"):
            raise CurvgraphError(
                "--graph grc builds its own graph: leave out --length, --measure, --laziness, "
                "--min-weight, --top-k and --edges geodesic."
            )


@dataclass(frozen=True)
class ProfileOptions(ProfileKeywords, ModelAndData):
    """The arguments of `profile`."""


@dataclass(frozen=True)
class HistoryOptions(ProfileKeywords):
    checkpoints: Folder | Iterable[Folder] = option(
        MISSING, "Their folders, or the folder of a Trainer or of a fine-tuning run."
    )
    data: Any = option(None, _DATA, shown="built-in samples", given_again=True)


@dataclass(frozen=True, kw_only=True)
class ProbeKeywords(OutputOptions, InferenceOptions, DataOptions):
    options: Mapping[str, Mapping[str, Any]] | Iterable[str] | None = option(
        None,
        "Each probe's own options, as in pgd.epsilon=8/255. From Python also a dict of dicts.",
        "Probes",
        read=read_probe_settings,
        flag="--probe-option",
        flag_type=list[str],
        metavar="PROBE.NAME=VALUE",
    )


@dataclass(frozen=True)
class ProbeOptions(ProbeKeywords, ModelAndData):
    probes: str | Iterable[str] | None = option(
        None,
        f"With commas: {', '.join(PROBES)}.",
        "Probes",
        shown="the quick ones that suit the model and the data",
        given_again=True,
    )


@dataclass(frozen=True, kw_only=True)
class AblationKeywords(OutputOptions, InferenceOptions, DataOptions):
    by: str | Iterable[str] | None = option(
        None,
        "What ranks the heads, with commas: value-curvature, curvature, any measure, influence, "
        "gradient or random. A name such as entropy:highest takes one order only.",
        "Ablation",
        shown=f"{','.join(DEFAULT_CRITERIA)}; with --heads, none",
        read=read_columns,
    )
    shares: str | float | Iterable[float] = option(
        "0.1,0.2,0.4", "The shares of the heads to remove.", "Ablation", read=read_shares
    )
    heads: Any = option(
        None, "Remove these heads, as in 3.7,5.0 for LAYER.HEAD.", "Ablation", read=read_heads
    )
    each: bool = option(False, "Also remove each head alone, or each of --heads.", "Ablation")
    replacement: Literal["mean", "zero"] = option(
        "mean", "What a removed head gives in place of its output.", "Ablation"
    )
    calibration: int = option(
        16,
        "How many inputs give the means and the rankings; at most half. The others are scored.",
        "Ablation",
        low=1,
    )
    draws: int = option(5, "How many random orders stand beside the others.", "Ablation", low=1)
    measures: Folder | None = _measures_file()
    distributed: bool = _distributed()


@dataclass(frozen=True)
class AblationOptions(AblationKeywords, ModelAndData):
    """The arguments of `ablate`."""


@dataclass(frozen=True, kw_only=True)
class PenaltyOptions(Options):
    regularizer: str | None = option(
        None,
        "What to regularize.",
        "Regularizer",
        shown="curvature with a target, else none",
        read=lambda name, given: checked(name, given, Literal[*DEFAULT_STRENGTHS]),
        flag_type=Literal[*DEFAULT_STRENGTHS],
    )
    direction: Literal["raise", "lower"] | None = option(
        None, "Whether to raise or lower the regularized quantity.", "Regularizer", shown="lower"
    )
    strength: float | None = option(
        None,
        "The penalty's weight.",
        "Regularizer",
        shown=", ".join(f"{name} {value:g}" for name, value in DEFAULT_STRENGTHS.items() if value),
    )
    target: Any = option(
        None,
        "A mean curvature to reach by feedback, in place of those two; one for each layer, as in "
        "0=0.5,3-5=0.7; a profile's folder, for its layers' curvatures; or before, to hold those "
        "that the model begins with. From Python also a list, a dict or a Report.",
        "Regularizer",
        read=read_target,
        given_again=True,
    )
    axis: Literal["auto", "queries", "total"] = option(
        "auto",
        "Take the attention variance across queries, or in total. auto lowers the total and raises "
        "that across queries, since the other two ways build attention sinks.",
        "Regularizer",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.regularizer is None:
            object.__setattr__(self, "regularizer", "none" if self.target is None else "curvature")
        kind, target = self.regularizer, self.target
        by_hand = self.direction is not None or self.strength is not None
        if kind == "none" and (by_hand or target is not None):
            problem = "A direction, strength or target needs a regularizer: give --regularizer."
        elif target is not None and kind == "curvature-variance":
            problem = "A target is a mean curvature: use the regularizer variance or curvature."
        elif target is not None and by_hand:
            problem = "A target sets the direction and the strength itself: leave them out."
        elif kind == "variance" and not isinstance(target, float | None):
            problem = "A target for each layer needs the regularizer curvature: choose that."
        elif self.strength is not None and self.strength < 0:
            problem = "The strength is negative: give its size, and choose the direction."
        else:
            return
        raise CurvgraphError(problem)

    @property
    def logged_axis(self) -> str:
        """The axis of the variance in a log. It is one for the whole run, and for its control."""
        if self.axis != "auto":
            return self.axis
        only_lowers = self.target is None and self.direction != "raise"
        return "total" if self.regularizer == "variance" and only_lowers else "queries"


@dataclass(frozen=True)
class FinetuneOptions(OutputOptions, HeadOptions, PenaltyOptions, ModelOptions, DataOptions):
    model: Any = option(MISSING, _MODEL, given_again=True)
    data: Any = option(MISSING, _DATA, "Data", flag_type=Path, may_change=True, given_again=True)
    _: KW_ONLY
    eval_data: Any = option(
        None,
        "Held-out data.",
        "Data",
        shown="a share of the data",
        flag_type=Path,
        may_change=True,
        given_again=True,
    )
    eval_share: float = option(
        0.1, "The share of the data to hold out.", "Data", low=0, high=1, exclusive=True
    )
    eval_split: str | None = option(None, "The dataset's split to hold out.", "Data")
    follow: Any = option(
        None,
        "Follow the score on a task that MODEL has learned before: the folder of that fine-tuning "
        "run, or the task's held-out data.",
        "Data",
        flag_type=Path,
        may_change=True,
        given_again=True,
    )
    length: Length = option(
        "inverse", "The graph whose curvature is meant, as in a profile.", "Regularizer"
    )
    input_share: float = option(
        1.0,
        "The share of each step's inputs on which curvature is measured. Less saves time with "
        "large batches.",
        "Regularizer",
        low=0.001,
        high=1,
    )
    control: bool = option(
        False,
        "Also train without the regularizer, on the same seed and batches, to show what it cost.",
        "Regularizer",
    )
    task: Task | None = option(None, "What to train for.", "Training", shown="inferred")
    epochs: float = option(3, "Passes over the data.", "Training", low=0, exclusive=True)
    max_steps: int | None = option(None, "Steps to train, in place of epochs.", "Training", low=1)
    learning_rate: float | None = option(
        None,
        "AdamW's peak rate.",
        "Training",
        low=0,
        exclusive=True,
        shown="5e-5 for texts and 1e-5 for images; 5e-4 with LoRA or from scratch",
    )
    head_learning_rate: float | None = option(
        None,
        "The peak rate of a classifier's head.",
        "Training",
        low=0,
        exclusive=True,
        shown="the same; at least 1e-3 for a new head on a pretrained image model",
    )
    batch_size: int = option(16, "Inputs per forward pass and process.", "Training", low=1)
    accumulate: int = option(1, "Forward passes per step.", "Training", low=1)
    group_by_length: bool = option(
        False, "Batch texts of similar length, which saves the time spent on padding.", "Training"
    )
    precision: Literal["fp32", "bf16", "fp16"] = option("fp32", "Mixed precision.", "Training")
    gradient_checkpointing: bool = option(
        False, "Recompute activations, to save memory.", "Training", may_change=True
    )
    lora: int | None = option(None, "Train LoRA adapters of this rank.", "Training", low=1)
    from_scratch: bool = option(
        False, "Start from random weights. MODEL may then be a config.json.", "Training"
    )
    log_steps: int = option(10, "Steps per row of training.csv.", "Output", low=1)
    save_steps: int | None = option(
        None,
        "Steps between checkpoints.",
        "Output",
        low=1,
        shown="a tenth of the run, at most 500",
        may_change=True,
    )
    keep_checkpoints: int = option(
        2, "How many of the latest checkpoints to keep.", "Output", low=1, may_change=True
    )
    profile_inputs: int = option(
        64, "How many held-out inputs to profile before and after.", "Output", low=1
    )
    examples: int = option(
        3, "How many of those to show as graphs. With 0, no page quotes an input.", "Output", low=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require_token_limit(self.max_length or 0)
        checked("seed", self.seed, int, 0, 2**32 - 1)  # The Trainer seeds numpy's old generator.
        if self.lora and self.from_scratch:
            raise CurvgraphError(
                "LoRA would freeze random weights: leave out --lora or --from-scratch."
            )
        if self.follow is not None and self.from_scratch:
            raise CurvgraphError(
                "Random weights have no task to forget: leave out --follow or --from-scratch."
            )
        if self.control and self.regularizer == "none":
            raise CurvgraphError("--control needs a regularizer: give --target or --regularizer.")

    @property
    def spec(self) -> GraphSpec:
        return GraphSpec(length=self.length)
