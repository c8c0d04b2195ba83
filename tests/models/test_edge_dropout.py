import pytest
import torch
import transformers
from pandas.testing import assert_frame_equal
from torch.testing import assert_close

import curvgraph as cg
import tiny
from curvgraph_cli.main import main


def without_dropout(family, *auto):
    model = tiny.model(family, *auto, attention="eager").train()
    for module in model.modules():
        for name in ("p", "dropout", "attention_dropout", "dropout_prob", "activation_dropout"):
            if isinstance(getattr(module, name, None), float):
                setattr(module, name, 0.0)
    return model


def thinned(model, batch, **options):
    """Return each layer's call, with the map that was multiplied by its values."""
    calls = []

    def recording_output(call, weights):
        calls.append((call, weights))
        return weights @ call.values

    with cg.vary_attention(model, "edge-dropout", **options) as variant:
        variant.output = recording_output
        model(**batch)
    return calls


@pytest.mark.parametrize("family", [name for name in tiny.FAMILIES if name != "gpt_oss"])
def test_what_is_left_of_a_row_is_renormalised_and_evaluation_is_plain(family):
    model, batch = without_dropout(family), tiny.batch(family)
    calls = thinned(model, batch, share=0.4)
    assert len(calls) >= 2
    for call, weights in calls:
        real = call.token_mask[:, :, 0].expand(weights.shape[:-1])
        kept = weights > 0
        assert not (kept & ~call.allowed)[real].any()
        assert (call.allowed & ~kept)[real].any()
        remaining = call.logits.double().softmax(-1) * kept
        assert_close(weights[real], (remaining / remaining.sum(-1, keepdim=True))[real].float())
    plain = model.eval()(**batch)[0]
    with cg.vary_attention(model, "edge-dropout", share=0.4):
        assert torch.equal(model(**batch)[0], plain)


def test_each_pair_goes_by_its_own_lot_in_each_head_input_and_layer():
    ids = torch.arange(5, 21).expand(40, -1)
    calls = thinned(without_dropout("bert"), {"input_ids": ids}, share=0.3)
    dropped = torch.stack([weights == 0 for _, weights in calls])
    assert torch.equal(dropped, dropped.mT)
    assert not dropped.diagonal(dim1=-2, dim2=-1).any()
    pairs = dropped[..., *torch.tril_indices(16, 16, -1)].flatten(0, 2)
    assert pairs.float().mean() == pytest.approx(0.3, abs=0.015)
    assert len(pairs.unique(dim=0)) == len(pairs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_token_that_loses_every_edge_attends_to_itself(dtype):
    model, batch = without_dropout("bert").to(dtype), tiny.batch("bert", padding_side="left")
    model.encoder.layer[0].attention.self.query.weight.data *= 300
    call, weights = thinned(model, batch, share=1)[0]
    real = call.token_mask[:, :, 0].expand(weights.shape[:-1])
    assert (call.probabilities.diagonal(dim1=-2, dim2=-1)[real] == 0).any()
    assert weights.diagonal(dim1=-2, dim2=-1)[real].eq(1).all()
    with cg.vary_attention(model, "edge-dropout", share=0.7):
        model(**batch).pooler_output.sum().backward()
    assert all(weight.grad.isfinite().all() for weight in model.parameters())


def test_neither_later_tokens_nor_padding_reach_an_output():
    model, batch = without_dropout("llama"), tiny.batch("llama", padding_side="left")
    real = batch["attention_mask"].bool()
    embedded = model.get_input_embeddings()(batch.pop("input_ids")).detach().requires_grad_()
    with cg.vary_attention(model, "edge-dropout", share=0.5):
        model(**batch, inputs_embeds=embedded)[0][:, :-2][real[:, :-2]][:, 0].sum().backward()
    real[:, -2:] = False
    assert torch.equal(embedded.grad.any(-1), real)


def test_a_capture_sees_the_full_map_and_a_share_of_0_is_plain_training():
    model = tiny.model("bert", attention="eager").train()
    batch = tiny.batch("bert")
    maps, outputs = [], []
    for name, options in (("edge-dropout", {"share": 0.5}), ("edge-dropout", {"share": 0})):
        torch.manual_seed(0)
        with cg.vary_attention(model, name, **options), cg.capture(model, maps.append):
            outputs.append(model(**batch)[0])
    torch.manual_seed(0)
    with cg.capture(model, maps.append):
        plain = model(**batch)[0]
    assert torch.equal(maps[0].probabilities, maps[4].probabilities)
    assert torch.equal(outputs[1], plain)
    assert not torch.equal(outputs[0], plain)


@pytest.mark.parametrize("kind", ["variance", "curvature"])
def test_checkpointing_replays_the_same_edges(kind):
    gradients = []
    for checkpointing in (False, True):
        model = tiny.model("bert").train()
        if checkpointing:
            model.gradient_checkpointing_enable()
        varied = cg.vary_attention(model, "edge-dropout", share=0.5)
        with varied, cg.Regularizer(model, kind) as regularizer:
            (model(**tiny.batch("bert")).pooler_output.sum() + regularizer.loss()).backward()
        gradients.append([weight.grad for weight in model.parameters()])
    assert_close(*gradients)


def test_a_resumed_run_drops_the_same_edges(tmp_path):
    rows = [dict(tiny.tokenizer()(text), labels=k % 2) for k, text in enumerate(tiny.TEXTS)]

    def trained(checkpoint=None, share=0.5):
        model = without_dropout("bert", transformers.AutoModelForSequenceClassification)
        arguments = transformers.TrainingArguments(
            str(tmp_path), per_device_train_batch_size=1, max_steps=4, save_steps=2, use_cpu=True
        )
        with cg.vary_attention(model, "edge-dropout", share=share):
            transformers.Trainer(model, arguments, train_dataset=rows).train(checkpoint)
        return torch.nn.utils.parameters_to_vector(model.parameters())

    whole = trained()
    assert torch.equal(trained(str(tmp_path / "checkpoint-2")), whole)
    assert not torch.equal(trained(share=0), whole)


def test_a_saved_model_is_a_plain_one_that_remembers_its_training(tmp_path):
    model, ids = tiny.language_model(), torch.tensor([[5, 6, 7]])
    plain = model.generate(ids, max_new_tokens=3, do_sample=False)
    with cg.vary_attention(model, "edge-dropout", share=0.2):
        assert torch.equal(model.generate(ids, max_new_tokens=3, use_cache=True), plain)
        model.save_pretrained(tmp_path)
    assert transformers.GenerationConfig.from_pretrained(tmp_path).use_cache
    assert cg.Variant.load(tmp_path).share == 0.2
    report = cg.profile(tmp_path, tiny.TEXTS, processor=tiny.tokenizer())
    assert report.run["model"]["attention"] is None
    expected = "The variant edge-dropout acts only in training, so this is the full attention."
    assert [note for note in report.run["notes"] if "edge-dropout" in note] == [expected]


def test_a_profile_says_that_no_edge_was_dropped(bert_folder, tmp_path, capsys):
    flags = ["--attention", "edge-dropout", "--figures", "none", "--out", str(tmp_path)]
    assert main(["profile", bert_folder, "--text", tiny.TEXTS[0], *flags]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "acts only in training" in printed
    assert "the probe edge-dropout" in printed
    assert_frame_equal(
        cg.Report.load(tmp_path).heads, cg.profile(bert_folder, tiny.TEXTS[:1]).heads
    )


def test_finetune_trains_with_it(bert_folder, tmp_path):
    data = [{"text": text, "label": "ab"[k % 2]} for k, text in enumerate(tiny.TEXTS * 4)]
    options = {"max_steps": 2, "figures": "none", "attention": "edge-dropout"}
    for share in (0, 0.5):
        run_options = {"attention_option": {"share": share}, "out": tmp_path / str(share)}
        cg.finetune(bert_folder, data, **options | run_options)
    assert cg.Variant.load(tmp_path / "0.5/model").share == 0.5
    assert len({path.read_bytes() for path in tmp_path.glob("*/model/*.safetensors")}) == 2
