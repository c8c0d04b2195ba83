import copy
import inspect
from pathlib import Path

import datasets
import pandas as pd
import pytest
import transformers
from pandas.testing import assert_frame_equal
from torch.testing import assert_close

import curvgraph as cg
import tiny
from curvgraph_cli.main import main
from release import programs

QUICK = {"max_steps": 3, "learning_rate": 1e-2, "profile_inputs": 1, "figures": "none"}
CLASSIFIER = transformers.AutoModelForSequenceClassification


@pytest.fixture(autouse=True)
def _beside_a_model_and_data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    programs.write_inputs()


def weights(tuned):
    return CLASSIFIER.from_pretrained(tuned.folder / "model").state_dict()


@pytest.mark.parametrize("function", [cg.finetune, cg.profile, cg.probe])
def test_every_flag_is_a_keyword_with_the_same_default(function):
    keywords = inspect.signature(function).parameters | inspect.signature(cg.GraphSpec).parameters
    defaults = {
        flag.name: flag.default
        for usage, flag in programs.flags().items()
        if usage.split()[0] == function.__name__
        and not flag.required
        and flag.name not in ("text", "dry_run")
    }
    assert defaults == {name: keywords[name].default for name in defaults}


def test_it_does_what_the_command_does_and_prints_nothing(capsys):
    options = {"target": 0.3, "layers": [1], "attention": "temperature"}
    tuned = cg.finetune("bert", "texts.csv", attention_option={"tau": 0.5}, **QUICK | options)
    assert capsys.readouterr().out == ""
    assert tuned.folder.parent == Path("reports").absolute()
    flags = "--max-steps 3 --learning-rate 1e-2 --profile-inputs 1 --figures none --target 0.3"
    flags += " --layers 1 --attention temperature --attention-option tau=0.5 --out run"
    assert main(["finetune", "bert", "--data", "texts.csv", *flags.split()]) == 0
    expected = cg.FineTuning.load("run")
    assert tuned.run | {"created": None} == expected.run | {"created": None}
    assert_frame_equal(tuned.training, expected.training)
    assert_close(weights(tuned), weights(expected), atol=0, rtol=0)


def test_the_result_loads_plots_shows_itself_and_is_saved():
    tuned = cg.finetune("bert", "texts.csv", out="run", **QUICK)
    assert f"{tuned.after.heads['mean'].mean():.3f} after" in repr(tuned)
    assert_frame_equal(tuned.change.heads, cg.compare(tuned.before, tuned.after).heads)
    assert tuned.plot().axes[0].lines[0].get_xdata().tolist() == [1, 3]
    assert "Fine-tuning bert" in tuned._repr_html_()
    assert main("export run --table training --out log.csv".split()) == 0
    assert Path("log.csv").read_bytes() == Path("run/training.csv").read_bytes()

    other = cg.finetune("bert", "texts.csv", out="other", **QUICK | {"max_steps": 4})
    with pytest.raises(cg.CurvgraphError, match="already holds a run"):
        tuned.save(other.folder)
    saved = cg.FineTuning.load(tuned.save(other.folder, overwrite=True, figures="none"))
    assert saved.run == tuned.run
    assert_close(weights(saved), weights(tuned), atol=0, rtol=0)
    assert not Path("other/checkpoints/checkpoint-4").exists()


def test_its_page_has_the_chosen_graphs_before_and_after():
    page = cg.finetune("bert", "texts.csv", **QUICK)._page().narrowed(None, [1])
    [(before, after)] = page.explorer().examples
    assert [view["layer"] for view in before["heads"]] == [1, 1]
    assert before["heads"][0]["drawing"] != after["heads"][0]["drawing"]


def test_a_stored_run_of_format_1_loads():
    stored = cg.FineTuning.load(Path(__file__).parents[1] / "reporting/format-1/finetuning")
    assert stored.training.eval_loss.iloc[-1] == stored.run["results"]["eval_loss"]
    assert stored.change.heads.mean_b.notna().all()


def test_live_objects_train_as_their_files_do_and_are_not_changed():
    variant = cg.Variant.named("featscale")
    expected = cg.finetune("bert", "texts.csv", attention="featscale", **QUICK)
    model = CLASSIFIER.from_pretrained("bert")
    frame = pd.read_csv("texts.csv")
    before = copy.deepcopy(model.state_dict())
    for data in (frame, datasets.Dataset.from_pandas(frame), iter(frame.to_dict("records"))):
        tuned = cg.finetune(model, data, attention=variant, **QUICK)
        assert_close(weights(tuned), weights(expected), atol=0, rtol=0)
        assert_frame_equal(tuned.training, expected.training)
    assert_close(model.state_dict(), before, atol=0, rtol=0)
    assert not variant.learned


def test_a_model_that_was_never_saved_learns_from_a_list_of_texts():
    tokenizer = tiny.tokenizer(pad_token=None)
    tuned = cg.finetune(tiny.model("gpt2"), programs.TEXTS, processor=tokenizer, **QUICK)
    assert tuned.run["task"] == "causal-lm"
    assert tuned.run["results"]["eval_perplexity"] > 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epochs": 0}, "epochs is 0: give a number above 0"),
        ({"max_steps": True}, "whole number"),
        ({"precision": "fp8"}, "choose from fp32"),
        ({"seed": 2**32}, "from 0 to 4294967295"),
        ({"layers": []}, "name at least one"),
        ({"data": [tiny.batch("bert")]}, "CurvatureTrainer"),
        ({"resume": True}, "give --out"),
    ],
)
def test_bad_options_are_refused_and_nothing_is_written(options, message):
    with pytest.raises(cg.CurvgraphError, match=message):
        cg.finetune(**{"model": "bert", "data": "texts.csv"} | options)
    assert not Path("reports").exists()
