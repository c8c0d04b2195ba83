import json
import shutil

import pytest
from pandas.testing import assert_frame_equal

import curvgraph as cg
import tiny
from curvgraph_cli.main import main


def checkpoint(folder, step, **changes):
    """Save a checkpoint whose weights depend on its step, and return its path."""
    path = folder / f"checkpoint-{step}"
    tiny.model("bert", initializer_range=0.1 + step / 100, **changes).save_pretrained(path)
    (path / "trainer_state.json").write_text(json.dumps({"global_step": step}))
    return path


@pytest.fixture
def training(tmp_path):
    folder = tmp_path / "training"
    tiny.tokenizer().save_pretrained(folder)
    for step in (5, 10):
        checkpoint(folder, step)
    return folder


def test_each_step_is_the_profile_of_its_checkpoint(training):
    (training / "checkpoint-15").mkdir()  # This checkpoint is still being written.
    history = cg.profile_checkpoints(training, iter(tiny.TEXTS), edges=4)
    assert history.layers.step.tolist() == [5, 5, 10, 10]
    last_heads = history.heads.query("step == 10").drop(columns="step").reset_index(drop=True)
    assert_frame_equal(
        last_heads, cg.profile(training / "checkpoint-10", tiny.TEXTS, edges=4).heads
    )
    lines = history.plot().axes[0].lines
    assert lines[1].get_ydata().tolist() == history.layers.query("layer == 1")["mean"].tolist()


def test_the_command_takes_a_folder_or_its_checkpoints(training, tmp_path):
    checkpoints = [str(training / f"checkpoint-{step}") for step in (10, 5)]
    flags = ["--text", "a cat sat", "--figures", "none", "--out"]
    assert main(["profile", str(training), *flags, str(tmp_path / "a")]) == 0
    assert main(["profile", *checkpoints, *flags, str(tmp_path / "b")]) == 0
    assert_frame_equal(*(cg.History.load(tmp_path / name).heads for name in "ab"))
    assert main(["plot", str(tmp_path / "a")]) == 0
    assert {path.name for path in tmp_path.glob("a/figures/*")} == {
        "layers.png",
        "heads.png",
        "measures.png",
    }


def test_resuming_adds_new_steps_and_overwriting_drops_old_ones(training, tmp_path):
    options = {"data": tiny.TEXTS, "out": tmp_path / "out", "figures": "none"}
    cg.profile_checkpoints(training, **options)
    shutil.rmtree(training / "checkpoint-5")
    checkpoint(training, 20)
    with pytest.raises(cg.CurvgraphError, match="--resume or --overwrite"):
        cg.profile_checkpoints(training, **options)
    with pytest.raises(cg.CurvgraphError, match="no layer 7"):
        cg.profile_checkpoints(training, overwrite=True, layers=7, **options)
    assert set(cg.profile_checkpoints(training, resume=True, **options).heads.step) == {5, 10, 20}
    assert set(cg.profile_checkpoints(training, overwrite=True, **options).heads.step) == {10, 20}


def test_what_is_not_one_training_run_is_refused(training, tmp_path):
    with pytest.raises(cg.CurvgraphError, match="no checkpoint-N"):
        cg.profile_checkpoints(tmp_path)
    with pytest.raises(cg.CurvgraphError, match="not a checkpoint with a step"):
        cg.profile_checkpoints(["google/bert-2", "openai/gpt-3"])
    with pytest.raises(cg.CurvgraphError, match="both step 5"):
        cg.profile_checkpoints([training / "checkpoint-5", checkpoint(tmp_path, 5)])
    checkpoint(training, 20, num_hidden_layers=1)
    with pytest.raises(cg.CurvgraphError, match="another shape"):
        cg.profile_checkpoints(training, tiny.TEXTS)
