"""The variance regularizer builds no sinks, and a regularized model can still generate."""

import pytest
import torch
import transformers

import curvgraph as cg
import tiny

TEXTS = {"data": tiny.TEXTS, "processor": tiny.tokenizer()}


def geometry(model):
    """Return the model's curvature, entropy and sink mass, each averaged over its heads."""
    return (
        cg.profile(model, edges="all", examples=0, **TEXTS)
        .heads[["mean", "entropy", "sink_mass"]]
        .mean()
    )


@pytest.mark.parametrize("options", [{}, {"target": 0.9}])
def test_lower_variance_flattens_attention(options):
    before = geometry(tiny.model("bert", initializer_range=0.25))
    model, _ = tiny.steered("variance", **options)
    change = geometry(model) - before
    assert change.sink_mass < 0
    assert min(change.entropy, change["mean"]) > 0.1


def test_higher_variance_sharpens_attention_without_the_sinks_of_the_total():
    default, total = (
        geometry(tiny.steered("variance", direction="raise", **axis)[0])
        for axis in ({}, {"axis": "total"})
    )
    assert default["mean"] < total["mean"] - 0.2
    assert default.sink_mass < total.sink_mass - 0.1


@pytest.mark.parametrize(("direction", "axis"), [("lower", "total"), ("raise", "queries")])
def test_the_axis_follows_the_direction(direction, axis):
    model = tiny.model("bert")
    with cg.Regularizer(model, direction=direction) as regularizer:
        model(**tiny.batch("bert"))
        regularizer.loss()
    expected = cg.profile(model, **TEXTS).heads[f"variance_{axis}"].mean()
    assert regularizer.measured["variance"] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("target", [-0.9, 0.99])
def test_under_a_target_the_measured_variance_keeps_its_axis(target):
    """Also, a pass that checkpointing repeats is the same, though the weight has changed since."""
    gradients = []
    for is_checkpointing in (False, True):
        model = tiny.model("bert", hidden_dropout_prob=0, attention_probs_dropout_prob=0)
        expected = cg.profile(model, **TEXTS).heads.variance_queries.mean()
        if is_checkpointing:
            model.gradient_checkpointing_enable({"use_reentrant": False})
        with cg.Regularizer(model.train(), "variance", target=target) as regularizer:
            for _ in range(3):
                model(**tiny.batch("bert"))
                regularizer.loss().backward()
                assert regularizer.measured["variance"] == pytest.approx(expected, abs=1e-6)
        gradients.append(model.base_model.embeddings.word_embeddings.weight.grad)
    assert gradients[0].any()
    torch.testing.assert_close(*gradients)


def test_generating_between_a_pass_and_its_penalty_changes_nothing():
    model = tiny.language_model()
    batch = tiny.batch("llama")
    penalties = []
    for new_tokens in (0, 3):
        with cg.Regularizer(model, "curvature") as regularizer:
            model(**batch)
            if new_tokens:
                model.generate(batch["input_ids"][:1, :3], max_new_tokens=new_tokens)
            penalties.append(regularizer.loss())
    assert torch.equal(*penalties)
    assert "generate" not in vars(model)


def test_a_regularized_trainer_evaluates_and_is_watched_with_generation(tmp_path):
    class Both(cg.CurvatureTrainer, transformers.Seq2SeqTrainer): ...

    model = tiny.language_model("t5")
    dataset = [{"input_ids": [0, 5, 6, 2], "labels": [7, 8, 2]}]
    options = {"max_steps": 2, "eval_strategy": "steps", "eval_steps": 1, "use_cpu": True}
    arguments = transformers.Seq2SeqTrainingArguments(
        tmp_path, predict_with_generate=True, **options
    )
    watch = cg.CurvatureCallback(generate=3, every=1, edges=1, **TEXTS)
    trainer = Both(
        model,
        arguments,
        train_dataset=dataset,
        eval_dataset=dataset,
        callbacks=[watch],
        compute_metrics=lambda output: {"tokens": output.predictions.shape[1]},
        regularizer=cg.Regularizer(model, "curvature"),
    )
    trainer.train()
    assert [log["step"] for log in trainer.state.log_history if log.get("eval_tokens")] == [1, 2]
    assert watch.history.steps == [0, 1, 2]
