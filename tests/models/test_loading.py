import json
from pathlib import Path

import pytest
import torch
import transformers
from pandas.testing import assert_frame_equal

import curvgraph as cg
import tiny
from curvgraph.models.runtime import choose_device


def test_a_folder_gives_the_profile_of_the_live_model(bert_folder):
    live = cg.profile(tiny.model("bert"), **tiny.data("bert")).heads
    assert_frame_equal(cg.profile(Path(bert_folder), tiny.TEXTS, device="cpu").heads, live)
    loaded = transformers.AutoModel.from_pretrained(bert_folder)
    assert_frame_equal(cg.profile(loaded, tiny.TEXTS).heads, live)


def test_a_trainer_checkpoint(tmp_path):
    model = tiny.model("bert", transformers.AutoModelForSequenceClassification)
    arguments = transformers.TrainingArguments(
        tmp_path, max_steps=1, use_cpu=True, disable_tqdm=True
    )
    rows = [{"input_ids": [0, 5, 2], "labels": 0}]
    transformers.Trainer(model, arguments, train_dataset=rows).train()
    checkpoint = tmp_path / "checkpoint-1"
    with pytest.raises(cg.CurvgraphError, match=r"no tokenizer.*--processor"):
        cg.profile(checkpoint)
    with pytest.raises(cg.CurvgraphError, match=r"such as .*checkpoint-1"):
        cg.profile(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    heads = cg.profile(checkpoint, tiny.TEXTS, device="cpu").heads
    assert_frame_equal(heads, cg.profile(model, **tiny.data("bert")).heads)


def test_a_processor_by_name(tmp_path, bert_folder):
    tiny.model("gpt2").save_pretrained(tmp_path)
    assert cg.profile(tmp_path, ["a cat"], processor=bert_folder).samples.n_tokens.eq(4).all()


def test_half_precision_checkpoints_run_in_float32_unless_asked(tmp_path):
    tiny.model("llama").bfloat16().save_pretrained(tmp_path)
    for dtype, expected in [(None, "float32"), ("bfloat16", "bfloat16")]:
        run = cg.profile(tmp_path, dtype=dtype, **tiny.data("llama")).run
        assert run["model"]["dtype"] == expected
        assert any("half precision" in note for note in run["notes"]) == (dtype is not None)


def test_missing_weights_are_not_made_up(tmp_path):
    tiny.model("bert").save_pretrained(tmp_path)
    tiny.config("bert", num_hidden_layers=3).save_pretrained(tmp_path)
    with pytest.raises(cg.CurvgraphError, match="would be random"):
        cg.profile(tmp_path, **tiny.data("bert"))


def test_remote_code_runs_only_with_the_flag(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "cache")
    )
    folder, trace = tmp_path / "model", tmp_path / "ran"
    tiny.model("bert").save_pretrained(folder)
    (folder / "custom.py").write_text(
        f"import transformers\nopen({str(trace)!r}, 'w').close()\n"
        "class Config(transformers.BertConfig):\n    model_type = 'own'\n"
        "class Model(transformers.BertModel):\n    config_class = Config\n"
    )
    config = json.loads((folder / "config.json").read_text())
    config["auto_map"] = {"AutoConfig": "custom.Config", "AutoModel": "custom.Model"}
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "own"}))
    with pytest.raises(cg.CurvgraphError, match="--trust-remote-code"):
        cg.profile(folder, **tiny.data("bert"))
    assert not trace.exists()
    assert len(cg.profile(folder, trust_remote_code=True, **tiny.data("bert")).heads) == 4
    assert trace.exists()


def test_an_accelerator_is_chosen_if_there_is_one(monkeypatch):
    for present, expected in [(torch.device("cuda"), "cuda"), (None, "cpu")]:
        monkeypatch.setattr(
            torch.accelerator, "current_accelerator", lambda device=present, **_: device
        )
        assert choose_device("auto").type == expected
        assert choose_device("cpu").type == "cpu"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "float16"}, "never changed"),
        ({"processor": None}, "has no tokenizer"),
        ({"processor": tiny.image_processor()}, "cannot prepare text"),
    ],
)
def test_live_models_with_the_wrong_options(options, message):
    with pytest.raises(cg.CurvgraphError, match=message):
        cg.profile(tiny.model("bert"), **tiny.data("bert") | options)


def test_a_tokenizer_of_another_model_is_refused():
    with pytest.raises(cg.CurvgraphError, match="the model knows 8"):
        cg.profile(tiny.model("bert", vocab_size=8), **tiny.data("bert"))
