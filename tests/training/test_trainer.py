from contextlib import nullcontext
from functools import cache

import pytest
import torch
import transformers
from torch.testing import assert_close

import curvgraph as cg
import one_step
from one_step import CASES, PENALTIES, collate, examples, make_model, make_trainer, step

CLASSIFIER = "bert classifier"


@cache
def by_hand(name, penalty):
    """Return the weights after one step of a plain loop on all eight inputs at once."""
    model = make_model(name).train()
    options = PENALTIES[penalty]
    with cg.Regularizer(model, **options) if options else nullcontext() as regularizer:
        loss = model(**collate(examples(name))).loss
        (loss + regularizer.loss() if options else loss).backward()
    torch.optim.SGD(model.parameters(), 0.1).step()
    return model.state_dict()


def assert_same_update(actual, expected):
    assert_close(actual, expected, atol=2e-5, rtol=0)


@pytest.mark.parametrize(("batch_size", "accumulate"), [(8, 1), (2, 4), (3, 3)])
@pytest.mark.parametrize(("name", "penalty"), CASES)
@pytest.mark.quick_cases("-3-3$")
def test_accumulation_gives_the_same_update(name, penalty, batch_size, accumulate):
    assert_same_update(step(name, penalty, batch_size, accumulate), by_hand(name, penalty))


@pytest.mark.parametrize("penalty", list(PENALTIES)[1:])
def test_each_penalty_changes_the_update(penalty):
    with pytest.raises(AssertionError):
        assert_close(by_hand("gpt2", penalty), by_hand("gpt2", "none"), atol=1e-3, rtol=0)


def test_two_processes_give_the_same_update_and_the_same_sink_limits(torchrun, tmp_path):
    torchrun(one_step.__file__, tmp_path / "weights.pt")
    weights_by_case, sinks = torch.load(tmp_path / "weights.pt")
    assert sinks == pytest.approx(one_step.sinks_after_a_step(8), abs=1e-5)
    assert len(weights_by_case) == 2 * len(CASES)
    for (name, penalty, _), weights in weights_by_case.items():
        assert_same_update(weights, by_hand(name, penalty))


def test_a_users_loss_function_is_kept(tmp_path):
    split = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 4}
    trainer = make_trainer(CLASSIFIER, PENALTIES["variance"], tmp_path, **split)
    trainer.compute_loss_func = lambda outputs, labels, num_items_in_batch: (
        torch.nn.functional.cross_entropy(outputs.logits, labels, reduction="sum")
        / num_items_in_batch
    )
    trainer.train()
    assert_same_update(trainer.model.state_dict(), by_hand(CLASSIFIER, "variance"))


@pytest.mark.parametrize("kind", ["variance", "curvature"])
def test_strength_zero_gives_the_weights_of_plain_training(tmp_path, kind):
    weights = []
    for penalty, trainer in [
        (None, transformers.Trainer),
        ({"kind": kind, "strength": 0}, cg.CurvatureTrainer),
    ]:
        model = make_model(CLASSIFIER, dropout=True)
        make_trainer(
            CLASSIFIER, penalty, tmp_path, model, trainer, max_steps=3, optim="adamw_torch"
        ).train()
        weights.append(model.state_dict())
    assert_close(*weights, atol=0, rtol=0)


def test_the_preview_of_an_accumulated_step_sees_the_same_dropout(tmp_path):
    split = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 4}
    model = make_model(CLASSIFIER, dropout=True)
    trainer = make_trainer(
        CLASSIFIER, {"kind": "variance", "strength": 1}, tmp_path, model, **split
    )
    trainer.train()
    entry = trainer.state.log_history[0]
    assert entry["penalty"] == pytest.approx(
        torch.tensor(entry["variance"]).log1p().item(), abs=1e-6
    )
    assert entry["loss"] == pytest.approx(entry["task_loss"] + entry["penalty"], abs=1e-6)


@pytest.mark.parametrize("penalty", ["variance", "curvature"])
def test_checkpointing_gives_the_same_update(tmp_path, penalty):
    trainer = make_trainer("llama", PENALTIES[penalty], tmp_path, gradient_checkpointing=True)
    trainer.train()
    assert_same_update(trainer.model.state_dict(), by_hand("llama", penalty))


@pytest.mark.parametrize("name", [CLASSIFIER, "gpt2"])
def test_evaluation_gives_logits_and_the_task_loss_only(tmp_path, name):
    sizes = {"per_device_eval_batch_size": 3}
    trainer = make_trainer(name, {"kind": "variance", "strength": 50}, tmp_path, **sizes)
    trainer.eval_dataset = examples(name)
    trainer.args.eval_strategy = "epoch"
    trainer.train()
    actual = trainer.predict(examples(name))
    plain = make_trainer(name, None, tmp_path, trainer.model, transformers.Trainer, **sizes)
    expected = plain.predict(examples(name))
    assert_close(actual.predictions, expected.predictions)
    assert actual.predictions.shape[0] == 8
    loss_in_training = next(
        entry["eval_loss"] for entry in trainer.state.log_history if "eval_loss" in entry
    )
    assert loss_in_training == actual.metrics["test_loss"] == expected.metrics["test_loss"]


@pytest.mark.parametrize("kind", ["variance", "curvature"])
def test_a_resumed_run_ends_like_an_unbroken_one(tmp_path, kind):
    options = {"max_steps": 7, "save_strategy": "steps", "save_steps": 3, "logging_steps": 2}
    options |= {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
    trainers = []
    for checkpoint in (None, str(tmp_path / "checkpoint-3")):
        model = make_model(CLASSIFIER, dropout=True)
        trainers.append(
            make_trainer(CLASSIFIER, {"kind": kind, "target": 0.1}, tmp_path, model, **options)
        )
        trainers[-1].train(checkpoint)
    whole, resumed = trainers
    assert_close(resumed.model.state_dict(), whole.model.state_dict(), atol=0, rtol=0)
    assert resumed.regularizer.state_dict() == whole.regularizer.state_dict()
    assert whole.regularizer.state_dict()["controller"]["weight"] > 0
    logs = [[entry.get("strength") for entry in trainer.state.log_history] for trainer in trainers]
    assert logs[0] == logs[1]


@pytest.mark.parametrize("save_steps", [1, 2])
@pytest.mark.parametrize("penalty", ["none", "variance", "curvature"])
def test_a_diverged_run_stops_and_keeps_the_last_good_checkpoint(tmp_path, penalty, save_steps):
    class Ruin(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, model, **_):
            if state.global_step == 3:
                model.bert.embeddings.LayerNorm.weight.data.fill_(torch.nan)

    saving = {"save_strategy": "steps", "save_steps": save_steps, "save_total_limit": 1}
    trainer = make_trainer(CLASSIFIER, PENALTIES[penalty], tmp_path, max_steps=9, **saving)
    trainer.add_callback(Ruin)
    with pytest.raises(cg.CurvgraphError, match=r"last good checkpoint is .*checkpoint-2"):
        trainer.train()
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint-2"]


def test_a_penalty_is_never_lost_silently(tmp_path):
    class OwnLoss(cg.CurvatureTrainer):
        def compute_loss(self, model, inputs, **_):
            return model(**inputs).loss

    with pytest.raises(cg.CurvgraphError, match="penalty is lost"):
        make_trainer(CLASSIFIER, {"kind": "variance"}, tmp_path, trainer=OwnLoss).train()
    trainer = make_trainer(CLASSIFIER, None, tmp_path)
    trainer.regularizer = cg.Regularizer(make_model(CLASSIFIER))
    with pytest.raises(cg.CurvgraphError, match="another model"):
        trainer.train()
