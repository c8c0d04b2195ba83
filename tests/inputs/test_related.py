"""Copies, and inputs that share a passage, count as one source in splits, tests and intervals."""

import numpy as np
import pandas as pd
import pytest
import transformers
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import curvgraph as cg
import tiny
from answers import answer_text
from curvgraph.finetuning.options import FinetuneOptions
from curvgraph.finetuning.preparation import prepare
from curvgraph.inputs.related import draw_sources

WORDS = tiny.WORDS.split()[:14]
BERT = tiny.model(
    "bert", transformers.AutoModelForSequenceClassification, max_position_embeddings=128
)
QUICK = {"processor": tiny.chat_tokenizer(), "edges": 8, "examples": 0}


def text(seed, length=8):
    return " ".join(np.random.default_rng(seed).choice(WORDS, length))


def passage(seed):
    return text(1000 + seed, 40)


def questions(passages, per_passage):
    return pd.DataFrame(
        {"context": passage(k // per_passage), "question": text(k, 4)}
        for k in range(passages * per_passage)
    )


def sources(data, model=BERT, **options):
    """For each input, the number of the input that a profile takes for its source."""
    return cg.profile(model, data, **QUICK | options).inputs.source_input.tolist()


def test_copies_in_another_case_or_spacing_or_equal_once_cut_are_one_source():
    texts = ["the cat sat", "a dog ran", "The  CAT sat ", "the cat slept", "thecat sat"]
    assert sources(texts) == [0, 1, 0, 3, 0]
    assert sources(texts[:2] + texts[3:4], max_length=4) == [0, 1, 0]
    assert sources(texts, related="none") == [0, 1, 2, 3, 4]
    first, second = tiny.images(2)
    images = [first, second, first]
    assert sources(images, tiny.model("vit"), processor=tiny.image_processor()) == [0, 1, 0]


def test_a_shared_passage_ties_inputs_in_whatever_form_they_come():
    rows = questions(3, 2)
    expected = [0, 0, 2, 2, 4, 4]
    pasted = [f"{context}\n{question}" for context, question in rows.to_numpy()]
    assert sources(rows, template="{context} then {question}") == expected
    assert sources(list(rows.itertuples(index=False, name=None))) == expected
    assert sources(pasted) == sources([tiny.chat(message) for message in pasted]) == expected
    assert sources(pasted, related="copies") == list(range(6))


def test_what_most_inputs_share_and_what_is_short_tie_nothing():
    system = {"role": "system", "content": passage(0)}
    assert sources([[system, *tiny.chat(text(k), "a cat")] for k in range(4)]) == [0, 1, 2, 3]
    assert sources([(text(k // 2), text(10 + k)) for k in range(4)]) == [0, 1, 2, 3]


@given(st.lists(st.integers(0, 9), min_size=2, max_size=40), st.integers(1, 40), st.integers(0, 9))
def test_a_draw_takes_whole_sources_and_leaves_some(numbers, wanted, seed):
    numbers = pd.Series([*numbers, 10])
    drawn = draw_sources(numbers, wanted, (seed,))
    assert 0 < len(drawn) < len(numbers)
    assert not set(numbers[drawn]) & set(numbers.drop(drawn))


def split_of(data, **options):
    """Return the positions of a fine-tuning's training and held-out inputs, and its notes."""
    prepared = prepare(FinetuneOptions(BERT, data, processor=tiny.tokenizer(), **options))
    train, held_out = (
        {example.position for example in part.examples.inputs}
        for part in (prepared.train, prepared.held_out)
    )
    return train, held_out, list(map(str, prepared.notes))


def coin_flips(count):
    """Rows in which each text comes four times, in several spellings, with one random label."""
    labels = np.random.default_rng(0).choice(["a", "b"], count)
    spellings = (str, str, " {} ".format, str.capitalize)
    return [
        {"text": spell(text(k)), "label": labels[k]} for spell in spellings for k in range(count)
    ]


def test_copies_stay_on_one_side_of_a_split():
    train, held_out, notes = split_of(coin_flips(100))
    assert len(held_out) == 40
    assert not {k % 100 for k in train} & {k % 100 for k in held_out}
    assert "The 40 held-out inputs count as 10 independent sources" in str(notes)
    train, held_out, _ = split_of(coin_flips(100), related="none")
    assert {k % 100 for k in held_out} <= {k % 100 for k in train}


def test_coin_flips_are_not_learned(tmp_path):
    rows = coin_flips(40)
    options = {"learning_rate": 1e-2, "max_steps": 80, "batch_size": 120, "eval_share": 0.25}
    options |= {"profile_inputs": 1, "figures": "none", "save_steps": 999, "log_steps": 999}
    run, leaky = (
        cg.finetune(
            BERT,
            rows,
            processor=tiny.tokenizer(),
            related=related,
            out=tmp_path / related,
            **options,
        )
        for related in ("passages", "none")
    )
    assert run.run["results"]["eval_accuracy"] < 0.75 < leaky.run["results"]["eval_accuracy"]


def test_training_leaves_out_the_copies_of_held_out_data_that_the_user_gives():
    rows = coin_flips(10)
    train, held_out, notes = split_of(rows[:10], eval_data=rows[30:33])
    assert (train, held_out) == (set(range(3, 10)), {0, 1, 2})
    assert "Training leaves out 3 inputs that are copies of held-out ones." in notes
    train, _, _ = split_of(rows[:10], eval_data=rows[30:33], related="none")
    assert len(train) == 10
    train, _, notes = split_of(rows, eval_data=rows)
    assert len(train) == 40
    assert "every training input is also scored" in str(notes)
    pairs = questions(4, 2).assign(label=list("abbaabba"))
    _, _, notes = split_of(pairs[:5], eval_data=pairs[5:], template="{context} {question}")
    assert "1 of the held-out inputs share a passage with a training input" in str(notes)


def test_an_ablation_scores_no_copy_of_a_calibration_input():
    texts = [text(k % 10) for k in range(40)]
    run = cg.ablate(BERT, texts, processor=tiny.tokenizer(), by="random", draws=1, shares=0.5)
    calibrated = {k % 10 for k in run.run["calibration_inputs"]}
    assert len(calibrated) == 4
    assert set(run.inputs.input % 10) == set(range(10)) - calibrated
    assert run.run["sources"] == 6


def test_copies_narrow_no_interval_of_a_profile_or_a_probe_run():
    texts = [text(k) for k in range(5)]
    options = {"processor": tiny.tokenizer()}
    once, often = (cg.profile(BERT, texts * n, edges="all", **options).heads for n in (1, 6))
    assert_allclose(often[["ci_low", "ci_high"]], once[["ci_low", "ci_high"]], atol=1e-5)
    once, often = (cg.probes.oversmoothing(BERT, texts * n, **options).summary for n in (1, 6))
    assert_allclose(often[["ci_low", "ci_high"]], once[["ci_low", "ci_high"]], atol=1e-5)


def test_two_texts_repeated_ten_times_show_no_significant_difference():
    texts = [text(0), text(1)] * 10
    other = tiny.model("bert", initializer_range=0.1)
    change = cg.compare(cg.profile(BERT, texts, **QUICK), cg.profile(other, texts, **QUICK))
    assert change.heads.p_value.min() > 0.4
    assert "The 20 inputs count as 2 independent sources" in str(change.run["notes"])


def test_texts_that_are_equal_once_cut_do_not_make_groups_differ():
    rows = [{"text": f"{text(k % 2)} {text(k)}", "label": k % 2} for k in range(20)]
    report = cg.profile(BERT, rows, max_length=10, keep="label", **QUICK)
    with pytest.raises(cg.CurvgraphError, match="fewer than 4 different inputs"):
        cg.compare(report, by="label")


def test_a_coin_flip_for_each_passage_gives_no_significant_head(monkeypatch):
    monkeypatch.setattr("curvgraph.groups.differences.RESAMPLES", 199)
    monkeypatch.setattr("curvgraph.groups.separation._REPEATS", 1)
    report = cg.profile(BERT, questions(16, 8), template="{context} {question}", **QUICK)
    alarms = []
    for seed in range(6):
        report.inputs["coin"] = (np.random.default_rng(seed).permutation(16) % 2).repeat(8)
        runs = [cg.compare(report, by="coin", cluster=cluster) for cluster in (None, "none")]
        alarms.append([run.heads.filter(like="p_adjusted").min(axis=None) <= 0.05 for run in runs])
    clustered_alarms, unclustered_alarms = np.sum(alarms, 0)
    assert clustered_alarms <= 1 < 5 <= unclustered_alarms
    assert "from 16 sources (copies, or inputs that share a passage)" in answer_text(runs[0])


def test_a_passage_that_is_only_kept_ties_inputs_too():
    rows = questions(4, 4).assign(label=np.arange(16) // 8)
    report = cg.profile(BERT, rows, text_column="question", keep="context,label", **QUICK)
    with pytest.raises(cg.CurvgraphError, match=r"share passages: .* --cluster none"):
        cg.compare(report, by="label")
    assert cg.compare(report, by="label", cluster="none").run["sources"] == 16


def test_measures_that_separate_equally_well_are_named_as_a_tie():
    prefix_of_label = {0: "", 1: "cat " * 8}
    rows = [{"text": prefix_of_label[k % 2] + text(k, 4), "label": k % 2} for k in range(12)]
    groups = cg.compare(cg.profile(BERT, rows, keep="label", **QUICK), by="label")
    perfect = groups.separation.query("auroc == 1")
    assert len(perfect) > 1
    assert (perfect.ci_low > 0.5).all()
    assert "tie: each separates the groups with an AUROC of 1.00" in answer_text(groups)
