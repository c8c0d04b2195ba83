"""The programs and the stored runs of commit 200769d keep working."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest
import typer
from pandas.testing import assert_frame_equal

import curvgraph as cg
from curvgraph.runs.result import open_result
from curvgraph_cli.main import main, make_app
from release import commands_200769d as commands
from release import programs

STORED = Path(__file__).parent / "200769d"
BLOCKS = [
    (page.partition("\n")[0], language, code)
    for page in (STORED / "programs.md").read_text("utf-8").split("\n## ")[1:]
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", page, re.S)
]
# The Python code of these guides reads what their commands wrote, so it cannot run alone.
GUIDES = ("heads", "holding", "own-graph", "what-changed", "wrong-answers")
# CHANGELOG.md has an entry for each of these.
NEW_DEFAULTS = {"axis", "--axis", "--invert", "--directed", "head_share"}
# This flag's value may now be left out. The test of --dry-run gives it both ways.
OPTIONAL_VALUES = {"graph --header"}
TABLES = {"probes": "summary", "ablation": "curves", "finetuning": "training"}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_every_exported_name_keeps_its_arguments():
    today = programs.python_interface()
    for name, arguments in json.loads((STORED / "python.json").read_text()).items():
        assert name in today
        for argument, (position, default) in arguments.items():
            position_today, default_today = today[name][argument]
            assert position_today == position, (name, argument)
            if argument not in NEW_DEFAULTS and " at 0x" not in default:
                assert default_today == default, (name, argument)


def test_every_flag_keeps_its_form():
    today = programs.flags()
    for name, stored in json.loads((STORED / "flags.json").read_text()).items():
        flag = today[name]
        takes_value = not flag.is_flag or name in OPTIONAL_VALUES
        assert (takes_value, flag.multiple) == (stored["takes_value"], stored["repeats"]), name
        if stored["default"] is not None and name.split()[1] not in NEW_DEFAULTS:
            assert flag.default == stored["default"], name


def test_the_commands_of_the_manual_are_accepted():
    text = "".join(code for _, language, code in BLOCKS if language == "sh").replace("\\\n", "")
    lines = re.findall(r"^curvgraph (.*)", text, re.M)
    assert len(lines) > 40
    for verb, *arguments in (shlex.split(line, comments=True) for line in lines):
        typer.main.get_command(make_app()).commands[verb].make_context(verb, arguments)


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(code, id=page, marks=[pytest.mark.checkpoints] if "google/" in code else [])
        for page, language, code in BLOCKS
        if language == "python" and page not in GUIDES
    ],
)
def test_a_program_of_the_manual_runs(code):
    exec(code, {})


@pytest.mark.parametrize("name", commands.RESUMABLE | commands.OTHERS)
def test_a_finished_run_opens_whole_and_is_drawn(name):
    shutil.copytree(STORED / "finished" / name, "run")
    finished = open_result("run")
    for table in finished.run["tables"]:
        stored = pd.read_csv(f"run/{table}.csv").select_dtypes("number").dropna(axis="columns")
        opened = finished._frame(table)[stored.columns].astype(stored.dtypes)
        assert_frame_equal(opened, stored)
    assert "<html" in finished._repr_html_().replace("&lt;", "<")
    assert repr(finished._summary())


def test_finished_profiles_can_be_compared_and_their_copies_count_once():
    profile = STORED / "finished/profile"
    assert cg.compare(profile, by="label").run["sources"] == 10
    assert cg.compare(profile, profile).heads.difference.eq(0).all()


@pytest.mark.parametrize("name", commands.RESUMABLE)
def test_an_unfinished_run_ends_with_the_numbers_of_the_unbroken_one(name):
    """The run keeps the defaults that it began with, though the command has no flag for them."""
    commands.write_inputs()
    command = shlex.split(commands.RESUMABLE[name])
    if name == "finetuning":  # No weights are stored, so those of its checkpoint are made again.
        assert main([*command, *commands.FINETUNING_DEFAULTS, "--out", "whole"]) == 0
        shutil.copytree("whole/checkpoints/checkpoint-2", "run/checkpoints/checkpoint-2")
    shutil.copytree(STORED / "unfinished" / name, "run", dirs_exist_ok=True)
    assert main([*command, "--out", "run", "--resume"]) == 0
    table = f"{TABLES.get(name, 'heads')}.csv"
    expected = pd.read_csv(STORED / "finished" / name / table).filter(regex="^(?!.*ci_)")
    resumed = pd.read_csv(f"run/{table}")[expected.columns]
    assert_frame_equal(resumed, expected, atol=1e-4, rtol=1e-3, check_dtype=False)
