"""No default cuts an input that the model can read, and every cut or skip is reported."""

import warnings

import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import curvgraph as cg
import tiny
from answers import answer_text
from curvgraph.inputs import batch_sizes
from curvgraph.models import text_encoder
from curvgraph.profiling import long_maps
from curvgraph.profiling.journal import JournalWriter
from curvgraph_cli.main import main

TOKENIZER = tiny.chat_tokenizer()
CLASSIFIER = transformers.AutoModelForSequenceClassification
QUICK = {"processor": TOKENIZER, "edges": 1, "examples": 0}
TUNING = {"processor": TOKENIZER, "max_steps": 1, "figures": "none", "profile_inputs": 1}


def words(count, start=0):
    """Return a text of `count` words, whose choice depends on `start`."""
    vocabulary = tiny.WORDS.split()[:14]
    return " ".join(vocabulary[(start + k * k) % 14] for k in range(count))


def shapes_seen(model):
    """Return a list that collects the shape of each batch of ids that the model reads."""
    shapes = []
    embedding = model.get_input_embeddings()
    embedding.register_forward_pre_hook(lambda _, args: shapes.append(tuple(args[0].shape)))
    return shapes


@pytest.mark.parametrize(
    "data",
    [
        words(730),
        (words(400), words(329)),
        tiny.chat(words(700), words(27)),
        {"prompt": words(700), "completion": " " + words(30)},
    ],
    ids=["text", "pair", "chat", "completion"],
)
def test_every_form_is_read_whole(data):
    report = cg.profile(tiny.language_model(max_position_embeddings=1024), [data], **QUICK)
    assert report.samples.n_tokens.eq(732).all()
    assert not report.inputs.truncated.any()


def test_every_command_reads_a_long_text_whole(tmp_path):
    model = tiny.model("bert", CLASSIFIER, max_position_embeddings=1024)
    rows = [{"text": words(600, k), "label": k % 2} for k in range(4)]
    probed = cg.probe(model, rows, processor=TOKENIZER, probes="calibration")
    ablated = cg.ablate(model, rows, processor=TOKENIZER, by="entropy", shares=0.5, draws=1)
    assert probed.run["inputs"]["truncated"] == ablated.run["inputs"]["truncated"] == 0
    tuned = cg.finetune(model, rows, out=tmp_path / "run", **TUNING)
    assert tuned.after.samples.n_tokens.eq(602).all()
    dataset = [TOKENIZER(row["text"]) | {"labels": row["label"]} for row in rows[:1]]
    arguments = transformers.TrainingArguments(tmp_path / "trained", max_steps=1, use_cpu=True)
    callback = cg.CurvatureCallback(dataset, edges=1)
    transformers.Trainer(model, arguments, train_dataset=dataset, callbacks=[callback]).train()
    assert callback.history.at(1).samples.n_tokens.eq(602).all()


def test_an_answer_follows_the_whole_prompt():
    model = tiny.language_model(max_position_embeddings=1024)
    prompt = TOKENIZER(words(730), return_tensors="pt")
    expected = TOKENIZER.decode(
        model.generate(**prompt, max_new_tokens=4)[0, 732:], skip_special_tokens=True
    )
    inputs = cg.profile(model, [words(730)], generate=4, **QUICK).inputs
    assert (inputs.n_tokens_prompt[0], inputs.answer[0]) == (732, expected)


@pytest.mark.parametrize("family", ["gpt2", "bart"])
def test_a_prompt_that_does_not_fit_is_skipped_and_never_scored(family):
    rows = [{"text": words(count), "answer": "cat"} for count in (40, 5)]
    with pytest.warns(cg.CurvgraphWarning, match="Skipped 1 .* its prompt does not fit") as caught:
        report = cg.profile(tiny.language_model(family), rows, generate=4, **QUICK)
    assert report.inputs.input.tolist() == [1]
    assert "of 1 predictions" in str(report.run["notes"])
    filenames = {warning.filename for warning in caught if warning.category is cg.CurvgraphWarning}
    assert filenames == {__file__}
    limit = int(report.run["skipped"][0]["reason"].split("--max-length ")[1].split()[0])
    cut = cg.profile(tiny.language_model(family), rows, generate=4, max_length=limit, **QUICK)
    assert cut.inputs.truncated.tolist() == [True, False]


def test_past_the_models_positions_a_given_answer_loses_its_end_and_its_prompt_nothing():
    chats = [tiny.chat(words(24), words(20)), tiny.chat(words(40), "cat")]
    report = cg.profile(tiny.language_model(), chats, **QUICK)
    assert report.inputs[["input", "n_tokens_prompt", "n_tokens_answer"]].values.tolist() == [
        [0, 28, 4]
    ]


def test_a_cut_is_in_the_answer_and_python_hears_of_it():
    with pytest.warns(cg.CurvgraphWarning, match="1 of the texts had to be truncated to 32 tokens"):
        report = cg.profile(tiny.model("bert"), [words(40), "a cat"], **QUICK)
    assert "1 input was truncated to 32 tokens" in answer_text(report)
    with warnings.catch_warnings(action="error", category=cg.CurvgraphWarning):
        cg.profile(tiny.model("bert"), tiny.TEXTS, **QUICK)


def test_texts_that_are_mostly_unknown_tokens_are_in_the_answer():
    with pytest.warns(cg.CurvgraphWarning, match="In 1 of the inputs, many of the tokens are unk"):
        report = cg.profile(tiny.model("bert"), ["ο σκύλος τρέχει cat", *tiny.TEXTS], **QUICK)  # noqa: RUF001
    assert "many of the tokens are unknown" in answer_text(report)


@pytest.mark.parametrize("command", ["profile", "probe", "ablate"])
def test_an_input_past_our_own_limit_is_refused_before_any_work(command, monkeypatch):
    monkeypatch.setattr(long_maps, "MAX_TOKENS", 60)
    monkeypatch.setattr(text_encoder, "MAX_TOKENS", 60)
    model = tiny.language_model(max_position_embeddings=1024)
    shapes = shapes_seen(model)
    texts = [*(words(5, k) for k in range(9)), words(59)]
    with pytest.raises(cg.CurvgraphError, match=r"Input 9 is past .* --max-length 60\."):
        getattr(cg, command)(model, texts, processor=TOKENIZER)
    assert shapes == []
    report = getattr(cg, command)(model, texts, processor=TOKENIZER, max_length=60)
    assert report.run["inputs"]["truncated"] == 1


def test_the_limit_is_8192_tokens_in_a_model_without_one():
    with pytest.raises(cg.CurvgraphError, match="--max-length 8192"):
        cg.profile(tiny.model("t5", attention="eager"), ["a cat", words(8191)], **QUICK)


def test_language_modelling_takes_a_text_past_our_limit_in_pieces(monkeypatch, tmp_path):
    monkeypatch.setattr(long_maps, "MAX_TOKENS", 60)
    monkeypatch.setattr(text_encoder, "MAX_TOKENS", 60)
    model = tiny.language_model(max_position_embeddings=1024)
    texts = [words(100), words(100, 1)]
    assert cg.finetune(model, texts, out=tmp_path / "run", **TUNING).run["data"]["train"] == 2


@given(st.lists(st.integers(1, 3000)), st.integers(1, 16))
def test_a_batch_of_long_inputs_needs_no_more_memory_than_a_full_one(lengths, size):
    batches = list(batch_sizes.sized_batches(lengths, size, int))
    assert [length for batch in batches for length in batch] == lengths
    for batch in batches:
        assert len(batch) == 1 or len(batch) * max(*batch, 512) ** 2 <= size * 512**2


def test_long_inputs_run_in_smaller_batches():
    model = tiny.model("llama", max_position_embeddings=2048)
    shapes = shapes_seen(model)
    cg.profile(model, [words(n, k) for k, n in enumerate([1022] * 3 + [5] * 13)], layers=0, **QUICK)
    assert shapes == [(2, 1024), (2, 1024), (4, 7), (8, 7)]


def test_long_examples_are_accumulated_to_the_same_step(monkeypatch, tmp_path):
    model = tiny.model("bert", CLASSIFIER, hidden_dropout_prob=0, attention_probs_dropout_prob=0)
    rows = [{"text": words(10 + k, k), "label": k % 2} for k in range(10)]
    options = TUNING | {"batch_size": 4, "max_steps": 2, "log_steps": 1, "learning_rate": 1e-2}
    whole = cg.finetune(model, rows, out=tmp_path / "whole", **options)
    monkeypatch.setattr(batch_sizes, "FULL_BATCH_TOKENS", 16)
    monkeypatch.setattr("curvgraph.finetuning.trainer_setup._MOST_TOKENS_WITHOUT_CHECKPOINTING", 16)
    divided = cg.finetune(model, rows, out=tmp_path / "divided", **options)
    saved = tmp_path / "divided/checkpoints/checkpoint-2/training_args.bin"
    arguments = torch.load(saved, weights_only=False)
    assert (arguments.per_device_train_batch_size, arguments.gradient_checkpointing) == (2, True)
    assert_allclose(divided.training.task_loss, whole.training.task_loss, atol=1e-5)


def test_a_resumed_run_takes_its_options_from_its_record(
    bert_folder, tmp_path, monkeypatch, capsys
):
    data = tmp_path / "texts.txt"
    data.write_text("\n".join(words(20, k) for k in range(4)))
    command = ["profile", bert_folder, "--data", str(data), "--figures", "none"]
    flags = "--max-length 9 --edges 5 --seed 3 --layers 1 --laziness 0.5 --batch-size 2".split()
    assert main([*command, *flags, "--out", str(tmp_path / "whole")]) == 0
    finish_batch = JournalWriter.finish_batch
    command = [*command, "--out", str(tmp_path / "run")]

    def interrupted(*arguments):
        finish_batch(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(JournalWriter, "finish_batch", interrupted)
        assert main([*command, *flags]) == 130
    assert main([*command, "--resume", "--seed", "0"]) == 1
    assert "seed 3 against 0" in capsys.readouterr().err
    assert main([*command, "--resume"]) == 0
    assert (tmp_path / "run/heads.csv").read_text() == (tmp_path / "whole/heads.csv").read_text()
