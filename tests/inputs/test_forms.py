import base64
import io
import json

import datasets
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import tiny
from curvgraph import CurvgraphError
from curvgraph.contents import TEXT_WITH_IMAGES, Completion, Pair, images_in
from curvgraph.inputs.references import is_correct, references_in
from curvgraph.inputs.sources import checksum, open_data
from curvgraph.options.common import DataOptions

TURNS = [("system", "Be brief."), ("user", "Add these.\n\n1, 2"), ("assistant", 'It\'s "3".')]
TEXT_OF_ROLE = dict(TURNS)
MESSAGES = [{"role": role, "content": text} for role, text in TURNS]
SPEAKERS = {"system": "system", "user": "human", "assistant": "gpt"}
CHATS = {
    "messages": {"id": "a", "messages": MESSAGES},
    "typed parts": {
        "dialogue": [
            {"role": role.title(), "content": [{"type": "text", "text": text}]}
            for role, text in TURNS
        ]
    },
    "sharegpt": {
        "conversations": [{"from": SPEAKERS[role], "value": text} for role, text in TURNS]
    },
    "system apart": {"system": TEXT_OF_ROLE["system"], "messages": MESSAGES[1:]},
    "alpaca": {
        "system": "Be brief.",
        "instruction": "Add these.",
        "input": "1, 2",
        "output": TEXT_OF_ROLE["assistant"],
    },
    "prompt and completion": {"prompt": MESSAGES[:2], "completion": MESSAGES[2:]},
    "beside a prompt": {"prompt": "Add these.", "messages": MESSAGES},
}


def read(data, **options):
    source = open_data(data, ["text", TEXT_WITH_IMAGES], "model", DataOptions(**options))
    return [source.content(row) for _, row in source.rows()]


def turns_of(chat):
    return [(turn.role, turn.text) for turn in chat.turns]


@pytest.mark.parametrize("form", CHATS)
def test_every_form_of_a_chat_in_every_file_is_the_same_chat(form, tmp_path):
    frame = pd.DataFrame([CHATS[form]] * 2)
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    frame.to_json(tmp_path / "a.json", orient="records", indent=2)
    frame.to_csv(tmp_path / "python.csv", index=False, sep=";", encoding="utf-8-sig")
    with_json_cells = frame.map(lambda cell: cell if isinstance(cell, str) else json.dumps(cell))
    with_json_cells.to_csv(tmp_path / "json.csv")
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    frame.to_parquet(tmp_path / "a.parquet")
    objects = [frame, datasets.Dataset.from_pandas(frame), pd.read_parquet(tmp_path / "a.parquet")]
    chats = [chat for data in (*objects, *tmp_path.iterdir()) for chat in read(data)]
    assert list(map(turns_of, chats)) == [TURNS] * 18
    assert set(map(checksum, chats)) == {checksum(read([MESSAGES])[0])}


@given(st.lists(st.text(min_size=1).filter(str.strip), min_size=1, max_size=4), st.booleans())
def test_any_chat_survives_a_cell_of_text(texts, as_json):
    messages = tiny.chat(*texts)
    cell = json.dumps(messages) if as_json else repr(messages)
    assert [text for _, text in turns_of(read([{"messages": cell}])[0])] == texts


def test_a_line_may_be_a_bare_list_of_messages(tmp_path):
    (tmp_path / "a.jsonl").write_text(f"{json.dumps(MESSAGES)}\r\n" * 2)
    assert list(map(turns_of, read(tmp_path / "a.jsonl"))) == [TURNS] * 2


def test_a_column_called_text_is_read_unless_chats_are_asked_for():
    rows = [CHATS["alpaca"] | {"text": "All of it."}]
    source = open_data(rows, ["text"], "model", DataOptions())
    assert (read(rows), list(map(str, source.notes()))) == (
        ["All of it."],
        ["the data also holds chats, which --chat would read."],
    )
    assert turns_of(read(rows, chat=True)[0]) == TURNS
    assert turns_of(read(["Why?"], chat=True)[0]) == [("user", "Why?")]


def test_images_in_chats(tmp_path):
    [picture] = tiny.images(1, size=8)
    file = io.BytesIO()
    picture.save(tmp_path / "a.png")
    picture.save(file, "PNG")
    address = "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()

    def asking(part):
        return {"messages": tiny.chat([part, {"type": "text", "text": "What?"}])}

    rows = [
        asking({"type": "image", "image": "a.png"}),
        asking({"type": "image_url", "image_url": {"url": address}}),
        asking({"type": "image", "text": None}) | {"images": ["a.png"]},
        {"image": "a.png", "conversations": [{"from": "human", "value": "<image>\nWhat?"}]},
        {"image": "a.png", "messages": tiny.chat("What?")},
        {"image": "a.png", "question": "What?"},
    ]
    for row in rows:
        (tmp_path / "a.jsonl").write_text(json.dumps(row))
        [chat] = read(tmp_path / "a.jsonl", chat=True)
        assert chat.turns[0].parts[1:] == ("What?",)
        assert_array_equal(images_in(chat), [picture])
    for part, reason in (({"url": "https://example.org/a.png"}, "on the web"), ({}, "more places")):
        with pytest.raises(CurvgraphError, match=reason):
            read([asking({"type": "image"} | part)])


@pytest.mark.parametrize(
    "names", ["sentence1,sentence2", "Premise,Hypothesis", "question,sentence"]
)
def test_the_usual_names_of_a_pair(names, tmp_path):
    (tmp_path / "a.csv").write_text(f"idx,{names},label\n0,a cat,a dog,1\n")
    assert read(tmp_path / "a.csv") == [Pair("a cat", "a dog")]
    assert read(tmp_path / "a.csv", text_column="2") == ["a cat"]
    assert read(tmp_path / "a.csv", text_column="3", pair_column="2") == [Pair("a dog", "a cat")]


def test_a_prompt_and_its_answer():
    [completion] = read([{"prompt": "Q: Why? A:", "completion": " So."}])
    assert (type(completion), completion) == (Completion, ("Q: Why? A:", " So."))
    row = {"q": "Why?", "answers": ["So.", "Thus."]}
    assert read([row], template="Q: {q} A: ", answer_column="answers") == [("Q: Why? A: ", "So.")]


def test_an_image_in_a_template_is_not_read_as_its_description():
    rows = [{"text": "a cat", "photo": tiny.images(1)[0]}]
    with pytest.raises(CurvgraphError, match="it is an image, not a text"):
        read(rows, template="{text} {photo}")


def test_a_template_takes_any_columns():
    row = {"The question": "Why {x}?", "n": 3, "meta": {"title": "T"}, "options": ["a", "b"]}
    template = "{{{meta.title}}} {the question} {n} {options} {options[1]}"
    assert read([row], template=template) == ["{T} Why {x}? 3 a, b b"]
    assert read(["a cat"], template="Q: {text}") == ["Q: a cat"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"template": "{absent}"}, "--template one of 'text', 'other'"),
        ({"template": "{text.__class__}"}, "no single column"),
        ({"template": "no column"}, "write each column as {name}"),
        ({"template": "{text"}, "write each column as {name}"),
        ({"template": "{text}", "text_column": "text"}, "leave out --text-column"),
        ({"text_column": "text", "pair_column": "text"}, "two different columns"),
        ({"pair_column": "other", "chat": True}, "A pair is not a chat"),
        ({"segment": "answer"}, "are text, template; --generate"),
        ({"segment": "a:b:c"}, "name one as in answer"),
        ({"stop": "\n"}, "give --generate too"),
    ],
)
def test_options_that_do_not_suit_the_data(options, message):
    with pytest.raises(CurvgraphError, match=message):
        read([{"text": "a cat", "other": "a dog"}], **options)


@pytest.mark.parametrize(
    ("answer", "cell", "expected"),
    [
        ("It was the  Denver Broncos.", ["Panthers", "denver broncos"], True),
        ("Broncos", "The Broncos!", True),
        ("in 1999", {"text": ["99"], "answer_start": [4]}, False),
        ("about 1,000", "['1000']", True),
        ("He said 42.", 42.0, True),
        ("nobody", "no", False),
        ("B", "A", False),
        ("(A)", "A", True),
        ("他住在北京市", "北京", True),
        ("", "the", False),
    ],
)
def test_whether_an_answer_gives_a_reference(answer, cell, expected):
    assert is_correct(answer, references_in(cell)) == expected
