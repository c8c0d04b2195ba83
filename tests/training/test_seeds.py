"""Fine-tuning with several seeds, and comparing the sets of runs that it makes."""

import shutil
from contextlib import chdir
from pathlib import Path

import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy import stats

import curvgraph as cg
from answers import answer_text
from curvgraph.finetuning.seeds import run as seeds_run
from curvgraph.finetuning.seeds.answer import answer
from curvgraph.finetuning.seeds.tables import effect_table
from curvgraph_cli.main import main
from release import programs

QUICK = {"max_steps": 3, "learning_rate": 1e-2, "profile_inputs": 2, "figures": "none"}
STEERED = QUICK | {"regularizer": "curvature", "strength": 5, "layers": [1]}


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("seeds")
    with chdir(folder):
        programs.write_inputs()
        cg.finetune("bert", "texts.csv", seeds="0-2", control=True, out="three", **STEERED)
    return folder


@pytest.fixture
def three(workspace, tmp_path, monkeypatch):
    shutil.copytree(workspace, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return cg.SeededFineTuning.load("three")


def test_each_seed_is_the_run_that_it_would_be_alone(three):
    alone = cg.finetune("bert", "texts.csv", seed=2, **STEERED)
    log = three.training.query("seed == 2 and arm == 'regularized'")
    assert_frame_equal(log.drop(columns=["seed", "arm"]).reset_index(drop=True), alone.training)
    rows = pd.read_csv("three/seeds.csv").set_index(["seed", "arm"])
    assert list(rows.index) == [(k, arm) for k in range(3) for arm in ("regularized", "control")]
    for arm, run in (("regularized", alone), ("control", three.at(2).control)):
        expected = run.after.heads.query("layer == 1")[["mean", "sink_mass", "entropy", "std"]]
        row = rows.loc[2, arm]
        assert row.iloc[:4].tolist() == pytest.approx(expected.mean().tolist())
        assert row.eval_loss == pytest.approx(run.run["results"]["eval_loss"])


def test_an_effect_has_a_paired_interval_over_the_seeds(three):
    losses = three.seeds.pivot(index="seed", columns="arm", values="eval_loss")
    effect = three.effects.set_index("measure").loc["eval_loss"]
    assert effect.difference == pytest.approx((losses.regularized - losses.control).mean())
    expected = stats.ttest_rel(losses.regularized, losses.control).confidence_interval()
    assert (effect.ci_low, effect.ci_high) == pytest.approx(expected)
    for layer in cg.compare(three).layers.dropna(subset="p_value").itertuples():
        assert layer.ci_high - layer.difference == pytest.approx(layer.difference - layer.ci_low)

    # The seeds differ by far more than the effect, which only pairing can show.
    seeds = three.seeds.assign(eval_accuracy=[0.51, 0.5, 0.72, 0.7, 0.93, 0.9])
    effects = effect_table(seeds)
    expected = stats.ttest_rel([0.51, 0.72, 0.93], [0.5, 0.7, 0.9]).confidence_interval()
    effect = effects.set_index("measure").loc["eval_accuracy"]
    assert (effect.ci_low, effect.ci_high) == pytest.approx(expected)
    assert answer(three.record, seeds, effects).findings[0] == (
        "Held-out accuracy is 0.720 against the controls' 0.700: +2.0 points (95% interval -0.5 "
        "to +4.5), which could be chance."
    )


def test_one_seed_says_that_it_is_one(three):
    assert "This is one seed" in answer_text(three.at(0))
    single = cg.finetune("bert", "texts.csv", seeds=[4], **QUICK)
    assert single.seeds.arm.tolist() == ["plain"]
    assert single.effects.ci_low.isna().all()
    assert "One seed cannot show" in answer_text(single)
    assert "Each side is one model" in answer_text(cg.compare(three.at(0), "three/seed-1"))


def test_it_resumes_and_takes_further_seeds(three, monkeypatch):
    def interrupt_seed_1(options, *arguments, run=seeds_run.run_finetuning, **keywords):
        if options.seed == 1:
            raise KeyboardInterrupt
        return run(options, *arguments, **keywords)

    with monkeypatch.context() as patch:
        patch.setattr(seeds_run, "run_finetuning", interrupt_seed_1)
        with pytest.raises(KeyboardInterrupt):
            cg.finetune("bert", "texts.csv", seeds="0-1", out="run", **STEERED)
    weights = Path("run/seed-0/model/model.safetensors")
    written = weights.stat().st_mtime_ns
    resume = "finetune bert --data texts.csv --out run --resume --figures none".split()
    assert main(resume) == 0
    assert cg.SeededFineTuning.load("run").seeds.seed.tolist() == [0, 1]
    assert main([*resume, "--seeds", "2"]) == 0
    expected = three.seeds.query("arm == 'regularized'").reset_index(drop=True)
    assert_frame_equal(cg.SeededFineTuning.load("run").seeds, expected)
    assert weights.stat().st_mtime_ns == written


def test_a_further_seed_must_have_the_same_options_and_data(three):
    resuming = {"seeds": 3, "out": "three", "resume": True}
    with pytest.raises(cg.CurvgraphError, match="max_steps 3 against 4"):
        cg.finetune("bert", "texts.csv", max_steps=4, **resuming)
    pd.read_csv("texts.csv").iloc[1:].to_csv("texts.csv", index=False)
    with pytest.raises(cg.CurvgraphError, match="the data has changed"):
        cg.finetune("bert", "texts.csv", **resuming)
    assert not Path("three/seed-3").exists()
    assert_frame_equal(cg.SeededFineTuning.load("three").seeds, three.seeds)


def test_overwriting_leaves_only_the_new_seeds(three):
    data = Path("texts.csv").absolute()
    cg.finetune("bert", data, seeds=[7], out="three", overwrite=True, **QUICK)
    assert [path.name for path in Path("three").glob("*/")] == ["seed-7"]
    assert len(cg.finetune("bert", data, follow="three/seed-7", **QUICK).followed)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--seeds 0-1 --seed 3", "keep one"),
        ("--seeds 4-2", "numbers from 0 and ranges"),
        ("--seeds 0,5000000000", "from 0 to 4294967295"),
        ("--seeds 0-1 --label-column absent", "absent"),
    ],
)
def test_bad_options_leave_no_folder(three, capsys, flags, message):
    assert main(f"finetune bert --data texts.csv --out run {flags}".split()) != 0
    assert message in capsys.readouterr().err
    assert not Path("run").exists()


def test_the_page_is_drawn_and_a_copy_has_every_run(three):
    copy = cg.SeededFineTuning.load(three.save("copy"))
    assert sorted(path.stem for path in Path("copy/figures").iterdir()) == ["seeds", "training"]
    assert copy.at(1).control.run == three.at(1).control.run
    with pytest.raises(cg.CurvgraphError, match="choose from 0-2"):
        copy.at(5)


def test_its_runs_are_compared_with_their_controls(three):
    runs = [f"three/seed-{seed}" for seed in range(3)]
    controls = [f"{run}/control" for run in reversed(runs)]
    assert main(["compare", *controls, "vs", *runs, "--out", "listed"]) == 0
    listed = cg.Comparison.load("listed")
    assert listed.run["paired"]
    assert_frame_equal(cg.compare(three).heads, listed.heads)
    effect = three.effects.set_index("measure").loc["curvature"]
    columns = ["difference", "ci_low", "ci_high"]
    assert listed.layers.loc[1, columns].tolist() == pytest.approx(effect[columns].tolist())


def test_a_change_of_geometry_whose_interval_covers_zero_is_called_chance(three):
    effects = three.effects.assign(difference=0.2, ci_low=0.1, ci_high=0.3)
    assert "chance" not in answer(three.record, three.seeds, effects).findings[-1]
    effects.loc[effects.measure == "entropy", "ci_low"] = -0.1
    finding = answer(three.record, three.seeds, effects).findings[-1]
    assert finding.endswith("; for entropy, that could be chance.")
