"""Generated answers, predictions, kept columns and the table of features."""

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import curvgraph as cg
import tiny
from curvgraph.profiling import features
from curvgraph.profiling.journal import JournalWriter
from curvgraph_cli.main import main
from oracle import pot_curvature

TOKENIZER = tiny.chat_tokenizer()
CLASSIFIER = transformers.AutoModelForSequenceClassification
TEXTS = [*tiny.TEXTS, "the mat", "a bridge and a cat"]


def continued(model, prompt, count):
    """Return the greedy tokens and their probabilities, from whole passes without a cache."""
    ids = []
    probabilities = []
    while len(ids) < count and ids[-1:] != [2]:
        arguments = {"input_ids": torch.tensor([prompt + ids])}
        if model.config.is_encoder_decoder:
            decoder_ids = torch.tensor([[model.config.decoder_start_token_id, *ids]])
            arguments = {"input_ids": torch.tensor([prompt]), "decoder_input_ids": decoder_ids}
        probability, token = model(**arguments).logits[0, -1].softmax(0).max(0)
        ids.append(token.item())
        probabilities.append(probability.item())
    return ids, probabilities


@pytest.mark.parametrize("family", ["gpt2", "llama", "gemma2", "t5", "bart"])
def test_batched_answers_are_the_greedy_ones_whatever_the_checkpoint_prefers(family):
    model = tiny.language_model(family, tie_word_embeddings=False)
    model.generation_config.update(do_sample=True, repetition_penalty=5.0, num_beams=2)
    report = cg.profile(model, TEXTS, processor=TOKENIZER, generate=5, edges=2)
    for text, row in zip(TEXTS, report.inputs.itertuples(), strict=True):
        ids, probabilities = continued(model, TOKENIZER(text).input_ids, 5)
        assert row.answer == TOKENIZER.decode(ids, skip_special_tokens=True)
        answer_probabilities = [
            probability
            for token, probability in zip(ids, probabilities, strict=True)
            if token not in (0, 2)
        ]
        assert row.n_tokens_answer == len(answer_probabilities)
        confidence = np.exp(np.log(answer_probabilities).mean()) if answer_probabilities else np.nan
        assert_allclose(row.confidence, confidence, rtol=1e-4)
    assert report.inputs.n_tokens_answer.sum() > 5
    assert model.generation_config.do_sample


def test_generation_uses_the_cache_and_the_maps_come_from_one_pass():
    model = tiny.language_model()
    shapes = []
    chats = [tiny.chat("a cat", "this is replaced"), tiny.chat("the dog sat on a mat")]
    prompt = TOKENIZER.apply_chat_template(chats[0][:1], add_generation_prompt=True).input_ids
    ids = prompt + continued(model, prompt, 4)[0]
    maps = torch.cat(model(torch.tensor([ids]), output_attentions=True).attentions).flatten(0, 1)
    model.get_input_embeddings().register_forward_pre_hook(
        lambda _, args: shapes.append(args[0].shape)
    )
    report = cg.profile(
        model, chats, processor=TOKENIZER, generate=4, segment="answer:prompt", edges="all"
    )
    assert shapes == [(2, 10), (2, 1), (2, 1), (2, 1), (2, 14)]
    is_chosen = np.tri(10, k=-1, dtype=bool) & np.outer(np.arange(10) >= 5, np.arange(10) < 6)
    expected = [pot_curvature(attention.detach())[is_chosen].mean() for attention in maps]
    assert_allclose(report.samples.query("input == 0")["mean"], expected, atol=1e-5)
    assert "In 1 of the inputs, the model's own answer takes the place" in str(report.run["notes"])


@pytest.mark.parametrize("setting", ["suppress_tokens", "begin_suppress_tokens", "bad_words_ids"])
def test_tokens_that_the_checkpoint_rules_out_are_not_generated(setting):
    model = tiny.language_model()
    prompt = TOKENIZER(TEXTS[0], return_tensors="pt")
    [favourite], _ = continued(model, prompt.input_ids[0].tolist(), 1)
    setattr(model.generation_config, setting, [[favourite]] if "bad" in setting else [favourite])
    expected = model.generate(**prompt, max_new_tokens=3)[0, prompt.input_ids.shape[1] :]
    report = cg.profile(model, TEXTS[:1], processor=TOKENIZER, generate=3, edges=1)
    assert expected[0] != favourite
    assert report.inputs.answer[0] == TOKENIZER.decode(expected, skip_special_tokens=True)


@pytest.mark.parametrize("run", [cg.profile, cg.probe, cg.ablate])
def test_a_classifier_whose_output_is_not_a_number_is_refused(run):
    model = tiny.model("bert", CLASSIFIER)
    rows = [{"text": text, "label": 0} for text in TEXTS]
    model.classifier.bias.data[:] = torch.nan
    with pytest.raises(cg.CurvgraphError, match="output is not finite"):
        run(model, rows, processor=TOKENIZER)


def test_a_variant_and_a_vision_language_model_answer_too():
    model = tiny.language_model()
    with cg.vary_attention(model, "twicing"):
        expected = [continued(model, TOKENIZER(text).input_ids, 4)[0] for text in TEXTS]
    report = cg.profile(model, TEXTS, processor=TOKENIZER, generate=4, attention="twicing", edges=1)
    assert report.inputs.answer.tolist() == TOKENIZER.batch_decode(
        expected, skip_special_tokens=True
    )
    model, processor = tiny.vision_language_model()
    chat = tiny.chat([{"type": "image", "image": tiny.images(1)[0]}, {"type": "text", "text": "a"}])
    options = {"tokenize": True, "return_dict": True, "return_tensors": "pt"}
    batch = processor.apply_chat_template(chat, add_generation_prompt=True, **options)
    expected = processor.decode(
        model.generate(**batch, max_new_tokens=2)[0, 9:], skip_special_tokens=True
    )
    answer = cg.profile(model, [chat], processor=processor, generate=2).inputs.answer[0]
    assert answer == expected != ""


def test_a_stop_ends_the_answer_and_references_score_it():
    model = tiny.language_model()
    words = cg.profile(model, TEXTS[:1], processor=TOKENIZER, generate=6).inputs.answer[0].split()
    rows = [
        {"text": TEXTS[0], "answers": references}
        for references in (["zebra", words[1]], [words[2]], [])
    ]
    inputs = cg.profile(model, rows, processor=TOKENIZER, generate=6, stop=f" {words[2]}").inputs
    assert inputs.prediction.tolist() == inputs.answer.tolist() == [" ".join(words[:2])] * 3
    assert inputs.n_tokens_answer.eq(2).all()
    assert inputs.correct.tolist() == [True, False, pd.NA]
    with pytest.raises(cg.CurvgraphError, match="No input has a token of the segment answer"):
        cg.profile(model, rows, processor=TOKENIZER, generate=6, stop=words[0], segment="answer")


def test_under_a_max_length_the_prompt_makes_room_for_the_answer_at_its_start():
    model = tiny.language_model("gpt2")
    report = cg.profile(
        model, ["a " * 40 + "cat"], processor=TOKENIZER, generate=8, layers=0, max_length=512
    )
    assert report._attachments["examples"][0]["layouts"][0]["tokens"][22:24] == ["cat", "[SEP]"]
    with pytest.raises(cg.CurvgraphError, match="lower --generate"):
        cg.profile(model, ["a"], processor=TOKENIZER, generate=32)
    with pytest.raises(cg.CurvgraphError, match="no trained head that writes text"):
        cg.profile(tiny.model("gpt2"), ["a"], processor=TOKENIZER, generate=2)


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_a_classifiers_predictions(family):
    model = tiny.model(family, CLASSIFIER, id2label={0: "no", 1: "yes", 2: "maybe"})
    logits = torch.cat([model(**TOKENIZER(text, return_tensors="pt")).logits for text in TEXTS])
    probabilities = logits.softmax(1)
    names = np.array(["no", "yes", "maybe"])[probabilities.argmax(1)]
    wrong_label = "yes" if names[1] == "no" else "no"
    frame = pd.DataFrame(
        {"text": TEXTS, "label": [names[0].upper(), wrong_label, "NA", *names[3:]]}
    )
    inputs = cg.profile(model, frame, processor=TOKENIZER, edges=1).inputs
    assert inputs.prediction.tolist() == list(names)
    assert inputs.correct.tolist() == [True, False, pd.NA, True, True]
    assert_allclose(inputs.confidence, probabilities.max(1).values.detach(), rtol=1e-5)


def test_labels_that_are_counted_from_1_are_never_scored():
    model = tiny.model("bert", CLASSIFIER, num_labels=4)
    model.classifier.bias.data[3] = -99
    texts = [f"{first} {second}" for first in TEXTS for second in ("a", "cat", "dog", "mat")]
    predicted = model(**TOKENIZER(texts, padding=True, return_tensors="pt")).logits.argmax(1)
    rows = pd.DataFrame({"text": texts, "label": predicted + 1})
    with pytest.warns(cg.CurvgraphWarning, match="not scored. The labels seem to be .* plus one"):
        assert "correct" not in cg.profile(model, rows, processor=TOKENIZER, edges=1).inputs
    with pytest.raises(cg.CurvgraphError, match="ids plus one"):
        cg.ablate(model, rows, processor=TOKENIZER, by="random")


def test_labels_of_another_task_are_not_scored(tmp_path):
    model = tiny.model("bert", CLASSIFIER)
    rows = [{"text": text, "label": text[0]} for text in TEXTS]
    report = cg.profile(model, rows, processor=TOKENIZER, edges=1)
    assert "correct" not in report.inputs
    assert "The predictions are not scored. The label 'a'" in str(report.run["notes"])
    with pytest.raises(cg.CurvgraphError, match="none of the model's classes"):
        cg.profile(model, rows, processor=TOKENIZER, label_column="label")
    # This checkpoint names a classifier but lacks its weights.
    tiny.save_fixed(tmp_path, "bert")
    model.config.architectures = ["BertForSequenceClassification"]
    model.config.save_pretrained(tmp_path)
    assert "prediction" not in cg.profile(tmp_path, rows, keep="label", edges=1).inputs


def test_kept_columns_keep_their_values_and_types_on_disk(bert_folder, tmp_path):
    columns = {
        "id": ["007", "8"],
        "count": ["3", "-4"],
        "score": [0.1, None],
        "section": ["1.1", "1.10"],
        "ok": ["TRUE", False],
        '=a, "b"': ["=1+1", "x" * 2_000_000],
        "name": [["é"], None],
    }
    frame = pd.DataFrame({"text": TEXTS[:2]} | columns)
    report = cg.profile(bert_folder, frame, keep=list(columns), edges=1)
    kept_columns = report.inputs.iloc[:, 6:].to_dict("list")
    assert_allclose(kept_columns.pop("score"), [0.1, np.nan])
    assert kept_columns == {
        **{name: columns[name] for name in ("id", "section", '=a, "b"')},
        **{"count": [3, -4], "ok": [True, False], "data_name": ['["é"]', ""]},
    }
    assert_frame_equal(
        cg.Report.load(report.save(tmp_path / "run", figures="none")).inputs, report.inputs
    )
    assert '"\'=a, ""b"""' in (tmp_path / "run/inputs.csv").read_text()[:200]
    with pytest.raises(cg.CurvgraphError, match="give --keep one of 'text', 'id'"):
        cg.profile(bert_folder, frame, keep="absent")


def test_a_users_own_column_called_correct_is_not_our_score(bert_folder):
    rows = [{"text": text, "correct": True} for text in TEXTS]
    report = cg.profile(bert_folder, rows, keep="correct", edges=1)
    assert report.inputs.correct.all()
    assert "are correct" not in str(report.run["notes"])


def test_features_have_a_row_for_each_input_and_a_column_for_each_measure_and_head(
    tmp_path, monkeypatch
):
    rows = [{"text": text, "id": k} for k, text in enumerate(["", *TEXTS])]
    report = cg.profile(tiny.model("t5"), rows, processor=TOKENIZER, keep="id", edges=3)
    feature_table = report.features()
    assert (feature_table.shape, feature_table.id.tolist()) == ((5, 3 + 8 * 9), [1, 2, 3, 4, 5])
    for row in report.samples.itertuples():
        feature_row = feature_table.set_index("input").loc[row.input]
        head_name = f"{row.stack}_L{row.layer}_H{row.head}"
        assert (feature_row[f"curvature_{head_name}"], feature_row[f"entropy_{head_name}"]) == (
            row.mean,
            row.entropy,
        )
    report.save(tmp_path / "run", figures="none")
    monkeypatch.setattr(features, "_CELLS_AT_ONCE", 100)
    monkeypatch.setattr("curvgraph.runs.result._BYTES_READ_AT_ONCE", 0)
    monkeypatch.setattr("curvgraph.runs.tables._BLOCK_BYTES", 700)
    command = ["export", f"{tmp_path}/run", "--table", "features", "--out", f"{tmp_path}/f.parquet"]
    assert main(command) == 0
    assert_frame_equal(pd.read_parquet(tmp_path / "f.parquet"), feature_table)


def test_a_run_with_answers_resumes_unless_its_references_have_changed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for part in (tiny.language_model(), TOKENIZER):
        part.save_pretrained("model")
    frame = pd.DataFrame({"q": TEXTS, "gold": "cat", "id": range(5)})
    frame.to_csv("a.csv")
    command = r"profile model --data a.csv --template {q}\n= --generate 3 --stop \n --keep id"
    command += " --label-column gold --segment answer --batch-size 2 --figures none --out"
    command = command.split()
    assert main([*command, "whole"]) == 0
    assert cg.Report.load("whole").run["data"]["template"] == "{q}\n="
    finish_batch = JournalWriter.finish_batch

    def interrupted(self, inputs, *others):
        if inputs[0].position > 0:
            raise KeyboardInterrupt
        finish_batch(self, inputs, *others)

    with monkeypatch.context() as patch:
        patch.setattr(JournalWriter, "finish_batch", interrupted)
        assert main([*command, "run"]) != 0
    for changed_flags in (
        ["--generate", "4"],
        ["--segment", "prompt"],
        ["--template", "{q}"],
        ["--keep", "q"],
    ):
        assert main([*command, "run", "--resume", *changed_flags]) == 1
    frame.assign(gold="dog").to_csv("a.csv")
    assert main([*command, "run", "--resume"]) == 1
    frame.to_csv("a.csv")
    assert main([*command, "run", "--resume"]) == 0
    for name in ("inputs.csv", "samples.csv"):
        assert (tmp_path / "run" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()
