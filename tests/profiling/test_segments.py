"""Pairs, prompts and chats are checked against transformers' maps and the slow definition."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import curvgraph as cg
import tiny
from curvgraph.inputs.sources import open_data
from curvgraph.models.text_encoder import TextEncoder
from curvgraph.options.common import DataOptions
from oracle import pot_curvature

LLAMA = tiny.language_model(max_position_embeddings=256)
# [CLS] = the cat sat [SEP] - the cat sat [SEP]
ECHO = tiny.chat(" the cat sat ", "the cat sat")
PROMPT = np.arange(11) < 7
ANSWER = np.isin(np.arange(11), [7, 8, 9])
ANSWERING = np.isin(np.arange(11), [6, 7, 8, 9])  # This adds the query that chose the first word.


def encoded(data, limit=256, segment=None, tokenizer=None, model=LLAMA):
    """Return the encoding of one input, and a function that spells out a segment of it."""
    source = open_data([data], ["text"], "model", DataOptions())
    encoder = TextEncoder(model, tokenizer or tiny.chat_tokenizer(), limit, segment)
    _, row = next(source.rows())
    encoding = encoder.encode(source.content(row))
    words = [tiny.VOCABULARY[token_id] for token_id in encoding.arguments["input_ids"]]
    return encoding, lambda name: " ".join(np.array(words)[encoding.segments[name]])


def maps_of(model, **arguments):
    with torch.no_grad():
        attentions = model(**arguments, output_attentions=True).attentions
    return torch.cat(attentions).flatten(0, 1).double().numpy()


@pytest.mark.parametrize(
    ("segment", "sources", "targets"),
    [
        ("answer", ANSWERING, True),
        ("answer:prompt", ANSWERING, PROMPT),
        ("answer:answer", ANSWERING, ANSWERING),
        (
            "user:template",
            np.isin(np.arange(11), [2, 3, 4]),
            np.isin(np.arange(11), [0, 1, 5, 6, 10]),
        ),
    ],
)
def test_a_segment_chooses_edges_of_the_whole_graph_and_rows_of_the_map(segment, sources, targets):
    tokenizer = tiny.chat_tokenizer()
    longer = tiny.chat("a dog ran on the mat", "the dog slept")
    options = {"processor": tokenizer, "segment": segment, "edges": "all", "save_edges": True}
    report = cg.profile(LLAMA, [ECHO, longer], **options)
    maps = maps_of(LLAMA, **tokenizer.apply_chat_template(ECHO, return_tensors="pt"))
    samples = report.samples.query("input == 0")
    between = np.outer(sources, np.broadcast_to(targets, 11))
    chosen = np.triu(between | between.T, 1)
    assert samples.n_edges.eq(chosen.sum()).all()
    assert_allclose(
        samples["mean"], [pot_curvature(attention)[chosen].mean() for attention in maps], atol=1e-5
    )
    rows = maps[:, sources]
    assert_allclose(
        samples.entropy, torch.special.entr(torch.tensor(rows)).sum(-1).mean(-1), atol=1e-5
    )
    assert_allclose(samples.sink_mass, rows.mean(1).max(1), atol=1e-5)
    uniform = (np.tri(11) / np.arange(1, 12)[:, None])[sources]
    assert_allclose(samples.variance_total, ((rows - uniform) ** 2).sum(-1).mean(-1), atol=1e-5)
    log_diagonal = np.log(maps.diagonal(axis1=1, axis2=2)[:, sources]).mean(1)
    assert_allclose(samples.log_self_attention, log_diagonal, atol=1e-4)
    edges = report.edges.query("input == 0")
    assert (edges.target_segment == "answer").equals(edges.target.isin([7, 8, 9]))


def test_the_lookback_ratio():
    tokenizer = tiny.chat_tokenizer()
    maps = maps_of(LLAMA, **tokenizer.apply_chat_template(ECHO, return_tensors="pt"))
    on_prompt = np.array([maps[:, query, :7].mean(1) for query in (7, 8, 9)])
    on_answer = np.array([maps[:, query, 7 : query + 1].mean(1) for query in (7, 8, 9)])
    report = cg.profile(LLAMA, [ECHO], processor=tokenizer, edges=1)
    assert_allclose(
        report.samples.lookback_ratio, (on_prompt / (on_prompt + on_answer)).mean(0), atol=1e-5
    )
    assert cg.profile(LLAMA, ["a cat"], processor=tokenizer).heads.lookback_ratio.isna().all()


def test_a_one_word_answer_has_the_query_that_chose_it():
    tokenizer = tiny.chat_tokenizer()
    chat = tiny.chat("the cat sat", "mat")
    maps = maps_of(LLAMA, **tokenizer.apply_chat_template(chat, return_tensors="pt"))
    entropies = torch.special.entr(torch.tensor(maps)).sum(-1)
    options = {"processor": tokenizer, "segment": "answer", "edges": 1}
    choosing = cg.profile(LLAMA, [chat], **options)
    inside = cg.profile(LLAMA, [chat], answer_queries="inside", **options)
    assert_allclose(choosing.samples.entropy, entropies[:, 6:8].mean(1), atol=1e-5)
    assert_allclose(inside.samples.entropy, entropies[:, 7], atol=1e-5)
    assert choosing.inputs.n_tokens_answer.tolist() == [1]
    assert_allclose(choosing.samples.prompt_mass, maps[:, 6:8, 2:5].sum(-1).mean(1), atol=1e-5)
    with pytest.raises(cg.CurvgraphError, match="answer_queries choosing against inside"):
        cg.compare(choosing, inside)


def test_no_query_of_an_encoder_chooses_a_token():
    rows = [{"prompt": "a cat ", "completion": "sat"}]
    options = {"processor": tiny.tokenizer()}
    report = cg.profile(tiny.model("bert"), rows, segment="answer", edges="all", **options)
    assert report.samples.n_edges.eq(4).all()


@pytest.mark.parametrize(("key", "mass"), [(0, 0), (1, 0), (3, 1)])
def test_a_sink_does_not_count_as_attention_to_the_prompt(key, mass):
    """Token 0 is the first, 1 is a marker of the template, and 3 is a word of the prompt."""

    class Fixed(cg.Variant):
        def weights(self, call):
            keys = torch.arange(call.logits.shape[-1]).clamp(max=key)
            return torch.eye(len(keys))[keys].expand_as(call.probabilities)

    report = cg.profile(LLAMA, [ECHO], processor=tiny.chat_tokenizer(), attention=Fixed())
    assert_allclose(report.heads.prompt_mass, mass, atol=1e-6)
    assert_allclose(report.heads.lookback_ratio, 1)
    assert "lookback_ratio" not in report._shown_measures()


def test_a_pair_has_its_separators_and_type_ids():
    model = tiny.model("bert", attention="eager")
    tokenizer = tiny.tokenizer(type_ids=True)
    pairs = [("a cat", "a cat sat"), ("the dog ran under the bridge", "a dog")]
    report = cg.profile(model, pairs, processor=tokenizer, segment="first:second", edges="all")
    maps = maps_of(model, **tokenizer(*pairs[0], return_tensors="pt"))
    expected = [pot_curvature(attention)[1:3, 4:7].mean() for attention in maps]
    assert_allclose(report.samples.query("input == 0")["mean"], expected, atol=1e-5)
    assert report.inputs.n_tokens_second.tolist() == [3, 2]
    cut = cg.profile(model, pairs, processor=tokenizer, segment="first", max_length=8)
    assert cut.inputs.truncated.tolist() == [False, True]
    assert "In 1 of the inputs, the truncation cuts into the segment first" in str(cut.run["notes"])


WORDS = st.lists(st.sampled_from(["the", "cat", "=", "-", "[SEP]"]), min_size=1, max_size=4)


@given(st.lists(WORDS.map(" ".join), min_size=2, max_size=5))
def test_segments_are_found_by_position_whatever_the_turns_repeat(texts):
    encoding, words = encoded(tiny.chat(*(f" {text}\n" for text in texts)))
    answer_turn = len(texts) - 1 - len(texts) % 2
    assert (words("user"), words("assistant")) == (" ".join(texts[::2]), " ".join(texts[1::2]))
    assert words("answer") == texts[answer_turn]
    assert encoding.count("prompt") == 2 + sum(
        len(text.split()) + 2 for text in texts[:answer_turn]
    )
    assert words("template").count("[CLS]") == 1


def test_a_template_that_rewrites_a_turn():
    """The templates of reasoning models do this: they drop the thoughts of earlier turns."""
    rewritten = "(m.content if loop.last else m.content.split('then')[-1]) | trim"
    tokenizer = tiny.chat_tokenizer(tiny.CHAT_TEMPLATE.replace("m.content | trim", rewritten))
    _, words = encoded(tiny.chat("a", "cat then dog", "a", "cat then mat"), tokenizer=tokenizer)
    assert (words("assistant"), words("answer")) == ("dog cat then mat", "cat then mat")


def test_a_chat_whose_turn_the_template_drops_is_skipped():
    template = tiny.CHAT_TEMPLATE.replace("in messages", "in messages if m.role != 'human.'")
    chat = [{"role": "human.", "content": "a dog"}, *ECHO]
    report = cg.profile(LLAMA, [chat, ECHO], processor=tiny.chat_tokenizer(template), edges=1)
    assert report.run["skipped"][0]["reason"] == "the chat template leaves out a turn of 'human.'"
    encoding, _ = encoded(chat)
    assert encoding.remarks == ("a turn has the unusual role 'human.'",)


def test_a_prompt_and_a_completion_are_joined_as_they_are():
    _, words = encoded({"prompt": "the cat the c", "completion": "at sat"})
    assert (words("prompt"), words("answer")) == ("[CLS] the cat the", "cat sat")


@given(st.integers(1, 20), st.integers(1, 20), st.integers(4, 30), st.booleans())
def test_truncation_keeps_the_answer_or_says_so(prompt_words, answer_words, limit, is_chat):
    texts = "dog " * prompt_words + "ran ", "cat " * answer_words
    data = tiny.chat(*texts) if is_chat else dict(zip(["prompt", "completion"], texts, strict=True))
    whole, _ = encoded(data)
    encoding, words = encoded(data, limit, "answer")
    size = len(whole.arguments["input_ids"])
    assert (len(encoding.arguments["input_ids"]), encoding.truncated) == (
        min(size, limit),
        size > limit,
    )
    assert encoding.count("answer") >= min(answer_words, limit // 2)
    assert bool(encoding.remarks) == (encoding.count("answer") < answer_words)
    assert words("prompt").startswith("[CLS]")
    assert words("prompt").endswith("-" if is_chat else "ran")
    assert "dog" not in words("template")


def test_an_input_without_the_segment_is_skipped_with_the_reason():
    system = [{"role": "system", "content": "slept"}]
    chats = [system + ECHO, ECHO, system + tiny.chat("a cat " * 9, "sat")]
    report = cg.profile(
        LLAMA, chats, processor=tiny.chat_tokenizer(), segment="system", max_length=16
    )
    assert [skipped["reason"] for skipped in report.run["skipped"]] == [
        "it has no token of the segment system",
        "the truncation leaves no token of the segment system; raise --max-length",
    ]


def test_a_long_chat_shows_its_answer_among_the_examples():
    model = tiny.language_model(max_position_embeddings=700)
    chat = tiny.chat("a " * 600, "the cat")
    report = cg.profile(model, [chat], processor=tiny.chat_tokenizer(), layers=0, heads=0, edges=1)
    [layout] = report._attachments["examples"][0]["layouts"]
    assert (layout["tokens"][-2:], layout["segments"][-2:]) == (["the", "cat"], ["answer"] * 2)


@pytest.mark.parametrize("family", ["t5", "bart"])
def test_an_encoder_decoders_answer_goes_to_its_decoder(family):
    model = tiny.language_model(family)
    tokenizer = tiny.tokenizer()
    rows = [{"prompt": "a cat sat", "completion": "the dog ran"}]
    report = cg.profile(model, rows, processor=tokenizer, segment="answer", edges="all")
    start = model.config.decoder_start_token_id
    ids = torch.tensor([[start, *tokenizer("the dog ran").input_ids]])
    output = model(
        **tokenizer("a cat sat", return_tensors="pt"), decoder_input_ids=ids, output_attentions=True
    )
    maps = torch.cat(output.decoder_attentions).flatten(0, 1).detach()
    assert_allclose(
        report.samples.entropy, torch.special.entr(maps[:, 1:5]).sum(-1).mean(-1), atol=1e-5
    )
    assert "The encoder stack is left out: the segment has no tokens in it." in report.run["notes"]
    with pytest.raises(cg.CurvgraphError, match="cross-attention"):
        cg.profile(model, rows, processor=tokenizer, segment="answer:prompt")


def test_each_chat_gets_the_maps_of_its_own_images():
    model, processor = tiny.vision_language_model()
    pictures = tiny.images(3)
    image_parts = [
        [{"type": "image", "image": picture} for picture in part]
        for part in (pictures[:2], [], pictures[2:])
    ]
    text = [{"type": "text", "text": "the cat"}]
    chats = [tiny.chat(images + text, text) for images in image_parts]
    report = cg.profile(model, chats, processor=processor, edges="all")
    sizes = report.samples.groupby(["stack", "input"]).n_edges.first()
    assert sizes["vision"].to_dict() == {0: 20, 2: 10}
    answer_to_image = cg.profile(
        model, chats, processor=processor, edges="all", segment="answer:image"
    )
    batch = processor.apply_chat_template(
        chats[0], tokenize=True, return_dict=True, return_tensors="pt"
    )
    expected = [
        pot_curvature(attention)[13:16, 2:10].mean() for attention in maps_of(model, **batch)
    ]
    assert_allclose(answer_to_image.samples.query("input == 0")["mean"], expected, atol=1e-5)
    assert answer_to_image.inputs.n_tokens_image.tolist() == [8, 4]
    with pytest.raises(cg.CurvgraphError, match="cannot be truncated to 8; raise --max-length"):
        cg.profile(model, chats[:1], processor=processor, max_length=8)
    with pytest.raises(cg.CurvgraphError, match="takes only text"):
        cg.profile(LLAMA, chats[:1], processor=tiny.chat_tokenizer())


def test_what_cannot_be_done_is_refused():
    with pytest.raises(cg.CurvgraphError, match="has no chat template"):
        cg.profile(LLAMA, [ECHO], processor=tiny.tokenizer())
    with pytest.raises(cg.CurvgraphError, match="ready batches have no columns or segments"):
        cg.profile(LLAMA, tiny.batch("llama"), segment="answer")
    runs = [
        cg.profile(LLAMA, [ECHO], processor=tiny.chat_tokenizer(), segment=segment)
        for segment in (None, "user")
    ]
    with pytest.raises(cg.CurvgraphError, match="segment None against user"):
        cg.compare(*runs)


def test_a_measure_of_your_own_can_follow_the_segments():
    @cg.register_measure("counts", needs=["queries", "segments"])
    def counts(queries, segments):
        return 10 * queries.sum() + segments["prompt"].sum()

    report = cg.profile(LLAMA, [ECHO], processor=tiny.chat_tokenizer(), segment="answer")
    assert report.samples["counts"].eq(47).all()
