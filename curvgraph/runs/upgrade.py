"""Bringing what earlier releases stored up to today's format. No other code knows of versions.

Format 1 is that of commit 200769d. It also covers the first release, commit 32b953c, whose records
have fewer keys. The names and sentences here are those of that format, and never change.
"""

import copy
import csv
import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from curvgraph.notes import Note
from curvgraph.options.values import read_numbers
from curvgraph.reporting.drawings import Drawing
from curvgraph.runs.commits import read_json, replace_file
from curvgraph.runs.journal import open_journal

FORMAT_VERSION = 2

Stored = dict[str, Any]

# Each note's pattern, its code, and whether it bears on the result. The first match counts.
_NOTES = [
    (r"\d+ of the texts had to be truncated", "truncated", True),
    (r"[\d,]+ of the inputs were truncated", "truncated", True),
    (r"Skipped \d+ of the inputs, first (?P<first>.*)\.$", "skipped", True),
    (r"In [\d,]+ of the inputs, ", "remark", True),
    (r"The model ran in half precision", "half-precision", True),
    (r"In most maps one token draws", "sinks", False),
    (r"\d+ maps have no edges", "maps-without-edges", True),
    (r"The inputs differ", "unpaired", True),
    (r"Fewer than \d+ ", "too-few-sources", True),
    (r"Graphs have \d+ tokens", "graph-sizes-differ", True),
    (r"Each run has its own answers", "answers-differ", True),
    (r"Heads are matched by number", "matched-by-number", True),
    (r"The models differ in shape", "matched-by-depth", False),
    (r"Between kinds of model", "models-differ", True),
    (r"The data has no labels", "no-labels", False),
    (r"Some predictions never changed", "boundary-not-reached", True),
    (r"Length alone separates", "length-separates", True),
    (r"The heads cannot be tested", "untested-groups", True),
    (r"[\d,]+ inputs have no |Groups of fewer", "left-out-of-groups", True),
    (r"The predictions are not scored", "not-scored", True),
    (r"Attention modules that form no map", "modules-without-maps", True),
    (r"The decoder reads the encoder's text", "decoder-reads-the-text", False),
    (r"The decoder was not run", "decoder-not-run", False),
    (r"Cross-attention is left out", "cross-attention", False),
    (r"The .* stack is left out", "stack-left-out", True),
]
_FIRST_MEASURES = {
    "entropy": {"label": "Entropy (nats)", "pool": "mean", "shown": True},
    "variance_total": {"label": "Attention variance (total)", "pool": "mean", "shown": False},
    "variance_queries": {"label": "Attention variance (queries)", "pool": "mean", "shown": False},
    "sink_mass": {"label": "Sink mass", "pool": "mean", "shown": True},
}
# The options that format 1 did not have, with the values that give its behaviour.
_LATER_OPTIONS = {"answer_queries": "inside", "related": "none", "segment": None, "generate": None}
# Format 1 had these options, but only a fine-tuning run recorded them. The description of the data
# and of the model still shows if one has changed.
_UNRECORDED_OPTIONS = (
    "text_column pair_column answer_column template chat label_column split subset keep "
    "attention attention_option attention_layers"
).split()
_LATER_INPUT_COLUMNS = ["copy_of", "source_input"]
_LATER_EDGE_COLUMNS = ["source_segment", "target_segment", "length", "total_variation"]
_LATER_TRAINING_COLUMNS = (
    "eval_spearman eval_f1 eval_curvature followed_loss followed_score "
    "source_input predicted actual n_true_positives n_positives"
).split()


def upgrade(stored: Stored, file_name: str, folder: Path | None = None) -> Stored:
    """Bring a record, finished or not, to today's format. `folder` holds its file, if any."""
    if stored["format_version"] == FORMAT_VERSION:
        return stored
    record = copy.deepcopy(stored)
    record.setdefault("created", "")
    record["coded_notes"] = list(map(_coded_note, record.setdefault("notes", [])))
    _UPGRADES[file_name](record, folder)
    return record | {"format_version": FORMAT_VERSION}


def implied_record(path: Path) -> Stored | None:
    """Return a stand-in for the missing record of an unfinished history, and otherwise None.

    The first release wrote no history.json until all steps were done.
    """
    if path.name == "history.json" and not path.exists() and _first_step_record(path.parent):
        return {"format_version": 1, "versions": {}}
    return None


def upgrade_work_in_progress(record_path: Path, upgraded: Stored, has_lock: bool) -> None:
    """Before an unfinished run goes on, rewrite its journals and then its record.

    If this is interrupted, it can be done again.
    """
    if record_path.exists() and read_json(record_path)["format_version"] == FORMAT_VERSION:
        return
    if record_path.name == "run.json":
        with open_journal(record_path.parent, "", has_lock) as journal:
            dtype = upgraded["model"]["dtype"]
            journal.rewrite("facts", "json", lambda text: _upgrade_facts(text, dtype))
            journal.rewrite("maps", "nodes", _upgrade_nodes)
            journal.add_column("maps", "total_variation")
    replace_file(record_path, lambda file: file.write(json.dumps(upgraded, indent=2).encode()))


def upgrade_attachment(name: str, content: Any) -> Any:
    """Bring one of a result's further JSON files to today's format.

    The first release kept no text of a token but its label, and no drawing of a graph.
    """
    if name == "examples":
        for example_or_pair in content:
            is_pair = "layouts" not in example_or_pair  # A comparison stores pairs of examples.
            examples = example_or_pair.values() if is_pair else [example_or_pair]
            for example in examples:
                _upgrade_example(example)
    return content


def upgrade_regularizer_state(state: Stored) -> Stored:
    """Bring a regularizer's saved state to today's format.

    The first release had another controller, whose integral is the weight that holds the curvature
    steady. Today's controller takes over at that weight.
    """
    state = {"has_held_out": False, "doubts": 0, "warning": None} | state
    old_controller = state.get("controller")
    if not old_controller or "integral" not in old_controller:
        return state
    holding_weight, error = old_controller["integral"], old_controller["error"]
    response = 0.05 / max(abs(holding_weight), 1)
    variances = [1.0, 0.002**2, response**2 / 4, 0.05**2]
    state["controller"] = {
        "target": old_controller["target"],
        "weight": max(-20.0, min(holding_weight + 4 * error, 20.0)),
        "push": holding_weight,
        "assumed_response": response,
        "estimate": [
            old_controller["target"] + error,
            response * holding_weight,
            response,
            old_controller["shift"],
        ],
        "covariance": np.diag(variances).tolist(),
    }
    return state


def _coded_note(text: str) -> Stored:
    """Recognise a note that was stored as its text alone, and give it its code."""
    for pattern, code, is_warning in _NOTES:
        if match := re.match(pattern, text, re.DOTALL):
            return asdict(Note(code, text, is_warning, match.groupdict()))
    return asdict(Note("format-1", text))


def _set_defaults(part: Stored, **defaults: Any) -> None:
    for key, value in defaults.items():
        part.setdefault(key, value)


# ---- The parts that several kinds have ----


def _upgrade_model(model: Stored) -> None:
    _set_defaults(
        model, weights_dtype=model["dtype"], attention=None, quantization=None, adapter=None
    )


def _upgrade_reading(part: Stored) -> None:
    """Upgrade the record of a run that read data, or what a comparison keeps of such a run."""
    if "model" in part:
        _upgrade_model(part["model"])
    _set_defaults(part, segment=None, generate=None, token_limit=part.get("max_length"))
    if "inputs" in part:
        counts = part["inputs"]
        used_count = next(counts[key] for key in ("profiled", "scored", "probed") if key in counts)
        _set_defaults(part, sources=used_count)


def _upgrade_model_run(record: Stored, _: Path | None = None) -> None:
    _upgrade_reading(record)
    _set_defaults(record, stop=None, **_LATER_OPTIONS)
    record["unrecorded"] = [*_UNRECORDED_OPTIONS, *_LATER_INPUT_COLUMNS]


def _upgrade_comparison_sides(record: Stored, _: Path | None = None) -> None:
    for side in ("a", "b"):
        _upgrade_reading(record[side])


# ---- Each kind ----


def _upgrade_profile(record: Stored, folder: Path | None) -> None:
    _upgrade_model_run(record)
    _set_defaults(record, measures=_FIRST_MEASURES, input_columns={})
    record["unrecorded"] += _LATER_EDGE_COLUMNS
    # A run that began without labels goes on without them, even if today's reader would find some.
    if not record["data"].get("labels"):
        record["label_column"] = "none"
    for stack, layout in record.get("stacks", {}).items():
        _upgrade_stack(layout, _measured_layers(folder, stack))


def _upgrade_stack(layout: Stored, measured_layers: list[int]) -> None:
    """Add a stack's layer numbers and its depth."""
    layer_count = len(layout["heads"])
    layers = measured_layers if len(measured_layers) == layer_count else list(range(layer_count))
    _set_defaults(layout, layers=layers)
    _set_defaults(layout, depth=max(layout["layers"], default=-1) + 1)


def _measured_layers(folder: Path | None, stack: str) -> list[int]:
    """Read layers.csv, which alone tells which layers of a hybrid model have attention."""
    if folder is None:
        return []
    # Errors are ignored here, since loading the table later reports what is wrong with it.
    with (
        suppress(OSError, ValueError, KeyError, TypeError, csv.Error),
        (folder / "layers.csv").open(encoding="utf-8") as file,
    ):
        return [int(row["layer"]) for row in csv.DictReader(file) if row["stack"] == stack]
    return []


def _upgrade_comparison(record: Stored, _: Path | None) -> None:
    _upgrade_comparison_sides(record)
    _set_defaults(record, measures={})


def _upgrade_groups(record: Stored, _: Path | None) -> None:
    _upgrade_reading(record["profile"])


def _upgrade_history(record: Stored, folder: Path | None) -> None:
    if "steps" in record:
        _upgrade_reading(record)
        _set_defaults(record, measures=_FIRST_MEASURES)
        for step in record["steps"]:
            _upgrade_model(step["model"])
    # A history's options were stored only in the profiles of its steps.
    path = None if folder is None else _first_step_record(folder)
    if path is not None:
        first_step = upgrade(read_json(path), path.name)
        options = (
            "spec graph edges seed layers heads save_edges examples limit max_length batch_size "
            "stop label_column"
        ).split()
        _set_defaults(
            record,
            **{key: first_step[key] for key in (*options, *_LATER_OPTIONS) if key in first_step},
        )


def _first_step_record(folder: Path) -> Path | None:
    return min(folder.glob("step-*/**/run.json"), default=None)


def _upgrade_finetuning(record: Stored, folder: Path | None) -> None:
    job = record["job"]
    results = record.get("results")
    _set_defaults(job, length="inverse", attention=None, allow_shortcuts=True, **_LATER_OPTIONS)
    job["attention_option"] = job.get("attention_option") or None
    for name in ("layers", "heads", "attention_layers"):  # These were stored as they were typed.
        job[name] = read_numbers(name, job.get(name))
    _set_defaults(record, model={"name": job["model"], "checksum": None}, head_learning_rate=None)
    _set_defaults(record["data"], content=None)
    if "targets" not in record:
        target = {"stack": None, "layer": None, "target": job["target"]}
        if results:
            target |= {when: results[f"curvature_{when}"] for when in ("before", "after")}
        record["targets"] = [] if job["target"] is None else [target]
    if results:
        _set_defaults(record, tables={"training": None})
        _set_defaults(results, eval_spearman=None, eval_f1=None, warning=None)
    record["unrecorded"] = _LATER_TRAINING_COLUMNS
    # The first release drew 128 edges uniformly, and the profile after training must do the same.
    if folder is not None and (folder / "before/run.json").exists():
        record["profile_edges"] = read_json(folder / "before/run.json")["edges"]
    else:
        record["profile_edges"] = "auto"


def _upgrade_graph(record: Stored, _: Path | None) -> None:
    _set_defaults(record, unit=1.0)


_UPGRADES: dict[str, Callable[[Stored, Path | None], None]] = {
    "run.json": _upgrade_profile,
    "compare.json": _upgrade_comparison,
    "groups.json": _upgrade_groups,
    "history.json": _upgrade_history,
    "ablation.json": _upgrade_model_run,
    "probe.json": _upgrade_model_run,
    "compare-probes.json": _upgrade_comparison_sides,
    "finetune.json": _upgrade_finetuning,
    "graph.json": _upgrade_graph,
}


# ---- A profile's journal and its examples ----


def _upgrade_facts(text: str, dtype: str) -> str:
    facts = json.loads(text)
    _set_defaults(facts, dtype=dtype)
    facts["notes"] = [
        _coded_note(note) if isinstance(note, str) else note for note in facts["notes"]
    ]
    for layout in facts["stacks"].values():
        _upgrade_stack(layout, [])
    return json.dumps(facts)


def _upgrade_nodes(text: str) -> str:
    """Add empty segments to a map's nodes, if they were stored without any."""
    positions, labels, *segments = json.loads(text)
    return json.dumps([positions, labels, segments[0] if segments else [""] * len(labels)])


def _upgrade_example(example: Stored) -> None:
    for layout in example["layouts"]:
        labels = layout["tokens"]
        _set_defaults(layout, start=0, windows=1, segments=[""] * len(labels))
        not_shown = [""] * layout["start"]
        # Many tokenizers put a mark for a leading space into a label.
        texts = [label[1:] if len(label) > 1 and label[0] in "Ġ▁" else label for label in labels]
        _set_defaults(layout, texts=not_shown + texts, all_segments=not_shown + layout["segments"])
    for view in example["heads"]:
        if "drawing" not in view:
            view["drawing"] = Drawing.sketched(example["layouts"][view["layout"]], view).packed()
