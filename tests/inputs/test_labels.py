import datasets
import pytest

from curvgraph import CurvgraphError
from curvgraph.config import DataOptions
from curvgraph.inputs.labels import label_column, label_of, number_classes
from curvgraph.inputs.sources import open_data


def source(**columns):
    data = datasets.Dataset.from_dict({"text": ["a", "b", "c", "d"]} | columns)
    return open_data(data, ["text"], "model", DataOptions())


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({}, None),
        ({"id": [1, 2, 3, 4]}, None),
        ({"id": [1, 2, 3, 4], "topic": list("xxyy")}, "topic"),
        ({"Label": list("xxyy"), "category": list("xyxy")}, "Label"),
    ],
)
def test_the_label_column(columns, expected):
    assert label_column(source(**columns), None) == expected


def test_an_ambiguous_label_column_is_asked_for():
    ambiguous = source(topic=list("xxyy"), mood=list("xyxy"))
    with pytest.raises(CurvgraphError, match="--label-column one of 'topic', 'mood'"):
        label_column(ambiguous, None)
    assert label_column(ambiguous, "MOOD") == "mood"


def test_labels_are_text():
    plain = source()
    values = [1, 1.0, " 1.0 ", "007", "NA", True]
    assert [label_of(plain, "y", {"y": v}) for v in values] == ["1", "1", "1", "007", "NA", "True"]
    for missing in (None, float("nan"), " "):
        with pytest.raises(CurvgraphError, match="no label"):
            label_of(plain, "y", {"y": missing})


def test_a_datasets_numbered_labels_get_their_names():
    data = datasets.Dataset.from_dict({"text": ["a", "b"], "label": [1, -1]})
    named = open_data(
        data.cast_column("label", datasets.ClassLabel(names=["no", "yes"])),
        ["text"],
        "m",
        DataOptions(),
    )
    assert label_of(named, "label", {"label": 1}) == "yes"
    with pytest.raises(CurvgraphError, match="no label"):
        label_of(named, "label", {"label": -1})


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
    found = number_classes(labels.split(), trained and trained.split())
    assert found == (classes.split(), dict(zip(labels.split(), numbers, strict=True)))


@pytest.mark.parametrize(
    ("labels", "message"), [(["a"], "two classes"), (["1", "2.5"], "regression")]
)
def test_labels_that_are_not_classes(labels, message):
    with pytest.raises(CurvgraphError, match=message):
        number_classes(labels, None)
