"""A model keeps its own attention kernel, and its maps are rebuilt from the kernel's arguments."""

import json

import pytest
import torch
import transformers
from pandas.testing import assert_frame_equal
from torch.testing import assert_close
from transformers.masking_utils import ALL_MASK_ATTENTION_FUNCTIONS
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

import curvgraph as cg
import tiny
from curvgraph.attention.rebuilt_maps import Logits
from curvgraph_cli.main import main

OWN_EAGER = {"gpt_oss", "mpnet", "deberta-v2"}  # These have no path to SDPA.
PACKED = {
    "input_ids": torch.tensor([[5, 6, 7, 8, 9, 10, 11, 12, 13]]),
    "position_ids": torch.tensor([[0, 1, 2, 3, 4, 5, 0, 1, 2]]),
}


def captured(model, batch, **options):
    maps = []
    with cg.capture(model, maps.append, **options):
        output = model(**batch)
    return maps, output


def like_flash(module, query, key, value, mask, scaling, sliding_window=None, **options):
    """What flash attention computes from its options, hidden from every torch function mode."""
    with torch._C.DisableTorchFunction():
        group_size = query.shape[1] // key.shape[1]
        key, value = (vectors.repeat_interleave(group_size, 1) for vectors in (key, value))
        logits = query @ key.mT * scaling
        if softcap := options.get("softcap"):
            logits = (logits / softcap).tanh() * softcap
        positions = torch.arange(query.shape[2])
        distances = positions[:, None] - positions
        is_seen = (distances >= 0) | (not module.is_causal)
        if sliding_window:
            is_seen = is_seen & (distances.abs() < sliding_window)
        if mask is not None:
            is_seen = is_seen & mask.bool()[:, None, None]
        elif options.get("position_ids") is not None:
            sequences = (options["position_ids"] == 0).cumsum(1)
            is_seen = is_seen & (sequences[:, None, :, None] == sequences[:, None, None])
        logits = logits.masked_fill(~is_seen, -1e30)
        if (sinks := options.get("s_aux")) is None:
            weights = logits.softmax(-1)
        else:
            sinks = sinks[:, None, None].expand(*logits.shape[:-1], 1)
            weights = torch.cat([logits, sinks], -1).softmax(-1)[..., :-1]
        weights = torch.nn.functional.dropout(weights, options.get("dropout", 0.0))
        return (weights @ value).transpose(1, 2).contiguous(), None


def with_hidden_bias(module, query, key, value, mask, scaling, **_):
    logits = query @ key.mT * scaling + torch.arange(query.shape[2])
    return (logits.softmax(-1) @ value).transpose(1, 2), None


def opaque_with_hidden_bias(*args, **kwargs):
    with torch._C.DisableTorchFunction():
        return with_hidden_bias(*args, **kwargs)


@pytest.fixture
def running(monkeypatch):
    """Makes a model whose kernel is a registered function, with flash attention's masks."""

    def model_with(function, family, mask="flash_attention_2", **changes):
        monkeypatch.setitem(ALL_ATTENTION_FUNCTIONS._global_mapping, "ours", function)
        masks = ALL_MASK_ATTENTION_FUNCTIONS._global_mapping
        monkeypatch.setitem(masks, "ours", masks[mask])
        return tiny.model(family, attention="ours", **changes)

    return model_with


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_outputs_are_the_same_bit_for_bit(family, dtype):
    model = tiny.model(family).to(dtype)
    batch = {
        name: value.to(dtype) if value.is_floating_point() else value
        for name, value in tiny.batch(family).items()
    }
    expected = model(**batch)[0]
    maps, output = captured(model, batch, values=True)
    assert torch.equal(output[0], expected)
    with cg.Regularizer(model, "variance"):
        assert torch.equal(model(**batch)[0], expected)
    assert {attention.kernel for attention in maps} == {model.config._attn_implementation}
    assert family not in OWN_EAGER or maps[0].kernel == "eager"


@pytest.mark.parametrize("kind", ["variance", "curvature"])
def test_dropout_draws_the_same_numbers_under_a_regularizer(kind):
    model, batch = tiny.model("bert", attention_probs_dropout_prob=0.5).train(), tiny.batch("bert")
    torch.manual_seed(0)
    expected = model(**batch)[0]
    torch.manual_seed(0)
    with cg.Regularizer(model, kind):
        assert torch.equal(model(**batch)[0], expected)


@pytest.mark.parametrize("family", ["bert", "llama", "t5", "swin", "gpt_oss"])
def test_some_rows_are_those_of_the_whole_map_with_their_gradient(family):
    model = tiny.model(family)
    maps, _ = captured(model, tiny.batch(family))
    attention = maps[1]
    rows = attention.rows([3, -1, 0], heads=[1])
    assert attention.kernel == "eager" or "probabilities" not in vars(attention)
    with torch.no_grad():
        assert attention.probabilities.requires_grad
    expected = attention.probabilities[:, [1]][:, :, [3, -1, 0]]
    assert_close(rows, expected)
    assert_close(attention.rows(slice(1, 3)), attention.probabilities[:, :, 1:3])
    actual_gradient, expected_gradient = (
        torch.autograd.grad(
            part.square().sum(), model.parameters(), retain_graph=True, materialize_grads=True
        )
        for part in (rows, expected)
    )
    assert_close(actual_gradient, expected_gradient)
    assert any(gradient.any() for gradient in actual_gradient)
    with pytest.raises(cg.CurvgraphError, match="has 2 heads"):
        attention.rows(0, heads=2)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("family", ["bert", "llama", "gemma2", "gpt_oss", "modernbert"])
def test_a_kernel_like_flash_attention_gives_the_maps_of_eager_attention(family, side, running):
    changes = {"attn_logit_softcapping": 0.5} if family == "gemma2" else {}
    model, batch = running(like_flash, family, **changes), tiny.batch(family, padding_side=side)
    maps, output = captured(model, batch)
    assert torch.equal(output[0], model(**batch)[0])
    eager_maps, _ = captured(tiny.model(family, attention="eager", **changes), batch)
    for attention, expected in zip(maps, eager_maps, strict=True):
        assert attention.kernel == "ours"
        assert torch.equal(attention.allowed, expected.allowed)
        allowed = attention.allowed[:, None]
        assert_close(attention.probabilities * allowed, expected.probabilities * allowed)
    assert ALL_ATTENTION_FUNCTIONS["ours"] is like_flash


def test_a_kernel_like_flash_attention_keeps_packed_sequences_apart_by_itself(running):
    maps, _ = captured(running(like_flash, "llama"), PACKED)
    eager_maps, _ = captured(tiny.model("llama", attention="eager"), PACKED)
    assert maps[1].sequences == ((0, 0, 6), (0, 6, 9))
    assert_close(maps[1].unpacked().probabilities, eager_maps[1].unpacked().probabilities)


def test_images_that_a_kernel_takes_in_one_call_are_a_map_each(monkeypatch):
    def variable_length(module, query, key, value, scaling, cu_seq_lens_q, **_):
        images = torch.repeat_interleave(cu_seq_lens_q.diff().long())
        output = torch.nn.functional.scaled_dot_product_attention(
            query, key, value, images[:, None] == images, scale=scaling
        )
        return output.transpose(1, 2), None

    model = tiny.illustrated_model("qwen2_vl").model.visual
    arguments = {
        "hidden_states": torch.randn(24, model.patch_embed.proj.weight[0].numel()),
        "grid_thw": torch.tensor([[1, 4, 4], [1, 2, 4]]),
    }
    expected, _ = captured(model, arguments)
    monkeypatch.setitem(ALL_ATTENTION_FUNCTIONS._global_mapping, "flash_ours", variable_length)
    model.config._attn_implementation = "flash_ours"
    maps, _ = captured(model, arguments)
    assert maps[0].kernel == "flash_ours"
    assert maps[0].token_mask.sum(1).tolist() == [16, 8]
    assert_close(maps[0].probabilities, expected[0].probabilities)


def test_the_block_mask_of_flex_attention_is_read(running):
    def like_flex(module, query, key, value, block_mask, scaling, **_):
        n = query.shape[2]
        mask = torch.nn.attention.flex_attention.create_mask(
            block_mask.mask_mod, len(query), 1, n, n, device="cpu"
        )
        output = torch.nn.functional.scaled_dot_product_attention(
            query, key, value, mask, scale=scaling, enable_gqa=True
        )
        return output.transpose(1, 2), None

    batch = tiny.batch("llama")
    maps, _ = captured(running(like_flex, "llama", mask="flex_attention"), batch)
    expected, _ = captured(tiny.model("llama"), batch)
    assert maps[1].kernel == "ours"
    assert torch.equal(maps[1].allowed, expected[1].allowed)
    assert_close(maps[1].probabilities, expected[1].probabilities)


def test_a_registered_kernel_is_profiled_regularized_and_ablated(running):
    model, plain = running(like_flash, "llama"), tiny.model("llama")
    report, expected = (cg.profile(each, **tiny.data("llama")) for each in (model, plain))
    assert report.run["stacks"]["decoder"]["kernel"] == "ours"
    assert_frame_equal(report.samples, expected.samples, atol=1e-5)
    batch = tiny.batch("llama", tiny.TEXTS[:1])
    losses, outputs = [], []
    for each in (model, plain):
        with cg.Regularizer(each, "variance") as regularizer:
            each(**batch)
            losses.append(regularizer.loss())
        with cg.ablate_heads(each, [(0, 1)], calibration=batch):
            outputs.append(each(**batch)[0])
    assert_close(*losses)
    assert_close(*outputs)
    assert not torch.allclose(outputs[0], model(**batch)[0], atol=1e-3)


def test_a_function_that_fails_the_proof_has_its_softmax_watched(running):
    model, batch = running(with_hidden_bias, "vit"), tiny.batch("vit")
    maps, output = captured(model, batch)
    assert torch.equal(output[0], model(**batch)[0])
    assert [(attention.layer, attention.kernel) for attention in maps] == [
        (0, "eager"),
        (1, "eager"),
    ]
    assert maps[0].probabilities[..., -4:].sum(-1).mean() > 0.8


@pytest.mark.parametrize("dropout", [0.0, 0.5])
def test_a_kernel_that_fails_the_proof_is_refused(dropout, running):
    model = running(opaque_with_hidden_bias, "vit", attention_probs_dropout_prob=dropout).train()
    with pytest.raises(cg.CurvgraphError, match=r"cannot be rebuilt.* eager"):
        captured(model, tiny.batch("vit"))


def test_the_proof_notices_a_scale_that_is_one_percent_off(running):
    def rescaled(*args, scaling, **options):
        return like_flash(*args, scaling=scaling * 1.01, **options)

    with pytest.raises(cg.CurvgraphError, match="cannot be rebuilt"):
        captured(running(rescaled, "llama"), tiny.batch("llama"))


def test_only_the_chosen_layers_and_heads_cost_anything(monkeypatch):
    model = tiny.model("llama", num_hidden_layers=4)
    expected = cg.profile(model, **tiny.data("llama"))
    model.layers[1].mlp.register_forward_hook(lambda *_: pytest.fail("ran on"))
    head_counts, compute = [], Logits.compute

    def counting(self, *indices):
        logits = compute(self, *indices)
        if logits.shape[2] > 4:  # A proof has four rows.
            head_counts.append(logits.shape[1])
        return logits

    monkeypatch.setattr(Logits, "compute", counting)
    report = cg.profile(model, **tiny.data("llama"), layers=1, heads=0)
    assert head_counts == [1] * len(tiny.TEXTS)
    assert report.run["stacks"] == expected.run["stacks"]
    chosen = expected.samples.query("layer == 1 and head == 0").reset_index(drop=True)
    assert_frame_equal(report.samples, chosen)


@pytest.mark.parametrize("kernel", ["sdpa", "eager"])
def test_the_largest_logit_is_taken_before_the_softmax_over_the_allowed_keys(kernel):
    model = tiny.model("gpt2", attention=kernel)
    projections = []
    model.h[1].attn.c_attn.register_forward_hook(lambda *call: projections.append(call[-1]))
    report = cg.profile(model, **tiny.data("gpt2"), batch_size=1)
    expected = []
    for projection in projections:
        queries, keys, _ = projection[0].unflatten(1, (3, 2, 8)).permute(1, 2, 0, 3)
        logits = queries @ keys.mT / 8**0.5
        expected.append(
            logits.masked_fill(logits.new_ones(logits.shape).triu(1) > 0, -1e9).amax((1, 2))
        )
    expected = torch.stack(expected)
    in_layer = report.samples.query("layer == 1").sort_values(["input", "head"])
    assert in_layer.max_logit.tolist() == pytest.approx(expected.flatten().tolist(), rel=1e-5)
    assert report.layers.max_logit[1] == pytest.approx(expected.max().item(), rel=1e-5)


def test_a_checkpoint_loads_with_the_default_kernel_whatever_its_config_names(tmp_path, capsys):
    folder = tiny.save_fixed(tmp_path / "bert", "bert")
    config_file = tmp_path / "bert/config.json"
    names = dict.fromkeys(("attn_implementation", "_attn_implementation_internal"), "some/kernel")
    config_file.write_text(json.dumps(json.loads(config_file.read_text()) | names))
    for option, kernel in ((None, "sdpa"), ("eager", "eager")):
        report = cg.profile(folder, tiny.TEXTS, attn_implementation=option)
        assert report.run["stacks"]["encoder"]["kernel"] == kernel
    assert main(["profile", str(folder), "--attn-implementation", "some/kernel"]) == 1
    assert "--trust-remote-code" in capsys.readouterr().err
    with pytest.raises(cg.CurvgraphError, match="set_attn_implementation"):
        cg.profile(tiny.model("bert"), **tiny.data("bert"), attn_implementation="eager")


def test_generation_with_grouped_heads_and_a_cache_loses_only_the_ablated_head():
    changes = {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 4}
    batch = tiny.batch("llama", padding_side="left")
    scores = []
    for kernel in ("sdpa", "eager"):
        model = tiny.model("llama", transformers.AutoModelForCausalLM, kernel, **changes)
        with cg.ablate_heads(model, [(0, 1), (1, 2)], replacement="zero"):
            options = {"return_dict_in_generate": True, "output_logits": True, "do_sample": False}
            scores.append(model.generate(**batch, max_new_tokens=3, **options).logits)
    assert_close(*scores)
