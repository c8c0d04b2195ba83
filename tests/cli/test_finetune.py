import json
import math
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
import transformers
from pandas.testing import assert_frame_equal
from torch.testing import assert_close

import curvgraph as cg
import tiny
from answers import answer_text
from curvgraph_cli.main import main

WORDS = ["the", "sat", "ran", "on", "under", "mat", "bridge", "slept"]
ROWS = pd.DataFrame(
    [
        (f"{pet} {first_word} {second_word}" + " quickly" * (k % 4), pet)
        for pet in ("cat", "dog")
        for k, first_word in enumerate(WORDS)
        for second_word in WORDS[:5]
    ],
    columns=["text", "label"],
)
QUICK = ["--max-steps", "4", "--profile-inputs", "3", "--log-steps", "2", "--device", "cpu"]
QUICK += ["--figures", "none"]


@pytest.fixture(autouse=True)
def _data(_in_an_empty_folder):
    ROWS.to_csv("pets.csv", index=False)
    Path("pets.txt").write_text("\n".join(ROWS.text))


def command(model, flags, data="pets.csv", out="run"):
    return ["finetune", str(model), "--data", data, "--out", out, *QUICK, *flags.split()]


def finetune(model, flags="", data="pets.csv", out="run"):
    """Run the command, and return the run's record."""
    assert main(command(model, flags, data, out)) == 0
    return json.loads(Path(out, "finetune.json").read_text())


def saved(family, auto=transformers.AutoModel, tokenizer=None, **changes):
    """Save a tiny model and a tokenizer, and return the name of their folder."""
    tiny.model(family, auto, **changes).save_pretrained(family)
    (tokenizer or tiny.tokenizer()).save_pretrained(family)
    return family


def weights(folder):
    return transformers.AutoModel.from_pretrained(folder).state_dict()


def test_a_run_draws_its_curves_and_its_checkpoints_can_be_profiled(bert_folder):
    finetune(bert_folder, "--target 0.5 --figures svg --keep-checkpoints 3")
    assert {path.name for path in Path("run/figures").iterdir()} == {
        "training.svg",
        "depth.svg",
        "heads.svg",
        "measures.svg",
    }
    assert "Target" in Path("run/figures/training.svg").read_text()
    assert 'href="after/report.html"' in Path("run/report.html").read_text()
    change, after = cg.Comparison.load("run/change"), cg.Report.load("run/after")
    assert change.run["paired"]
    assert change.heads.mean_b.tolist() == pytest.approx(after.heads["mean"])
    assert main(["plot", "run", "--figures", "pdf"]) == 0
    assert Path("run/figures/training.pdf").exists()
    assert cg.profile_checkpoints("run", ["a cat"]).heads.step.unique().tolist() == [0, 2, 3, 4]


@pytest.mark.parametrize("flags", ["", "--lora 2", "--attention twicing"])
def test_a_history_begins_at_the_starting_model_and_names_the_missing_steps(flags, bert_folder):
    finetune(bert_folder, f"--max-steps 8 --save-steps 2 --learning-rate 1e-2 {flags}")
    rows = [{"text": "a cat", "label": "cat"}, {"text": "a dog ran", "label": "dog"}]
    history = cg.profile_checkpoints("run", rows, out="history", figures="none")
    variant = {"attention": "twicing"} if "twicing" in flags else {}
    start = cg.profile(bert_folder, ["a cat", "a dog ran"], **variant)
    assert history.steps == [0, 6, 8]
    assert history.at(0).heads["mean"].tolist() == pytest.approx(start.heads["mean"])
    assert "no checkpoint of steps 1 to 5" in answer_text(history)
    if "lora" in flags:  # An adapter's checkpoint does not name its classes, so it is not scored.
        return
    accuracies = [history.at(step).inputs.correct.mean() for step in (6, 8)]
    assert "Accuracy went from {:.3f} at step 6 to {:.3f} at".format(*accuracies) in answer_text(
        history
    )
    assert history._page().tables["Mean over heads"].accuracy.tolist()[1:] == accuracies
    assert list(history._page().tables["Each layer's curvature, by step"])[-1] == "step 8"


def test_single_heads_are_regularized_and_profiled(bert_folder):
    results = finetune(bert_folder, "--heads 0.1,1.0 --target 0.5")["results"]
    heads = cg.Report.load("run/after").heads.query("layer != head")
    assert results["curvature_after"] == pytest.approx(heads["mean"].mean(), abs=1e-6)
    assert "the heads 0.1,1.0" in cg.FineTuning.load("run").methods()


def test_a_classifier_learns_and_loads_in_plain_transformers(bert_folder):
    flags = (
        "--max-steps 40 --log-steps 10 --learning-rate 1e-2 --regularizer variance --strength 0.5"
    )
    record = finetune(bert_folder, flags)
    assert (record["task"], record["results"]["eval_accuracy"]) == ("text-classification", 1)
    classify = transformers.pipeline("text-classification", "run/model", device="cpu")
    predictions = classify(["dog sat on", "cat ran on"])
    assert [prediction["label"] for prediction in predictions] == ["dog", "cat"]

    log = pd.read_csv("run/training.csv")
    assert log.step.tolist() == [1, 10, 20, 30, 40]
    unused = "eval_perplexity eval_spearman eval_f1 eval_curvature followed_loss followed_score"
    assert log[1:].drop(columns=unused.split()).notna().all(axis=None)
    assert log.strength.eq(0.5).all()
    assert log.penalty[0] == pytest.approx(0.5 * math.log1p(log.variance[0]))
    before, after = (cg.Report.load(f"run/{when}") for when in ("before", "after"))
    assert_frame_equal(before.inputs, after.inputs)
    assert record["results"]["curvature_after"] == pytest.approx(after.heads["mean"].mean())
    again = cg.profile("run/model", after.inputs.name.tolist(), device="cpu")
    assert again.heads["mean"].mean() == pytest.approx(after.heads["mean"].mean(), abs=1e-5)


@pytest.mark.parametrize(
    ("family", "data", "flags", "task"),
    [
        ("bert", "pets.txt", "", "masked-lm"),
        ("bert", "pets.csv", "--task masked-lm --precision bf16", "masked-lm"),
        ("gpt2", "pets.txt", "--gradient-checkpointing", "causal-lm"),
        ("gpt2", "pets.csv", "", "text-classification"),
        ("llama", "pets.txt", "--accumulate 2", "causal-lm"),
        ("t5", "pets.csv", "", "text-classification"),
    ],
)
def test_the_task_is_inferred(family, data, flags, task):
    tokens = {"gpt2": {"pad_token": None}, "t5": {"eos_token": "[SEP]"}}.get(family, {})
    model = saved(family, tokenizer=tiny.tokenizer(**tokens))
    record = finetune(model, f"{flags} --regularizer curvature", data)
    assert record["task"] == task
    assert (record["results"]["eval_perplexity"] is not None) == task.endswith("-lm")


def test_perplexity_weighs_every_token_alike_and_long_texts_lose_no_words():
    Path("held.txt").write_text("cat sat\n" + "the dog ran " * 5 + "\na mat")
    flags = "--eval-data held.txt --batch-size 2 --max-length 12"
    results = finetune(saved("gpt2"), flags, "pets.txt")["results"]
    model = transformers.AutoModelForCausalLM.from_pretrained("run/model")
    words = ("the dog ran " * 5).split()
    pieces = ["cat sat", " ".join(words[:10]), " ".join(words[10:]), "a mat"]
    ids = [tiny.tokenizer()(piece, return_tensors="pt").input_ids for piece in pieces]
    total = sum(model(row, labels=row).loss.item() * (row.numel() - 1) for row in ids)
    expected = math.exp(total / sum(row.numel() - 1 for row in ids))
    assert results["eval_perplexity"] == pytest.approx(expected, rel=1e-4)


def test_images_in_class_folders_from_a_bare_config():
    for k, image in enumerate(tiny.images(10)):
        Path("photos", "ab"[k % 2]).mkdir(parents=True, exist_ok=True)
        image.save(f"photos/{'ab'[k % 2]}/{k}.png")
    Path("photos/a/broken.png").write_text("no image")
    tiny.config("vit").to_json_file("vit.json")
    record = finetune("vit.json", "--from-scratch --target 0.5", "photos")
    assert (record["task"], record["classes"]) == ("image-classification", ["a", "b"])
    assert [skip["name"] for skip in record["skipped"]] == ["a/broken.png"]
    assert cg.profile("run/model").run["stacks"]["encoder"]["grid"] == [4, 4]


@pytest.mark.parametrize(
    ("classes", "kept"), [("DOG CAT", True), ("yes no", False), ("a b c", False)]
)
def test_a_head_is_kept_only_for_its_own_classes(classes, kept):
    auto = transformers.AutoModelForSequenceClassification
    original = auto.from_pretrained(saved("bert", auto, id2label=dict(enumerate(classes.split()))))
    finetune("bert", "--learning-rate 1e-12")
    tuned = auto.from_pretrained("run/model")
    assert list(tuned.config.id2label.values()) == (["DOG", "CAT"] if kept else ["cat", "dog"])
    assert torch.allclose(tuned.classifier.weight, original.classifier.weight[:2]) == kept
    assert_close(tuned.bert.state_dict(), original.bert.state_dict())


def test_a_sorted_file_is_drawn_from_as_a_whole_by_the_seed(bert_folder):
    held_out = []
    for seed in (0, 0, 1):
        flags = f"--limit 30 --eval-share 0.4 --profile-inputs 99 --seed {seed} --overwrite"
        record = finetune(bert_folder, flags)
        assert (record["data"]["train"], record["data"]["held_out"]) == (18, 12)
        held_out.append(cg.Report.load("run/after").inputs.input.tolist())
        assert set(ROWS.label[held_out[-1]]) == {"cat", "dog"}
    assert held_out[0] == held_out[1] != held_out[2]


@pytest.mark.parametrize(("family", "data"), [("bert", "pets.csv"), ("gpt2", "pets.txt")])
def test_lora_trains_adapters_and_saves_a_plain_model(family, data):
    finetune(saved(family), "--lora 2 --learning-rate 1e-2 --regularizer curvature", data)
    before, after = weights(family), weights("run/model")
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert changed
    assert all(
        name.endswith("weight") and before[name].ndim == 2 and "embed" not in name
        for name in changed
    )
    merged, adapter = (
        cg.profile(f"run/{part}", tiny.TEXTS).heads
        for part in ("model", "checkpoints/checkpoint-4")
    )
    assert_frame_equal(adapter, merged, atol=1e-4)


def test_lora_without_peft_says_how_to_install_it(bert_folder, failure, monkeypatch):
    monkeypatch.setitem(sys.modules, "peft", None)
    assert "pip install '.[lora]'" in failure(*command(bert_folder, "--lora 2"))


@pytest.mark.parametrize(
    ("data", "extra"),
    [
        ("pets.csv", ""),
        ("pets.txt", ""),
        ("pets.csv", "--lora 2"),
        ("pets.csv", "--group-by-length --input-share 0.5"),
    ],
)
@pytest.mark.quick_cases("group-by-length")
def test_an_interrupted_run_resumes_to_the_same_end(bert_folder, failure, monkeypatch, data, extra):
    flags = f"--max-steps 13 --save-steps 7 --target 0.2 --learning-rate 1e-2 {extra}"
    whole = finetune(bert_folder, flags, data, "whole")

    def interrupt(self, step, finish=cg.CurvatureTrainer._finish_step):
        if self.state.global_step == 10:
            raise KeyboardInterrupt
        finish(self, step)

    with monkeypatch.context() as patch:
        patch.setattr(cg.CurvatureTrainer, "_finish_step", interrupt)
        assert main(command(bert_folder, flags, data)) == 130
    Path("run/checkpoints/checkpoint-12").mkdir()  # A kill during saving would leave this.
    assert "--resume" in failure(*command(bert_folder, flags, data))
    assert "target 0.2 against 0.3" in failure(
        *command(bert_folder, f"{flags} --resume --target 0.3", data)
    )
    original = Path(data).read_text()
    Path(data).write_text(original.replace("bridge", "mat"))
    assert "has changed" in failure(*command(bert_folder, f"{flags} --resume", data))
    Path(data).write_text(original)

    assert finetune(bert_folder, f"{flags} --resume", data)["results"] == whole["results"]
    assert Path("run/training.csv").read_text() == Path("whole/training.csv").read_text()


def test_a_run_that_stopped_after_its_last_step_is_completed(bert_folder):
    record = finetune(bert_folder)
    shutil.rmtree("run/after")
    results = record.pop("results")
    del record["tables"]
    Path("run/finetune.json").write_text(json.dumps(record))
    assert finetune(bert_folder, "--resume")["results"] == results


def test_resume_starts_a_run_and_leaves_a_finished_one_as_it_is(bert_folder, failure):
    record = finetune(bert_folder, "--resume")
    written = {path: path.stat().st_mtime_ns for path in Path("run").rglob("*")}
    assert finetune(bert_folder, "--resume") == record
    assert "same options" in failure(*command(bert_folder, "--resume --seed 5"))
    assert {path: path.stat().st_mtime_ns for path in Path("run").rglob("*")} == written


def test_a_missed_target_is_reported(bert_folder, capsys):
    assert finetune(bert_folder, "--target -0.9")["results"]["target_reached"] is False
    assert "target -0.9 was missed" in capsys.readouterr().out


def test_saving_draws_no_bars_over_the_runs_own(bert_folder, capsys):
    finetune(bert_folder, "--save-steps 2")
    assert "Writing model shards" not in capsys.readouterr().err
    saved("bert")
    assert "Writing model shards" in capsys.readouterr().err


def test_a_loss_that_is_not_finite_stops_the_run(bert_folder, failure):
    assert "lower the learning rate" in failure(*command(bert_folder, "--learning-rate 1e30"))
    assert not Path("run/model").exists()


@pytest.mark.parametrize("is_second_task", [False, True])
def test_two_processes_give_the_run_of_one(torchrun, is_second_task):
    model = saved("bert", hidden_dropout_prob=0.0, attention_probs_dropout_prob=0.0)
    flags = "--target 0.2 --learning-rate 1e-3 --eval-share 0.11"
    if is_second_task:
        finetune(model, out="first")
        model = "first/model"
        flags = f"{flags} --follow first --group-by-length"
    alone = finetune(model, flags, out="alone")["results"]
    printed = torchrun("-m", "curvgraph_cli", *command(model, f"{flags} --batch-size 8"))
    assert printed.count("Saved in run") == 1
    together = json.loads(Path("run/finetune.json").read_text())["results"]
    assert_frame_equal(pd.json_normalize(together), pd.json_normalize(alone), atol=1e-3)
    tables = ["training.csv", "held_out.csv"]
    if is_second_task:
        tables.append("followed.csv")
    for name in tables:
        assert_frame_equal(pd.read_csv(f"run/{name}"), pd.read_csv(f"alone/{name}"), atol=1e-3)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--task causal-lm", "it can do text-classification, multi-label-classification,"),
        ("--task image-classification", "does not take text"),
        ("--task text-classification --data pets.txt", "needs labels"),
        ("--label-column text", "holds the inputs"),
        ("--eval-data birds.csv", "the label 'bird'"),
        ("--eval-data pets.txt", "same columns"),
        ("--eval-share 1", "between 0 and 1"),
        ("--learning-rate 0", "above 0"),
        ("--direction raise", "needs a regularizer"),
        ("--regularizer variance --layers 9", "no layer 9"),
    ],
)
def test_a_bad_job_gets_one_line_and_writes_nothing(bert_folder, failure, flags, message):
    Path("birds.csv").write_text("text,label\na cat,bird\n")
    assert message in failure(*command(bert_folder, flags))
    assert not Path("run").exists()


def test_no_run_is_overwritten_unasked(bert_folder, failure):
    finetune(bert_folder)
    assert "already holds a run" in failure(*command(bert_folder, ""))
    assert "would delete the model" in failure(*command("run/model", "--overwrite"))
    assert "not a run of this kind" in failure(*command(bert_folder, "--overwrite", out="."))
    assert "no layer 9" in failure(*command(bert_folder, "--overwrite --layers 9"))
    assert Path("run/model/config.json").exists()


LEARNED = "--attention featscale --attention-layers 1 --learning-rate 1e-2 --target 0.5"


@pytest.mark.parametrize("flags", ["", "--lora 2"])
def test_a_variant_is_learned_saved_and_restored(bert_folder, flags):
    finetune(bert_folder, f"{LEARNED} {flags}")
    after = cg.Report.load("run/after")
    assert after.run["model"]["attention"] == {"name": "featscale", "options": {}, "layers": [1]}
    variant = cg.Variant.load("run/model")
    assert len(variant.learned) == 2
    assert all(parameter.any() for parameter in variant.learned.values())
    for folder in ("run/model", "run/checkpoints/checkpoint-4"):
        restored = cg.profile(folder, ["a cat"]).run
        assert restored["model"]["attention"] == after.run["model"]["attention"]
        assert_close(cg.Variant.load(folder).learned.state_dict(), variant.learned.state_dict())

    shutil.rmtree("run/checkpoints/checkpoint-4")
    record = json.loads(Path("run/finetune.json").read_text())
    del record["results"], record["tables"]
    Path("run/finetune.json").write_text(json.dumps(record))
    finetune(bert_folder, f"{LEARNED} {flags} --resume")
    assert_close(cg.Variant.load("run/model").learned.state_dict(), variant.learned.state_dict())


def test_a_saved_variant_is_kept_changed_or_left(bert_folder, failure):
    finetune(bert_folder, "--attention temperature --attention-option tau=1/2")
    plain = transformers.AutoModel.from_pretrained("run/model")
    del plain.config.curvgraph_attention
    with cg.vary_attention(plain, "temperature", tau=0.5):
        expected = cg.profile(plain, tiny.TEXTS).heads
    assert_frame_equal(cg.profile("run/model", tiny.TEXTS).heads, expected)
    without_variant = cg.profile("run/model", tiny.TEXTS, attention="none")
    assert_frame_equal(without_variant.heads, cg.profile(plain, tiny.TEXTS).heads)
    assert "which is not used" in without_variant.run["notes"][0]

    finetune("run/model", "", out="kept")
    assert cg.Variant.load("kept/model").tau == 0.5
    finetune("run/model", "--attention none", out="left")
    assert cg.Variant.load("left/model") is None
    Path("run/model/attention.json").unlink()
    assert "--attention none" in failure("profile", "run/model")


def test_a_users_own_variant_runs_only_when_the_user_names_its_file(
    bert_folder, failure, monkeypatch
):
    Path("own.py").write_text(
        "import curvgraph as cg\n"
        "class Halve(cg.Variant, name='halve'):\n"
        "    factor: float = 0.5\n"
        "    def output(self, call, weights): return self.factor * weights @ call.values\n"
    )
    finetune(bert_folder, "--attention own.py:halve --attention-option factor=0.25")
    monkeypatch.delitem(sys.modules["curvgraph.attention.variants.base"]._KINDS, "halve")
    assert "FILE.py:NAME" in failure("profile", "run/model")
    assert main("profile run/model --attention own.py:halve --out own --figures none".split()) == 0
    assert cg.Report.load("own").run["model"]["attention"]["options"] == {"factor": 0.25}
