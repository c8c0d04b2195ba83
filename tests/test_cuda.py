"""On a GPU, everything comes out as it does on the CPU."""

import copy
import json

import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal
from torch.testing import assert_close

import curvgraph as cg
import short_probes
import tiny
from curvgraph_cli.main import main

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")

VARIANTS = "twicing neutreno featscale temperature rkde-huber rkde-hampel spkde mom".split()


def on_both(model):
    """Return the model on the CPU and on the GPU, in float64, so that rounding hides no mistake."""
    return model.double(), copy.deepcopy(model).double().cuda()


def test_a_tensor_stays_on_its_device_with_its_gradient():
    logits = torch.randn(2, 6, 6, generator=torch.Generator().manual_seed(0)).double()
    per_device = []
    for device in ("cpu", "cuda"):
        leaf = logits.to(device, copy=True).requires_grad_()
        curvature = cg.ollivier_ricci(leaf.softmax(-1))
        curvature.nansum().backward()
        assert curvature.device.type == device
        per_device.append((curvature.cpu(), leaf.grad.cpu()))
    assert_close(*per_device, equal_nan=True)


@pytest.mark.parametrize(
    ("family", "attention"),
    [(family, None) for family in tiny.FAMILIES]
    + [(family, name) for family in ("bert", "vit") for name in VARIANTS]
    + [("llama", name) for name in VARIANTS if name != "spkde"],
)
def test_a_profile_is_the_same(family, attention):
    model = tiny.model(family)
    cpu, gpu = (
        cg.profile(on_device, **tiny.data(family), attention=attention)
        for on_device in (model, copy.deepcopy(model).cuda())
    )
    assert gpu.run["model"]["device"].startswith("cuda")
    assert_frame_equal(cpu.heads, gpu.heads, atol=2e-3, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("kernel", ["sdpa", "flex_attention", "flash_attention_2"])
def test_a_fused_kernel_is_untouched_and_its_maps_are_those_of_eager(kernel, dtype):
    if kernel == "flash_attention_2":
        pytest.importorskip("flash_attn")
    batch = {name: tensor.cuda() for name, tensor in tiny.batch("llama").items()}
    fused, eager = (
        tiny.model("llama", attention=attention, head_dim=16).to(dtype).cuda()
        for attention in (kernel, "eager")
    )
    fused_maps, eager_maps = [], []
    with torch.no_grad():
        unobserved = fused(**batch).last_hidden_state
        with cg.capture(fused, fused_maps.append), cg.capture(eager, eager_maps.append):
            observed = fused(**batch).last_hidden_state
            eager(**batch)
    assert torch.equal(observed, unobserved)
    assert {attention.kernel for attention in fused_maps} == {kernel}
    actual, expected = (
        maps[0].probabilities[maps[0].allowed[:, None].expand(maps[0].shape)].float()
        for maps in (fused_maps, eager_maps)
    )
    assert_close(actual, expected, atol=0.03, rtol=0)


@pytest.mark.parametrize("length", ["inverse", "values"])
@pytest.mark.parametrize("family", ["bert", "llama"])
def test_a_long_map_in_tiles_is_the_same(family, length):
    ids = torch.randint(5, 20, (1, 1100), generator=torch.Generator().manual_seed(0))
    options = {"spec": cg.GraphSpec(length=length), "layers": 1, "heads": 0, "edges": 8}
    cpu, gpu = (
        cg.profile(model, {"input_ids": ids}, examples=0, **options)
        for model in on_both(tiny.model(family, max_position_embeddings=1100))
    )
    assert_frame_equal(cpu.samples, gpu.samples, atol=1e-4, rtol=0)


def test_a_model_spread_over_the_gpu_and_the_cpu_is_the_same(tmp_path):
    folder = tiny.save_fixed(tmp_path, "llama")
    places = {"embed_tokens": 0, "rotary_emb": 0, "layers.0": 0, "layers.1": "cpu", "norm": "cpu"}
    spread = cg.profile(folder, tiny.TEXTS, device_map=places)
    cpu = cg.profile(folder, tiny.TEXTS, device="cpu")
    assert_frame_equal(cpu.heads, spread.heads, atol=2e-3, rtol=0)


@pytest.mark.parametrize("length", ["inverse", "values"])
@pytest.mark.parametrize("family", ["bert", "llama"])
def test_auto_chooses_the_same_edges(family, length):
    texts = [" ".join((tiny.WORDS.split() * 9)[k : 30 + 4 * k]) for k in range(4)]
    options = {"processor": tiny.tokenizer(), "spec": cg.GraphSpec(length=length)}
    models = on_both(tiny.model(family, max_position_embeddings=64))
    cpu, gpu = (cg.profile(model, texts, **options) for model in models)
    assert set(gpu.samples.n_edges) == {24}
    assert_frame_equal(cpu.samples, gpu.samples, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", short_probes.BY_FAMILY)
def test_probes_are_the_same(family):
    auto, names, options = short_probes.BY_FAMILY[family]
    cpu, gpu = (
        cg.probe(model, probes=names, options=options, **tiny.data(family))
        for model in on_both(tiny.model(family, auto))
    )
    assert_frame_equal(cpu.summary, gpu.summary, atol=1e-3, rtol=0)


@pytest.mark.parametrize("kind", ["variance", "curvature", "curvature-variance"])
@pytest.mark.parametrize("family", ["bert", "gpt2", "swin"])
def test_a_penalty_has_the_same_gradient(family, kind):
    gradients = []
    for model in on_both(tiny.model(family)):
        batch = {name: tensor.to(model.device) for name, tensor in tiny.batch(family).items()}
        with cg.Regularizer(model, kind, strength=1) as regularizer:
            model(**batch)
            regularizer.loss().backward()
        gradients.append(
            [weight.grad.cpu() for weight in model.parameters() if weight.grad is not None]
        )
    assert_close(*gradients, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize(
    "flags",
    [
        "--regularizer curvature --strength 1",
        "--regularizer variance --direction raise --strength 3 --accumulate 2",
        "--target -0.5 --gradient-checkpointing --attention temperature",
        "--target -0.5 --lora 2 --attention rkde-huber",
    ],
)
def test_finetuning_lowers_curvature(bert_folder, tmp_path, precision, flags):
    data, out = tmp_path / "pets.csv", tmp_path / "run"
    rows = [(f"{pet} {text}", pet) for pet in ("cat", "dog") for text in tiny.TEXTS] * 8
    pd.DataFrame(rows, columns=["text", "label"]).to_csv(data, index=False)
    flags += f" --precision {precision} --max-steps 40 --learning-rate 1e-2 --figures none"
    arguments = ["finetune", bert_folder, "--data", str(data), "--out", str(out), *flags.split()]
    assert main(arguments) == 0
    results = json.loads((out / "finetune.json").read_text())["results"]
    assert results["curvature_after"] < results["curvature_before"] - 0.05
    assert cg.Report.load(out / "after").run["model"]["device"].startswith("cuda")
