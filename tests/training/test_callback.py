import json
import logging
import os
import random
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import datasets
import numpy as np
import peft
import pytest
import torch
import transformers
from pandas.testing import assert_frame_equal
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import curvgraph as cg
import tiny
from curvgraph_cli.main import main

WORDS = tiny.WORDS.split()[:13]
TEXTS = [" ".join(random.Random(k).choices(WORDS, k=3 + k % 6)) for k in range(12)]
ROWS = [dict(tiny.tokenizer()(text), labels=k % 2) for k, text in enumerate(TEXTS)]
SCHEDULE = {"max_steps": 5, "logging_steps": 2, "save_strategy": "no", "learning_rate": 0.01}
SCHEDULE |= {"per_device_train_batch_size": 2, "use_cpu": True, "disable_tqdm": True}


def classifier(family="bert", lora=False):
    model = tiny.model(family, transformers.AutoModelForSequenceClassification, "sdpa").train()
    config = peft.LoraConfig(r=2, lora_dropout=0.1, task_type="SEQ_CLS")
    return peft.get_peft_model(model, config) if lora else model


def trainer_of(
    folder, *callbacks, model=None, kind=transformers.Trainer, overrides=None, **arguments
):
    """Return a trainer. `overrides` go to its constructor, and `arguments` to TrainingArguments."""
    defaults = {
        "train_dataset": ROWS,
        "eval_dataset": ROWS[:2],
        "processing_class": tiny.tokenizer(),
    }
    return kind(
        model or classifier(),
        transformers.TrainingArguments(str(folder), **SCHEDULE | arguments),
        callbacks=list(callbacks),
        **defaults | (overrides or {}),
    )


def watched(folder, data=TEXTS, model=None, overrides=None, **options):
    """Train for a single step, and return the callback's history."""
    watch = cg.CurvatureCallback(data, **options)
    trainer_of(folder, watch, model=model, overrides=overrides, max_steps=1).train()
    return watch.history


def trainer_logs(trainer):
    """Return what the Trainer logged itself, without its timings."""
    return [
        {key: value for key, value in entry.items() if not key.endswith(("runtime", "second"))}
        for entry in trainer.state.log_history
        if not any(key.endswith("attention/entropy") for key in entry)
    ]


def assert_same_run(first, second):
    weights = second.model.state_dict()
    differing = [
        name
        for name, weight in first.model.state_dict().items()
        if not torch.equal(weight, weights[name])
    ]
    assert differing == []
    assert trainer_logs(first) == trainer_logs(second)


def at(table, step):
    """Return the table's rows of one step, without the column of steps."""
    return table[table.step == step].drop(columns="step").reset_index(drop=True)


class StateRecorder(transformers.TrainerCallback):
    """This callback records everything that a step leaves to the next."""

    def __init__(self):
        self.states = []

    def on_step_end(self, args, state, control, model, **_):
        hooks = sum(
            len(module._forward_hooks) + len(module._forward_pre_hooks)
            for module in model.modules()
        )
        numpy_keys, numpy_position = np.random.get_state()[1:3]
        self.states.append(
            {
                "python_rng": random.getstate(),
                "numpy_rng": (numpy_keys.tolist(), numpy_position),
                "torch_rng": torch.get_rng_state().tolist(),
                "threads": torch.get_num_threads(),
                "training": [module.training for module in model.modules()],
                "hooks": hooks,
                "attention": model.config._attn_implementation,
                "control": dict(vars(control)),
            }
        )


@pytest.mark.parametrize(
    ("lora", "arguments"),
    [
        (False, {"gradient_accumulation_steps": 2, "neftune_noise_alpha": 5}),
        (True, {"gradient_checkpointing": True}),
        (False, {"bf16": True}),
    ],
)
def test_the_run_is_the_same_bit_for_bit(tmp_path, lora, arguments):
    arguments = arguments | {"eval_strategy": "steps", "eval_steps": 4}
    arguments |= {"save_strategy": "steps", "save_steps": 2}
    watch = cg.CurvatureCallback(TEXTS, every=2, max_length=6)
    runs, recorders = [], []
    for name, callbacks in (("plain", []), ("watched", [watch])):
        recorders.append(StateRecorder())
        model = classifier(lora=lora)
        runs.append(
            trainer_of(tmp_path / name, *callbacks, recorders[-1], model=model, **arguments)
        )
        runs[-1].train()
    assert_same_run(*runs)
    assert recorders[0].states == recorders[1].states
    assert recorders[1].states[-1]["attention"] == "sdpa"
    saved = [
        {path.parent.name: path.read_text() for path in tmp_path.glob(f"{name}/*/tokenizer.json")}
        for name in ("plain", "watched")
    ]
    assert saved[0] == saved[1]
    assert len(saved[0]) == 3
    assert watch.history.steps == [0, 2, 4, 5]
    for step, model in ((0, classifier(lora=lora)), (5, runs[0].model)):
        expected = cg.profile(model, TEXTS, processor=tiny.tokenizer(), limit=8, max_length=6)
        assert_frame_equal(at(watch.history.heads, step), expected.heads)
    assert not at(watch.history.heads, 0).equals(at(watch.history.heads, 5))


def scalars(folder):
    """Return what TensorBoard logged in the folder, by tag and step."""
    [file] = folder.rglob("events.out.*")
    log = EventAccumulator(str(file)).Reload()
    return {
        tag: {event.step: event.value for event in log.Scalars(tag)}
        for tag in log.Tags()["scalars"]
    }


def test_tensorboard_gets_the_history_at_its_own_steps(tmp_path):
    watch, other = cg.CurvatureCallback(TEXTS, every=3), cg.CurvatureCallback(ROWS, name="rows")
    trainer_of(tmp_path, watch, other, report_to="tensorboard").train()
    logged = scalars(tmp_path)
    heads, layers = watch.history.heads, watch.history.layers
    expected = {
        "curvature": heads.groupby("step")["mean"].mean(),
        "attention/entropy": heads.groupby("step").entropy.mean(),
        "attention/sink_mass": heads.groupby("step").sink_mass.mean(),
        "curvature/layer_1": layers[layers.layer == 1].set_index("step")["mean"],
    }
    for key, values in expected.items():
        assert logged[f"train/{key}"] == pytest.approx(values.to_dict())
    assert list(logged["train/curvature"]) == [0, 3, 5]
    assert list(logged["train/rows/curvature/layer_0"]) == [0, 5]
    assert list(logged["train/loss"]) == [2, 4]


def test_a_run_that_stops_early_is_measured_before_its_best_weights_return(tmp_path):
    class Stop(transformers.TrainerCallback):
        def on_evaluate(self, args, state, control, **_):
            control.should_training_stop = state.global_step == 3

    scores = iter([3, 2, 1])
    watch = cg.CurvatureCallback(TEXTS)
    trainer = trainer_of(
        tmp_path,
        watch,
        Stop(),
        overrides={"compute_metrics": lambda _: {"score": next(scores)}},
        **dict.fromkeys(["eval_strategy", "save_strategy"], "steps"),
        **dict.fromkeys(["eval_steps", "save_steps"], 1),
        load_best_model_at_end=True,
        metric_for_best_model="score",
        report_to="tensorboard",
    )
    trainer.train()
    assert trainer.state.best_global_step == 1
    last = cg.profile(tmp_path / "checkpoint-3", TEXTS, limit=8)
    assert_frame_equal(at(watch.history.heads, 3), last.heads)
    assert list(scalars(tmp_path)["train/curvature"]) == [0, 3]
    assert "train_loss" in trainer.state.log_history[-1]


class Run(NamedTuple):
    folder: Path
    trainer: transformers.Trainer
    history: cg.History


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """Return the folder, the trainer and the history of a run that was never stopped."""
    folder = tmp_path_factory.mktemp("unbroken")
    watch = cg.CurvatureCallback(TEXTS, every=2)
    trainer = trainer_of(folder, watch, save_strategy="steps", save_steps=1)
    trainer.train()
    return Run(folder, trainer, watch.history)


@pytest.mark.parametrize(("step", "restores"), [(2, False), (3, True)])
def test_a_resumed_run_has_the_unbroken_history(unbroken, tmp_path, step, restores):
    folder, whole, expected = unbroken
    watch = cg.CurvatureCallback(TEXTS, every=2)
    trainer = trainer_of(tmp_path, watch, restore_callback_states_from_checkpoint=restores)
    trainer.train(resume_from_checkpoint=str(folder / f"checkpoint-{step}"))
    assert_frame_equal(watch.history.heads, expected.heads, check_exact=True)
    assert_frame_equal(watch.history.layers, expected.layers, check_exact=True)
    logged = [
        [entry for entry in run.state.log_history if "curvature" in entry]
        for run in (trainer, whole)
    ]
    assert logged[0] == logged[1]
    for measured_step in expected.steps:
        assert_frame_equal(
            watch.history.at(measured_step).samples, expected.at(measured_step).samples
        )


def test_a_checkpoint_alone_holds_the_tables_and_a_moved_folder_the_profiles(tmp_path):
    first = cg.CurvatureCallback(TEXTS, every=2)
    trainer_of(tmp_path / "a", first, save_strategy="steps", save_steps=3).train()
    expected = first.history
    moved = (tmp_path / "a").rename(tmp_path / "b")
    watch = cg.CurvatureCallback(TEXTS, every=2)
    trainer_of(moved, watch).train(resume_from_checkpoint=str(moved / "checkpoint-3"))
    assert_frame_equal(watch.history.at(0).heads, at(expected.heads, 0))
    shutil.rmtree(moved / "_curvature")
    trainer_of(moved, watch).train(resume_from_checkpoint=str(moved / "checkpoint-3"))
    saved = cg.History.load(watch.history.save(tmp_path / "saved", figures="none"))
    assert_frame_equal(saved.heads, expected.heads)
    with pytest.raises(cg.CurvgraphError, match="step-0 is gone"):
        watch.history.at(0)
    with pytest.raises(cg.CurvgraphError, match="only the heads and layers of step 0"):
        saved.at(0)


def test_a_resumed_run_measures_as_before_or_begins_anew(unbroken, tmp_path):
    checkpoint = str(unbroken.folder / "checkpoint-3")
    for data, options, cause in (
        (TEXTS[::-1], {}, "inputs differ"),
        (TEXTS, {"edges": 4}, "edges"),
    ):
        trainer = trainer_of(tmp_path, cg.CurvatureCallback(data, **options))
        with pytest.raises(cg.CurvgraphError, match=f"began differently .*{cause}.* name="):
            trainer.train(resume_from_checkpoint=checkpoint)
        assert trainer.state.global_step == 3
    watch = cg.CurvatureCallback(TEXTS, edges=4, name="new")
    trainer_of(tmp_path, watch).train(resume_from_checkpoint=checkpoint)
    assert watch.history.steps == [3, 5]


def test_the_history_saves_plots_and_compares(unbroken, tmp_path):
    history = unbroken.history
    saved = history.save(tmp_path / "saved", figures="none")
    loaded = cg.History.load(saved)
    assert_frame_equal(loaded.heads, history.heads, check_exact=True)
    lines = loaded.plot().axes[0].lines
    assert lines[1].get_ydata().tolist() == history.layers.query("layer == 1")["mean"].tolist()
    means = history.layers.query("layer == 1")["mean"].to_numpy()
    assert loaded.plot("change").axes[0].lines[1].get_ydata().tolist() == list(means - means[0])
    assert_frame_equal(loaded.layers, history.layers)
    change = cg.compare(history.at(0), loaded.at(5))
    assert change.run["paired"]
    expected = at(history.heads, 5)["mean"] - at(history.heads, 0)["mean"]
    assert change.heads.difference.tolist() == pytest.approx(expected.tolist())
    steps = [str(saved / "step-0"), str(saved / "step-5")]
    assert main(["compare", *steps, "--figures", "none", "--out", str(tmp_path / "change")]) == 0
    with pytest.raises(cg.CurvgraphError, match="choose from 0, 2, 4, 5"):
        history.at(1)


def test_training_again_begins_a_new_history_and_keeps_the_old(tmp_path):
    watch = cg.CurvatureCallback(iter(TEXTS))
    with pytest.raises(cg.CurvgraphError, match="Nothing is measured yet"):
        _ = watch.history
    trainer = trainer_of(tmp_path, watch, max_steps=1)
    trainer.train()
    first = watch.history
    trainer.train()
    assert watch.history.steps == [0, 1]
    assert_frame_equal(at(watch.history.heads, 0), at(first.heads, 1))
    assert_frame_equal(first.at(0).heads, at(first.heads, 0))


class Listed(torch.utils.data.Dataset):
    def __len__(self):
        return len(TEXTS)

    def __getitem__(self, k):
        encoded = tiny.tokenizer("left")(TEXTS[k], padding="max_length", max_length=16)
        return {name: torch.tensor(values) for name, values in encoded.items()} | {"id": "x"}


def packed():
    """Return all the rows packed into one, with the length of each sequence."""
    ids = [row["input_ids"] for row in ROWS]
    return [{"input_ids": np.concatenate(ids).tolist(), "seq_lengths": list(map(len, ids))}]


def restarting():
    """Return all the rows packed into one, with positions that restart at each sequence."""
    positions = [k for row in ROWS for k in range(len(row["input_ids"]))]
    return [{"input_ids": packed()[0]["input_ids"], "position_ids": positions}]


@pytest.mark.parametrize(
    "make",
    [
        lambda: ROWS,
        lambda: datasets.Dataset.from_list(ROWS).add_column("text", ["not read"] * len(ROWS)),
        lambda: datasets.DatasetDict(train=datasets.Dataset.from_list(ROWS).with_format("torch")),
        lambda: tiny.tokenizer()(TEXTS),
        Listed,
        packed,
        restarting,
    ],
)
def test_a_tokenized_dataset_gives_what_its_texts_give(unbroken, tmp_path, make):
    history = watched(tmp_path, make())
    assert_frame_equal(at(history.heads, 0), at(unbroken.history.heads, 0), atol=1e-5)


def test_streams_and_loaders_give_their_first_inputs(tmp_path):
    expected = at(watched(tmp_path, TEXTS[:3]).heads, 0)
    collate = transformers.DataCollatorWithPadding(tiny.tokenizer())
    for data in (
        datasets.Dataset.from_list(ROWS).to_iterable_dataset(),
        torch.utils.data.DataLoader(ROWS, batch_size=2, collate_fn=collate),
    ):
        assert_frame_equal(at(watched(tmp_path, data, limit=3).heads, 0), expected, atol=1e-5)


def test_a_segment_is_found_in_the_chats_beside_the_tokens(tmp_path):
    chats = [{"messages": tiny.chat(text, "a dog ran")} for text in TEXTS[:2]]
    rows = [chat | row for chat, row in zip(chats, ROWS, strict=False)]
    options = {"segment": "answer", "processor": tiny.chat_tokenizer()}
    expected = cg.profile(classifier(), chats, **options)
    assert_frame_equal(at(watched(tmp_path, rows, **options).heads, 0), expected.heads)


def test_long_rows_are_cut_with_a_note(tmp_path):
    history = watched(tmp_path, ROWS[:3], max_length=6)
    assert history.at(0).samples.groupby("input").n_tokens.max().tolist() == [5, 6, 6]
    assert "1 of the texts had to be truncated to 6 tokens." in history.run["notes"]


def test_random_transforms_are_drawn_once_and_leave_the_run_alone(tmp_path):
    def augmented(rows):
        noise = random.random() + np.random.rand()
        return rows | {"pixel_values": [torch.rand(3, 32, 32) + noise for _ in rows["labels"]]}

    data = datasets.Dataset.from_dict({"labels": [0, 1, 0, 1]}).with_transform(augmented)
    watch = cg.CurvatureCallback(data, every=1)
    runs = []
    overrides = {"train_dataset": data, "processing_class": None}
    for callbacks in ([], [watch]):
        model = tiny.model("vit", transformers.AutoModelForImageClassification)
        runs.append(trainer_of(tmp_path, *callbacks, model=model, overrides=overrides, max_steps=2))
        runs[-1].train()
    assert_same_run(*runs)
    checksums = [watch.history.at(step).inputs.checksum.tolist() for step in (0, 2)]
    assert checksums[0] == checksums[1]
    assert len(set(checksums[0])) == 4


def test_an_encoder_decoder_reads_the_labels_and_logs_each_stack(tmp_path):
    rows = [row | {"labels": row["input_ids"][: 3 + k]} for k, row in enumerate(ROWS[:2])]
    overrides = {"train_dataset": rows}
    overrides["data_collator"] = transformers.DataCollatorForSeq2Seq(tiny.tokenizer())
    watch = cg.CurvatureCallback(rows)
    trainer = trainer_of(
        tmp_path, watch, model=tiny.language_model("t5"), overrides=overrides, max_steps=1
    )
    trainer.train()
    sizes = watch.history.at(0).samples.groupby(["stack", "input"]).n_tokens.max()
    assert (sizes["encoder"].tolist(), sizes["decoder"].tolist()) == ([5, 6], [3, 4])
    keys = {"curvature/encoder/layer_1", "curvature/decoder/layer_1"}
    assert keys < set(trainer.state.log_history[0])


@pytest.mark.parametrize("packing", [False, True])
def test_trl_keeps_its_weights_and_its_own_metrics(tmp_path, packing):
    import trl

    chats = datasets.Dataset.from_list(
        [{"messages": tiny.chat(text, "a dog ran")} for text in TEXTS]
    )
    runs, watches = [], []
    for is_watched in (False, True):
        arguments = trl.SFTConfig(str(tmp_path), max_length=32, packing=packing, **SCHEDULE)
        trainer = trl.SFTTrainer(
            tiny.model("llama", transformers.AutoModelForCausalLM, "sdpa"),
            arguments,
            train_dataset=chats,
            processing_class=tiny.chat_tokenizer(),
            peft_config=peft.LoraConfig(r=2, lora_dropout=0.1, task_type="CAUSAL_LM"),
        )
        if is_watched:
            watches.append(cg.CurvatureCallback(trainer.train_dataset, every=3, limit=12))
            watches.append(cg.CurvatureCallback(chats, limit=12, name="chats"))
            for watch in watches:
                trainer.add_callback(watch)
        trainer.train()
        runs.append(trainer)
    assert_same_run(*runs)
    assert "entropy" in trainer_logs(runs[1])[0]
    tokens, texts = (at(watch.history.heads, 5).entropy for watch in watches)
    assert tokens.tolist() == pytest.approx(texts.tolist(), abs=1e-5)
    assert not tokens.equals(at(watches[0].history.heads, 0).entropy)


@pytest.mark.parametrize("length", ["inverse", "values"])
def test_beside_a_regularizer_each_keeps_its_own_curvature(tmp_path, length):
    watch = cg.CurvatureCallback(TEXTS, every=2)
    runs = []
    for callbacks in ([], [watch]):
        model = classifier()
        spec = cg.GraphSpec(length=length)
        overrides = {"regularizer": cg.Regularizer(model, "curvature", target=0.5, spec=spec)}
        kind = cg.CurvatureTrainer
        with cg.vary_attention(model, "edge-dropout"):
            runs.append(
                trainer_of(tmp_path, *callbacks, model=model, kind=kind, overrides=overrides)
            )
            runs[-1].train()
    assert_same_run(*runs)
    logged = [entry for entry in runs[1].state.log_history if "watched/curvature" in entry]
    assert [entry["step"] for entry in logged] == [0, 2, 4, 5]
    assert set(logged[0]) & set(trainer_logs(runs[1])[0]) == {"step", "epoch"}
    expected = cg.profile(runs[0].model, TEXTS, processor=tiny.tokenizer(), limit=8).heads
    assert logged[-1]["watched/curvature"] == pytest.approx(expected["mean"].mean())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"every": 0}, "every is 0"),
        ({"limit": None}, "limit is None"),
        ({"name": "a/b"}, "name is 'a/b'"),
        ({"layer": 1}, "no option layer: .* layers"),
        ({"device": "cpu"}, "no option device"),
        ({"edges": "some"}, "edges"),
    ],
)
def test_bad_options_are_refused_at_once(options, message):
    with pytest.raises(cg.CurvgraphError, match=message):
        cg.CurvatureCallback(TEXTS, **options)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([], {}, "holds no inputs"),
        ("./missing.csv", {}, "missing.csv"),
        (TEXTS, {"layers": 2}, "no layer 2"),
        (TEXTS, {"segment": "answer"}, "segment"),
        (ROWS, {"segment": "answer"}, "segment is 'answer': it needs texts or chats"),
        ([{"input_ids": [0, 999]}], {}, "failed on a batch"),
        ([{"input_ids": []}], {}, "no tokens"),
        ([ROWS[0], {"text": "a cat"}], {}, "not the model's inputs"),
        ([{"pixel_values": torch.zeros(3, 8, 8)}], {}, "reads none of pixel_values"),
    ],
)
def test_bad_data_is_refused_before_the_first_step(tmp_path, data, options, message):
    trainer = trainer_of(tmp_path, cg.CurvatureCallback(data, **options))
    with pytest.raises(cg.CurvgraphError, match=message):
        trainer.train()
    assert (trainer.state.global_step, list(tmp_path.iterdir())) == (0, [])


def test_callbacks_of_one_name_are_refused(tmp_path):
    with pytest.raises(cg.CurvgraphError, match="give each a name"):
        trainer_of(tmp_path, cg.CurvatureCallback(), cg.CurvatureCallback()).train()


def test_a_sharded_model_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("curvgraph.watching.callback.is_deepspeed_zero3_enabled", lambda: True)
    with pytest.raises(cg.CurvgraphError, match=r"sharded: use profile_checkpoints"):
        watched(tmp_path)


def test_a_file_is_read_once(unbroken, tmp_path):
    class Remove(transformers.TrainerCallback):
        def on_step_begin(self, *_, **__):
            file.unlink()

    file = tmp_path / "texts.txt"
    file.write_text("\n".join(TEXTS))
    watch = cg.CurvatureCallback(file)
    trainer_of(tmp_path, watch, Remove(), max_steps=1).train()
    assert watch.history.steps == [0, 1]
    assert_frame_equal(at(watch.history.heads, 0), at(unbroken.history.heads, 0))


def test_a_failed_measurement_does_not_end_the_run(tmp_path, caplog):
    @cg.register_measure("fragile")
    def fragile(_):
        return 1 / (trainer.state.global_step - 2)

    watch = cg.CurvatureCallback(TEXTS, every=2)
    trainer = trainer_of(tmp_path, watch)
    with caplog.at_level(logging.WARNING, "curvgraph"):
        trainer.train()
    assert watch.history.steps == [0, 4, 5]
    assert "not measured at step 2. The measure fragile failed" in caplog.text
    assert trainer.state.log_history[0]["attention/fragile"] == -0.5


def test_a_costly_interval_is_told_once(tmp_path, caplog, monkeypatch):
    class Clock(transformers.TrainerCallback):
        now = 0

        def monotonic(self):
            return self.now

        def on_step_begin(self, *_, **__):
            self.now += 10

        def on_log(self, *_, logs, **__):
            if "curvature" in logs:
                self.now += 6

    clock = Clock()
    monkeypatch.setattr("curvgraph.watching.callback.time", clock)
    trainer_of(tmp_path, cg.CurvatureCallback(TEXTS[:1], every=2), clock).train()
    assert caplog.text.count("takes 6 s, which adds 30% to this run. With every=12") == 1


def test_two_processes_have_one_history_and_the_same_weights(torchrun, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    torchrun(__file__, tmp_path)
    ranks = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2)]
    assert ranks[0] == ranks[1]
    assert ranks[0]["steps"] == [0, 2, 4, 5]
    expected = cg.profile(tmp_path / "watched/checkpoint-5", TEXTS, limit=8).heads["mean"]
    assert ranks[0]["last"] == pytest.approx(expected.tolist())
    assert list(scalars(tmp_path / "watched")["train/curvature"]) == [0, 2, 4, 5]


def on_each_process(folder):
    """Run one process's part of the test above, and write a summary of its history."""
    watch, resumed = (cg.CurvatureCallback(TEXTS, every=2) for _ in range(2))
    saving = {"save_strategy": "steps", "save_steps": 3, "report_to": "tensorboard"}
    plain = trainer_of(folder / "plain", **saving)
    plain.train()
    trainer = trainer_of(folder / "watched", watch, **saving)
    trainer.train()
    assert_same_run(plain, trainer)
    trainer.accelerator.wait_for_everyone()
    trainer_of(folder / "resumed", resumed).train(str(folder / "watched/checkpoint-3"))
    assert_frame_equal(resumed.history.heads, watch.history.heads)
    with pytest.raises(cg.CurvgraphError, match="no layer 2"):
        trainer_of(folder / "refused", cg.CurvatureCallback(TEXTS, layers=2)).train()
    summary = {"steps": watch.history.steps, "last": at(watch.history.heads, 5)["mean"].tolist()}
    (folder / f"{trainer.args.process_index}.json").write_text(json.dumps(summary))


if __name__ == "__main__":
    on_each_process(Path(sys.argv[1]))
