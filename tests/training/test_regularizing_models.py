"""A regularizer works on models that read images, lie on two devices, or are compiled."""

import pytest
import torch
from torch.testing import assert_close

import curvgraph as cg
import pretend_device
import tiny
from one_step import PENALTIES, make_trainer, step

KINDS = ["variance", "curvature", "curvature-variance"]


def penalised(model, batch, kind, **options):
    """Return what the regularizer measured, and the penalty's gradients."""
    model.zero_grad()
    with cg.Regularizer(model, kind, strength=1, threads=1, **options) as regularizer:
        model(**batch)
        loss = regularizer.loss()
        loss.backward()
    assert loss.device == model.device
    gradients = {
        name: weight.grad.cpu()
        for name, weight in model.named_parameters()
        if weight.grad is not None
    }
    return regularizer.measured[kind], gradients


@pytest.mark.parametrize("inputs", [([1, 2, 4], [3]), ([1, 2], []), ([1], [2])])
@pytest.mark.parametrize("kind", ["variance", "curvature"])
@pytest.mark.parametrize("family", ["llava", "smolvlm", "qwen2_vl", "qwen2_5_vl"])
def test_each_input_counts_once_with_its_own_images(family, kind, inputs):
    model = tiny.illustrated_model(family)
    whole, *alone = (
        penalised(model, tiny.illustrated_batch(family, *batch_inputs), kind, head_share=1)[0]
        for batch_inputs in (inputs, inputs[:1], inputs[1:])
    )
    stacks = [2 if seeds else 1 for seeds in inputs]
    assert whole == pytest.approx(
        (stacks[0] * alone[0] + stacks[1] * alone[1]) / sum(stacks), rel=1e-4
    )


@pytest.mark.parametrize("kind", ["variance", "curvature"])
@pytest.mark.parametrize("family", ["llava", "qwen2_vl"])
def test_uneven_images_under_gradient_checkpointing(family, kind):
    model, batch = tiny.illustrated_model(family), tiny.illustrated_batch(family, [1, 2], [3])
    expected = penalised(model.train(), batch, kind)
    _, gradients = expected
    assert any(gradient.any() for name, gradient in gradients.items() if "vis" in name)
    model.gradient_checkpointing_enable({"use_reentrant": False})
    assert_close(penalised(model, batch, kind), expected)


@pytest.mark.parametrize("length", ["inverse", "values"])
@pytest.mark.parametrize("kind", KINDS)
def test_layers_on_two_devices(kind, length):
    model, plain = (tiny.model("bert", attention="eager") for _ in range(2))
    options = {"head_share": 1, "spec": cg.GraphSpec(length=length)}
    with pretend_device.Present():
        pretend_device.split(model, model.encoder.layer[1])
        actual = penalised(model, tiny.batch("bert"), kind, **options)
    assert_close(
        actual, penalised(plain, tiny.batch("bert"), kind, **options), atol=1e-4, rtol=1e-3
    )


@pytest.mark.parametrize("penalty", ["variance", "curvature"])
def test_a_trainer_that_compiles_gives_the_same_update(penalty, tmp_path, caplog):
    options = {"torch_compile": True, "torch_compile_backend": "aot_eager"}
    trainer = make_trainer("gpt2", PENALTIES[penalty], tmp_path, **options)
    trainer.train()
    assert isinstance(trainer.model_wrapped, torch._dynamo.OptimizedModule)
    assert "runs uncompiled" in caplog.text
    assert_close(trainer.model.state_dict(), step("gpt2", penalty, 8, 1))
