"""`save_tokens`, template fields as segments, and the total variation of saved edges."""

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import entr
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import curvgraph as cg
import tiny
from curvgraph.contents import Completion
from curvgraph.inputs.templates import Template
from curvgraph.models.text_encoder import TextEncoder
from curvgraph.origins import FilledTemplate
from curvgraph.profiling import long_maps, saved_tokens
from curvgraph_cli.main import main

QUIET = {"examples": 0, "figures": "none", "edges": 4}
ROWS = [
    {"Context": "the cat sat on the mat", "question": "a dog", "reply": " ran quickly"},
    {"Context": "  a bridge", "question": "the mat and then", "reply": " slept"},
]
TEMPLATE = "$ {Context} = {question} -"


def maps_of(model, text):
    with torch.no_grad():
        inputs = tiny.tokenizer()(text, return_tensors="pt")
        return torch.cat(model(**inputs, output_attentions=True).attentions).double().numpy()


def expected_numbers(attention):
    """Each token's attention received, entropy, and mean curvature of its two strongest edges."""
    curvature = cg.ollivier_ricci(attention)
    weights = np.where(np.isnan(curvature), -1, attention + attention.T)
    strongest = np.argsort(-weights, axis=1, kind="stable")[:, :2]
    by_token = np.take_along_axis(curvature, strongest, 1).mean(1)
    return np.column_stack([attention.mean(0), entr(attention).sum(1), by_token])


def numbers_in(tokens):
    return tokens[["received", "entropy", "curvature"]].to_numpy()


def texts_at(tokens, text_of):
    """The user's text at each token's offsets."""
    return [text_of(row)[row.start : row.end] for row in tokens.itertuples()]


@pytest.mark.parametrize("is_long", [False, True])
@pytest.mark.parametrize("mean_of_heads", [False, True])
@pytest.mark.parametrize("family", ["bert", "llama"])
def test_the_numbers_are_those_of_the_whole_map(family, mean_of_heads, is_long, monkeypatch):
    if is_long:
        monkeypatch.setattr(long_maps, "LONG_MAP_TOKENS", 3)
    options = {"save_tokens": True, "mean_of_heads": mean_of_heads, "save_edges": True}
    report = cg.profile(tiny.model(family), **tiny.data(family), **options, **QUIET)
    eager = tiny.model(family, attention="eager")
    groups = report.tokens.groupby(["input", "layer", "head"], dropna=False)
    assert len(groups) == (6 if mean_of_heads else 12)
    for (position, layer, head), tokens in groups:
        maps = maps_of(eager, tiny.TEXTS[position])[layer]
        attention = maps.mean(0) if mean_of_heads else maps[head]
        assert tokens.position.tolist() == list(range(len(attention)))
        np.testing.assert_allclose(numbers_in(tokens), expected_numbers(attention), atol=1e-4)
    for edge in report.edges.itertuples():
        rows = maps_of(eager, tiny.TEXTS[edge.input])[edge.layer, edge.head]
        distance = np.abs(rows[edge.source] - rows[edge.target]).sum() / 2
        assert edge.total_variation == pytest.approx(distance, abs=1e-5)


@pytest.mark.parametrize("mean_of_heads", [False, True])
def test_a_field_is_a_segment_and_received_is_over_its_queries(mean_of_heads):
    model = tiny.language_model()
    report = cg.profile(
        model,
        ROWS,
        processor=tiny.tokenizer(),
        template=TEMPLATE,
        answer_column="reply",
        segment="answer:context",
        save_tokens=True,
        mean_of_heads=mean_of_heads,
        save_edges=True,
        **QUIET | {"edges": "all"},
    )
    edges = report.edges[report.edges.input == 0]
    assert set(edges.source) == set(range(2, 8))
    assert set(edges.source_segment) == {"context"}
    assert set(edges.target) == {11, 12, 13}  # the answer, and the query that chose it
    assert report.inputs.n_tokens_context.tolist() == [6, 2]
    maps = maps_of(model, "$ the cat sat on the mat = a dog - ran quickly")[0]
    attention = maps.mean(0) if mean_of_heads else maps[0]
    np.testing.assert_allclose(report.tokens.received[:15], attention[11:14].mean(0), atol=1e-6)


@pytest.mark.parametrize("chat", [False, True])
def test_offsets_point_into_each_field(chat):
    options = {"template": TEMPLATE, "answer_column": "reply", "chat": chat, "save_tokens": True}
    model = tiny.language_model()
    tokens = cg.profile(model, ROWS, processor=tiny.chat_tokenizer(), **options, **QUIET).tokens
    columns = {"context": "Context", "question": "question", "answer": "reply"}
    assert (tokens.start.notna() == tokens.segment.isin(columns)).all()
    tokens = tokens.dropna(subset="start")
    assert len(tokens) == 4 * 17
    assert texts_at(tokens, lambda row: ROWS[row.input][columns[row.segment]]) == list(tokens.token)


def test_offsets_point_into_texts_pairs_turns_and_items():
    def tokens_of(data, **options):
        options |= {"processor": tiny.chat_tokenizer(), "save_tokens": True}
        report = cg.profile(tiny.language_model(), data, layers=0, heads=0, **options, **QUIET)
        return report.tokens.dropna(subset="start")

    text = "[CLS]  the cat   sat"
    assert texts_at(tokens_of([text]), lambda _: text) == ["the", "cat", "sat"]
    pair = {"first": "[CLS] a  dog", "second": " the mat"}
    tokens = tokens_of([tuple(pair.values())])
    assert texts_at(tokens, lambda row: pair[row.segment]) == ["a", "dog", "the", "mat"]
    turns = ["  the cat ", "the cat", "a dog", " the cat sat"]
    tokens = tokens_of([tiny.chat(*turns)])
    assert texts_at(tokens, lambda row: turns[row.item]) == " ".join(turns).split()
    items = ["a dog ", " the cat"]
    tokens = tokens_of([{"text": items}], template="= {text}")
    assert texts_at(tokens, lambda row: items[row.item]) == ["a", "dog", "the", "cat"]
    assert set(tokens.segment) == {"data_text"}  # `text` is the segment of the whole prompt.


@pytest.mark.parametrize("family", ["llama", "t5"])
def test_offsets_point_into_a_generated_answer(family):
    options = {"processor": tiny.tokenizer(), "generate": 4, "save_tokens": True}
    model = tiny.language_model(family)
    model.generation_config.suppress_tokens = tiny.tokenizer().all_special_ids
    report = cg.profile(model, tiny.TEXTS, **options, **QUIET)
    tokens = report.tokens.query("segment == 'answer'")
    assert len(tokens)
    texts = texts_at(tokens, lambda row: report.inputs.answer[row.input])
    assert [text.strip() for text in texts] == list(tokens.token)


@pytest.fixture(scope="module")
def byte_encoder():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    vocabulary = {token: k for k, token in enumerate([*alphabet, "Ġa"])}
    core = Tokenizer(models.BPE(vocabulary, [("Ġ", "a")]))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=core)
    return TextEncoder(tiny.language_model(max_position_embeddings=512), tokenizer, None)


CELLS = st.text("ab \né語😀", min_size=1, max_size=8)


@given(CELLS, st.lists(CELLS, min_size=1, max_size=3), CELLS)
def test_the_tokens_of_a_field_cover_exactly_its_characters(byte_encoder, left, items, answer):
    template = Template.parse("a: {left} {items} a ", "the data", ["left", "items"])
    content = Completion(template.fill({"left": left, "items": items}), answer)
    origins = byte_encoder.encode(content).segments.origins
    texts = {("left", -1): left, ("", -1): answer} | {("items", k): t for k, t in enumerate(items)}
    for (field, item), text in texts.items():
        tokens = origins[(origins["field"] == field) & (origins["item"] == item)]
        covered = {k for _, _, start, end in tokens.tolist() for k in range(start, end)}
        assert covered == set(range(len(text)))


@given(CELLS, st.integers(-12, 12), st.integers(-12, 12))
def test_a_slice_of_a_filled_template_keeps_its_origins(cell, start, stop):
    text = Template.parse("<{cell}>", "the data", ["cell"]).fill({"cell": cell + "a"})
    part = text[start:stop]
    assert isinstance(part, FilledTemplate)
    assert part == str(text)[start:stop]
    assert all((cell + "a").startswith(p.text, p.start) for p in part.pieces if p.field)


@pytest.mark.parametrize("family", ["vit", "swin"])
def test_a_patch_has_its_row_and_column(family):
    report = cg.profile(tiny.model(family), **tiny.data(family), save_tokens=True, **QUIET)
    tokens = report.tokens.query("input == 0 and layer == 1 and head == 0")
    patches = tokens.dropna(subset="row")
    side = 4 if family == "vit" else 8
    assert sorted(patches.row * side + patches.column) == list(range(side**2))
    assert list(patches.token) == [f"r{p.row}c{p.column}" for p in patches.itertuples()]
    np.testing.assert_allclose(tokens.groupby("window").received.sum(), 1, atol=1e-5)
    assert tokens.start.isna().all()


def test_image_tokens_among_words_have_their_rows():
    model, processor = tiny.vision_language_model()
    data = [{"images": tiny.images(2), "question": "the <image> cat <image> sat"}]
    options = {"template": "{question}", "chat": True, "save_tokens": True}
    tokens = cg.profile(model, data, processor=processor, **options, **QUIET).tokens
    tokens = tokens.query("stack == 'text' and layer == 0 and head == 0")
    patches = tokens.loc[tokens.segment == "image", ["item", "row", "column"]]
    assert patches.to_numpy().tolist() == [list(place) for place in np.ndindex(2, 2, 2)]
    words = tokens[tokens.segment == "question"]
    assert texts_at(words, lambda _: data[0]["question"]) == ["the", "cat", "sat"]


def test_the_table_comes_in_pieces_and_is_exported(bert_folder, tmp_path, monkeypatch):
    options = {"save_tokens": True, "spec": cg.GraphSpec(drop_special=True), **QUIET}
    whole = cg.profile(bert_folder, tiny.TEXTS, **options).tokens
    assert whole.position.min() == 1
    monkeypatch.setattr(saved_tokens, "_ROWS_AT_ONCE", 7)
    stored = cg.profile(bert_folder, tiny.TEXTS, out=tmp_path / "run", **options)
    pd.testing.assert_frame_equal(stored.tokens, whole)
    exported = tmp_path / "tokens.parquet"
    assert main(["export", str(tmp_path / "run"), "--table", "tokens", "--out", str(exported)]) == 0
    np.testing.assert_array_equal(numbers_in(pd.read_parquet(exported)), numbers_in(whole))


def test_what_cannot_be_done_names_what_can(bert_folder):
    with pytest.raises(cg.CurvgraphError, match=r"are text, template, context, question\.$"):
        cg.profile(bert_folder, ROWS, template=TEMPLATE, segment="passage")
    values = {"spec": cg.GraphSpec(length="values"), **QUIET}
    with pytest.raises(cg.CurvgraphError, match="give --save-tokens in its place"):
        cg.profile(bert_folder, tiny.TEXTS, mean_of_heads=True, **values)
    assert cg.profile(bert_folder, tiny.TEXTS, save_tokens=True, **values).tokens.curvature.count()
    assert cg.profile(bert_folder, tiny.TEXTS, **QUIET).tokens is None
