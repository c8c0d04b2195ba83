"""A page or a record that is passed on holds no absolute path, and no text that was kept out."""

import shutil

import pytest
import transformers

import curvgraph as cg
import tiny
from curvgraph_cli.main import main

SECRET = "bridge bridge"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Run every command on absolute paths. The first row lacks its second text and is skipped."""
    home = tmp_path_factory.mktemp("home-of-alice")
    classifier = transformers.AutoModelForSequenceClassification
    labels = {0: "a", 1: "b"}
    model = tiny.save_fixed(home / "bert", "bert", classifier, id2label=labels)
    rows = [
        f"{SECRET} {word},{'cat' if k else ''},{'ab'[k % 2]}"
        for k, word in enumerate(tiny.WORDS.split()[:10])
    ]
    for split in ("train", "test"):
        (home / "data" / split).mkdir(parents=True)
        (home / "data" / split / "rows.csv").write_text("\n".join(["text,text_pair,label", *rows]))
    (home / "data/train/notes.bin").write_text("")
    (home / "edges.csv").write_text("a,b\nb,c\nc,a\n")
    data = f"--data {home / 'data'}"
    out = home / "runs"
    commands = {
        "profile": f"profile {model} {data} --examples 0 --keep label",
        "tuned": f"finetune {model} {data} --examples 0 --max-steps 2 --target {out}/profile",
        "history": f"profile {out}/tuned {data} --examples 0 --layers 0",
        "probes": f"probe {model} {data} --probes calibration",
        "ablation": f"ablate {model} {data} --by entropy --shares 0.5 --draws 1",
        "comparison": f"compare {out}/profile {out}/profile",
        "groups": f"compare {out}/profile --by label",
        "probe-comparison": f"compare {out}/probes {out}/probes",
        "graph": f"graph {home}/edges.csv",
    }
    for name, command in commands.items():
        assert main([*command.split(), "--out", str(out / name)]) == 0, name
    return out


def files_with(text, folder, *patterns):
    paths = [path for pattern in patterns for path in folder.rglob(pattern)]
    paths = [path for path in paths if "checkpoints" not in path.parts]
    assert len(paths) > 9
    return [str(path.relative_to(folder)) for path in paths if text in path.read_text("utf-8")]


def test_no_page_record_or_table_has_an_absolute_path(runs):
    assert files_with("home-of-alice", runs, "*.html", "*.json", "*.csv") == []


def test_without_examples_no_page_quotes_an_input(runs):
    assert files_with(SECRET, runs, "*.html") == []
    assert "skipped. The first is input 0" in (runs / "profile/report.html").read_text("utf-8")


def test_a_run_on_an_absolute_path_can_be_followed_from_any_folder(runs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(runs.parent / "data/test/rows.csv", "next.csv")
    options = {"follow": runs / "tuned", "max_steps": 1, "figures": "none"}
    second = cg.finetune(runs / "tuned/model", "next.csv", **options)
    assert (
        second.run["followed"]["before"]
        == cg.FineTuning.load(runs / "tuned").run["results"]["eval_accuracy"]
    )
