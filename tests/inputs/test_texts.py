import gzip
import io
import json
import lzma

import datasets
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from curvgraph import CurvgraphError
from curvgraph.inputs.sources import open_data
from curvgraph.options.common import DataOptions

TEXTS = [
    "The café is shut today, sadly.",
    'She said "no" twice; then left.',
    "NA",
    "null",
    "007",
    "One more line of plain words.",
]
FRAME = pd.DataFrame({"id": range(6), "text": TEXTS, "label": list("aaabbb")})


def read(data, **options):
    source = open_data(data, ["text"], "model", DataOptions(**options))
    return [source.content(row) for _, row in source.rows()]


def written(folder, name, content, encoding="utf-8"):
    (folder / name).write_bytes(content.encode(encoding) if isinstance(content, str) else content)
    return folder / name


def workbook(*sheets):
    book = openpyxl.Workbook(write_only=True)
    file = io.BytesIO()
    for rows in sheets:
        sheet = book.create_sheet()
        for row in rows:
            sheet.append(list(row))
    book.save(file)
    return file.getvalue()


FILES = {
    "a.txt": "\n\n".join(TEXTS),
    "a.csv": FRAME.to_csv(index=False),
    "index.CSV": FRAME.to_csv(),
    "semicolons.csv": FRAME.to_csv(index=False, sep=";"),
    "hint.csv": "sep=;\n" + FRAME.to_csv(index=False, sep=";"),
    "tabs.csv": FRAME.to_csv(index=False, sep="\t"),
    "a.tsv": FRAME.to_csv(index=False, sep="\t"),
    "unquoted.tsv": "text\tlabel\n" + "".join(f"{text}\ta\n" for text in TEXTS),
    "spaces.csv": "id, text\n"
    + "".join(f'1, "{text}"\n' if "," in text else f"1, {text}\n" for text in TEXTS),
    "array.jsonl": FRAME.to_json(orient="records", indent=1),
    "crlf.csv": FRAME.to_csv(index=False, lineterminator="\r\n"),
    "title.csv": "Survey answers, spring\n\n" + FRAME.to_csv(index=False),
    "padded-title.csv": "Survey answers,,\n,,\n" + FRAME.to_csv(index=False) + ",,\n",
    "no-header.csv": FRAME.to_csv(index=False, header=False),
    "upper.csv": FRAME.rename(columns=str.upper).to_csv(index=False),
    "other-names.csv": FRAME.set_axis(["no", "answer", "group"], axis=1).to_csv(index=False),
    "one-column.csv": "text\n" + "\n".join(TEXTS),
    "one-column-no-header.csv": "\n".join(TEXTS),
    "strings.json": json.dumps(TEXTS),
    "records.json": FRAME.to_json(orient="records"),
    "columns.json": json.dumps(FRAME.to_dict("list")),
    "pandas.json": FRAME.to_json(),
    "nested.json": json.dumps({"version": 1, "data": FRAME.to_dict("records")}),
    "lines.json": FRAME.to_json(orient="records", lines=True),
    "a.jsonl": FRAME.to_json(orient="records", lines=True, force_ascii=False) + "\n",
    "a.parquet": FRAME.to_parquet(),
    "a.md": "\n\n".join(TEXTS),
    "lines.md": "\n".join(TEXTS),
    "a.csv.gz": gzip.compress(FRAME.to_csv(index=False).encode("cp1252"), mtime=0),
    "a.JSONL.GZ": gzip.compress(FRAME.to_json(orient="records", lines=True).encode(), mtime=0),
    "a.json.xz": lzma.compress(FRAME.to_json().encode()),
    "a.xlsx": workbook([FRAME.columns, *FRAME.itertuples(index=False)]),
    "title.xlsx": workbook([["Survey answers"], [], ["Text"], *zip(TEXTS, strict=True)]),
}


@pytest.mark.parametrize("name", FILES)
def test_every_form_of_a_file_gives_the_same_texts(tmp_path, name):
    assert read(written(tmp_path, name, FILES[name])) == TEXTS


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"])
@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.jsonl"])
def test_encodings(tmp_path, name, encoding):
    assert read(written(tmp_path, name, FILES[name], encoding)) == TEXTS


SCRIPTS = {
    "cp1251": "Сегодня утром паром ушёл раньше обычного.",
    "gbk": "今天天气很好，我们一起去公园散步。",  # noqa: RUF001
    "big5": "今天天氣很好，我們一起去公園散步。",  # noqa: RUF001
    "euc-kr": "오늘은 날씨가 좋아서 공원에 갑니다.",
    "shift-jis": "今日は天気がいいので公園へ行きます。",
    "cp1250": "Dziś rano prom odpłynął wcześniej niż zwykle.",
    "iso8859-2": "Dziś rano prom odpłynął wcześniej niż zwykle.",
    "cp1253": "Το πλοίο έφυγε νωρίς σήμερα το πρωί.",  # noqa: RUF001
    "cp1254": "Bugün vapur erken kalktı. Şimdi çıkıyorum.",  # noqa: RUF001
    "cp1256": "غادرت العبارة مبكرا هذا الصباح",
    "cp1257": "Šiandien keltas išplaukė anksčiau nei įprastai.",
    "cp874": "เรือข้ามฟากออกเร็วกว่าปกติเมื่อเช้านี้",
    "koi8-r": "Сегодня утром паром ушёл раньше обычного.",
    "mac-roman": "Le bac est parti plus tôt que prévu à Noël.",
    "utf-32": "Ça coûte 5 €.",
}


@pytest.mark.parametrize("encoding", SCRIPTS)
def test_other_scripts_are_detected(tmp_path, encoding):
    path = written(tmp_path, "a.csv", f"id,text\n1,{SCRIPTS[encoding]}\n", encoding)
    assert read(path) == [SCRIPTS[encoding]]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
@pytest.mark.parametrize("text", ["The café is shut.", "It costs £5.", "Well…it rained."])
@pytest.mark.parametrize("lines_before", [0, 50_000])
def test_one_accent_is_read_right_wherever_it_is(tmp_path, text, encoding, lines_before):
    path = written(tmp_path, "a.txt", "a plain line\n" * lines_before + text + "\n", encoding)
    assert read(path)[-1] == text


@pytest.mark.parametrize("name", ["a.txt", "a.csv", "a.jsonl", "records.json", "columns.json"])
def test_a_named_encoding_overrules_the_detected_one(tmp_path, name):
    content = FILES[name].replace("café", "żółć").replace("caf\\u00e9", "żółć")
    expected = [text.replace("café", "żółć") for text in TEXTS]
    assert read(written(tmp_path, name, content, "cp1250"), encoding="cp1250") == expected
    with pytest.raises(CurvgraphError, match=r"not text in utf-8 .* --encoding"):
        read(tmp_path / name, encoding="utf-8")
    assert read(written(tmp_path, name, content, "utf-8-sig"), encoding="utf-8") == expected


def test_a_guessed_encoding_gets_a_note(tmp_path):
    for encoding, count in (("cp1252", 1), ("utf-8", 0)):
        path = written(tmp_path, "a.txt", FILES["a.txt"], encoding)
        notes = list(map(str, open_data(path, ["text"], "model", DataOptions()).notes()))
        assert sum("read as cp1252; --encoding" in note for note in notes) == count


@given(st.lists(st.text(min_size=1).filter(str.strip), min_size=1, max_size=5))
def test_any_text_survives_json_lines(tmp_path_factory, texts):
    lines = "\n".join(json.dumps({"text": text}, ensure_ascii=False) for text in texts)
    assert read(written(tmp_path_factory.mktemp("json"), "a.jsonl", lines)) == texts


@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_stray_quotes_lose_no_rows(tmp_path, delimiter):
    texts = ['"It opens and never closes', "a plain row", '"Yes" he said', 'a 12" record']
    if delimiter == "\t":
        texts += ['"Opens again', 'and this one is 7"']
    content = "".join(f"{text}{delimiter}label\n" for text in ["text", *texts])
    assert read(written(tmp_path, "a.csv", content)) == texts


def test_markdown_is_read_by_paragraph(tmp_path):
    path = written(tmp_path, "a.md", "# Title\r\n\r\nA line that\r\nis wrapped.\r\n \r\nEnd")
    assert read(path) == ["# Title", "A line that\nis wrapped.", "End"]


def test_objects_from_python():
    dataset = datasets.Dataset.from_pandas(FRAME)
    forms = [TEXTS, tuple(TEXTS), iter(TEXTS), FRAME, FRAME.text, FRAME.to_dict("records"), dataset]
    for data in [
        *forms,
        dataset.with_format("numpy"),
        dataset.to_iterable_dataset(),
        dataset["text"],
    ]:
        assert read(data) == TEXTS
    assert read("One whole sentence.") == ["One whole sentence."]


def test_dataset_folders(tmp_path):
    parts = {"train": FRAME[:4], "test": FRAME[4:]}
    splits = datasets.DatasetDict(
        {name: datasets.Dataset.from_pandas(part) for name, part in parts.items()}
    )
    splits.save_to_disk(tmp_path / "saved")
    (tmp_path / "files").mkdir()
    for name, part in parts.items():
        part.to_csv(tmp_path / "files" / f"{name}.csv", index=False)
    for folder in (tmp_path / "saved", tmp_path / "files"):
        assert (read(folder), read(folder, split="test")) == (TEXTS[:4], TEXTS[4:])
        with pytest.raises(CurvgraphError, match="choose from 'train', 'test'"):
            read(folder, split="dev")


def test_a_dataset_by_name(monkeypatch):
    hub = {("owner/name", "small"): datasets.DatasetDict(test=datasets.Dataset.from_pandas(FRAME))}
    monkeypatch.setattr(datasets, "load_dataset", lambda *key: hub[key])
    assert read("owner/name", subset="small") == TEXTS
    with pytest.raises(CurvgraphError, match="hub did not give"):
        read("owner/other")


def test_a_limit_draws_from_the_whole_file_by_the_seed():
    texts = [f"text {k:03}" for k in range(200)]
    drawn = read(texts, limit=20)
    assert drawn == sorted(set(drawn)) == read(texts, limit=20) != read(texts, limit=20, seed=1)
    assert len(drawn) == 20
    assert drawn[0] < "text 050" < "text 150" < drawn[-1]
    assert set(read(texts, limit=5)) < set(drawn)


def test_an_ambiguous_column_is_asked_for(tmp_path):
    path = written(tmp_path, "a.csv", "claim,evidence\nA man is out walking,A man is at home\n")
    with pytest.raises(CurvgraphError, match="--text-column one of 'claim', 'evidence'"):
        read(path)
    assert read(path, text_column="Evidence") == read(path, text_column="2") == ["A man is at home"]
    with pytest.raises(CurvgraphError, match="no single column 'body'"):
        read(path, text_column="body")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "text,label\nfine,a\none, two,b\n", "Line 3 .* 3 fields"),
        ("a.csv", "id,label\n1,a\n2,b\n", "--text-column"),
        ("a.csv", "", "empty"),
        ("a.csv", "text,label\n", "no inputs"),
        ("a.txt", "\n\n", "no inputs"),
        ("a.json", "", "no inputs"),
        ("a.txt", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\x81\x90 and more bytes", "not text"),
        ("a.txt", b"a line of plain words, which has a \0 in the middle of it", "Line 1 .* NUL"),
        ("a.txt", "déjà vu".encode() + b"\xe9", "not text"),
        ("a.jsonl", '{"text": "a"}\n{"text": \n', "Line 2"),
        ("a.json", '["a", ', "not valid JSON"),
        ("a.parquet", "text", "not valid Parquet"),
        ("a.xlsx", "text", "not a workbook"),
        ("a.pdf", b"%PDF-1.4\n%\xe2\xe3\n", "is not text"),
        ("a.csv.gz", "text", "cannot be read to its end"),
        ("a.txt.gz", gzip.compress(b"a line\n" * 1000, mtime=0)[:-9], "cannot be read to its end"),
        ("a.jsonl", '{"text": "a", "n": ' + "9" * 5000 + "}", "number that is too long"),
        ("a.json", '[{"text": "a", "n": ' + "9" * 5000 + "}]", "number that is too long"),
        ("a.jsonl", '{"id": "d0", "kind": "x", "notes": ["a", "b"]}', "--text-column"),
    ],
)
def test_bad_files(tmp_path, name, content, message):
    with pytest.raises(CurvgraphError, match=message):
        read(written(tmp_path, name, content))
