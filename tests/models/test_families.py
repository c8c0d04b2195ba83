"""Families that attend in an unusual way are measured correctly, or refused for that reason."""

import peft
import pytest
import torch
import transformers
from pandas.testing import assert_frame_equal
from torch import nn
from torch.testing import assert_close

import curvgraph as cg
import tiny


def captured(model, batch):
    maps = []
    with cg.capture(model, maps.append):
        model(**batch)
    return maps


@pytest.mark.parametrize("attention", [None, "featscale"])
@pytest.mark.parametrize("family", ["big_bird", "bigbird_pegasus"])
def test_bigbird_is_profiled_whole_on_short_texts(family, attention):
    model, full = tiny.model(family), tiny.model(family, attention_type="original_full")
    modules = list(model.modules())
    actual, expected = (
        cg.profile(bigbird, **tiny.data(family), batch_size=2, attention=attention).samples
        for bigbird in (model, full)
    )
    assert set(actual[actual["stack"] == "encoder"].layer) == {0, 1}
    assert_frame_equal(actual, expected)
    assert list(model.modules()) == modules


@pytest.mark.parametrize("family", ["big_bird", "bigbird_pegasus"])
def test_bigbird_is_refused_on_a_long_text_even_after_a_short_one(family):
    texts = ["a cat", " ".join(["dog"] * 13)]
    with pytest.raises(cg.CurvgraphError, match="Past 14 tokens BigBird keeps attention in blocks"):
        cg.profile(tiny.model(family), texts, processor=tiny.tokenizer(), batch_size=1)


@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_is_no_token_in_xlnet(side):
    model = tiny.model("xlnet")
    padded = captured(model, tiny.batch("xlnet", padding_side=side))
    unpadded = captured(model, tiny.batch("xlnet", tiny.TEXTS[1:2]))
    for batched, alone in zip(padded, unpadded, strict=True):
        real = batched.token_mask[1]
        assert batched.allowed[1].sum() == real.sum() ** 2 == 25
        assert_close(batched.probabilities[1][:, real][..., real], alone.probabilities[0])


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_the_first_gpt_is_causal(dtype):
    for attention in captured(tiny.model("openai-gpt").to(dtype), tiny.batch("openai-gpt")):
        assert torch.equal(attention.allowed[0], torch.ones(11, 11).tril().bool())


class Attention(nn.Module):
    """This module chooses its kernel by an attribute, as the modules of timm do."""

    def __init__(self):
        super().__init__()
        self.fused_attn = True

    def forward(self, x):
        if self.fused_attn:
            return nn.functional.scaled_dot_product_attention(x, x, x, scale=1)
        return (x @ x.mT).softmax(-1) @ x


def test_a_fused_kernel_is_switched_off_and_on_again():
    model = nn.Sequential(Attention(), Attention())
    x = torch.randn(1, 2, 5, 4, generator=torch.Generator().manual_seed(0))
    first, _ = captured(model, {"input": x})
    assert_close(first.probabilities, (x @ x.mT).softmax(-1))
    assert all(layer.fused_attn for layer in model)


def test_a_timm_folder(tmp_path):
    pytest.importorskip("timm")
    sizes = {"depth": 2, "embed_dim": 24, "img_size": 48}
    pictures = {"input_size": [3, 48, 48], "mean": [0.5] * 3, "std": [0.5] * 3}
    config = transformers.TimmWrapperConfig(
        architecture="vit_tiny_patch16_224", model_args=sizes, pretrained_cfg=pictures
    )
    transformers.TimmWrapperForImageClassification(config).save_pretrained(tmp_path)
    layout = cg.profile(tmp_path, tiny.images(), attention="twicing").run["stacks"]["encoder"]
    assert (layout["grid"], layout["special"], layout["heads"]) == ([3, 3], 1, [3, 3])


def test_siglip_takes_a_variant_and_its_pooling_head_stays_as_it_is():
    model, batch = tiny.model("siglip"), tiny.batch("siglip")
    plain = model(**batch).image_embeds
    with cg.vary_attention(model, "twicing"):
        assert not torch.allclose(model(**batch).image_embeds, plain, atol=1e-3)
    with cg.vary_attention(model, "featscale") as variant:
        output = model(**batch)
        assert_close(output.image_embeds, plain)
        output.logits_per_image.sum().backward()
    assert all(weight.grad is not None for weight in variant.learned.values())
    report = cg.profile(model, **tiny.data("vit"), attention="twicing")
    assert report.run["left_out"]["cross_attention"] == ["vision_model.head.attention"]


@pytest.mark.parametrize("attention", [None, "twicing"])
@pytest.mark.parametrize("family", ["segformer", "pvt_v2"])
def test_pooled_keys_are_named(family, attention):
    with pytest.raises(cg.CurvgraphError, match="pools its 64 tokens into 16 keys"):
        cg.profile(tiny.model(family), **tiny.data("vit"), attention=attention)


@pytest.mark.parametrize("kind", ["PromptTuning", "PrefixTuning", "PromptEncoder"])
def test_learned_prompts_are_named(kind, tmp_path):
    tiny.language_model().save_pretrained(tmp_path / "base")
    base = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "base")
    config = getattr(peft, f"{kind}Config")(task_type="CAUSAL_LM", num_virtual_tokens=2)
    tuned = peft.get_peft_model(base, config)
    tuned.save_pretrained(tmp_path / "tuned")
    for model in (tuned, tmp_path / "tuned"):
        with pytest.raises(cg.CurvgraphError, match=r"[Pp]refix tuning"):
            cg.profile(model, **tiny.data("llama"))
    if kind == "PrefixTuning":
        with pytest.raises(cg.CurvgraphError, match="Prefix tuning adds keys"):
            captured(tuned, tiny.batch("llama"))
    else:
        assert captured(tuned, tiny.batch("llama"))[0].token_mask.sum(1).tolist() == [13, 7, 10]
