"""A fine-tuning run that is stopped and resumed ends with the weights of an unbroken one."""

import logging
import shutil
from pathlib import Path

import pytest
import transformers
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

import curvgraph as cg
import tiny
from curvgraph_cli.main import main

TRAINABLE = [family for family in tiny.FAMILIES if family != "whisper"]
WAYS = {
    "plain": "",
    "lora": "--lora 2",
    "variant": "--attention featscale",
    "from-scratch": "--from-scratch",
}
FLAGS = "--max-steps 4 --save-steps 2 --batch-size 2 --learning-rate 1e-2 --profile-inputs 1"
FLAGS += " --figures none --threads 1 --device cpu"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(family, flags=""):
    """Save a model and six labelled inputs, and return the command that trains it, up to --out."""
    reads_images = family in (*tiny.IMAGE_FAMILIES, "clip")
    tiny.model(family).save_pretrained("model")
    tokenizer = tiny.tokenizer(eos_token="[SEP]" if family in ("t5", "bart") else None)
    (tiny.image_processor() if reads_images else tokenizer).save_pretrained("model")
    if reads_images:
        inputs = [f"{k}.png" for k in range(6)]
        for name, image in zip(inputs, tiny.images(6), strict=True):
            image.save(name)
    else:
        inputs = tiny.TEXTS * 2
    rows = (f"{content},{'ab'[k % 2]}\n" for k, content in enumerate(inputs))
    Path("data.csv").write_text(f"{'image' if reads_images else 'text'},label\n" + "".join(rows))
    return f"finetune model --data data.csv {FLAGS} {flags} --out".split()


def run_and_stop_a_copy(arguments, monkeypatch, step):
    """Train in `whole`, and keep in `stopped` what a kill after this step would leave."""

    def save(self, *args, save_checkpoint=cg.CurvatureTrainer._save_checkpoint):
        save_checkpoint(self, *args)
        if self.state.global_step == step:
            shutil.copytree("whole", "stopped")

    with monkeypatch.context() as patch:
        patch.setattr(cg.CurvatureTrainer, "_save_checkpoint", save)
        assert main([*arguments, "whole"]) == 0


def assert_same_end():
    whole, resumed = (load_file(f"{run}/model/model.safetensors") for run in ("whole", "stopped"))
    assert_close(resumed, whole, atol=0, rtol=0)
    for name in ("training.csv", "after/heads.csv"):
        assert Path("stopped", name).read_text() == Path("whole", name).read_text()


@pytest.mark.parametrize(
    ("family", "way"),
    # No variant is defined for gpt-oss, whose attention also goes to a learned sink.
    [
        (family, way)
        for family in TRAINABLE
        for way in WAYS
        if (family, way) != ("gpt_oss", "variant")
    ],
)
@pytest.mark.quick_cases("^(bert-plain|llama-lora|vit-variant|t5-from-scratch)$")
def test_every_family_resumes_to_the_same_weights(family, way, monkeypatch):
    arguments = command(family, WAYS[way])
    run_and_stop_a_copy(arguments, monkeypatch, step=2)
    assert main([*arguments, "stopped", "--resume"]) == 0
    assert_same_end()


@pytest.mark.parametrize("family", ["bert", "vit"])
def test_a_run_killed_after_its_last_step_takes_no_further_step(family, monkeypatch, caplog):
    arguments = command(family, "--target 0.3")
    run_and_stop_a_copy(arguments, monkeypatch, step=4)
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    assert main([*arguments, "stopped", "--resume"]) == 0
    assert_same_end()
    assert "missing keys" not in caplog.text


@pytest.mark.parametrize(("family", "way"), [("bert", "plain"), ("vit", "plain"), ("vit", "lora")])
def test_a_missing_weight_is_an_error(family, way, monkeypatch, capsys):
    arguments = command(family, WAYS[way])
    run_and_stop_a_copy(arguments, monkeypatch, step=2)
    [file] = Path("stopped/checkpoints/checkpoint-2").glob("*.safetensors")
    weights = load_file(file)
    del weights[next(name for name in weights if ".1." in name)]
    save_file(weights, file, {"format": "pt"})
    assert main([*arguments, "stopped", "--resume"]) == 1
    assert "lacks 1 of the model's weights" in capsys.readouterr().err
    assert not Path("stopped/model").exists()


def trainer_of(family, **options):
    if family == "whisper":
        model = tiny.model(family, transformers.AutoModelForSpeechSeq2Seq)
        batch = tiny.batch(family)
        rows = [{"input_features": sound, "labels": [5, 6, 2]} for sound in batch["input_features"]]
    else:
        model = tiny.model(family, transformers.AutoModelForImageClassification)
        rows = [
            {"pixel_values": pixels, "labels": 1} for pixels in tiny.batch(family)["pixel_values"]
        ]
    arguments = transformers.TrainingArguments(
        "out", max_steps=4, save_steps=2, learning_rate=1e-2, use_cpu=True, **options
    )
    return cg.CurvatureTrainer(model, arguments, train_dataset=rows, eval_dataset=rows)


@pytest.mark.parametrize("family", ["vit", "whisper"])
def test_a_users_own_trainer_resumes_too(family):
    whole, resumed = trainer_of(family), trainer_of(family)
    whole.train()
    resumed.train("out/checkpoint-2")
    assert_close(resumed.model.state_dict(), whole.model.state_dict(), atol=0, rtol=0)


def test_the_best_checkpoint_is_loaded_whole_at_the_end():
    best = {"load_best_model_at_end": True, "metric_for_best_model": "loss"}
    trainer = trainer_of("vit", eval_strategy="steps", eval_steps=2, greater_is_better=True, **best)
    trainer.train()
    assert trainer.state.best_global_step == 2
    saved = type(trainer.model).from_pretrained("out/checkpoint-2")
    assert_close(trainer.model.state_dict(), saved.state_dict(), atol=0, rtol=0)
