"""Format 2 has typed records and coded notes, and runs of format 1 are upgraded to it."""

import json
import shutil
from pathlib import Path

import pytest

import curvgraph as cg
import tiny
from answers import answer_text
from curvgraph.kinds import KINDS
from curvgraph.notes import SKIPPED, TRUNCATED
from curvgraph.runs.result import open_result
from curvgraph.runs.upgrade import FORMAT_VERSION, upgrade

TESTS = Path(__file__).parents[1]
STORED_RECORDS = sorted(
    path
    for folder in ("release", "reporting/format-1")
    for path in (TESTS / folder).rglob("*.json")
    if path.name in KINDS
)
FINISHED = [
    path for path in STORED_RECORDS if "tables" in upgrade(json.loads(path.read_text()), path.name)
]
PROFILE = TESTS / "reporting/format-1/profile"


def name_of(path):
    return path.relative_to(TESTS).as_posix()


@pytest.mark.parametrize("path", FINISHED, ids=name_of)
def test_a_stored_run_keeps_every_key_and_is_saved_in_format_2(path, tmp_path):
    stored = json.loads(path.read_text())
    result = open_result(path.parent)
    assert stored.pop("format_version") == 1
    stored.get("job", {}).pop("attention_option", None)  # An empty one is now null.
    assert_holds(result.run, stored)
    saved = open_result(result.save(tmp_path / "run", figures="none"))
    assert json.loads((tmp_path / "run" / path.name).read_text())["format_version"] == 2
    assert saved.run == result.run


def assert_holds(upgraded, stored):
    """Assert that the upgraded record has every stored value. It may have more keys."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_holds(upgraded[key], value)
    elif isinstance(stored, list):
        for upgraded_item, stored_item in zip(upgraded, stored, strict=True):
            assert_holds(upgraded_item, stored_item)
    else:
        assert upgraded == stored


def test_the_stored_runs_cover_every_kind():
    later_kinds = {"sources.json", "seeds.json"}
    assert {path.name for path in FINISHED} == set(KINDS) - later_kinds


def test_an_upgrade_changes_neither_its_argument_nor_a_record_of_today():
    stored = json.loads((PROFILE / "run.json").read_text())
    upgraded = upgrade(stored, "run.json")
    assert stored == json.loads((PROFILE / "run.json").read_text())
    assert upgraded["format_version"] == FORMAT_VERSION
    assert upgrade(upgraded, "run.json") == upgraded


def edited_copy(tmp_path, **keys):
    """Copy the stored profile, and replace these keys in its record."""
    folder = tmp_path / "run"
    shutil.copytree(PROFILE, folder)
    (folder / "run.json").write_text(
        json.dumps(json.loads((PROFILE / "run.json").read_text()) | keys)
    )
    return folder


def test_the_notes_of_format_1_get_their_codes(tmp_path):
    texts = [
        "2 of the texts had to be truncated to 128 tokens.",
        "Skipped 1 of the inputs, first input 3: it is {empty}.",
        "Something that no rule knows.",
    ]
    counts = {"profiled": 3, "truncated": 2, "skipped": 1}
    report = cg.Report.load(edited_copy(tmp_path, notes=texts, inputs=counts))
    assert report.run["notes"] == texts
    assert [note.code for note in report.record.notes] == [TRUNCATED, SKIPPED, "format-1"]
    assert "1 input was skipped. The first is input 3: it is {empty}." in answer_text(report)
    assert report._answer().notes == [texts[2]]


def test_answers_and_warnings_follow_the_codes_and_not_the_words(tmp_path):
    options = {"processor": tiny.tokenizer(), "examples": 0, "max_length": 4}
    report = cg.profile(tiny.model("bert"), [*tiny.TEXTS, " "], **options)
    record = report.run | {
        "coded_notes": [
            note | {"text": f"Reworded {note['code']}."} for note in report.run["coded_notes"]
        ]
    }
    reworded = cg.Report(record, report._tables, {"examples": []})
    assert answer_text(reworded) == answer_text(report)
    assert not {"Reworded truncated.", "Reworded skipped."} & set(reworded._page().answer.notes)
    assert {"Reworded truncated.", "Reworded skipped."} <= set(reworded._warnings())


@pytest.mark.parametrize(
    "damage", [{"model": {}}, {"stacks": 3}, {"seed": "many"}, {"spec": {"laziness": 7}}]
)
def test_a_damaged_record_gets_one_line(tmp_path, damage):
    with pytest.raises(cg.CurvgraphError, match=r"^\S*run\.json is damaged \(.*\): restore it"):
        cg.Report.load(edited_copy(tmp_path, **damage))
