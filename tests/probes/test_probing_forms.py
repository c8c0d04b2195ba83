import numpy as np
import pytest
import torch
import transformers

import curvgraph as cg
import tiny
from curvgraph.contents import Pair, with_texts
from curvgraph.probes.clean import token_similarity

TOKENIZER = tiny.chat_tokenizer()
CHATS = [tiny.chat(text, "the dog ran") for text in tiny.TEXTS]
EVERY_WORD = {"word-swap": {"replace": 1}}


def value(probed, query):
    """Return the value in the one row of the summary that matches `query`."""
    return probed.summary.query(query).value.item()


def test_a_chat_is_scored_on_its_answer_while_its_prompt_changes():
    model = tiny.language_model()

    def loss(chat):
        ids = TOKENIZER.apply_chat_template(chat, return_tensors="pt").input_ids
        return torch.nn.functional.cross_entropy(model(ids).logits[0, -5:-2], ids[0, -4:-1]).item()

    probed = cg.probe(model, CHATS, "word-swap", processor=TOKENIZER, options=EVERY_WORD)
    unknown = [tiny.chat("AAA " * len(text.split()), "the dog ran") for text in tiny.TEXTS]
    for condition, chats in (("", CHATS), ("replace", unknown)):
        actual = value(probed, f"metric == 'loss' and condition == '{condition}'")
        assert actual == pytest.approx(np.mean(list(map(loss, chats))), rel=1e-5)


@pytest.mark.parametrize("family", ["llama", "bart"])
def test_generated_answers_are_scored_against_references(family):
    model = tiny.language_model(family, tie_word_embeddings=False)
    options = {"processor": TOKENIZER, "generate": 3}
    answers = cg.profile(model, tiny.TEXTS, edges=1, **options).inputs.answer.tolist()
    rows = [
        {"text": text, "answer": reference}
        for text, reference in zip(tiny.TEXTS, [*answers[:2], "zebra"], strict=True)
    ]
    probed = cg.probe(model, rows, segment="answer", **options)
    assert probed.inputs.prediction.tolist() == answers
    assert value(probed, "probe == 'clean'") == pytest.approx(2 / 3)
    unlabelled = cg.probe(model, tiny.TEXTS, "word-swap", options=EVERY_WORD, **options)
    changed = cg.profile(
        model, ["AAA " * len(text.split()) for text in tiny.TEXTS], edges=1, **options
    )
    expected = (changed.inputs.answer == answers).mean()
    assert value(unlabelled, "condition == 'replace' and metric == 'agreement'") == expected


def test_a_segment_of_a_pair():
    assert with_texts(Pair("a", "b"), str.upper, "second") == ("a", "B")
    model = tiny.model("bert", transformers.AutoModelForSequenceClassification)
    pair = ("a cat", "the dog ran")
    tokenizer = tiny.tokenizer(type_ids=True)
    options = {"processor": tokenizer, "options": {"edge-dropout": {"share": 1, "steps": 1}}}
    part, whole = (
        cg.probe(model, [pair], "oversmoothing,edge-dropout", segment=segment, **options)
        for segment in ("second:second", None)
    )
    states = model(**tokenizer(*pair, return_tensors="pt"), output_hidden_states=True).hidden_states
    similarity = value(part, "metric == 'similarity' and level == 2")
    assert similarity == pytest.approx(token_similarity(states[2][0, 4:7]), abs=1e-6)
    removed = "metric == 'attention_removed' and condition == 'random'"
    assert 0 < value(part, removed) < 3 / 8 < value(whole, removed)
