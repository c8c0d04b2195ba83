"""A regularizer in the user's own training takes the same tokens as a profile."""

import datasets
import numpy as np
import pytest
import torch
import transformers
from torch.testing import assert_close

import curvgraph as cg
import tiny

EVERYTHING = {"edges": "all", "head_share": 1}
DROP = cg.GraphSpec(drop_special=True)
PROMPTS, ANSWERS = ["the cat sat on", "a dog"], ["the mat", "ran under a bridge"]


def measured(model, batch, **options):
    """Return the curvature and the variance across queries of one pass."""
    numbers = []
    for kind in ("curvature", "variance"):
        with cg.Regularizer(model, kind, direction="raise", **EVERYTHING, **options) as regularizer:
            model(**batch)
            regularizer.loss().backward()
        numbers.append(regularizer.measured[kind])
    return numbers


def rows_with_labels():
    rows = []
    for prompt, answer in zip(PROMPTS, ANSWERS, strict=True):
        prompt_ids, answer_ids = (
            [tiny.VOCABULARY.index(word) for word in text.split()] for text in (prompt, answer)
        )
        labels = [-100] * (1 + len(prompt_ids)) + answer_ids
        rows.append({"input_ids": [0, *prompt_ids, *answer_ids], "labels": labels})
    return rows


def padded(rows, side="right"):
    return dict(transformers.DataCollatorForSeq2Seq(tiny.tokenizer(side))(rows))


def packed(rows):
    return transformers.DataCollatorWithFlattening()(rows) | {"use_cache": False}


def curvature_by_hand(starts, ends, dropped=0):
    """Average the edges between two slices of each row, which depend on its answer's start."""
    means = []
    for row in rows_with_labels():
        outputs = tiny.language_model()(torch.tensor([row["input_ids"]]), output_attentions=True)
        maps = torch.cat(outputs.attentions, 1)[0, :, dropped:, dropped:].detach().double()
        answer_start = row["labels"].count(-100) - dropped
        is_chosen = np.zeros(maps.shape[1:], bool)
        is_chosen[starts(answer_start), ends(answer_start)] = True
        curvature = cg.ollivier_ricci((maps / maps.sum(-1, keepdim=True)).numpy())
        means.append(curvature[:, np.triu(is_chosen | is_chosen.T, 1)].mean())
    return np.mean(means)


def everything(start):
    return slice(None)


def prompt(start):
    return slice(start)


def answer(start):
    return slice(start, None)


def answer_and_chooser(start):
    return slice(start - 1, None)


@pytest.mark.parametrize("layout", [padded, lambda rows: padded(rows, "left"), packed])
@pytest.mark.parametrize(
    ("options", "edges"),
    [
        ({"segment": "answer"}, (answer_and_chooser, everything)),
        ({"segment": "answer:prompt", "answer_queries": "inside"}, (answer, prompt)),
        ({"segment": "answer", "spec": DROP}, (answer_and_chooser, everything, 1)),
    ],
)
def test_the_answer_is_the_tokens_that_have_labels(layout, options, edges):
    model = tiny.model("llama", transformers.AutoModelForCausalLM, "sdpa")
    curvature, _ = measured(
        model, layout(rows_with_labels()), processor=tiny.tokenizer(), **options
    )
    assert curvature == pytest.approx(curvature_by_hand(*edges), abs=1e-4)


def test_any_other_segment_is_a_mask_in_the_batch():
    batch = padded(rows_with_labels())
    batch["context_tokens"] = batch["labels"] != -100
    curvature, _ = measured(tiny.language_model(), batch, segment="context:prompt")
    assert curvature == pytest.approx(curvature_by_hand(answer, prompt), abs=1e-4)


def test_an_encoder_decoders_answer_is_its_decoder():
    model = tiny.language_model("t5")
    batch = dict(tiny.tokenizer()(PROMPTS[:1], return_tensors="pt"))
    batch["labels"] = torch.tensor([[5, 6, 7, 2]])
    by_stack = [measured(model, batch, segment=segment) for segment in ("prompt", "answer")]
    assert by_stack[0] != pytest.approx(by_stack[1], abs=1e-3)
    assert np.mean(by_stack, 0) == pytest.approx(measured(model, batch), abs=1e-5)


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("family", ["bert", "gpt2", "vit"])
def test_drop_special_gives_the_graph_of_a_profile(family, attention):
    model, batch = tiny.model(family, attention=attention), tiny.batch(family)
    processor = None if family == "vit" else tiny.tokenizer()
    heads = cg.profile(model, [batch], processor=processor, spec=DROP, edges="all").heads
    expected = heads[["mean", "variance_queries"]].mean().tolist()
    assert measured(model, batch, spec=DROP, processor=processor) == pytest.approx(
        expected, abs=1e-4
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"segment": "answer"}, "is read from `labels`"),
        ({"segment": "user"}, "is read from `user_tokens`"),
        ({"spec": DROP}, "the tokenizer as processor"),
    ],
)
def test_what_the_batch_does_not_tell_is_refused(options, message):
    with pytest.raises(cg.CurvgraphError, match=message):
        measured(tiny.model("bert"), tiny.batch("bert"), **options)


@pytest.mark.parametrize("kind", ["variance", "curvature"])
def test_a_trainer_gives_its_tokenizer_and_the_labels_that_it_keeps_from_the_model(tmp_path, kind):
    def train(**options):
        model = tiny.language_model()
        arguments = {"max_steps": 1, "use_cpu": True, "save_strategy": "no", "optim": "sgd"}
        arguments |= {"label_smoothing_factor": 0.1, "learning_rate": 1.0}
        trainer = cg.CurvatureTrainer(
            model,
            transformers.TrainingArguments(str(tmp_path), **arguments, **options),
            data_collator=padded,
            train_dataset=rows_with_labels(),
            processing_class=tiny.tokenizer(),
            regularizer=cg.Regularizer(
                model, kind, direction="raise", segment="answer", spec=DROP, **EVERYTHING
            ),
        )
        trainer.train()
        return trainer

    plain = train(logging_steps=1)
    expected = curvature_by_hand(answer_and_chooser, everything, 1)
    assert plain.state.log_history[0]["curvature"] == pytest.approx(expected, abs=1e-4)
    assert_close(train(gradient_checkpointing=True).model.state_dict(), plain.model.state_dict())


def test_trl_packs_prompts_and_completions(tmp_path):
    trl = pytest.importorskip("trl")

    class Both(cg.CurvatureTrainer, trl.SFTTrainer):
        pass

    model = tiny.language_model()
    rows = [
        row | {"completion_mask": [int(label != -100) for label in row["labels"]]}
        for row in rows_with_labels()
    ]
    options = {"max_steps": 1, "logging_steps": 1, "use_cpu": True, "bf16": False}
    options |= {"save_strategy": "no", "packing": True, "completion_only_loss": True}
    trainer = Both(
        model,
        trl.SFTConfig(str(tmp_path), max_length=32, **options),
        train_dataset=datasets.Dataset.from_list(rows).remove_columns("labels"),
        processing_class=tiny.chat_tokenizer(),
        regularizer=cg.Regularizer(model, "curvature", segment="answer", **EVERYTHING),
    )
    trainer.train()
    expected = curvature_by_hand(answer_and_chooser, everything)
    assert trainer.state.log_history[0]["curvature"] == pytest.approx(expected, abs=1e-4)


def test_finetune_drops_special_tokens_in_its_penalty_and_its_profiles(tmp_path):
    model = tiny.model("bert", num_attention_heads=1, num_hidden_layers=1)
    rows = [{"text": text, "label": k % 2} for k, text in enumerate(tiny.TEXTS * 2)]
    options = {"processor": tiny.tokenizer(), "max_steps": 1, "figures": "none"}
    tuned = cg.finetune(model, rows, drop_special=True, target=0.5, out=tmp_path / "run", **options)
    assert tuned.after.run["spec"]["drop_special"]
    assert tuned.run["job"]["drop_special"]
    assert np.isfinite(tuned.training.curvature[0])
