"""`sources` as a kind of run: its data, its spans, its stages and its messages."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from PIL import Image
from torch import nn

import curvgraph as cg
import tiny
from answers import answer_text
from curvgraph.attribution import tracing
from curvgraph.attribution.calibration import draw_inputs
from curvgraph.attribution.painting import remembering_tiles
from curvgraph.attribution.text_spans import span_bounds
from curvgraph.origins import Piece
from curvgraph_cli.main import main

WORDS = tiny.WORDS.split()[:13]
TABLES = ("sources", "heads", "checks", "samples", "positions", "inputs")


def made_up_rows(count):
    rng = np.random.default_rng(0)
    rows = []
    for _ in range(count):
        passages = [" ".join(rng.choice(WORDS, 3)) for _ in range(4)]
        rows.append({"passages": passages, "question": "the", "answer": passages[2]})
    return rows


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("llama")
    tiny.language_model(max_position_embeddings=64).save_pretrained(path)
    tiny.chat_tokenizer().save_pretrained(path)
    return str(path)


@pytest.fixture
def command(folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data.jsonl").write_text("\n".join(map(json.dumps, made_up_rows(9))))
    flags = "--data data.jsonl --generate 3 --calibration 3 --checks 3 --figures none --out"
    return ["sources", folder, *flags.split()]


def assert_same_tables(first, second):
    for name in TABLES:
        assert_frame_equal(getattr(first, name), getattr(second, name), obj=name)


def spans_of(folder, data, **options):
    return cg.sources(folder, data, heads="1.0", figures="none", **options).sources


def test_heads_are_ranked_by_how_well_they_follow_the_removals(folder):
    rows = made_up_rows(8)
    traced = cg.sources(folder, rows, answer_column="answer", calibration=3)
    calibration = traced.inputs.input[traced.inputs.role == "calibration"]
    assert traced.inputs.role.value_counts().to_dict() == {"check": 5, "calibration": 3}
    for head in traced.heads.itertuples():
        alone = cg.sources(folder, rows, answer_column="answer", heads=[(head.layer, head.head)])
        spans = alone.sources.assign(cost=traced.sources["drop"])
        by_input = [spans[spans.input == position] for position in calibration]
        expected = np.mean([group.score.corr(group.cost) for group in by_input])
        assert head.correlation == pytest.approx(expected, abs=1e-5)
    assert traced.heads.correlation.is_monotonic_decreasing
    again = cg.sources(folder, rows, answer_column="answer", heads=traced.chosen_heads)
    np.testing.assert_allclose(again.sources.score, traced.sources.score, atol=1e-6)


def test_the_checks_follow_from_the_spans_of_the_checked_inputs(folder):
    traced = cg.sources(folder, made_up_rows(8), answer_column="answer", calibration=2)
    checked = traced.inputs.input[traced.inputs.role == "check"]
    spans = traced.sources[traced.sources.input.isin(checked)]
    expected = {
        "best": spans.groupby("input")["drop"].max().mean(),
        "chosen heads": spans.loc[spans["rank"] == 1, "drop"].mean(),
        "matching words": spans.loc[spans.span == 2, "drop"].mean(),  # The answers copy that.
        "random": spans["drop"].mean(),
    }
    checks = traced.checks.set_index("by")
    assert checks["drop"][list(expected)].to_dict() == pytest.approx(expected)
    np.testing.assert_allclose(checks.share_of_best, checks["drop"] / expected["best"])


def test_curvature_scores_a_span_by_its_strongest_edge():
    model = tiny.language_model()
    row = {"passages": ["the cat sat", "a dog ran", "on mat"], "reply": " dog ran"}
    options = {"template": "{passages} -", "answer_column": "reply", "checks": 1}
    traced = cg.sources(model, row, processor=tiny.tokenizer(), heads="1.0", **options)
    ids = tiny.tokenizer()("the cat sat a dog ran on mat - dog ran", return_tensors="pt")
    with torch.no_grad():
        attention = model(**ids, output_attentions=True).attentions[1][0, 0].numpy()
    curvature = cg.ollivier_ricci(attention)[9:11]
    by_span = [
        curvature[:, keys].flat[attention[9:11, keys].argmax()]
        for keys in (slice(1, 4), slice(4, 7), slice(7, 9))
    ]
    drops, checks = traced.sources["drop"], traced.checks.set_index("by")["drop"]
    assert checks["highest curvature"] == drops[np.argmax(by_span)]
    assert checks["lowest curvature"] == drops[np.argmin(by_span)]


@given(st.lists(st.integers(0, 5), min_size=1, max_size=20), st.integers(0, 9), st.integers(0, 9))
def test_calibration_and_checks_share_no_source(numbers, calibration, checks):
    sources = pd.Series(numbers, index=range(10, 10 + len(numbers)))
    calibrating, checked = draw_inputs(sources, calibration, checks, seed=0)
    assert bool(calibrating) == bool(calibration)
    assert len(calibrating) <= min(calibration, max(len(sources) // 2, 1))
    assert not set(calibrating) & set(checked)
    if sources.nunique() > 1:
        others = sources[~sources.isin(sources[calibrating])]
        assert set(checked) <= set(others.index)
        assert len(checked) == min(checks, len(others))
        assert sources[checked].nunique() == min(checks, others.nunique())


@given(st.text('Ab. \r\n!"()é語。', max_size=40), st.sampled_from([None, "lines", "paragraphs"]))
def test_spans_hold_every_character_of_a_text_once(text, unit):
    parts = [text[start:end] for start, end in span_bounds(Piece(text), unit)]
    assert "".join("".join(parts).split()) == "".join(text.split())
    assert all(part and part == part.strip() for part in parts)


@pytest.mark.parametrize(
    ("unit", "expected"),
    [
        (None, ["Dr. Cat sat.", "A dog ran.", "The mat.", "A bridge."]),
        ("lines", ["Dr. Cat sat. A dog ran.", "The mat.", "A bridge."]),
        ("paragraphs", ["Dr. Cat sat. A dog ran.\r\nThe mat.", "A bridge."]),
    ],
)
def test_a_context_is_cut_into_spans_with_offsets(folder, unit, expected):
    context = " Dr. Cat sat. A dog ran.\r\nThe mat.\r\n\r\nA bridge.\n"
    spans = spans_of(folder, {"context": context, "question": "a"}, generate=2, spans=unit)
    assert spans.text.tolist() == expected
    assert [context[row.start : row.end] for row in spans.itertuples()] == expected


def test_a_list_gives_the_same_spans_from_any_file(folder, tmp_path):
    rows = made_up_rows(2)
    rows[1]["passages"][1] = ""
    expected = spans_of(folder, rows, answer_column="answer")
    assert expected.span.tolist() == expected["item"].tolist() == [0, 1, 2, 3, 0, 2, 3]
    pd.DataFrame(rows).to_csv(tmp_path / "rows.csv", index=False)
    pd.DataFrame(rows).to_parquet(tmp_path / "rows.parquet")
    for data in (tmp_path / "rows.csv", tmp_path / "rows.parquet", iter(rows)):
        assert_frame_equal(spans_of(folder, data, answer_column="answer"), expected)


def test_a_chat_has_its_turns_as_context_but_not_a_lone_question(folder):
    system = {"role": "system", "content": "The cat sat. A dog ran."}
    chat = [system, *tiny.chat("a mat", "the mat", "the dog", "ran")]
    spans = spans_of(folder, [chat])
    assert spans[["item", "segment"]].to_numpy().tolist() == [
        [0, "system"],
        [0, "system"],
        [1, "user"],
        [2, "assistant"],
    ]
    assert spans_of(folder, [chat], field="user").text.tolist() == ["a mat", "the dog"]


def test_a_truncated_prompt_keeps_the_numbers_of_its_spans(folder):
    options = {"template": "{passages} -", "answer_column": "answer", "max_length": 11}
    assert spans_of(folder, made_up_rows(1), **options).span.tolist() == [2, 3]


def test_an_empty_answer_has_no_sources_and_is_counted(folder):
    rows = made_up_rows(6)
    answers = cg.sources(folder, rows, generate=1, heads="1.0").inputs.answer
    traced = cg.sources(folder, rows, generate=1, stop=answers[0], heads="1.0", checks=6)
    answered = answers.index[~answers.isin([answers[0], ""])].tolist()
    assert traced.sources.input.unique().tolist() == answered
    assert set(traced.checks.n_inputs) == {len(answered)}
    assert f"{6 - len(answered)} of the answers are empty" in answer_text(traced)
    with pytest.raises(cg.CurvgraphError, match="every calibration input is empty"):
        cg.sources(folder, rows[:1], generate=1, stop=answers[0])


def test_accuracy_goes_by_the_place_of_the_reference(folder):
    rows = [{"passages": WORDS[2:7], "question": word} for word in WORDS[:5]]
    answers = cg.sources(folder, rows, generate=1, heads="1.0").inputs.answer
    for k, (row, answer) in enumerate(zip(rows, answers, strict=True)):
        row["answers"] = ["nowhere", answer if k < 2 else "nothing", row["passages"][k]]
        row["answers"] = [text for text in row["answers"] if text]
    traced = cg.sources(folder, rows, generate=1, heads="1.0")
    inputs = traced.inputs
    assert inputs.correct[:2].all()
    expected = inputs.groupby(inputs.reference_span + 1).correct.mean()
    assert traced.positions.set_index("fifth").accuracy.to_dict() == expected.to_dict()
    assert inputs.reference_span[2:].tolist() == [2, 3, 4]


def test_patches_are_scored_beside_a_blank_photo_and_removed_by_painting():
    model, processor = tiny.vision_language_model()
    [photo] = tiny.images(1)
    row = {"image": photo, "question": "the cat", "reply": "a dog"}
    options = {"processor": processor, "answer_column": "reply"}
    traced = cg.sources(model, row, heads="1.1", checks=1, **options)
    spans = traced.sources
    assert spans.text.tolist() == ["r0c0", "r0c1", "r1c0", "r1c1"]
    assert spans.loc[1, ["left", "top", "right", "bottom"]].tolist() == [20, 0, 40, 20]
    assert "centre" in set(traced.checks.by)

    painted = photo.copy()
    painted.paste((128, 128, 128), (20, 0, 40, 20))
    photos = [photo, painted, Image.new("RGB", photo.size, (128, 128, 128))]
    texts = ["[CLS] = [MASK] the cat [SEP] - a dog"] * 3
    inputs = processor(photos, texts, add_special_tokens=False, return_tensors="pt")
    with torch.no_grad():
        outputs = model(**inputs, output_attentions=True)
    scored = outputs.logits.log_softmax(-1)[:, [-3, -2], inputs.input_ids[0, -2:]].sum(1)
    assert spans["drop"][1] == pytest.approx(float(scored[0] - scored[1]), abs=1e-5)
    rows, _, blank = outputs.attentions[1][:, 1, -3:-1, 2:6].numpy()
    ratios = rows / (blank.mean(0) + 0.05 * blank.mean())
    expected = ratios / ratios.sum(1, keepdims=True) * rows.sum(1, keepdims=True)
    np.testing.assert_allclose(spans.score, expected.mean(0), atol=1e-6)


@pytest.mark.parametrize("family", ["llava", "llava_next", "smolvlm", "qwen2_vl"])
@torch.no_grad()
def test_a_tile_that_was_just_seen_is_not_run_again(family):
    model = tiny.illustrated_model(family)
    batches = [tiny.illustrated_batch(family, seeds) for seeds in ([0, 2], [0, 4])]
    expected = [model(**batch).logits for batch in batches]
    tiles = []
    embedding = next(part for part in model.modules() if isinstance(part, nn.Conv2d | nn.Conv3d))
    embedding.register_forward_pre_hook(lambda _, args: tiles.append(len(args[0])))
    with remembering_tiles(model):
        torch.testing.assert_close([model(**batch).logits for batch in batches], expected)
    assert sum(tiles) == {"llava": 3, "smolvlm": 3, "llava_next": 6, "qwen2_vl": 64}[family]
    assert not any("forward" in vars(module) for module in model.modules())


@pytest.mark.parametrize("inputs_before", [2, 7])
def test_an_interrupted_run_goes_on(command, inputs_before, monkeypatch):
    assert main([*command, "whole"]) == 0
    trace, traced_inputs = tracing.Tracer.trace, []

    def counted(self, sample, *args, **kwargs):
        traced_inputs.append(sample.position)
        if len(traced_inputs) == inputs_before + 1:
            raise KeyboardInterrupt
        return trace(self, sample, *args, **kwargs)

    monkeypatch.setattr(tracing.Tracer, "trace", counted)
    assert main([*command, "run"]) == 130
    assert main([*command[:4], "--out", "run", "--resume", "--figures", "none"]) == 0
    assert len(traced_inputs) == 3 + 9 + 1
    assert_same_tables(*map(cg.Attribution.load, ("run", "whole")))


def test_two_processes_give_the_tables_of_one(command, torchrun):
    assert main([*command, "one"]) == 0
    torchrun("-m", "curvgraph_cli", *command, "two")
    assert_same_tables(*map(cg.Attribution.load, ("one", "two")))


def test_a_stored_run_equals_one_in_memory_and_is_exported(command, folder, capsys):
    assert main([*command, "run"]) == 0
    in_memory = cg.sources(folder, "data.jsonl", generate=3, calibration=3, checks=3)
    assert f"--heads {in_memory.chosen_heads}\n" in capsys.readouterr().out
    assert_same_tables(cg.Attribution.load("run"), in_memory)
    assert main(["export", "run"]) == 0
    assert len(pd.read_csv("run-sources.csv")) == len(in_memory.sources)


def test_a_dry_run_shows_the_spans(command, capsys):
    assert main([*command, "run", "--dry-run"]) == 0
    printed = capsys.readouterr().out
    assert "Spans: 4 to 4 in each input's passages" in printed
    assert f"  3         {made_up_rows(1)[0]['passages'][3]!r}" in printed


@pytest.mark.parametrize(
    ("options", "message", "remedy"),
    [
        ({"generate": None}, "has no answers to trace", {"generate": 2}),
        ({"template": "{a} {b}"}, "give --field a or --field b", {"field": "a"}),
        ({"field": "nothing", "template": "{a}"}, "choose from text, a, prompt", {"field": "a"}),
        ({"template": "{b}"}, "No input has two spans", {"spans": "lines"}),
        ({"heads": "2.0"}, "no head 2.0: its last is 1.1", {"heads": "1.1"}),
        ({"segment": "answer"}, "name the context with field", {"segment": None}),
    ],
)
def test_a_refusal_has_a_remedy_that_works(folder, options, message, remedy):
    row = {"context": ["a dog", "the cat"], "question": "a", "a": ["a", "the"], "b": "a\nthe"}
    options = {"generate": 2} | options
    with pytest.raises(cg.CurvgraphError, match=message):
        cg.sources(folder, row, **options)
    assert len(cg.sources(folder, row, **options | remedy).sources) == 2


@pytest.mark.parametrize(
    ("model", "message"),
    [(tiny.language_model("t5"), "by cross-attention"), (tiny.model("bert"), "no trained head")],
)
def test_a_model_that_is_not_causal_is_refused(model, message):
    with pytest.raises(cg.CurvgraphError, match=message):
        cg.sources(model, made_up_rows(1), processor=tiny.tokenizer(), answer_column="answer")
