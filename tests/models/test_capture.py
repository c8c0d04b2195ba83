import gc
import weakref

import pytest
import torch
import transformers
from torch.overrides import _get_current_function_mode
from torch.testing import assert_close

import curvgraph as cg
import tiny

STACKS = dict.fromkeys(["gpt2", "llama", "gemma2", "gpt_oss"], ("decoder",))
STACKS |= dict.fromkeys(["t5", "bart", "whisper"], ("encoder", "decoder"))
STACKS["clip"] = ("vision", "text")


def captured(model, batch):
    maps = []
    with cg.capture(model, maps.append):
        output = model(**batch)
    return maps, output


def hook_count(model):
    return sum(
        len(module._forward_hooks) + len(module._forward_pre_hooks) for module in model.modules()
    )


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_every_layer_is_seen_and_the_output_is_unchanged(family):
    batch = tiny.batch(family)
    maps, output = captured(tiny.model(family), batch)
    layers = range(4 if family == "swin" else 2)
    expected = [(stack, layer) for stack in STACKS.get(family, ["encoder"]) for layer in layers]
    assert [(attention.stack, attention.layer) for attention in maps] == expected
    assert torch.equal(output[0], tiny.model(family)(**batch)[0])
    assert all(attention.probabilities.requires_grad for attention in maps)


@pytest.mark.parametrize("family", [name for name in tiny.FAMILIES if name not in ("swin", "clip")])
def test_maps_are_those_that_transformers_reports(family):
    batch = tiny.batch(family)
    # The SDPA of older releases of transformers leaves out Gemma 2's soft cap.
    changes = {"attn_logit_softcapping": None} if family == "gemma2" else {}
    output = tiny.model(family, attention="eager", **changes)(**batch, output_attentions=True)
    expected = output.get("attentions") or output.encoder_attentions + output.decoder_attentions
    maps, _ = captured(tiny.model(family, **changes), batch)
    for attention, reported in zip(maps, expected, strict=True):
        # Kernels differ on padding that sees no token, and so on its rows in later layers.
        is_real = attention.token_mask
        assert_close(
            *(rows.transpose(1, 2)[is_real] for rows in (attention.probabilities, reported))
        )


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("family", tiny.TEXT_FAMILIES)
def test_padding_is_marked(family, side):
    batch = tiny.batch(family, padding_side=side)
    maps, _ = captured(tiny.model(family), batch)
    for attention in maps:
        if attention.stack != "vision":
            real = batch["attention_mask"].bool()
            assert torch.equal(attention.token_mask, real)
            assert not (attention.allowed & ~(real[:, None] & real[..., None])).any()


@pytest.mark.parametrize("family", ["gpt2", "llama", "gemma2", "gpt_oss"])
def test_a_causal_model_sees_nothing_above_the_diagonal(family):
    model, batch = tiny.model(family, transformers.AutoModelForCausalLM), tiny.batch(family)
    maps, output = captured(model, batch)
    real_queries = batch["attention_mask"][:, None, :, None]
    assert not any((attention.probabilities * real_queries).triu(1).any() for attention in maps)
    assert not any(attention.allowed.triu(1).any() for attention in maps)
    real = batch["attention_mask"].bool()  # Kernels differ on padding that sees no token.
    assert_close(output.logits[real], model(**batch).logits[real], atol=1e-4, rtol=1e-4)


def test_swin_masks_its_shifted_windows():
    maps, _ = captured(tiny.model("swin"), tiny.batch("swin"))
    plain, shifted, *_ = maps
    assert plain.allowed.all()
    assert not shifted.allowed.all()
    assert torch.equal(shifted.allowed, shifted.probabilities[:, 0] > 1e-30)


def test_maps_come_before_dropout():
    model = tiny.model("bert", attention_probs_dropout_prob=0.5).train()
    maps, _ = captured(model, tiny.batch("bert"))
    for attention in maps:
        assert_close(attention.probabilities.sum(-1), torch.ones(3, 2, 11))


def test_layers_are_numbered_anew_on_each_pass():
    model = tiny.model("albert")
    layers = []
    with cg.capture(model, lambda attention: layers.append(attention.layer)):
        model(**tiny.batch("albert"))
        model(**tiny.batch("albert"))
    assert layers == [0, 1, 0, 1]


def test_a_map_is_gone_before_the_next_arrives():
    model = tiny.model("bert", num_hidden_layers=5)
    earlier = []
    alive = []

    def on_map(attention):
        gc.collect(0)
        alive.append(sum(reference() is not None for reference in earlier))
        earlier.append(weakref.ref(attention.probabilities))

    with torch.no_grad(), cg.capture(model, on_map):
        model(**tiny.batch("bert"))
    assert alive == [0] * 5


@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
def test_an_interruption_leaves_nothing_behind(error):
    model = tiny.model("clip", attention={"text_config": "eager", "vision_config": "sdpa"})

    def interrupt(_):
        raise error

    with pytest.raises(error), cg.capture(model, interrupt):
        model(**tiny.batch("clip"))
    assert _get_current_function_mode() is None
    assert hook_count(model) == 0
    assert model.config.text_config._attn_implementation == "eager"
    assert model.config.vision_config._attn_implementation == "sdpa"


def test_cross_attention_is_left_out_even_when_square():
    model = tiny.model("t5")
    with cg.capture(model, lambda _: None) as left_out:
        model(**tiny.batch("t5"))
    assert len(left_out.cross_attention) == 2


def test_a_key_value_cache_is_refused():
    model = tiny.model("gpt2", transformers.AutoModelForCausalLM)
    with pytest.raises(cg.CurvgraphError, match="use_cache=False"), cg.capture(model, print):
        model.generate(torch.tensor([[5, 6]]), min_new_tokens=2, max_new_tokens=2)


@pytest.mark.parametrize("family", ["wavlm", "longformer"])
def test_models_without_maps_are_refused_by_name(family):
    with torch.device("meta"):
        model = tiny.model(family, num_hidden_layers=1)
    with pytest.raises(cg.CurvgraphError, match=family), cg.capture(model, print):
        pass


@pytest.mark.parametrize(
    "change",
    [
        lambda weights: weights.mul_(2),
        lambda weights: weights.__imul__(2),
        lambda weights: weights[:, :1].zero_(),
        lambda weights: weights.__setitem__(0, 0),
        lambda weights: torch.mul(weights, 2, out=weights),
        lambda weights: torch.nn.functional.dropout(weights, 0.5, inplace=True),
    ],
)
def test_a_map_is_safe_from_a_module_that_changes_it_in_place(change, monkeypatch):
    def attend(module, query, key, value, *_, **__):
        weights = (query @ key.mT).softmax(-1)
        change(weights)
        return (weights @ value).transpose(1, 2), None

    monkeypatch.setattr("transformers.models.vit.modeling_vit.eager_attention_forward", attend)
    model = tiny.model("vit", attention="eager")
    maps = []
    with torch.no_grad(), cg.capture(model, maps.append, values=True):
        model(**tiny.batch("vit"))
    totals = maps[0].probabilities.sum(-1)
    assert_close(totals, torch.ones_like(totals))


@pytest.mark.parametrize("inner_takes_values", [False, True])
def test_an_inner_listeners_products_are_not_taken_for_the_values(inner_takes_values):
    model = tiny.model("bert")
    batch = tiny.batch("bert")
    alone = []
    nested = []
    with cg.capture(model, alone.append, values=True):
        model(**batch)
    with (
        cg.capture(model, nested.append, values=True),
        cg.capture(
            model,
            lambda attention: attention.probabilities @ attention.probabilities,
            values=inner_takes_values,
        ),
    ):
        model(**batch)
    assert len(nested) == 2
    assert all(
        torch.equal(expected.values, actual.values)
        for expected, actual in zip(alone, nested, strict=True)
    )
