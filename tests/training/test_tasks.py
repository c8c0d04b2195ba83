"""Other libraries confirm the scores of runs on pairs, numbers, several labels and chats."""

import numpy as np
import pytest
import torch
import transformers
from scipy.stats import spearmanr
from sklearn.metrics import f1_score

import curvgraph as cg
import tiny
from curvgraph.finetuning.options import FinetuneOptions
from curvgraph.finetuning.preparation import prepare

WORDS = tiny.WORDS.split()[:12]
TEXTS = [" ".join(WORDS[k : k + 2 + k % 3]) for k in range(8)]
TOKENIZER = tiny.chat_tokenizer()
CHATS = [tiny.chat("a cat", "sat", text, "the dog ran") for text in TEXTS[:3]]


@pytest.fixture
def tune(tmp_path):
    def run(model, data, processor=TOKENIZER, **options):
        quick = {"max_steps": 2, "figures": "none", "profile_inputs": 2, "out": tmp_path / "run"}
        return cg.finetune(model, data, eval_data=data, processor=processor, **quick | options)

    return run


def logits_of(tuned, tokenizer, *texts):
    model = transformers.AutoModelForSequenceClassification.from_pretrained(tuned.folder / "model")
    return model(**tokenizer(*texts, padding=True, return_tensors="pt")).logits.detach().numpy()


def test_regression_on_pairs(tune):
    scores = np.arange(8) * 0.5 + 100
    tokenizer = tiny.tokenizer(type_ids=True)
    rows = [
        {"sentence1": first, "sentence2": second, "score": str(score).replace(".", ",")}
        for first, second, score in zip(TEXTS, TEXTS[::-1], scores, strict=True)
    ]
    options = {"max_steps": 20, "learning_rate": 2e-2, "target": 0.5}
    tuned = tune(tiny.model("bert"), rows, tokenizer, **options)
    predicted = logits_of(tuned, tokenizer, TEXTS, TEXTS[::-1])[:, 0]
    results = tuned.run["results"]
    assert (tuned.run["task"], results["eval_accuracy"]) == ("regression", None)
    assert results["eval_spearman"] == pytest.approx(spearmanr(predicted, scores)[0])
    assert results["eval_loss"] == pytest.approx(((predicted - scores) ** 2).mean(), rel=1e-3)
    assert results["eval_loss"] < scores.var()
    assert "Spearman's correlation" in repr(tuned)


def test_several_labels_an_input(tune):
    rows = [
        {"text": text, "labels": [word for word in ("cat", "dog", "on") if word in text]}
        for text in TEXTS
    ]
    tuned = tune(tiny.model("bert"), rows, max_steps=30, learning_rate=2e-2)
    truth = np.array([[name in row["labels"] for name in tuned.run["classes"]] for row in rows])
    chosen = logits_of(tuned, TOKENIZER, TEXTS) > 0
    results = tuned.run["results"]
    assert tuned.run["task"] == "multi-label-classification"
    assert 0 < results["eval_f1"] == pytest.approx(f1_score(truth, chosen, average="micro"))
    assert results["eval_accuracy"] == (truth == chosen).all(1).mean()
    inputs = cg.profile(tuned.folder / "model", rows, edges=1).inputs
    assert inputs.correct.tolist() == (truth == chosen).all(1).tolist()


def test_lists_of_labels_that_are_all_empty_are_refused(tune):
    rows = [{"text": text, "labels": []} for text in TEXTS]
    with pytest.raises(cg.CurvgraphError, match="label"):
        tune(tiny.model("bert"), rows, task="multi-label-classification")


def test_a_chats_loss_is_on_its_answers_and_their_ends(tune):
    tuned = tune(
        tiny.language_model(),
        [{"messages": messages, "label": 1} for messages in CHATS],
        generate=2,
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(tuned.folder / "model")
    losses = []
    for chat in CHATS:
        ids = TOKENIZER.apply_chat_template(chat, return_tensors="pt").input_ids
        token_losses = torch.nn.functional.cross_entropy(
            model(ids).logits[0, :-1], ids[0, 1:], reduction="none"
        )
        losses += [*token_losses[5:7].tolist(), *token_losses[-4:].tolist()]
    assert tuned.run["task"] == "causal-lm"
    assert tuned.run["results"]["eval_loss"] == pytest.approx(np.mean(losses), rel=1e-5)
    assert "answer" in tuned.after.inputs


def test_a_completion_learns_to_end():
    tokenizer = tiny.tokenizer()
    tokenizer.eos_token = "[SEP]"
    tokenizer.backend_tokenizer.post_processor = None
    rows = [{"prompt": prompt, "completion": "sat"} for prompt in ("a cat ", "a dog ")]
    prepared = prepare(FinetuneOptions(tiny.language_model(), rows, processor=tokenizer))
    assert prepared.train[0]["labels"].tolist() == [-100, -100, tiny.VOCABULARY.index("sat"), 2]


def test_an_encoder_decoder_learns_answers(tune):
    rows = [
        {"prompt": prompt, "completion": completion}
        for prompt, completion in zip(TEXTS, TEXTS[::-1], strict=True)
    ]
    tuned = tune(tiny.language_model("t5"), rows, target=0.5, segment="answer")
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(tuned.folder / "model")
    batch = TOKENIZER(TEXTS, text_target=TEXTS[::-1], padding=True, return_tensors="pt")
    batch["labels"][batch["labels"] == 1] = -100
    assert tuned.run["results"]["eval_loss"] == pytest.approx(model(**batch).loss.item(), rel=1e-5)


def test_chats_with_images(tune):
    model, processor = tiny.vision_language_model()
    text = [{"type": "text", "text": "a cat"}]
    chats = [
        tiny.chat(
            [{"type": "image", "image": image} for image in tiny.images(image_count)] + text, text
        )
        for image_count in range(3)
    ]
    tuned = tune(model, chats, processor, batch_size=3, target=0.5)
    saved = transformers.AutoModelForImageTextToText.from_pretrained(tuned.folder / "model")
    losses = []
    for chat in chats:
        batch = processor.apply_chat_template(
            chat, tokenize=True, return_dict=True, return_tensors="pt"
        )
        losses.append(
            torch.nn.functional.cross_entropy(
                saved(**batch).logits[0, -4:-1], batch["input_ids"][0, -3:]
            ).item()
        )
    assert tuned.run["results"]["eval_loss"] == pytest.approx(np.mean(losses), rel=1e-5)
    assert tuned.training.epoch.tolist() == [1, 2]


def test_a_target_steers_the_edges_of_a_segment(tune):
    options = {
        "segment": "answer:answer",
        "learning_rate": 1e-12,
        "target": 0.5,
        "profile_inputs": 9,
    }
    chats = [tiny.chat(text, "the dog") for text in TEXTS[:3]]
    tuned = tune(tiny.language_model(num_attention_heads=1, num_hidden_layers=1), chats, **options)
    # The answer's tokens include the query that chose its first word.
    assert tuned.before.samples.n_edges.eq(3).all()
    assert tuned.training.curvature[0] == pytest.approx(
        tuned.run["results"]["curvature_before"], abs=1e-5
    )
    assert tuned.training.variance[0] == pytest.approx(
        tuned.before.heads.variance_queries[0], abs=1e-5
    )
