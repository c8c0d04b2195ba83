import shutil
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
import transformers
from safetensors.torch import load_file
from torch.nn.functional import cross_entropy
from torch.testing import assert_close

import curvgraph as cg
import tiny
from curvgraph.finetuning import FINETUNING
from curvgraph.runs.locations import recalled_locations, remember_locations
from curvgraph_cli.main import main

QUICK = {"max_steps": 4, "learning_rate": 1e-2, "profile_inputs": 1, "figures": "none"}
QUICK |= {"batch_size": 2, "device": "cpu", "threads": 1}
CLASSIFIER = transformers.AutoModelForSequenceClassification
TEXTS = [*tiny.TEXTS, "a cat ran quickly", "the mat", "dog and cat slept"]
SECOND = [{"text": text, "label": "xyz"[k % 3]} for k, text in enumerate(TEXTS * 2)]


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    """Return a run whose columns must be named. plain.csv has its data with the usual names."""
    folder = tmp_path_factory.mktemp("first")
    rows = pd.DataFrame({"text": TEXTS, "label": [*"ababab"]})
    rows.set_axis(["said", "kind"], axis=1).assign(other="a dog").to_csv(folder / "first.csv")
    rows.to_csv(folder / "plain.csv", index=False)
    data = folder / "first.csv"
    columns = {"text_column": "said", "label_column": "kind"}
    model = tiny.save_fixed(folder / "bert", "bert")
    return cg.finetune(model, data, eval_data=data, out=folder / "run", **columns, **QUICK)


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def second(first, data=SECOND, **options):
    """Fine-tune the first run's model on a second task, while following the first task."""
    return cg.finetune(first.folder / "model", data, **QUICK | {"follow": first.folder} | options)


def first_loss(model):
    """Return the model's loss on the first task."""
    batch = tiny.tokenizer()(TEXTS, padding=True, return_tensors="pt")
    with torch.no_grad():
        return model.eval()(**batch, labels=torch.tensor([0, 1] * 3)).loss.item()


@pytest.mark.parametrize("options", [{}, {"lora": 2}, {"attention": "neutreno"}, {"target": 0.3}])
def test_the_first_head_reads_the_trained_body_and_training_is_unchanged(first, options):
    tuned, alone = second(first, **options), second(first, follow=None, **options)
    weights = (load_file(run.folder / "model/model.safetensors") for run in (tuned, alone))
    assert_close(*weights, atol=0, rtol=0)
    model = CLASSIFIER.from_pretrained(first.folder / "model")
    log = tuned.training
    losses = log.followed_loss.dropna()
    for step, body in (
        (0, model.bert),
        (-1, CLASSIFIER.from_pretrained(tuned.folder / "model").bert),
    ):
        model.bert = body
        with cg.vary_attention(model, options.get("attention", cg.Variant())):
            assert losses.iloc[step] == pytest.approx(first_loss(model), rel=1e-4)
    assert log.step[losses.index].tolist() == [0, 1, 2, 3, 4]
    assert losses.iloc[0] != losses.iloc[-1] == pytest.approx(tuned.followed.loss.mean())


def test_a_run_and_its_held_out_data_are_followed_alike_from_that_runs_last_score(first):
    by_run, by_data = (
        second(first, follow=task) for task in (first, first.folder.parent / "plain.csv")
    )
    assert by_run.followed.equals(by_data.followed)
    assert by_run.run["followed"]["before"] == first.run["results"]["eval_accuracy"]


def test_held_out_scores_keep_the_order_of_the_data_whatever_their_lengths(first):
    model = CLASSIFIER.from_pretrained(first.folder / "model")
    batch = tiny.tokenizer()(TEXTS, padding=True, return_tensors="pt")
    losses = cross_entropy(model(**batch).logits, torch.tensor([0, 1] * 3), reduction="none")
    for table in (first.held_out, second(first, learning_rate=1e-12).followed):
        assert table.loss.tolist() == pytest.approx(losses.tolist(), rel=1e-5)


def test_tasks_with_the_same_classes_share_the_trained_head(first):
    tuned = second(first, [row | {"label": "ba"[k % 2]} for k, row in enumerate(SECOND)])
    expected = first_loss(CLASSIFIER.from_pretrained(tuned.folder / "model"))
    assert tuned.followed.loss.mean() == pytest.approx(expected, rel=1e-4)


def test_a_language_model_is_followed_through_its_training_as_a_classifier():
    model = tiny.save_fixed("llama", "llama", transformers.AutoModelForCausalLM)
    tuned = cg.finetune(model, SECOND, follow=TEXTS[:1], **QUICK)
    batch = tiny.tokenizer()(TEXTS[:1], return_tensors="pt")
    loss = transformers.AutoModelForCausalLM.from_pretrained(model)(
        **batch, labels=batch.input_ids
    ).loss
    followed = tuned.run["followed"]
    assert (followed["score"], followed["before"]) == (
        "perplexity",
        pytest.approx(loss.exp().item()),
    )


def test_an_image_classifier_is_followed_under_its_first_head():
    def labelled(classes):
        return [
            {"image": image, "label": classes[k % len(classes)]} for k, image in enumerate(images)
        ]

    images = tiny.images(6)
    classifier = transformers.AutoModelForImageClassification
    first = cg.finetune(tiny.save_fixed("vit", "vit"), labelled("ab"), out="first", **QUICK)
    tuned = second(first, labelled("xyz"), follow=labelled("ab"))
    model = classifier.from_pretrained(first.folder / "model")
    model.vit = classifier.from_pretrained(tuned.folder / "model").vit
    logits = model(**tiny.image_processor()(images, return_tensors="pt")).logits
    losses = cross_entropy(logits, torch.tensor([0, 1] * 3), reduction="none")
    assert tuned.followed.loss.tolist() == pytest.approx(losses.tolist(), rel=1e-5)


def test_the_command_sets_it_beside_the_control_and_resumes(first, capsys, monkeypatch):
    pd.DataFrame(SECOND).to_csv("second.csv", index=False)
    command = f"finetune {first.folder}/model --data second.csv --target {first.folder}/after"
    command += " --max-steps 4 --save-steps 2 --learning-rate 1e-2 --profile-inputs 1"
    command += " --figures none --control --threads 1 --device cpu"
    following = [*command.split(), "--follow", str(first.folder), "--out"]

    def save(self, *arguments, save_checkpoint=cg.CurvatureTrainer._save_checkpoint):
        save_checkpoint(self, *arguments)
        if not Path("stopped").exists():
            shutil.copytree("whole", "stopped")

    with monkeypatch.context() as patch:
        patch.setattr(cg.CurvatureTrainer, "_save_checkpoint", save)
        assert main([*following, "whole"]) == 0
    whole = cg.FineTuning.load("whole")
    accuracy, control_accuracy = (run.followed.n_correct.mean() for run in (whole, whole.control))
    sentence = (
        f"to {accuracy:.3f}, against {control_accuracy:.3f} in the control: "
        f"{100 * (accuracy - control_accuracy):+.1f} points"
    )
    assert sentence in capsys.readouterr().out
    drawn = [line.get_ydata()[-1] for line in whole.plot("followed").axes[0].lines]
    assert drawn == pytest.approx([accuracy, control_accuracy])

    assert main([*command.split(), "--out", "stopped", "--resume"]) == 1
    assert "the task to follow has changed" in capsys.readouterr().err
    assert main([*following, "stopped", "--resume"]) == 0
    assert cg.FineTuning.load("stopped").training.equals(whole.training)


def test_what_cannot_be_followed_is_refused_and_nothing_is_written(first):
    untrained = first.folder.parent / "bert"
    changed = shutil.copytree(first.folder, first.folder.with_name("changed"))
    record = changed / "finetune.json"
    record.write_text(record.read_text().replace(first.run["data"]["content"], "0"))
    locations = SimpleNamespace(**recalled_locations(first.folder, FINETUNING))
    remember_locations(locations, changed, FINETUNING)
    for model, options, message in [
        (untrained, {"follow": first}, "no trained head"),
        (untrained, {"follow": TEXTS}, "no trained head"),
        (first.folder / "model", {"follow": SECOND}, "no trained head"),
        (first.folder / "model", {"follow": "absent.csv"}, "--follow cannot be read"),
        (first.folder / "model", {"follow": changed}, "has changed since that run"),
        (first.folder / "model", {"follow": first, "task": "masked-lm"}, "does not fit"),
        (untrained, {"follow": first, "from_scratch": True}, "no task to forget"),
    ]:
        with pytest.raises(cg.CurvgraphError, match=message):
            cg.finetune(model, SECOND, out="run", **QUICK | options)
        assert not list(Path("run").glob("[!.]*"))
