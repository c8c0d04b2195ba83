"""Every option of every kind is recorded and checked on resuming, unless marked otherwise."""

import json
import shutil
import warnings
from dataclasses import fields

import pytest

import curvgraph as cg
import tiny
from curvgraph.kinds import KINDS
from curvgraph.options.declaring import declared
from curvgraph.runs.entry import resumed_options

ROWS = [
    {"text": f"{text} {'the ' * k}", "label": "ab"[k % 2]} for k, text in enumerate(tiny.TEXTS * 2)
]
RUNS = {
    "run.json": (cg.profile, {"examples": 0, "edges": 2}),
    "probe.json": (cg.probe, {"probes": "oversmoothing"}),
    "ablation.json": (cg.ablate, {"by": "random", "shares": 0.5, "draws": 1}),
    "sources.json": (cg.sources, {"generate": 1, "heads": "0.0", "template": "{text}"}),
    "finetune.json": (cg.finetune, {"max_steps": 1, "examples": 0}),
}
# Every exempt option is listed here, so that none escapes the check by accident.
NOT_RECORDED = {"out", "resume", "overwrite", "progress", "distributed", "show", "extremes"}
NOT_RECORDED |= {"show_heads"}
MAY_CHANGE = {
    "figures",
    "device",
    "device_map",
    "attn_implementation",
    "threads",
    "trust_remote_code",
}
MAY_CHANGE_IN_FINETUNING = {"gradient_checkpointing", "save_steps", "keep_checkpoints", "seeds"}
COMPARED_BY_CONTENT = {
    "model",
    "revision",
    "processor",
    "dtype",
    "measures",
    "by",
    "probes",
    "options",
}
COMPARED_BY_CONTENT |= {"data", "eval_data", "follow", "missing_labels"}
COMPARED_BY_CONTENT |= {"header", "delimiter", "quoting", "decimal", "sheet", "encoding"}


def exempt_options(record_file):
    by_kind = MAY_CHANGE_IN_FINETUNING if record_file == "finetune.json" else {"batch_size"}
    return NOT_RECORDED | MAY_CHANGE | COMPARED_BY_CONTENT | by_kind


@pytest.fixture(scope="module", params=RUNS)
def finished(request, bert_folder, tmp_path_factory):
    """Return a finished run's kind, folder and result, and a function that runs it again."""
    function, options = RUNS[request.param]

    model = bert_folder
    if function is cg.sources:
        model, options = tiny.language_model(), options | {"processor": tiny.tokenizer()}

    def run(out, **overrides):
        return function(model, ROWS, out=out, figures="none", **options | overrides)

    folder = tmp_path_factory.mktemp("finished") / "run"
    return KINDS[request.param], folder, run(folder), run


def test_every_kind_with_options_is_covered():
    # A history's steps and a run's seeds are whole runs, and check the options themselves.
    with_runs_inside = {"history.json", "seeds.json"}
    assert {name for name, kind in KINDS.items() if kind.options} == {*RUNS, *with_runs_inside}


def test_every_option_is_recorded(finished):
    kind, _, result, _ = finished
    missing = {option.name for option in fields(kind.options)} - set(kind.options_in(result.run))
    assert missing <= NOT_RECORDED | {"options"}


def test_a_change_of_any_other_option_is_noticed(finished):
    kind, _, result, _ = finished
    record = result.record
    holder = record if kind.options_key is None else getattr(record, kind.options_key)
    unnoticed = set()
    for option in fields(kind.options):
        if option.name in ("model", "data", "measures", "probes"):  # The record has their content.
            unnoticed.add(option.name)
            continue
        other_value = cg.GraphSpec(laziness=0.5) if option.name == "spec" else "another value"
        earlier = holder.model_copy(update={option.name: other_value})
        if kind.options_key is not None:
            earlier = record.model_copy(update={kind.options_key: earlier})
        with warnings.catch_warnings(action="ignore"):
            differences = record.differences(earlier)
        if not any(text.startswith((f"{option.name} ", "laziness ")) for text in differences):
            unnoticed.add(option.name)
    assert unnoticed == exempt_options(kind.record_file) & set(kind.options.__dataclass_fields__)


def test_a_resumed_run_takes_its_options_from_the_record(finished):
    kind, folder, result, _ = finished
    recorded = kind.options_in(result.run)
    restored = resumed_options(kind, kind.options, {"out": folder, "resume": True})
    expected = {
        option.name
        for option in fields(kind.options)
        if recorded.get(option.name) is not None
        and declared(option).is_recorded
        and not declared(option).given_again
    }
    assert set(restored) == expected >= {"seed", "related"}
    # No record may make a later command run code.
    assert not {"trust_remote_code", "measures", "attention", "processor"} & set(restored)


def test_an_option_that_no_other_field_shows_is_refused(finished, tmp_path):
    kind, folder, _, run = finished
    copy = tmp_path / "run"
    shutil.copytree(folder, copy)
    stored = (copy / kind.record_file).read_bytes()
    with pytest.raises(cg.CurvgraphError, match="answer_queries choosing against inside"):
        run(copy, resume=True, answer_queries="inside")
    assert run(copy, resume=True).run == json.loads(stored)
