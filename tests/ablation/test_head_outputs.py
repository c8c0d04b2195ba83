import pytest
import torch
from torch.testing import assert_close
from transformers.pytorch_utils import Conv1D

import curvgraph as cg
import tiny
from curvgraph.attention.head_outputs import head_outputs


def projection_of(model, layer):
    if model.config.model_type == "gpt2":
        return model.transformer.h[layer].attn.c_proj
    return model.model.layers[layer].self_attn.o_proj


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_each_modules_output_is_rebuilt_from_the_map_and_the_values(family):
    """The heads, side by side, are what the module returns or what its next linear map reads."""
    model = tiny.model(family)
    waiting = []
    rebuilt = []

    def on_map(attention):
        assert attention.values.shape[:3] == attention.probabilities.shape[:3]
        waiting.append((attention.probabilities @ attention.values).transpose(1, 2).flatten(2))

    def before_linear(_, args):
        if waiting:
            expected = waiting.pop()
            rebuilt.append(expected)
            assert_close(args[0].reshape(expected.shape), expected)

    for module in model.modules():
        if isinstance(module, torch.nn.Linear | Conv1D):
            module.register_forward_pre_hook(before_linear)
    with cg.capture(model, on_map, values=True):
        model(**tiny.batch(family))
    assert len(rebuilt) >= 2


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_the_outputs_that_ablation_replaces_are_the_maps_times_the_values(family):
    model = tiny.model(family)
    maps = []
    outputs = []

    def record(layer, _, layer_output, token_mask):
        outputs.append((layer, layer_output, token_mask()))
        return layer_output

    with cg.capture(model, maps.append, values=True), head_outputs(model, record):
        model(**tiny.batch(family))
    for attention, (layer, output, mask) in zip(maps, outputs, strict=True):
        assert (layer, mask.tolist()) == (
            (attention.stack, attention.layer),
            attention.token_mask.tolist(),
        )
        assert_close(output, attention.probabilities @ attention.values)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
@pytest.mark.parametrize("replacement", ["mean", "zero"])
def test_against_hooks_on_the_output_projection(family, replacement):
    model = tiny.language_model(family)
    projection_inputs = {}
    calibration = tiny.batch(family)
    batch = tiny.batch(family, ["a cat ran under the mat"])
    heads = {0: slice(8, 16), 1: slice(0, 8)}
    hooks = [
        projection_of(model, k).register_forward_pre_hook(
            lambda _, args, k=k: projection_inputs.update({k: args[0]})
        )
        for k in heads
    ]
    model(**calibration)
    means = {
        k: layer_input[calibration["attention_mask"] > 0].mean(0)
        for k, layer_input in projection_inputs.items()
    }
    intact = model(**batch).logits

    def replaced(layer, joined_heads):
        joined_heads = joined_heads.clone()
        joined_heads[..., heads[layer]] = means[layer][heads[layer]] if replacement == "mean" else 0
        return joined_heads

    hooks += [
        projection_of(model, k).register_forward_pre_hook(lambda _, args, k=k: replaced(k, args[0]))
        for k in heads
    ]
    expected = model(**batch).logits
    generated = model.generate(**batch, max_new_tokens=4)
    for hook in hooks:
        hook.remove()
    with cg.ablate_heads(model, "0.1,1.0", [calibration], replacement=replacement):
        assert_close(model(**batch).logits, expected)
        assert model.generate(**batch, max_new_tokens=4).equal(generated)
    assert not torch.allclose(expected, intact, atol=1e-2)
    assert model(**batch).logits.equal(intact)


def test_the_model_is_left_as_it_was_even_after_an_error():
    model = tiny.model("bert", attention="sdpa").train()
    batch = tiny.batch("bert")
    with pytest.raises(KeyError), cg.ablate_heads(model, [(0, 1)], batch):
        model(**batch)["absent"]
    assert (model.training, model.config._attn_implementation) == (True, "sdpa")
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())


def test_a_variants_own_output_is_what_is_replaced():
    model = tiny.model("bert")
    batch = tiny.batch("bert")
    plain = model(**batch).last_hidden_state
    with cg.ablate_heads(model, [(1, 0), (1, 1)], replacement="zero"):
        expected = model(**batch).last_hidden_state
    with (
        cg.vary_attention(model, "twicing", layers=1),
        cg.ablate_heads(model, "1.0,1.1", replacement="zero"),
    ):
        assert_close(model(**batch).last_hidden_state, expected)
    assert not torch.allclose(plain, expected, atol=1e-2)


@pytest.mark.parametrize(
    ("family", "heads", "options", "message"),
    [
        ("bert", "0.2", {"replacement": "zero"}, "no head 0.2: its last is 1.1"),
        ("bert", [3.1], {}, "LAYER.HEAD"),
        ("bert", "0.1", {}, "pass calibration=batch"),
        ("t5", [(0, 1)], {"replacement": "zero"}, "as in decoder.0.1"),
    ],
)
def test_what_cannot_be_ablated(family, heads, options, message):
    with (
        pytest.raises(cg.CurvgraphError, match=message),
        cg.ablate_heads(tiny.model(family), heads, **options),
    ):
        pass
