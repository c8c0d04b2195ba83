"""These tests load real checkpoints from the hub. Run them with `make test-checkpoints`."""

import re

import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import curvgraph as cg
import tiny
from curvgraph.inputs.images import open_image
from curvgraph.inputs.paths import sample_table
from oracle import pot_curvature

pytestmark = pytest.mark.checkpoints

TEXTS = ["The ferry left at dawn, and the town was soon out of sight.", "It rained."]
PHOTOS = [open_image(row["image"]) for row in sample_table("image").rows_at([0, 1])]
LAYERS = {
    "google/bert_uncased_L-2_H-128_A-2": 2,
    "distilbert/distilgpt2": 6,
    "google-t5/t5-small": 12,
    "HuggingFaceTB/SmolLM2-135M-Instruct": 30,
    "google/vit-base-patch16-224": 12,
    "facebook/dinov2-small": 12,
    "microsoft/swin-tiny-patch4-window7-224": 12,
}


def reads_images(name):
    return bool(re.search("vit|dino|swin", name))


@pytest.mark.parametrize("name", LAYERS)
def test_every_layer_is_profiled_whatever_the_batch_size(name):
    data = PHOTOS if reads_images(name) else TEXTS
    singly, in_pairs = (
        cg.profile(name, data, edges=8, heads=[0, 1], batch_size=size) for size in (1, 2)
    )
    assert len(singly.layers) == LAYERS[name]
    assert re.fullmatch("[0-9a-f]{40}", singly.run["model"]["revision"])
    assert_frame_equal(singly.samples, in_pairs.samples, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", [name for name in LAYERS if "swin" not in name])
def test_edges_match_the_oracle_on_plain_transformers(name):
    model = transformers.AutoModel.from_pretrained(
        name, attn_implementation="eager", dtype="float32"
    )
    if reads_images(name):
        data = PHOTOS[:1]
        prepare = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    else:
        data = TEXTS[:1]
        prepare = transformers.AutoTokenizer.from_pretrained(name)
    with torch.no_grad():
        part = model.encoder if "t5" in name else model
        attention = part(**prepare(data, return_tensors="pt"), output_attentions=True).attentions[1]
    # Two kernels round differently, and the first layer passes that on to the second.
    for kernel, tolerance in (("eager", 1e-7), (None, 1e-5)):
        options = {"edges": 16, "layers": 1, "heads": 1, "save_edges": True, "device": "cpu"}
        edges = cg.profile(name, data, attn_implementation=kernel, **options).edges
        pairs = edges[["source", "target"]].to_numpy()[:16]
        expected = pot_curvature(attention[0, 1], pairs=pairs)[tuple(np.transpose(pairs))]
        assert_allclose(edges.curvature[:16], expected, atol=tolerance, rtol=0)


def test_an_attack_fools_resnet_and_twicing_changes_a_language_model():
    attacked = cg.probes.pgd("microsoft/resnet-50", steps=5).summary.set_index(["probe", "metric"])
    assert attacked.value["pgd", "agreement"] == 0
    plain, twiced = (
        cg.probes.word_swap("distilbert/distilgpt2", limit=4, attention=attention)
        .summary.query("metric == 'perplexity'")
        .value.tolist()
        for attention in (None, "twicing")
    )
    assert 10 < plain[0] < 1000
    assert plain[0] < plain[2]
    assert twiced[0] != plain[0]


def test_a_chats_answer_matches_the_oracle_and_a_generated_one_matches_transformers():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(
        name, attn_implementation="eager", dtype="float32"
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    chats = [tiny.chat(f"Repeat this: {text}", text) for text in TEXTS]
    ids = tokenizer.apply_chat_template(chats[1], return_tensors="pt").input_ids
    prompt = tokenizer.apply_chat_template(chats[1][:1], add_generation_prompt=True).input_ids
    options = {"segment": "answer:prompt", "layers": 7, "heads": 2, "edges": "all", "examples": 0}
    kappa = pot_curvature(model(ids, output_attentions=True).attentions[7][0, 2].detach())
    # The prompt's last token chose the first of the answer, and so is one of its queries.
    expected = np.nanmean(kappa[len(prompt) - 1 : -2, : len(prompt)])
    assert cg.profile(model, chats, **options).samples["mean"][1] == pytest.approx(
        expected, abs=1e-5
    )
    generated = model.generate(torch.tensor([prompt]), max_new_tokens=6, do_sample=False)[0]
    answer = tokenizer.decode(generated[len(prompt) :], skip_special_tokens=True).strip()
    assert cg.profile(model, chats, generate=6, **options).inputs.answer[1] == answer
