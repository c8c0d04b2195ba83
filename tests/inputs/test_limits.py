import json
import math
import struct
import zlib
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import curvgraph as cg
import tiny
from curvgraph.inputs.files import read_table
from curvgraph.inputs.images import open_image
from curvgraph.inputs.table import as_row
from curvgraph.models.text_encoder import TextEncoder
from curvgraph.options.common import DataOptions

HUGE = "é" * 8_100_000


def rows(path):
    table = read_table(path, DataOptions())
    return list(table.rows_at(range(table.size)))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", lambda: f"short\n{HUGE}\n"),
        ("a.csv", lambda: f"text,label\n{HUGE},a\n"),
        ("lines.csv", lambda: 'text,label\n"' + ("e" * 9999 + "\n") * 1700 + '",a\n'),
        ("a.jsonl", lambda: f'{{"text": "a"}}\n{{"text": "{HUGE}"}}\n'),
        ("a.json", lambda: f'["a",\n"{HUGE * 5}"]'),
    ],
)
def test_a_record_past_the_limit_is_refused(tmp_path, name, content):
    (tmp_path / name).write_text(content(), "utf-8")
    with pytest.raises(cg.CurvgraphError, match=r"[Ll]ine 2 .*limit of 16 MB a record"):
        rows(tmp_path / name)


def test_a_quote_that_stays_open_for_too_many_lines_is_refused(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text('text\n"' + "a\n" * 100_001)
    with pytest.raises(cg.CurvgraphError, match=r"line 2 .*limit of 100,000 lines.*quoting lines"):
        rows(path)
    assert read_table(path, DataOptions(quoting="lines")).size == 100_001


def test_a_text_past_the_limit_from_python_is_skipped(bert_folder):
    assert "16 MB" in cg.profile(bert_folder, [HUGE, "a cat"]).run["skipped"][0]["reason"]


def test_a_book_in_one_field_is_one_text(tmp_path):
    book = 'She said "no".\n' * 5000
    (tmp_path / "a.csv").write_text('text\n"' + book.replace('"', '""') + '"\nand another\n')
    assert rows(tmp_path / "a.csv") == [{"text": book}, {"text": "and another"}]


def test_a_stray_quote_in_a_large_file_loses_no_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("curvgraph.inputs.tables.splitting.MAX_RECORD_BYTES", 100)
    (tmp_path / "a.csv").write_text('text,label\n"stray,a\n' + "plain,b\n" * 50)
    assert len(rows(tmp_path / "a.csv")) == 51


JSON = st.recursive(
    st.none() | st.booleans() | st.floats(allow_nan=False) | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=6,
)


@given(st.lists(JSON, max_size=5), st.sampled_from([None, 2]), st.booleans())
def test_a_streamed_json_list_is_what_json_wrote(tmp_path_factory, json_values, indent, escapes):
    path = tmp_path_factory.mktemp("json") / "a.json"
    path.write_text(json.dumps(json_values, indent=indent, ensure_ascii=escapes), "utf-8")
    assert rows(path) == [as_row(json_value, "text") for json_value in json_values]


def test_a_json_list_may_have_what_python_writes_for_gaps_and_hashes(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps([{"score": math.nan, "hash": 2**64 - 1}]))
    [row] = rows(tmp_path / "a.json")
    assert (math.isnan(row["score"]), row["hash"]) == (True, 2**64 - 1)


@pytest.mark.parametrize("levels", [101, 900, 100_000])
@pytest.mark.parametrize("layout", ["{}\n", "[{}]", '{{"data": [{}]}}'])
def test_nesting_past_the_limit_is_refused(tmp_path, levels, layout):
    def nested(levels):
        return layout.format('{"text": "a", "x": ' * levels + "1" + "}" * levels)

    path = tmp_path / "a.json"
    path.write_text(nested(levels))
    with pytest.raises(cg.CurvgraphError, match="limit of 100 levels"):
        rows(path)
    path.write_text(nested(100))
    assert rows(path)[0]["text"] == "a"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", lambda n: "text" + ",c" * (n - 1) + "\na" + ",1" * (n - 1)),
        ("b.csv", lambda n: '"text"' + ',"c"' * (n - 1) + "\na" + ",1" * (n - 1)),
        ("a.jsonl", lambda n: json.dumps(dict.fromkeys(map(str, range(n)), "a"))),
    ],
)
def test_columns_past_the_limit_are_refused(tmp_path, name, content):
    path = tmp_path / name
    path.write_text(content(20_001))
    with pytest.raises(cg.CurvgraphError, match="limit of 20,000 columns"):
        rows(path)
    path.write_text(content(20_000))
    assert len(rows(path)[0]) == 20_000


@pytest.mark.parametrize("commas", [2_000, 50_000])
def test_empty_columns_at_the_end_do_not_count(tmp_path, commas):
    (tmp_path / "a.csv").write_text(f"text{',' * commas}\nIt rained.{',' * commas}\n")
    assert rows(tmp_path / "a.csv") == [{"text": "It rained."}]


@pytest.mark.parametrize(
    ("limit", "name"),
    [
        ("json_files._MAX_OBJECT_BYTES", "two-splits.json"),
        ("tables.workbooks._MAX_UNPACKED_BYTES", "far-empty-cell.xlsx"),
    ],
)
def test_a_file_that_cannot_be_streamed_has_a_limit(monkeypatch, limit, name):
    monkeypatch.setattr(f"curvgraph.inputs.{limit}", 20)
    with pytest.raises(cg.CurvgraphError, match="the limit of"):
        rows(Path(__file__).with_name("files") / "texts" / name)


@pytest.mark.parametrize("content", ['["a",\nb]', '["a",\n]', '["a"]\n]', '["a",\n"b'])
def test_a_broken_json_list_names_its_line(tmp_path, content):
    (tmp_path / "a.json").write_text(content)
    with pytest.raises(cg.CurvgraphError, match=r"Line 2 .* not valid JSON"):
        rows(tmp_path / "a.json")


@pytest.mark.parametrize("side", [11_000, 60_000])
def test_an_image_past_the_limit_is_refused_from_its_header(tmp_path, side):
    def chunk(content):
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = chunk(b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0))
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT"))
    with pytest.raises(cg.CurvgraphError, match="more than 100,000,000 pixels"):
        open_image(tmp_path / "a.png")


@pytest.mark.parametrize(
    ("family", "batch"),
    [
        ("llama", {"input_ids": torch.ones(1, 8193, dtype=int)}),
        ("dinov2", {"pixel_values": torch.zeros(1, 3, 728, 728)}),
    ],
)
def test_too_many_tokens_are_refused_before_the_model_runs(family, batch):
    model = tiny.model(family, attention="eager")
    model.register_forward_pre_hook(lambda *_: pytest.fail("The model ran."))
    with pytest.raises(cg.CurvgraphError, match="limit of 8,192"):
        cg.profile(model, batch)


@pytest.mark.parametrize("gap", [1, 500])
def test_the_start_of_a_long_text_is_tokenized_as_the_whole_is(gap):
    text = (" " * gap).join(tiny.WORDS.split() * 200)
    tokenizer = tiny.tokenizer()
    encoded = TextEncoder(tiny.model("bert"), tokenizer, 32).encode(text)
    assert encoded.truncated
    assert (
        encoded.arguments["input_ids"].tolist()
        == tokenizer(text, truncation=True, max_length=32).input_ids
    )
