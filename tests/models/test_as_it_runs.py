"""What is measured, and what is recorded, is the model that the user has."""

import peft
import pytest
import torch
import transformers
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import curvgraph as cg
import tiny
from answers import answer_text

TOKENIZER = tiny.tokenizer()
TEXTS = {"data": tiny.TEXTS, "processor": TOKENIZER}
CAUSAL = transformers.AutoModelForCausalLM
CLASSIFIER = transformers.AutoModelForSequenceClassification


def hybrid(*layers, depth=8):
    """Return a model with attention in these layers, and convolutions in the others."""
    kinds = ["full_attention" if layer in layers else "conv" for layer in range(depth)]
    sizes = tiny.CONFIGS["llama"] | {"num_hidden_layers": depth, "block_multiple_of": 8}
    return tiny.model("lfm2", CAUSAL, layer_types=kinds, **sizes)


@pytest.mark.parametrize("layers", [(1, 3, 6), (3, 7)])
def test_a_hybrids_layers_keep_their_numbers(layers):
    model = hybrid(*layers)
    report = cg.profile(model, extremes=f"{layers[-1]}.1", **TEXTS)
    change = cg.compare(report, cg.profile(model, attention="twicing", **TEXTS))
    assert change.heads.layer.tolist() == [layer for layer in layers for _ in range(2)]
    assert change.layers.depth.tolist() == [(layer + 0.5) / 8 for layer in layers]
    lacking = {(1, 3, 6): "0,2,4-5,7", (3, 7): "0-2,4-6"}[layers]
    for result in (report, change):
        assert f"These layers have no attention map: {lacking}" in answer_text(result)
    with pytest.raises(cg.CurvgraphError, match="Layer 2 has no attention"):
        cg.profile(model, extremes="2.0", **TEXTS)


def test_a_hybrid_meets_another_model_at_the_same_depth():
    change = cg.compare(
        *(cg.profile(model, **TEXTS) for model in (hybrid(1, 2, 7), tiny.model("llama")))
    )
    assert change.layers[["layer_a", "layer_b"]].values.tolist() == [[1, 0], [2, 0], [7, 1]]


def test_a_hybrid_is_fine_tuned_and_ablated(tmp_path):
    tuned = cg.finetune(hybrid(3, 7), max_steps=1, target="before", out=tmp_path / "run", **TEXTS)
    assert tuned.change.heads.layer.tolist() == [3, 3, 7, 7]
    assert [target["layer"] for target in tuned.run["targets"]] == [3, 7]
    ablated = cg.ablate(hybrid(3, 7), by="entropy", shares=0.5, draws=1, **TEXTS)
    assert ablated.heads.dropna(subset="entropy").layer.tolist() == [3, 3, 7, 7]


def trained_adapter(base, **options):
    adapted = peft.get_peft_model(base, peft.LoraConfig(r=2, target_modules=["q_proj"], **options))
    for weight in adapted.parameters():
        if weight.requires_grad:
            torch.nn.init.normal_(weight, std=0.3)
    return adapted.eval()


@pytest.mark.parametrize("saved_whole", [["embed_tokens", "lm_head"], None])
def test_an_adapter_keeps_the_embeddings_of_its_added_tokens(saved_whole, tmp_path):
    base = CAUSAL.from_pretrained(tiny.save_fixed(tmp_path / "base", "llama", CAUSAL))
    tokenizer = tiny.tokenizer()
    tokenizer.add_tokens(["ferry", "dawn"])
    base.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    live = trained_adapter(base, task_type="CAUSAL_LM", modules_to_save=saved_whole)
    for part in (live, tokenizer):
        part.save_pretrained(tmp_path / "adapter")
    texts = ["the ferry ran", *tiny.TEXTS]
    options = {"edges": "all", "generate": 3}
    stored = cg.profile(tmp_path / "adapter", texts, **options)
    expected = cg.profile(live, texts, processor=tokenizer, **options)
    assert_frame_equal(stored.heads, expected.heads, atol=1e-4)
    assert_frame_equal(stored.inputs, expected.inputs, atol=1e-4)
    assert "adapter with an adapter merged into base" in answer_text(stored)
    assert "with an adapter (LORA)" in answer_text(expected)


def test_an_adapter_keeps_its_classifier(tmp_path):
    base = CLASSIFIER.from_pretrained(tiny.save_fixed(tmp_path / "base", "llama"), num_labels=5)
    live = trained_adapter(base, task_type="SEQ_CLS")
    live.save_pretrained(tmp_path / "adapter")
    rows = [{"text": text, "label": 4} for text in tiny.TEXTS]
    stored, expected = (
        cg.profile(model, rows, processor=TOKENIZER).inputs
        for model in (tmp_path / "adapter", live)
    )
    assert_frame_equal(stored, expected, atol=1e-5)
    assert stored.confidence.notna().all()


def test_quantization_is_in_the_record_and_the_answer():
    model = tiny.model("llama")
    model.config.quantization_config = transformers.BitsAndBytesConfig().to_dict() | {
        "load_in_4bit": True
    }
    report = cg.profile(model, **TEXTS)
    assert report.run["model"]["quantization"] == "4-bit bitsandbytes"
    assert "with 4-bit bitsandbytes weights" in answer_text(report)


@pytest.mark.parametrize("generate", [None, 2])
def test_the_callback_records_the_precision_that_its_passes_had(generate, tmp_path):
    model = tiny.language_model()
    dtypes = set()
    dataset = [{"input_ids": [0, 5, 6, 2], "labels": [0, 5, 6, 2]}]
    arguments = transformers.TrainingArguments(tmp_path, max_steps=1, bf16=True, use_cpu=True)
    watch = cg.CurvatureCallback(tiny.TEXTS, processor=TOKENIZER, generate=generate, edges=1)

    def record_dtype(module, _, output):
        if not module.training:
            dtypes.add(str(output.dtype))

    model.model.layers[0].self_attn.q_proj.register_forward_hook(record_dtype)
    transformers.Trainer(model, arguments, train_dataset=dataset, callbacks=[watch]).train()
    assert dtypes == {f"torch.{step['model']['dtype']}" for step in watch.history.run["steps"]}


def test_a_profile_under_autocast_says_so():
    with torch.autocast("cpu", torch.bfloat16):
        report = cg.profile(tiny.model("bert"), **TEXTS)
    assert report.run["model"]["dtype"] == "bfloat16"
    assert "The model ran in half precision" in answer_text(report)


@pytest.mark.parametrize(
    "watched",
    [
        lambda model: cg.capture(model, id),
        lambda model: cg.ablate_heads(model, [(0, 0)], replacement="zero"),
    ],
)
def test_logits_that_overflow_in_float16_are_an_error_only_in_eager_attention(watched):
    model = tiny.model("gpt_neox", **tiny.CONFIGS["bert"]).half()
    model.layers[0].attention.query_key_value.bias.data[:] = 150
    batch = TOKENIZER("a cat", return_tensors="pt")
    with watched(model):
        assert model(**batch).last_hidden_state.isfinite().all()
    model.set_attn_implementation("eager")
    with (
        pytest.raises(cg.CurvgraphError, match=r"overflow in float16.* bfloat16 or float32"),
        watched(model),
    ):
        model(**batch)
    with watched(model.bfloat16()):
        assert model(**batch).last_hidden_state.isfinite().all()


def test_a_model_that_takes_no_mask_is_never_padded():
    sizes = {"vocab_size": 32, "hidden_size": 16, "num_attention_heads": 2, "dim_head": 8}
    sizes |= {"dim_ff": 16, "num_hidden_layers": 1, "prompt_length": 2, "init_std": 0.3}
    model = tiny.model("cpmant", **sizes)
    options = {"processor": tiny.tokenizer(pad_token="[CLS]"), "edges": "all"}
    options["processor"].backend_tokenizer.post_processor = None  # CPM-Ant pads with token 0.
    together, alone = (cg.profile(model, tiny.TEXTS, batch_size=size, **options) for size in (8, 1))
    assert_frame_equal(together.samples, alone.samples)
    assert together.samples.n_tokens.tolist() == [11, 11, 5, 5, 8, 8]
    with pytest.raises(cg.CurvgraphError, match="batches of one input"):
        cg.profile(model, tiny.batch("bert"))


@pytest.mark.skipif("deepseek_v32" not in transformers.CONFIG_MAPPING, reason="It is newer.")
def test_a_token_that_sparse_attention_hides_from_itself_is_still_a_token():
    sizes = {"num_key_value_heads": 2, "kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 4}
    sizes |= {"qk_nope_head_dim": 4, "v_head_dim": 8, "first_k_dense_replace": 2}
    sizes |= {"index_topk": 3, "index_head_dim": 8, "index_n_heads": 2}
    model = tiny.model("deepseek_v32", **tiny.CONFIGS["bert"] | sizes)
    maps = []
    batch = tiny.batch("llama")
    with cg.capture(model, maps.append):
        model(**batch)
    assert (maps[0].probabilities[0, 0].diagonal() == 0).any()
    assert torch.equal(maps[0].token_mask, batch["attention_mask"].bool())
    with cg.capture(model, maps.append):
        model(batch["input_ids"][:1])
    assert maps[-1].token_mask.all()
    assert cg.profile(model, **TEXTS).samples.groupby("input").n_tokens.min().tolist() == [11, 5, 8]


def test_siglips_text_is_padded_as_in_its_training():
    model = tiny.model("siglip")
    maps = []
    ids = TOKENIZER(tiny.TEXTS, padding="max_length", max_length=32, return_tensors="pt").input_ids
    with cg.capture(model, maps.append), torch.no_grad():
        model.get_text_features(input_ids=ids)
    expected = [
        torch.special.entr(attention.probabilities).sum(-1).mean((0, 2)) for attention in maps
    ]
    report = cg.profile(model, **TEXTS)
    assert report.samples.n_tokens.eq(32).all()
    assert_allclose(report.heads.entropy, torch.cat(expected), atol=1e-5)


def test_an_ablated_model_is_not_saved_as_if_it_were_intact(tmp_path):
    model = tiny.model("bert", CLASSIFIER)
    with cg.ablate_heads(model, [(0, 0)], replacement="zero"):
        for part in (model, model.bert):
            with pytest.raises(cg.CurvgraphError, match="changes no weight"):
                part.save_pretrained(tmp_path)
    assert not any(tmp_path.iterdir())
    model.save_pretrained(tmp_path)
    assert (tmp_path / "config.json").exists()
