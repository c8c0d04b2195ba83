"""Programs and unfinished runs of commit 32b953c, the first release, keep working."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import curvgraph as cg
import tiny
from curvgraph.profiling.journal import JournalWriter
from curvgraph_cli.main import main
from release import programs

HERE = Path(__file__).parent
PYTHON, FLAGS = (json.loads((HERE / f"{name}.json").read_text()) for name in ("python", "flags"))
REQUIRED = "<class 'inspect._empty'>"
# The command line now leaves these defaults to the library, whose behaviour is the same.
SAME_DEFAULT = {"auto": None, "float32": None, "128": 128}
# This default is now None, which means as many tokens as the model can read.
BY_THE_DATA = ("max_length", "--max-length")
# These now default to "auto", a more precise estimate of what 128 uniform edges estimated.
AUTO_EDGES = ("profile", "profile_checkpoints", "profile --edges")
AUTO_FLAGS = (*AUTO_EDGES, "finetune --axis")


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_every_exported_name_has_its_arguments_in_their_places_with_their_defaults():
    today = programs.python_interface()
    assert set(PYTHON) <= set(today)
    for name, arguments in PYTHON.items():
        new_defaults = dict.fromkeys(BY_THE_DATA, "None")
        new_defaults["axis"] = "'auto'"  # The axis now follows the direction.
        new_defaults["head_share"] = "None"  # A target now draws more heads of a small model.
        if name in AUTO_EDGES:
            new_defaults["edges"] = "'auto'"
        for key, (position, default) in arguments.items():
            position_today, default_today = today[name][key]
            assert position_today == position, (name, key)
            # An argument that was required may now have a default.
            assert new_defaults.get(key, default) in (default_today, REQUIRED), (name, key)
        added = {key: argument for key, argument in today[name].items() if key not in arguments}
        assert [key for key, (_, default) in added.items() if default == REQUIRED] == [], name


def test_every_flag_takes_what_it_took():
    today = programs.flags()
    for name, stored in FLAGS.items():
        flag = today[name]
        assert (not flag.is_flag, flag.multiple) == (stored["takes_value"], stored["repeats"]), name
        default = None if name.endswith(BY_THE_DATA) else stored["default"]
        default = "auto" if name in AUTO_FLAGS else SAME_DEFAULT.get(default, default)
        assert flag.default == default, name
        kind = getattr(flag, "type_descriptor", None) or flag.type  # Older typers use click's type.
        if choices := getattr(kind, "choices", None):
            assert stored["choices"], name
            assert set(stored["choices"]) <= set(choices), name


def assert_same_numbers(actual, expected):
    """Compare up to the float32 rounding of the model, which differs between processors."""
    # The intervals now come from a better method.
    expected = expected.drop(columns=["ci_low", "ci_high"], errors="ignore")
    assert_frame_equal(actual[expected.columns], expected, atol=1e-5, rtol=1e-4, check_dtype=False)


@pytest.mark.parametrize("family", ["bert", "gpt2", "t5", "vit", "swin"])
def test_a_seeded_profile_has_the_same_numbers(family):
    if family in tiny.IMAGE_FAMILIES and "k_proj" not in str(tiny.model(family)):
        pytest.skip("Weights are drawn by name, and this transformers has older names for them.")
    expected = pd.read_csv(HERE / "seeded-heads.csv").query("family == @family")
    expected = expected.drop(columns="family").reset_index(drop=True)
    assert_same_numbers(programs.seeded_heads(family), expected)


@pytest.mark.parametrize(
    ("kind", "table", "batches_left"),
    [("profile", "heads", 2), ("history", "heads", 2), ("probes", "summary", 0)],
)
def test_an_unfinished_run_resumes(kind, table, batches_left, monkeypatch):
    programs.write_inputs()
    shutil.copytree(HERE / "unfinished" / kind, "run")
    batches = []
    finish = JournalWriter.finish_batch
    monkeypatch.setattr(
        JournalWriter, "finish_batch", lambda *arguments: batches.append(finish(*arguments))
    )
    assert main([*programs.COMMANDS[kind].split(), "--out", "run", "--resume"]) == 0
    assert len(batches) == batches_left
    assert_same_numbers(*map(pd.read_csv, (f"run/{table}.csv", HERE / f"unbroken/{kind}.csv")))


def test_an_unfinished_fine_tuning_run_resumes():
    """No weights are stored here, so today's code makes those of the stored checkpoint."""
    programs.write_inputs()
    command = programs.COMMANDS["finetuning"].split()
    assert main([*command, "--keep-checkpoints", "9", "--out", "whole"]) == 0
    shutil.copytree("whole/checkpoints/checkpoint-2", "run/checkpoints/checkpoint-2")
    shutil.copytree(HERE / "unfinished/finetuning", "run", dirs_exist_ok=True)
    created = cg.Report.load("run/before").run["created"]
    assert main([*command, "--out", "run", "--resume", "--seed", "1"]) == 1
    assert main([*command, "--out", "run", "--resume"]) == 0
    resumed = cg.FineTuning.load("run")
    assert resumed.before.run["created"] == created
    assert resumed.before.run["edges"] == resumed.after.run["edges"] == 128
    expected = pd.read_csv(HERE / "unbroken/finetuning.csv")
    assert resumed.training.step.tolist() == expected.step.tolist()
    # The stored steps stay, and today's controller goes on from the old controller's weight.
    assert_same_numbers(resumed.training[:2], expected[:2])
    assert resumed.training.strength[2] == pytest.approx(expected.strength[2], abs=1e-3)
    assert (resumed.training.strength[2:] > 0).all()
