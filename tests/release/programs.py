"""These programs wrote the data in this folder at commit 32b953c. Never regenerate that data."""

import inspect
import json
from dataclasses import fields, is_dataclass
from pathlib import Path

import transformers
import typer

import curvgraph as cg
import tiny
from curvgraph_cli.main import make_app

WORDS = tiny.WORDS.split()
TEXTS = [" ".join(WORDS[k : k + 9 + k % 4]) for k in range(6)]
QUICK = "--data texts.csv --batch-size 2 --figures none --threads 1 --device cpu"
COMMANDS = {
    "profile": f"profile bert --edges 32 --examples 1 {QUICK}",
    "history": f"profile steps --edges 32 --examples 0 --layers 1 --heads 0 {QUICK}",
    "probes": f"probe bert {QUICK}",
    "finetuning": "finetune bert --max-steps 5 --save-steps 2 --log-steps 1 --learning-rate 1e-2 "
    f"--target 0.5 --profile-inputs 1 {QUICK}",
}


def save_classifier(seed=0):
    classifier = transformers.AutoModelForSequenceClassification
    tiny.save_fixed("bert", "bert", classifier, seed, id2label={0: "a", 1: "b"})


def write_inputs():
    """Write the models and the data of `COMMANDS` in the current folder."""
    rows = (f"{text},{'ab'[k % 2]}\n" for k, text in enumerate(TEXTS))
    Path("texts.csv").write_text("text,label\n" + "".join(rows))
    save_classifier()
    for step in (1, 2):
        tiny.save_fixed(f"steps/checkpoint-{step}", "bert", seed=step)
        Path(f"steps/checkpoint-{step}/trainer_state.json").write_text(
            json.dumps({"global_step": step})
        )


def seeded_heads(family):
    data = tiny.images() if family in tiny.IMAGE_FAMILIES else TEXTS
    return cg.profile(tiny.save_fixed(family, family), data, edges=32, seed=3, device="cpu").heads


def arguments_of(function):
    """Return each argument's position, if it has one, and its default."""
    return {
        name: [
            position if parameter.kind is parameter.POSITIONAL_OR_KEYWORD else None,
            repr(parameter.default),
        ]
        for position, (name, parameter) in enumerate(inspect.signature(function).parameters.items())
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
    }


def python_interface():
    """Return the arguments of every exported name, and of every public member of a class."""
    interface = {}
    exported = {name: getattr(cg, name) for name in cg.__all__ if name != "probes"}
    exported |= {f"probes.{name}": getattr(cg.probes, name) for name in cg.probes.__all__}
    for name, value in exported.items():
        is_exception = isinstance(value, type) and issubclass(value, Exception)
        interface[name] = {} if is_exception else arguments_of(value)
        if not isinstance(value, type):
            continue
        bases = [base for base in value.__mro__ if base.__module__.startswith("curvgraph")]
        members = {key for base in bases for key in vars(base) if not key.startswith("_")}
        if is_dataclass(value):
            members |= {field.name for field in fields(value)}
        for key in members:
            member = getattr(value, key, None)
            is_method = inspect.isfunction(member) or inspect.ismethod(member)
            interface[f"{name}.{key}"] = arguments_of(member) if is_method else {}
    return interface


def flags():
    """Return the parameter behind each flag of the command line, by "verb --flag"."""
    return {
        f"{verb} {flag}": parameter
        for verb, command in typer.main.get_command(make_app()).commands.items()
        for parameter in command.params
        for flag in parameter.opts
        if flag.startswith("-")
    }
