"""Scores and drops, beside plain transformers."""

import numpy as np
import pytest
import torch

import curvgraph as cg
import tiny
from curvgraph.attribution.removal import _cache_argument

PASSAGES = ["the cat sat", "a dog ran quickly", "the mat slept", "under a bridge"]
ROW = {"passages": PASSAGES, "question": "the dog", "reply": " ran quickly"}
OPTIONS = {"template": "{passages} = {question} -", "answer_column": "reply", "figures": "none"}


def ids_of(passages):
    text = f"{' '.join(passages)} = the dog - ran quickly"
    return torch.tensor([tiny.tokenizer()(text)["input_ids"]])


@torch.no_grad()
def log_probability(model, passages):
    ids = ids_of(passages)
    return model(ids).logits[0].log_softmax(-1)[[-4, -3], ids[0, -3:-1]].sum().item()


@pytest.mark.parametrize(
    ("family", "kernel"),
    [("llama", "eager"), ("llama", "sdpa"), ("gpt2", "sdpa"), ("gemma2", "eager")],
)
def test_a_drop_is_that_of_the_text_without_the_passage(family, kernel):
    model = tiny.language_model(family)
    model.set_attn_implementation(kernel)
    traced = cg.sources(model, ROW, processor=tiny.tokenizer(), **OPTIONS)
    intact = log_probability(model, PASSAGES)
    expected = [intact - log_probability(model, PASSAGES[:k] + PASSAGES[k + 1 :]) for k in range(4)]
    assert np.ptp(expected) > 0.05
    np.testing.assert_allclose(traced.sources["drop"], expected, atol=2e-5)
    # A sliding window cannot be taken back, so that model runs every pass whole.
    assert (_cache_argument(model) is None) == (family == "gemma2")


@pytest.mark.parametrize(("queries", "rows"), [("choosing", [-4, -3]), ("inside", [-3, -2])])
def test_a_score_is_the_attention_to_the_span_in_the_given_heads(queries, rows):
    model = tiny.language_model()
    with torch.no_grad():
        maps = model(ids_of(PASSAGES), output_attentions=True).attentions
    attention = (maps[0][0, 1, rows] + maps[1][0, 0, rows]).mean(0).numpy() / 2
    expected = np.add.reduceat(attention, [1, 4, 8, 11, 14])[:4]
    model.set_attn_implementation("sdpa")
    traced = cg.sources(
        model, ROW, processor=tiny.tokenizer(), heads="0.1,1.0", answer_queries=queries, **OPTIONS
    )
    np.testing.assert_allclose(traced.sources.score, expected, atol=1e-6)
    assert traced.sources.sort_values("rank").span.tolist() == np.argsort(-expected).tolist()
    assert traced.sources.text.tolist() == PASSAGES
    assert traced.chosen_heads == "0.1,1.0"


def test_given_heads_take_one_pass_an_input():
    model = tiny.language_model()
    passes = []
    model.model.register_forward_pre_hook(lambda *_: passes.append(1))
    traced = cg.sources(model, [ROW] * 3, processor=tiny.tokenizer(), heads="1.1", **OPTIONS)
    assert (len(passes), len(traced.checks)) == (3, 0)
    assert "not checked on this data" in repr(traced)


def test_removal_under_a_variant_is_that_of_the_varied_model():
    model = tiny.language_model()
    traced = cg.sources(model, ROW, processor=tiny.tokenizer(), attention="twicing", **OPTIONS)
    with cg.vary_attention(model, "twicing"):
        expected = log_probability(model, PASSAGES) - log_probability(model, PASSAGES[1:])
    assert traced.sources["drop"][0] == pytest.approx(expected, abs=2e-5)
