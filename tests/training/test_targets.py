"""These tests cover targets by layer, profiles as targets, and the control beside a run."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal
from safetensors.torch import load_file
from torch.testing import assert_close

import curvgraph as cg
import tiny
from curvgraph.options.values import read_target
from curvgraph_cli.main import main

WORDS = tiny.WORDS.split()
ROWS = [
    {
        "text": f"{pet} {first_word} {second_word} {WORDS[k % 7]} {WORDS[k % 5]} quickly",
        "label": pet,
    }
    for pet in ("cat", "dog")
    for k, first_word in enumerate(WORDS[:12])
    for second_word in WORDS[:4]
]
QUICK = {"max_steps": 3, "profile_inputs": 4, "figures": "none", "device": "cpu", "threads": 1}


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tune(model, out="run", **options):
    return cg.finetune(model, ROWS, out=out, **QUICK | options)


@pytest.mark.parametrize(
    ("given", "read"),
    [
        ("-0.5", -0.5),
        ("1/2", 0.5),
        (np.float32(0.5), 0.5),
        ("0.5, .25", [0.5, 0.25]),
        (np.array([0.5, 0.25]), [0.5, 0.25]),
        ("3-4=-1e-1,0=1", {0: 1, 3: -0.1, 4: -0.1}),
        ({"1": 0.5}, {1: 0.5}),
        ("runs/a=b,c", "runs/a=b,c"),
        (Path("0.5"), "./0.5"),
    ],
)
def test_the_forms_of_a_target(given, read):
    assert read_target("target", given) == read == read_target("target", read)


@given(st.dictionaries(st.integers(0, 99), st.floats(-9, 1), min_size=1))
def test_targets_by_layer_survive_the_command_line(targets):
    assert read_target("target", ",".join(f"{k}={x!r}" for k, x in targets.items())) == targets


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "0=0.5,0-1=0.2"}, "each layer one target"),
        ({"target": "0=0.5,0.2"}, "finite number"),
        ({"target": "0,5"}, "at most 1"),
        ({"target": []}, "at least one"),
        ({"target": [0.1, 0.2, 0.3]}, "3 targets for 2 layers"),
        ({"target": {0: 0.5}, "layers": 1}, "leave out --layers"),
        ({"target": {5: 0.5}}, "no layer 5"),
        ({"target": {0: 0.5}, "regularizer": "variance"}, "needs the regularizer curvature"),
        ({"target": "nowhere"}, "neither a number nor a folder"),
        ({"target": "."}, "not a finished run"),
        ({"control": True}, "needs a regularizer"),
    ],
)
def test_a_bad_target_is_refused_and_leaves_nothing(bert_folder, options, message):
    with pytest.raises(cg.CurvgraphError, match=message):
        tune(bert_folder, **options)
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("family", "profiled", "chosen", "message"),
    [
        ("bert", {"spec": cg.GraphSpec(length="log")}, {}, "length log against inverse"),
        ("bert", {"edges": "geodesic"}, {}, "geodesic"),
        ("bert", {"layers": 0}, {"layers": 1}, "lacks layer 1"),
        ("t5", {}, {}, "give a profile of this model"),
    ],
)
def test_a_profile_of_something_else_is_no_target(family, profiled, chosen, message):
    report = cg.profile(tiny.model(family), **tiny.data(family), **profiled)
    with pytest.raises(cg.CurvgraphError, match=message):
        cg.Regularizer(tiny.model("bert"), "curvature", target=report, **chosen)


@pytest.mark.parametrize("family", ["bert", "t5"])
def test_a_profile_gives_each_layer_of_each_stack_its_curvature(family):
    model = tiny.model(family)
    report = cg.profile(model, **tiny.data(family), heads=1)
    regularizer = cg.Regularizer(model, "curvature", target=report.save("stored", figures="none"))
    states = regularizer.state_dict()
    targets = [states[name]["target"] for name in states if name.startswith("controller/")]
    assert targets == pytest.approx(report.heads["mean"].tolist())


def test_layers_go_opposite_ways_to_their_own_targets():
    model, regularizer = tiny.steered("curvature", target=[0.85, 0.45], steps=120)
    reached = cg.profile(model, edges="all", **tiny.data("bert")).layers["mean"].tolist()
    assert reached == pytest.approx([0.85, 0.45], abs=0.03)
    assert regularizer.measured["curvature/layer_0"] > regularizer.measured["curvature/layer_1"]


def test_a_control_logs_the_same_variance_as_its_run(bert_folder):
    tuned = tune(bert_folder, regularizer="variance", control=True, max_steps=1)
    assert tuned.training.variance[0] == pytest.approx(tuned.control.training.variance[0])


def test_a_model_keeps_its_own_geometry_where_its_control_does_not(bert_folder):
    options = {"max_steps": 160, "learning_rate": 3e-3, "profile_inputs": 10, "figures": "svg"}
    tuned = tune(bert_folder, target="before", control=True, **options)
    before, after, control = (
        report.layers["mean"] for report in (tuned.before, tuned.after, tuned.control.after)
    )
    assert [layer["target"] for layer in tuned.run["targets"]] == pytest.approx(before.tolist())
    assert (after - before).abs().max() < 0.02 < (control - before).abs().max()
    assert tuned.training.dropna(subset="eval_curvature").step.tolist() == [32, 64, 96, 120, 144]
    page = Path("run/report.html").read_text()
    assert page.index("2 layers was reached") < page.index("Beside the control") < page.index("<dl")
    assert "Control" in Path("run/figures/targets.svg").read_text()


def test_a_stored_profile_may_not_change_under_a_run(bert_folder):
    cg.profile(bert_folder, tiny.TEXTS, out="stored", figures="none")
    tuned = tune(bert_folder, target="stored")
    assert tune(bert_folder, target="stored", resume=True).run == tuned.run
    with pytest.raises(cg.CurvgraphError, match="delete the target's profile"):
        tune(bert_folder, target="run/after", overwrite=True)
    cg.profile(bert_folder, tiny.TEXTS[:1], out="stored", figures="none", overwrite=True)
    with pytest.raises(cg.CurvgraphError, match="target's profile has changed"):
        tune(bert_folder, target="stored", resume=True)


def weights(run):
    return load_file(run.folder / "model" / "model.safetensors")


def test_the_control_is_the_plain_run_and_the_summary_opens_with_the_cost(bert_folder, capsys):
    options = {"max_steps": 12, "learning_rate": 1e-2, "eval_share": 0.3}
    tuned = cg.finetune(bert_folder, iter(ROWS), target=0.1, control=True, **QUICK | options)
    plain = tune(bert_folder, "plain", **options)
    assert plain.control is None
    assert_close(weights(tuned.control), weights(plain), atol=0, rtol=0)
    assert tuned.run["control"]["eval_loss"] == plain.run["results"]["eval_loss"]
    cost = tuned.run["results"]["eval_loss"] - plain.run["results"]["eval_loss"]
    assert cost == pytest.approx((tuned.held_out.loss - plain.held_out.loss).mean(), abs=1e-6)
    low, high = tuned.run["control"]["differences"]["loss"].values()
    assert low < cost < high
    tuned._summary().print(tuned.folder)
    first, *others = capsys.readouterr().out.splitlines()
    assert "target 0.1 was" in first
    assert "in the control: " in first
    assert any("entropy" in line for line in others)
    assert cg.FineTuning.load(tuned.save("copy")).control.run == tuned.control.run


def test_a_run_that_stopped_in_its_control_resumes(bert_folder, monkeypatch):
    options = {"target": {1: 0.3}, "control": True, "max_steps": 14, "save_steps": 4}
    whole = tune(bert_folder, "whole", **options)

    def interrupt(self, step, finish=cg.CurvatureTrainer._finish_step):
        if "control" in Path(self.args.output_dir).parts and self.state.global_step == 6:
            raise KeyboardInterrupt
        finish(self, step)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(cg.CurvatureTrainer, "_finish_step", interrupt)
        tune(bert_folder, **options)
    resumed = tune(bert_folder, resume=True, **options)
    for key in ("results", "control", "targets"):
        assert resumed.run[key] == whole.run[key]
    assert_frame_equal(resumed.training, whole.training)
    assert tune(bert_folder, overwrite=True).control is None
    assert not Path("run/control").exists()


def save_images():
    """Save a ViT and images in class folders, and return the command that trains it on them."""
    for number, image in enumerate(tiny.images(12)):
        Path(f"photos/{number % 2}").mkdir(parents=True, exist_ok=True)
        image.save(f"photos/{number % 2}/{number}.png")
    return ["finetune", tiny.save_fixed("vit", "vit"), "--data", "photos", "--figures", "none"]


def test_a_pretrained_image_model_moves_slowly_and_its_new_head_fast():
    assert main([*map(str, save_images()), "--max-steps", "1", "--out", "run"]) == 0
    start = transformers.AutoModel.from_pretrained("vit").state_dict()
    trained = transformers.AutoModelForImageClassification.from_pretrained("run/model")
    # Adam's first step is the rate itself, and a head of zeros passes no gradient on.
    assert trained.classifier.weight.abs().max().item() == pytest.approx(1e-3, rel=0.01)
    assert all(
        torch.equal(weight, start[name]) for name, weight in trained.vit.state_dict().items()
    )
    assert cg.FineTuning.load("run").run["learning_rate"] == 1e-5


def test_a_run_that_began_with_one_rate_goes_on_with_it():
    command = [*map(str, save_images()), "--max-steps", "4", "--save-steps", "2"]
    assert (
        main([*command, "--learning-rate", "5e-5", "--head-learning-rate", "5e-5", "--out", "a"])
        == 0
    )
    shutil.copytree("a", "b", ignore=shutil.ignore_patterns("checkpoint-4", "model"))
    record = json.loads(Path("b/finetune.json").read_text())
    del record["results"], record["head_learning_rate"], record["job"]["head_learning_rate"]
    record["job"]["learning_rate"] = None
    record["format_version"] = 1
    del record["tables"]
    Path("b/finetune.json").write_text(json.dumps(record))
    assert main([*command, "--out", "b", "--resume"]) == 0
    assert_close(*(weights(cg.FineTuning.load(run)) for run in "ab"), atol=0, rtol=0)
