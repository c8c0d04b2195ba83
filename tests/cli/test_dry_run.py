"""--dry-run shows what each command would read. It loads no weights, and writes nothing."""

import json
import shutil
from pathlib import Path

import pytest
import transformers

import tiny
from curvgraph_cli.main import main


def without_weights(folder):
    shutil.copytree(folder, "model", ignore=shutil.ignore_patterns("*.safetensors"))
    return "model"


def printed(capsys, *command):
    """Return what a dry run of the command prints, and check that it writes nothing."""
    before = set(Path().rglob("*"))
    assert main([*command, "--dry-run"]) == 0
    assert set(Path().rglob("*")) == before
    return capsys.readouterr().out


@pytest.mark.parametrize("command", ["profile", "probe", "ablate", "finetune"])
def test_each_command_accounts_for_the_whole_file(command, bert_folder, capsys):
    rows = ["a cat;a dog;x", "the cat;;y", "", "a dog;the cat;y", "the dog;a cat;x"]
    Path("a.csv").write_text("\n".join(["My pairs", "sentence1;sentence2;label", *rows]))
    output = printed(capsys, command, without_weights(bert_folder), "--data", "a.csv")
    for part in (
        "Read as: a table with the delimiter semicolon, in utf-8, with its header in line 2",
        "Lines: 7, of which 1 blank\nRows: 4\nColumns: 'sentence1', 'sentence2', 'label'",
        "Form: pair, from 'sentence1', 'sentence2'",
        "Skipped: 1 input (1): the second text is empty",
        "as a title: line 1",
        "  template  '[CLS]'\n  first     'the dog'\n  template  '[SEP]'\n  second    'a cat'",
    ):
        assert part in output
    assert ("To train on: 2," if command == "finetune" else "Inputs: 3, of 7 to 7") in output


def test_a_cut_shows_as_the_model_gets_it(bert_folder, capsys):
    output = printed(capsys, "profile", bert_folder, "--text", "a cat a dog", "--max-length", "4")
    assert "Input 0, 4 tokens, truncated:\n  template  '[CLS]'\n  text      'a cat'\n" in output


def test_a_prompt_to_answer_and_images(vit_folder, capsys):
    tiny.model("llama", transformers.AutoModelForCausalLM).save_pretrained("llama")
    tiny.tokenizer().save_pretrained("llama")
    Path("a.json").write_text(json.dumps([{"question": "a cat", "answers": ["\x1b[2J"]}]))
    output = printed(capsys, "profile", "llama", "--data", "a.json", "--generate", "2")
    assert "  prompt    'a cat'" in output
    assert r"label ['\x1b[2J']" in output
    assert "'china.jpg' as 3 × " in printed(capsys, "probe", without_weights(vit_folder))


def test_a_graph(capsys):
    Path("g.txt").write_text("# made up\nx y\na b\nb c\n")
    for header in (["--header"], ["--header", "yes"], ["--header=yes"]):
        output = printed(capsys, "graph", "g.txt", *header)
        assert "Graph: 3 nodes and 2 undirected edges" in output
    assert "as comments: line 1" in output
    assert "'a' -- 'b', length 1" in output
    for header in (["--no-header"], ["--header", "no"]):
        assert "3 undirected edges" in printed(capsys, "graph", "g.txt", *header)


def test_an_unclear_file_stops_before_the_weights_load(bert_folder, capsys):
    Path("a.csv").write_text("Great\nIt rained all day.\nIt snowed all night.\n")
    assert main(["profile", without_weights(bert_folder), "--data", "a.csv"]) == 1
    assert "--header for the first, or --no-header" in capsys.readouterr().err
