"""Some data is easily misread without anyone noticing. The samples are in files/."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import curvgraph as cg
import tiny
from curvgraph.contents import Chat, Pair
from curvgraph.inputs import json_files
from curvgraph.inputs.sources import open_data
from curvgraph.options.common import DataOptions
from curvgraph_cli.main import main

FILES = Path(__file__).with_name("files")
QUICK = ["--max-steps", "1", "--figures", "none", "--profile-inputs", "1"]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def opened(data, kind="text", **options):
    return open_data(data, [kind], "model", DataOptions(**options))


def read(data, kind="text", **options):
    source = opened(data, kind, **options)
    return [source.content(row) for _, row in source.rows()]


def folder_of(files):
    """Add these texts and images to the folder `data`, and return the folder."""
    for name, content in files.items():
        path = Path("data", name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_text(content)
        else:
            content.save(path, "PNG")
    return Path("data")


def test_chats_are_not_read_by_their_ids():
    chats = read(FILES / "chat-with-ids.jsonl")
    assert [[turn.text for turn in chat.turns] for chat in chats] == [
        ["When does the ferry leave?", "It leaves at dawn."],
        ["Will it rain?", "Yes, all night."],
    ]


def test_nested_texts_are_asked_for_and_the_summary_names_the_column(bert_folder, capsys):
    command = [
        "profile",
        bert_folder,
        "--data",
        str(FILES / "nested-text.jsonl"),
        "--figures",
        "none",
    ]
    assert main(command) == 1
    assert "--text-column one of 'translation.en', 'translation.de';" in capsys.readouterr().err
    assert main([*command, "--text-column", "translation.de", "--out", "run"]) == 0
    assert "(texts in the column 'translation.de')" in capsys.readouterr().out
    assert cg.Report.load("run").inputs.name[1] == "Es regnete nachts."


@pytest.mark.parametrize("name", ["id", "doc_id", "UUID", "conversationId", "Sample ID"])
def test_an_identifier_is_never_taken_for_the_text(name):
    assert read([{name: "doc0", "word": "ferry"}]) == ["ferry"]
    assert read([{name: "doc0", "meta": {"body": "It rained all night."}}]) == [
        "It rained all night."
    ]
    with pytest.raises(cg.CurvgraphError, match="--text-column"):
        read([{name: "doc0", "n": 1}])


def test_pairs_keep_their_second_text():
    assert read(FILES / "text-pair.jsonl")[1] == Pair("Will it rain?", "Showers are due all night.")
    assert read([("a", "b")]) == read([["a", "b"]]) == [Pair("a", "b")]
    assert all(isinstance(content, Pair) for content in read([("a", "b")]))


def test_a_list_of_messages_is_one_chat():
    messages = tiny.chat("a cat", "a dog")
    Path("a.json").write_text(json.dumps(messages))
    Path("b.json").write_text(json.dumps({"id": 1, "messages": messages}))
    for data in (messages, [messages], {"messages": messages}, "a.json", "b.json"):
        [chat] = read(data)
        assert isinstance(chat, Chat)
        assert [turn.text for turn in chat.turns] == ["a cat", "a dog"]
    assert read(messages, text_column="content") == ["a cat", "a dog"]


@pytest.mark.parametrize(
    ("arguments", "hint"),
    [
        (["profile", "MODEL", "--text-column", "a", "--text-column=b"], "--pair-column"),
        (["profile", "MODEL", "The cat sat."], "give it with --text"),
        (["profile", "MODEL", __file__], "give it with --data"),
        (["finetune", "MODEL", "--data", "a.csv", "--lr", "1e-3"], "--learning-rate"),
        (["profile", "MODEL", "--max_new_tokens=8"], "--generate"),
    ],
)
def test_a_usual_mistake_on_the_command_line_gets_a_pointer(arguments, hint, capsys):
    assert main(arguments) != 0
    [line] = capsys.readouterr().err.splitlines()
    assert hint in line


def test_a_text_with_a_slash_is_not_a_path():
    assert read("cats and/or dogs") == ["cats and/or dogs"]
    Path("my data").mkdir()
    for path in ("my data/absent", "./no such folder", "no such file.csv"):
        with pytest.raises(cg.CurvgraphError, match=r"does not exist|is not a file"):
            read(path)


@pytest.mark.parametrize("text", ["[CLS] a cat [SEP]", " [CLS] a cat", "a cat [SEP]\n"])
def test_special_tokens_are_not_doubled(text, bert_folder):
    marked, plain = (cg.profile(bert_folder, [variant], edges="all") for variant in (text, "a cat"))
    assert marked.samples.n_tokens.eq(4).all()
    assert marked.samples.equals(plain.samples)
    assert sum("special tokens already" in note for note in marked.run["notes"]) == 1


@pytest.mark.parametrize("mask", [None, [1] * 7 + [0]])
def test_a_packed_row_is_several_inputs(mask):
    model = tiny.model("llama")
    ids = torch.tensor([[0, 5, 7, 0, 6, 8, 9, 1]])
    size = 7 if mask is None else 8
    packed = {
        "input_ids": ids[:, :size],
        "position_ids": torch.tensor([[0, 1, 2, 0, 1, 2, 3, 0]])[:, :size],
    }
    if mask is None:
        packed["max_length_q"] = 4
    else:
        packed["attention_mask"] = torch.tensor([mask])
    apart = [{"input_ids": ids[:, :3]}, {"input_ids": ids[:, 3:7]}]
    actual, expected = (
        cg.profile(model, batches, edges="all").samples for batches in (packed, apart)
    )
    assert actual.groupby("input").n_tokens.first().tolist() == [3, 4]
    assert_allclose(actual["mean"], expected["mean"], atol=1e-6)


def test_a_file_called_train_does_not_hide_the_others():
    assert [text.split()[1] for text in read(FILES / "text-folder")] == ["bus", "car", "train"]


def test_no_file_of_a_folder_is_left_out_without_a_note():
    picture = tiny.images(1)[0]
    folder = folder_of(
        {"a.txt": "one", "B.TXT": "two", "c.csv": "text\nthree", "logo.png": picture}
    )
    assert read(folder) == ["two", "one"]
    assert list(map(str, opened(folder).notes())) == [
        "These files of data are not read: c.csv, logo.png."
    ]
    folder_of({"photo.jfif": picture, "photo.HEIC": "", "train.txt": "x"})
    assert len(read(folder, "image")) == 2
    assert "c.csv, photo.HEIC, train.txt." in opened(folder, "image").notes()[0].text


def test_files_beside_the_splits_get_a_note():
    folder = folder_of({f"{name}.txt": name for name in ("train", "test", "extra")})
    assert (read(folder), read(folder, split="test")) == (["train"], ["test"])
    assert "not read: extra.txt." in opened(folder).notes()[-1].text


@pytest.mark.parametrize(
    "files",
    [
        {"train/a.txt": "kept", "dev/a.txt": "other"},
        {"a.txt": "kept", "b.txt": "other", "c.txt": "other"}
        | {"README.md": "---\nconfigs:\n- config_name: default\n  data_files: a.txt\n---\n"},
    ],
)
def test_splits_are_not_taken_for_classes_or_joined(files):
    assert read(folder_of(files)) == ["kept"]


def test_class_folders_of_texts_train_a_classifier(bert_folder, capsys):
    # The tokenizer knows none of these words, so to it the texts are all copies.
    command = ["finetune", bert_folder, "--data", str(FILES / "class-folders"), *QUICK]
    assert main(command) == 1
    assert "pass --related none" in capsys.readouterr().err
    assert main([*command, "--related", "none"]) == 0
    printed = capsys.readouterr().out
    assert "text-classification on 3 examples, 1 held out" in printed
    assert "2 classes ('neg', 'pos')" in printed


def test_a_class_folders_file_is_one_text_unless_it_is_the_only_one():
    folder = folder_of({"train/a/1.txt": "x\ny", "train/b/1.txt": "z", "test/a/1.txt": "w"})
    assert read(folder) == ["x", "y", "z"]
    assert read(folder_of({"train/b/2.txt": "v"})) == ["x\ny", "z", "v"]


def test_a_text_that_mentions_an_image_is_a_text():
    assert len(read(FILES / "mentions-a-png.csv")) == 3
    assert read(["The upload fails, see error.png"]) == ["The upload fails, see error.png"]
    assert read([{"note": note} for note in ("a.png", "b", "c")]) == ["a.png", "b", "c"]


def test_spellings_of_a_label_are_one_class(bert_folder, capsys):
    data = str(FILES / "label-spellings.csv")
    assert main(["finetune", bert_folder, "--data", data, *QUICK, "--out", "run"]) == 0
    assert "2 classes ('Positive', 'negative')" in capsys.readouterr().out
    skipped = cg.FineTuning.load("run").run["skipped"]
    assert [(skip["input"], skip["reason"]) for skip in skipped] == [(4, "it has no label")]


def test_spaces_after_commas():
    texts = ["I was charged twice", "The app crashes often"]
    assert read(FILES / "spaces-after-commas.csv") == texts
    for content in (
        "who, feedback\nann, {}\nbob, {}",
        "1, {}\n2, {}",
        "Survey\nn,  note,x\n1,  {},a\n2,  {},b",
    ):
        Path("a.csv").write_text(content.format(*texts))
        assert read("a.csv") == texts
    Path("a.csv").write_text("Well, it rained all night.\nYes, and the river rose.")
    assert read("a.csv")[1] == "Yes, and the river rose."


def test_cyrillic_from_windows():
    assert read(FILES / "cp1251.txt")[0] == "Сегодня утром паром ушёл раньше обычного."


@pytest.mark.parametrize(("dtype", "bits"), [(np.uint16, 12), (np.int32, 8), (np.uint16, 8)])
def test_few_bits_in_a_wide_tiff_are_not_black(dtype, bits, vit_folder):
    grey = np.arange(0, 256, 4).reshape(8, 8)
    Image.fromarray((grey * (2**bits - 1) / 255).round().astype(dtype)).save("a.tiff")
    assert_array_equal(read("a.tiff", "image")[0], np.dstack([grey] * 3))
    assert any(
        f"fit in {bits} bits" in note for note in cg.profile(vit_folder, "a.tiff").run["notes"]
    )


def test_images_with_odd_names():
    pictures = tiny.images(2)
    folder = folder_of({" lead.png": pictures[0], "a\\b.png": pictures[1]})
    assert_array_equal(read(folder, "image"), pictures)


def test_a_json_object_that_does_not_fit_in_memory_gets_one_line(monkeypatch):
    def exhausted(*_, **__):
        raise MemoryError

    shutil.copy(FILES / "nested-text.jsonl", "a.jsonl")
    monkeypatch.setattr(json_files, "json", SimpleNamespace(loads=exhausted))
    with pytest.raises(cg.CurvgraphError, match="does not fit in the memory"):
        read("a.jsonl")


def test_arguments_that_would_be_ignored():
    attention = np.full((3, 3), 1 / 3)
    model = tiny.model("bert", transformers.AutoModel)
    for call in (
        cg.ollivier_ricci,
        cg.attention_graph,
        lambda _, spec: cg.Regularizer(model, spec=spec),
    ):
        with pytest.raises(cg.CurvgraphError, match=r"spec is 'hop': give a curvgraph\.GraphSpec"):
            call(attention, "hop")
    with pytest.warns(UserWarning, match="without GraphSpec.drop_special"):
        cg.ollivier_ricci(attention, special=[1, 0, 0])
    with pytest.warns(UserWarning, match="No edge has the attribute 'wieght'"):
        cg.graph_curvature(nx.karate_club_graph(), weight="wieght")
