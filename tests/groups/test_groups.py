import numpy as np
import pandas as pd
import pytest
import transformers
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import curvgraph as cg
import tiny
from curvgraph_cli.main import main

TOPIC = "<b>$x$ =1"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The texts of two topics differ in their words, and not in length."""
    rng = np.random.default_rng(0)
    words = tiny.WORDS.split()
    rows = []
    for k in range(60):
        text = " ".join(rng.choice(words[k % 2 * 6 :][:6], rng.integers(4, 12)))
        pets = rng.choice(["Pets", "pets"])
        topic = TOPIC if k % 2 == 0 else pets
        rows.append({"text": text, "topic": topic, "label": k % 2, "page": k // 3, "score": k / 7})
    model = tiny.model("bert", transformers.AutoModelForSequenceClassification)
    path = tmp_path_factory.mktemp("run")
    options = {"edges": 8, "figures": "none", "examples": 0}
    cg.profile(
        model, rows, processor=tiny.tokenizer(), keep="topic,page,score", out=path, **options
    )
    return path


@pytest.fixture
def report(folder):
    return cg.Report.load(folder)


def test_the_command_finds_the_heads_and_writes_a_page(folder, tmp_path, capsys):
    out = tmp_path / "groups"
    command = ["compare", str(folder), "--by", "Topic", "--cluster", "page", "--out", str(out)]
    assert main(command) == 0
    assert "from 20 sources by page" in capsys.readouterr().out
    comparison = cg.GroupComparison.load(out)
    rows = comparison.separation.set_index("measure")
    assert {"curvature", "entropy", "log_self_attention", "length", "confidence"} <= set(rows.index)
    assert rows.ci_low["length"] < 0.5 < rows.ci_low["entropy"]
    assert (comparison.heads.entropy_p_adjusted <= 0.05).any()
    first, second = (group_heads for _, group_heads in comparison.heads.groupby("group"))
    assert_allclose(first[["difference", "ci_low"]], -second[["difference", "ci_high"]])
    assert "<b>$x$" not in (out / "report.html").read_text()
    assert main(["plot", str(out), "--figures", "svg"]) == 0
    assert sorted(path.name for path in out.glob("figures/*.svg")) == [
        "heads.svg",
        "separation.svg",
    ]
    again = cg.compare(folder, by="topic", cluster="page")
    assert_frame_equal(again.separation, comparison.separation)
    assert_frame_equal(again.heads, comparison.heads[again.heads.columns])


def test_the_means_are_those_of_the_samples(report):
    report.inputs["third"] = [*"abc" * 19, "d", "", "NA"]
    comparison = cg.compare(report, by="third")
    row = comparison.heads.query("group == 'b' and layer == 1 and head == 0").iloc[0]
    samples = report.samples.query("layer == 1 and head == 0 and input < 57")
    is_b = samples.input % 3 == 1
    assert (row.n_inputs_a, row.n_inputs_b) == (38, 19)
    assert_allclose(
        [row.mean_a, row.entropy_b], [samples["mean"][~is_b].mean(), samples.entropy[is_b].mean()]
    )
    assert comparison.run["notes"][:2] == [
        "2 inputs have no third, and are left out.",
        "Groups of fewer than 4 inputs are left out: 'd'.",
    ]


def test_shuffled_labels_find_nothing(report):
    report.inputs["shuffled"] = np.random.default_rng(0).permutation(report.inputs.topic)
    comparison = cg.compare(report, by="shuffled")
    assert comparison.heads.filter(like="p_adjusted").min(axis=None) > 0.05
    assert comparison.separation.ci_low.max() < 0.5
    assert "No measure separates the groups clearly" in repr(comparison)


def test_groups_of_different_lengths_get_a_warning(report):
    report.inputs["long"] = report.features().n_tokens > 9
    comparison = cg.compare(report, by="long")
    assert comparison.separation.set_index("measure").auroc["length"] == 1
    assert "Length alone separates the groups (AUROC 1.00)" in str(comparison.run["notes"])
    assert not comparison.heads.significant.any()


def test_measurements_are_split_at_their_median(report):
    groups = cg.compare(report, by="score").run["groups"]
    assert [(group["name"], group["inputs"]) for group in groups] == [
        ("above 4.214", 30),
        ("at most 4.214", 30),
    ]


def test_copies_of_an_input_are_one_source(bert_folder):
    rows = pd.DataFrame({"text": tiny.WORDS.split()[:10] * 3, "label": [0, 1] * 15})
    report = cg.profile(bert_folder, rows, keep="label", edges=1, examples=0)
    assert cg.compare(report, by="label").run["sources"] == 10


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "genre"}, "no column 'genre': .* --keep genre"),
        ({"by": "page"}, "has 0 groups of 4 or more"),
        ({"by": "topic", "cluster": "label"}, "choose a finer --cluster"),
        ({}, "Give either two runs, or one profile"),
        ({"by": "topic", "b": "other"}, "Give either two runs, or one profile"),
    ],
)
def test_what_cannot_be_compared(report, options, message):
    with pytest.raises(cg.CurvgraphError, match=message):
        cg.compare(report, **options)
