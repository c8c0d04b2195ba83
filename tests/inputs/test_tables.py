"""Files are read correctly, or the reader stops and offers a flag for each reading."""

import csv
import io
import json
from functools import partial
from itertools import pairwise
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from curvgraph import CurvgraphError
from curvgraph.contents import Pair
from curvgraph.inputs.files import read_table
from curvgraph.inputs.label_values import Labels
from curvgraph.inputs.labels import label_columns
from curvgraph.inputs.numbers import read_number
from curvgraph.inputs.sources import open_data
from curvgraph.inputs.tables.splitting import Splitter
from curvgraph.options.common import DataOptions
from remedies import offered_options

FILES = Path(__file__).with_name("files") / "texts"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def opened(path, **options):
    return open_data(path, ["text"], "model", DataOptions(**options))


def contents(path, **options):
    source = opened(path, **options)
    return [source.content(row) for _, row in source.rows()]


def cells(path, **options):
    table = read_table(path, DataOptions(**options))
    return [list(row.values()) for row in table.rows_at(range(table.size))]


def labels(path, kind=None, **options):
    source = opened(path, **options)
    return Labels.read(source, label_columns(source, None), kind)


def written(content, name="a.csv"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(name)


def workbook(**sheets):
    book = openpyxl.Workbook(write_only=True)
    file = io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(list(row))
    book.save(file)
    return file.getvalue()


MILL = Pair("The mill closed in the spring.", "In spring the mill was shut.")


@pytest.mark.parametrize(
    ("name", "options", "count", "place", "content"),
    [
        ("cp1250.txt", {}, 2, 1, "Łódź jest piękna wiosną"),
        ("cp1255.txt", {}, 2, 1, "בוקר טוב לכולם"),
        ("stray-quotes.csv", {}, 5, 3, 'The screen was only 12"'),
        (
            "quote-across-fields.tsv",
            {},
            3,
            2,
            Pair('"The road was icy all day.', 'The road stayed icy, he said."'),
        ),
        ("short-first-row.csv", {}, 4, 0, "Great"),
        ("header-word-in-the-middle.csv", {}, 5, 2, "Comment"),
        (
            "long-column-names.csv",
            {"text_column": "2"},
            3,
            0,
            "Which way does the river flow here?",
        ),
        ("text-tab-label.txt", {}, 3, 0, "The soup was cold and thin."),
        ("two-splits.json", {}, 1, 0, "a b c"),
        ("two-splits.json", {"split": "test"}, 2, 1, "g h i"),
        ("numbered-strings.tsv", {}, 2, 0, MILL),
        ("extra-fields.tsv", {"text_column": "3", "pair_column": "4"}, 4, 0, MILL),
        (
            "nested-questions.json",
            {},
            2,
            1,
            Pair("What is it beside?", "The mill was built in 1820 beside the weir."),
        ),
        ("word-lists.jsonl", {}, 2, 0, "Barges reach Goole daily"),
        ("reviews.neg", {}, 2, 0, "a slow film , but a kind one ."),
    ],
)
def test_the_sample_files(name, options, count, place, content):
    inputs = contents(FILES / name, **options)
    assert (len(inputs), inputs[place]) == (count, content)


def test_a_far_empty_cell_makes_no_rows_or_columns():
    table = opened(FILES / "far-empty-cell.xlsx").table
    assert table.size < 5
    assert len(table.columns) < 3


def test_labels_beside_the_texts():
    assert labels(FILES / "text-tab-label.txt").classes == {"0", "1"}
    assert label_columns(opened(FILES / "word-lists.jsonl"), None) == ()


@pytest.mark.parametrize(
    ("content", "name", "expected"),
    [
        ("I feel glad;joy\nWhat a day;joy\nGo away now;anger\n", "a.txt", "I feel glad"),
        ("text,label\nIt rained.,a\n", "a.data", "It rained."),
        ('{"text": "It rained."}\n', "a.data", "It rained."),
        ('[\n  "It rained.",\n  "It snowed."\n]', "a", "It rained."),
        (workbook(Sheet=[["text"], ["It rained."]]), "a.bin", "It rained."),
        (pd.DataFrame({"text": ["It rained."]}).to_parquet(), "a.pq", "It rained."),
        ('"Go," she said.\n"Why\nnot"\n', "a.txt", '"Go," she said.'),
        ("Well, it rained.\nYes, it did.\n", "a.txt", "Well, it rained."),
        ("[1] A note.\n[2] Another.\n", "a.txt", "[1] A note."),
        ("\tAn indented line.\n\tAnd another.\n", "a.txt", "An indented line."),
        ("Some 1,200 people came.\nIt rained.\nWe left.\n", "a.txt", "Some 1,200 people came."),
    ],
)
def test_content_decides_where_the_extension_does_not(content, name, expected):
    assert contents(written(content, name))[0] == expected


SENTENCES = [f"This is the sentence number {k}." for k in range(30)]


@pytest.mark.parametrize(
    ("content", "first_row"),
    [
        ("Satz;Note\nEs hat lange geregnet.;3\n", ["Es hat lange geregnet.", "3"]),
        ("How was your stay?,Rating\nIt was fine.,3\n", ["It was fine.", "3"]),
        ("0\nIt rained all day.\n", ["It rained all day."]),
        ("0,1\nIt rained all day.,1\nIt did not.,0\n", ["It rained all day.", "1"]),
        (",satz\n0,Regen\n1,Schnee\n", ["0", "Regen"]),
        ("review_body\nGreat\n", ["Great"]),
        ("satz\n" + "\n".join(SENTENCES), [SENTENCES[0]]),
        ("Where is it?,question\nIt is here.,answer\n", ["Where is it?", "question"]),
        ("Great,NA\nToo long by half.,1\nFine,0\nDull,0\n", ["Great", "NA"]),
        ("Great,\nToo long by half.,a\nFine,a\n", ["Great", ""]),
        ('text\tlabel\n"def f(a,\nb, title, author)"\tx\n', ["def f(a,\nb, title, author)", "x"]),
        ("It rained all day.,b\nIt did not.,a\nSo it is.,a\n", ["It rained all day.", "b"]),
        ("a.png,cat\nb.png,dog\n", ["a.png", "cat"]),
        ('text,label\n"Say \\"hi\\", Ann",a\n', ['Say "hi", Ann', "a"]),
        (
            'text,label\n"Dear all, hello\nand goodbye",pos\n',
            ["Dear all, hello\nand goodbye", "pos"],
        ),
        ('text,label\n"It cost 1,200\nin all",a\n"Yes, so",b\n', ["It cost 1,200\nin all", "a"]),
        ('text\n"One\ntwo"\n"Yes, so"\n', ["One\ntwo"]),
        ('text\tlabel\n"Whole."\ta\n"Go," he said.\tb\n', ['"Whole."', "a"]),
    ],
)
def test_a_file_that_can_mean_one_thing_needs_no_flag(content, first_row):
    assert cells(written(content))[0] == first_row


def test_a_stray_pair_of_quotes_beside_a_text_that_really_has_a_line_break():
    content = 'text,label\n"Open,a\nA 7",a\n"Dear all\nhello",b\n"Yes" he said,b\n'
    texts = ['"Open', 'A 7"', "Dear all\nhello", '"Yes" he said']
    assert contents(written(content)) == texts


@pytest.mark.parametrize(
    ("content", "cause", "counts"),
    [
        ((FILES / "stray-quotes-one-column.tsv").read_text(), "Lines 2 to 5", [2, 5]),
        ('text,label\n"It cost 1,200\nin all",a\n', "Lines 2 to 3", [1, 2]),
        ("Great\nIt rained all day.\nIt snowed all night.\n", "Line 1 .*'Great'", [2, 3]),
        ("My survey\ntext\nIt rained all day.\n", "Line 2 .*'text'", [1, 3]),
        ("Review,pos\nDull and far too long,pos\n", "Line 1", [1, 2]),
    ],
)
def test_a_file_that_can_mean_two_things_offers_a_flag_for_each(content, cause, counts):
    read = partial(contents, written(content), text_column="1")
    assert [len(read(**flag)) for flag in offered_options(read, cause)] == counts


def test_a_common_na_may_be_a_class():
    read = partial(labels, FILES / "class-called-na.csv")
    assert [len(read(**flag).classes) for flag in offered_options(read, "'NA'")] == [3, 2]


@pytest.mark.parametrize(("cell", "values"), [("1.200", [1.2, 1200]), ("1,200", [1200, 1.2])])
def test_a_mark_may_be_decimal_or_part_thousands(cell, values):
    read = partial(labels, written(f"text;label\na;{cell}\nb;950\n"), "number")
    assert [read(**flag).of({"label": cell}) for flag in offered_options(read, cell)] == values


def test_a_combination_of_classes_may_be_several_labels():
    path = written("text,label\nx,a\ny,b\nz,a|b\n")
    with pytest.raises(CurvgraphError, match=r"'a\|b'.* multi-label-classification .* text-class"):
        labels(path)
    assert [len(labels(path, kind).classes) for kind in ("classes", "class")] == [2, 3]


def test_sheets_and_splits():
    about = [["This book has reviews."]]
    data = [["text"], ["one"]]
    path = written(workbook(**{"Read me": about, "Reviews": data}), "a.xlsx")
    assert contents(path) == ["one"]
    assert "The sheet 'Reviews'" in opened(path).notes()[0].text
    written(workbook(May=data, June=[["text"], ["two"]]), "a.xlsx")
    with pytest.raises(CurvgraphError, match="--sheet one of 'May', 'June'"):
        contents(path)
    assert contents(path, sheet="June") == contents(path, split="June") == ["two"]
    assert "The split 'train'" in opened(FILES / "two-splits.json").notes()[0].text
    path = written(json.dumps({"dev": ["a"], "test": ["b"]}), "a.json")
    with pytest.raises(CurvgraphError, match="--split one of 'dev', 'test'"):
        contents(path)
    assert contents(path, split="test") == ["b"]


def test_no_line_is_left_out_unnamed():
    content = "Survey\nof May\n\ntext,label\nx,a\ntext,label\ny,b\n"
    assert list(map(str, opened(written(content)).notes())) == [
        "Left out of a.csv as a title: lines 1, 2.",
        "Left out of a.csv as a repeated header: line 6.",
    ]


def test_dollys_columns_are_a_chat():
    record = {"instruction": "Sum it up.", "context": "It rained.", "response": "Rain."}
    [chat] = contents([record])
    assert [turn.text for turn in chat.turns] == ["Sum it up.\n\nIt rained.", "Rain."]


@pytest.mark.parametrize(
    ("name", "content", "advice", "mended", "options"),
    [
        ("a.csv", "text,label\na,b,c\n", "double quotes", 'text,label\n"a,b",c\n', {}),
        ("a.csv", "text,label\na,b,c\n", "--delimiter", None, {"delimiter": "none"}),
        ("a.tsv", "1\ta b c\n2\td e f\n3\tg\th\n", "by their numbers", None, {"text_column": "2"}),
        ("a.txt", b"a\0b\n", "NUL", "ab\n", {}),
        (
            "a.txt",
            (b"a" * 999 + b"\n") * 8_100 + b"\xe9",
            "--encoding",
            None,
            {"encoding": "cp1252"},
        ),
        (
            "a.jsonl",
            f'{{"text": {"9" * 5000}}}',
            "double quotes",
            f'{{"text": "{"9" * 5000}"}}',
            {},
        ),
        ("a.json", '["a \\ud83d"]', "as JSON Lines", '"a \\ud83d"\n"b"\n', {}),
        ("a.json", '["a",\n"b]', "Line 2 .*correct it", '["a",\n"b"]', {}),
        (
            "a.csv",
            "a,b\nIt rained all day.,It did so too.\n",
            "--text-column",
            None,
            {"text_column": "b"},
        ),
        (
            "a.csv",
            'text\n"open\n' + ("a" * 999 + "\n") * 16_100,
            "--quoting lines",
            None,
            {"quoting": "lines"},
        ),
    ],
    ids=lambda argument: str(argument)[:20],
)
def test_the_advice_of_an_error_works(name, content, advice, mended, options):
    with pytest.raises(CurvgraphError, match=advice):
        opened(written(content, name))
    assert opened(written(mended or content, name), **options).table.size


TEXTS = st.text("ab1 ,;\"'\n\t|é\\#", min_size=1, max_size=12).filter(str.strip)
ROWS = st.lists(st.tuples(TEXTS, st.sampled_from(["pos", "neg"]), TEXTS), min_size=1, max_size=6)
NAMES = ["text", "label", "note"]


def assert_read_back(path, rows):
    """Assert that the rows come back, at once or with the first flag that the reader offers."""
    try:
        rows_read = cells(path)
    except CurvgraphError:
        flags = offered_options(partial(cells, path), "quoted line break")
        rows_read = cells(path, **flags[0])
    assert [row[-len(rows[0]) :] for row in rows_read] == [list(row) for row in rows]


@settings(max_examples=300)
@given(
    ROWS,
    st.integers(1, 3),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_what_csv_writes_is_read_back(rows, width, delimiter, quoting, ending, encoding):
    rows = [row[:width] for row in rows]
    with open("a.csv", "w", encoding=encoding, newline="") as file:
        writer = csv.writer(file, delimiter=delimiter, quoting=quoting, lineterminator=ending)
        writer.writerows([NAMES[:width], *rows])
    assert_read_back(Path("a.csv"), rows)


@given(ROWS, st.booleans(), st.sampled_from(",;\t"), st.sampled_from(["a.csv", "a.tsv.gz"]))
def test_what_pandas_writes_as_csv_is_read_back(rows, index, delimiter, name):
    pd.DataFrame(rows, columns=NAMES).to_csv(name, index=index, sep=delimiter)
    assert_read_back(Path(name), rows)


@given(ROWS, st.sampled_from(["records", "columns", "index", "split", "table"]))
def test_what_pandas_writes_as_json_is_read_back(rows, orient):
    pd.DataFrame(rows, columns=NAMES).to_json("a.json", orient=orient)
    assert_read_back(Path("a.json"), rows)


@given(ROWS, st.sampled_from([[], [["Survey answers"], []]]))
def test_what_openpyxl_writes_is_read_back(rows, title):
    assert_read_back(written(workbook(Empty=[], Data=[*title, NAMES, *rows]), "a.xlsx"), rows)


@given(
    st.lists(st.text('a ,"\\\t', max_size=8), max_size=8),
    st.sampled_from(",\t "),
    st.sampled_from(["csv", "rows", "lines", "none"]),
    st.integers(0, 3),
)
def test_the_splitter_loses_no_letter_and_reads_no_line_twice(lines, delimiter, quoting, width):
    records = list(Splitter(delimiter, quoting, width).records(enumerate(lines, 1)))
    assert sum("".join(record.fields).count("a") for record in records) == "".join(lines).count("a")
    for record, following in pairwise(records):
        assert record.line + max(len(record.quoted_lines), 1) <= following.line


@given(
    st.floats(allow_nan=False, allow_infinity=False),
    st.sampled_from(["{!r}", "{:,.2f}", "{:.17e}"]),
)
def test_numbers_in_either_notation(number, layout):
    english = layout.format(number)
    continental = english.translate(str.maketrans(".,", ",."))
    assert (
        read_number(english, ".")
        == read_number(continental, ",")
        == float(english.replace(",", ""))
    )
