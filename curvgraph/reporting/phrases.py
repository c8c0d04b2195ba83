"""Short descriptions of a run, for pages and terminals."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from itertools import groupby
from typing import Any

from curvgraph.geometry.spec import DEFAULT_SPEC
from curvgraph.storage.records import Record

# The held-out scores of a fine-tuning run, by the endings of their columns.
SCORE_NAMES = {
    "loss": "loss",
    "accuracy": "accuracy",
    "perplexity": "perplexity",
    "spearman": "Spearman's correlation",
    "f1": "F1",
}


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(parts: Iterable[str]) -> str:
    *others, last = parts
    return f"{', '.join(others)} and {last}" if others else last


def _as_ranges(numbers: Iterable[int]) -> str:
    """Rising numbers as `--layers` takes them, as in 0-2,4."""
    runs = groupby(enumerate(numbers), lambda entry: entry[1] - entry[0])
    spans = ([number for _, number in run] for _, run in runs)
    return ",".join(f"{span[0]}-{span[-1]}" if span[1:] else str(span[0]) for span in spans)


def printable(text: str) -> str:
    """Users' text on one line, without the characters that a vector file cannot hold."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def duration(seconds: float) -> str:
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:,.0f} hours"


def resuming_hint(has_folder: bool) -> str:
    if has_folder:
        return "If it is interrupted, --resume continues it."
    return "Pass out= to keep its work if it is interrupted."


def head_name(row: Mapping[str, Any]) -> str:
    return f"{row['stack']} layer {row['layer']}, head {row['head']}"


def model_name(run: Record) -> str:
    """The model, with whatever makes it differ from the checkpoint of that name."""
    model = run["model"]
    changes = []
    if quantization := model.get("quantization"):
        changes.append(f"{quantization} weights")
    if adapter := model.get("adapter"):
        changes.append(adapter)
    if variant := model.get("attention"):
        changes.append(_variant_name(variant))
    return f"{model['name']} with {listed(changes)}" if changes else str(model["name"])


def _variant_name(variant: Record) -> str:
    details = [
        f"{name} {value:g}" if isinstance(value, float) else f"{name} {value}"
        for name, value in variant["options"].items()
    ]
    details += [f"layers {variant['layers']}"] if variant["layers"] else []
    return f"{variant['name']} ({', '.join(details)})" if details else str(variant["name"])


def describe_inputs(run: Record, count: str = "profiled") -> str:
    return f"{counted(run['inputs'][count], 'input')} from {run['data']['name']}{_as_read(run)}"


def describe_columns(data: Record) -> str:
    """What was read, as in "pairs in the columns 'a' and 'b'"."""
    others = data.get("other_columns") or ()
    columns = f"column{'s' * bool(others)} {listed(map(repr, [data['column'], *others]))}"
    form = data.get("form") or data["kind"]
    return f"{'prompts and answers' if form == 'completion' else form + 's'} in the {columns}"


def _as_read(run: Record) -> str:
    facts = [describe_columns(run["data"])] if "column" in run["data"] else []
    facts += [f"answered in up to {run.get('generate')} tokens"] * bool(run.get("generate"))
    facts += [f"segment {run.get('segment')}"] * bool(run.get("segment"))
    return f" ({'; '.join(facts)})" * bool(facts)


def describe_layers_without_maps(stacks: Record) -> Iterator[str]:
    """A note for each stack of a hybrid model, which has attention in only some layers."""
    for stack, layout in stacks.items():
        if lacking := sorted(set(range(layout.get("depth", 0))) - set(layout.get("layers", ()))):
            of_stack = f" of the {stack} stack" if len(stacks) > 1 else ""
            yield f"These layers{of_stack} have no attention map: {_as_ranges(lacking)}."


def graph_kind(run: Record) -> str:
    """Which of the three curvatures a profile took: `attention`, `values` or `grc`."""
    if run["graph"] == "grc":
        return "grc"
    return "values" if run["spec"]["length"] == "values" else "attention"


def describe_graph(run: Record) -> str:
    defaults = asdict(DEFAULT_SPEC)
    changed = [f"{name} {value}" for name, value in run["spec"].items() if value != defaults[name]]
    if run["graph"] == "grc":
        changed.insert(0, "GraphRicciCurvature's")
    edges = f"{run['edges']} edges" + " drawn from each map" * isinstance(run["edges"], int)
    edges = "edges chosen by their bounds" if run["edges"] == "auto" else edges
    return f"{', '.join(changed) or 'default'}; {edges}"


def headline(name: str, run: Record, count: str = "profiled") -> str:
    return (
        f"{name} on {run['data']['name']}: {counted(run['inputs'][count], 'input')}{_as_read(run)}"
    )
