import datasets
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from curvgraph import CurvgraphError
from curvgraph.inputs.label_values import Labels
from curvgraph.inputs.labels import label_columns, match_classes, number_classes
from curvgraph.inputs.sources import open_data
from curvgraph.options.common import DataOptions


def source(**columns):
    data = datasets.Dataset.from_dict({"text": ["a", "b", "c", "d"]} | columns)
    return open_data(data, ["text"], "model", DataOptions())


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({}, None),
        ({"id": [1, 2, 3, 4]}, None),
        ({"id": [1, 2, 3, 4], "topic": list("xxyy")}, "topic"),
        ({"topic_id": [1, 1, 2, 2]}, "topic_id"),
        ({"#1 ID": [1, 1, 2, 2], "Quality": [0, 1, 0, 1]}, "Quality"),
        ({"Label": list("xxyy"), "category": list("xyxy")}, "Label"),
    ],
)
def test_the_label_column(columns, expected):
    assert label_columns(source(**columns), None) == ((expected,) if expected else ())


def test_an_ambiguous_label_column_is_asked_for():
    ambiguous = source(topic=list("xxyy"), mood=list("xyxy"))
    with pytest.raises(CurvgraphError, match="--label-column one of 'topic', 'mood'"):
        label_columns(ambiguous, None)
    assert label_columns(ambiguous, "MOOD") == ("mood",)


def labels_in(data, kind=None, known=(), columns=("label",), **options):
    """Return the kind of the labels and each row's label, which is None if the row has none."""
    opened = open_data(data, ["text"], "model", DataOptions(text_column="text", **options))
    labels = Labels.read(opened, columns, kind, known)
    row_labels = []
    for _, row in opened.rows():
        try:
            row_labels.append(labels.of(row))
        except CurvgraphError:
            row_labels.append(None)
    return labels.kind, row_labels


def row_labels_in(data, kind=None, **options):
    _, row_labels = labels_in(data, kind, **options)
    return row_labels


def rows(values):
    return [{"text": "a text", "label": value} for value in values]


@pytest.mark.parametrize(
    ("values", "kind", "expected"),
    [
        ([1, 1.0, " 1.0 ", "+1", "1,0", "007", "-1", "−1"], "class", [*"11111", "007", "-1", "-1"]),
        (["true", "TRUE", True, "true", "False"], "class", ["true"] * 4 + ["False"]),
        (["a b", "A  b", "c d", None, np.nan, " "], "class", ["a b", "a b", "c d", *[None] * 3]),
        (["0", "1", "#DIV/0!", "#N/A", "NaN", "None", "?"], "class", ["0", "1", *[None] * 5]),
        (["mild", "none", "n/a", "NULL"], "class", ["mild", "none", None, None]),
        (["EU", "NA", "APAC"], "class", ["EU", "NA", "APAC"]),
        (["TRUE", "NA", "FALSE"], "class", ["TRUE", None, "FALSE"]),
        (["A", "a", "B"], "class", ["A", "a", "B"]),
        (["9" * 5000, "1"], "class", ["9" * 5000, "1"]),
        (["0,5", "1,250", 2, "NA", "1e-3", ".5"], "number", [0.5, 1.25, 2.0, None, 0.001, 0.5]),
        ([["b", "a"], [], ["a", "A "], None], "classes", [("a", "b"), (), ("A", "a"), None]),
        (['["x y"]', "['x y', 'z']", "['X y' 'z']"], "classes", [("x y",), *[("x y", "z")] * 2]),
        ([[0, 1, 1], [1.0, 0.0, 0.0], "[0 0 0]"], "classes", [("1", "2"), ("0",), ()]),
        (["1,250.25", "1.250,5", "1 250", "2,000,000"], "number", [1250.25, 1250.5, 1250, 2e6]),
        (["1.250", "0,5"], "number", [1250, 0.5]),
        (["1.250", "3.000"], "number", [1.25, 3]),
        ([1.125, 2], "number", [1.125, 2]),
        ([[3], [0, 1]], "classes", [("3",), ("0", "1")]),
    ],
)
def test_labels_as_people_write_them(values, kind, expected):
    assert labels_in(rows(values)) == (kind, expected)


def test_a_task_settles_what_the_labels_are():
    assert row_labels_in(rows([1, 4]), "number") == [1.0, 4.0]
    assert row_labels_in(rows(["1,2", "a|b; c"]), "classes") == [("1", "2"), ("a", "b", "c")]
    assert row_labels_in(rows([0.5, 1.5]), "class") == ["0.5", "1.5"]


def test_a_column_for_each_class():
    data = [
        {"text": "a text", "rude": rude, "long": long}
        for rude, long in [(1, "0"), ("TRUE", 1), (0, "")]
    ]
    assert row_labels_in(data, columns=("rude", "long")) == [("rude",), ("rude", "long"), None]


def test_a_models_own_classes_stay_apart_however_they_are_spelled():
    values = ["Cardigan", "cardigan", "null"]
    known = ["Cardigan, Welsh corgi", "cardigan", "null"]
    assert row_labels_in(rows(values), known=known) == values


@given(
    st.lists(st.floats(-1e9, 1e9).map(lambda number: round(number, 4)), min_size=1),
    st.sampled_from(".,"),
)
def test_numbers_are_read_back_with_either_decimal_sign(numbers, sign):
    written = [f"{number:.4f}".replace(".", sign) for number in numbers]
    assert row_labels_in(rows(written), "number") == numbers


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1,250", "980"], "may be 1250 or 1.25"),
        (["1.250", "980"], "may be 1.25 or 1250"),
        ([0.5, "high"], "'high' .* a number"),
    ],
)
def test_doubtful_numbers_are_refused(values, message):
    with pytest.raises(CurvgraphError, match=message):
        labels_in(rows(values))


def test_a_datasets_class_of_minus_one_is_no_label(tmp_path):
    data = datasets.Dataset.from_dict({"text": ["a", "b", "c"], "label": [1, -1, 0]})
    data = data.cast_column("label", datasets.ClassLabel(names=["no", "yes"]))
    data.to_parquet(tmp_path / "a.parquet")
    assert row_labels_in(data) == ["yes", None, "no"]
    for other in (tmp_path / "a.parquet", data.to_iterable_dataset()):
        assert row_labels_in(other) == ["1", None, "0"]


def test_a_datasets_class_names_meet_a_model_without_names_in_their_order():
    actual = match_classes({"no", "yes"}, ["LABEL_0", "LABEL_1"], ["yes", "no"])
    assert actual == ({"yes": 0, "no": 1}, True)


@pytest.mark.parametrize(
    ("labels", "trained", "classes", "numbers"),
    [
        ("b a", None, "a b", [1, 0]),
        ("10 2", None, "2 10", [1, 0]),
        ("neg pos", "POS NEG", "POS NEG", [1, 0]),
        ("0 1", "POS NEG", "POS NEG", [0, 1]),
        ("cat dog", "POS NEG", "cat dog", [0, 1]),
        ("0 1", "w x y z", "0 1", [0, 1]),
        ("3 1", "w x y z", "w x y z", [3, 1]),
    ],
)
def test_classes_follow_the_models_own_where_they_fit(labels, trained, classes, numbers):
    trained_classes = trained.split() if trained else None
    actual = number_classes(labels.split(), trained_classes)
    assert actual == (classes.split(), dict(zip(labels.split(), numbers, strict=True)))


def test_one_class_is_refused():
    with pytest.raises(CurvgraphError, match="two classes"):
        number_classes(["a"], None)
