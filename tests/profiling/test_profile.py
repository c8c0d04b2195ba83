import numpy as np
import pytest
import torch
import transformers
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import curvgraph as cg
import tiny
from oracle import pot_curvature

DROP = cg.GraphSpec(drop_special=True)


def run(family, model=None, **options):
    return cg.profile(model or tiny.model(family), **tiny.data(family) | options)


def assert_same(first, second):
    if "length" in first:  # A length is 1/W, so its rounding error grows with its size.
        first, second = (table.assign(length=1 / table["length"]) for table in (first, second))
    assert_frame_equal(first, second, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", [name for name in tiny.FAMILIES if name not in ("swin", "clip")])
def test_a_profile_is_the_oracle_on_the_maps_that_transformers_reports(family):
    report = run(family, edges="all", save_edges=True)
    model = tiny.model(family, attention="eager")
    whole = tiny.batch(family)
    mask = whole.get("attention_mask")
    if mask is not None:
        alone = tiny.batch(family, tiny.TEXTS[1:2])
    else:
        alone = {name: tensor[1:2] for name, tensor in whole.items()}
    output = model(**alone, output_attentions=True)
    layers = output.get("attentions") or output.encoder_attentions
    attention = layers[1][0, 1].detach()
    edges = report.edges.query("input == 1 and layer == 1 and head == 1 and stack == stack.iloc[0]")
    actual = np.full(attention.shape, np.nan)
    actual[edges.source, edges.target] = actual[edges.target, edges.source] = edges.curvature
    assert_allclose(actual, pot_curvature(attention), atol=1e-4)


@pytest.mark.parametrize("family", [name for name in tiny.FAMILIES if name != "whisper"])
def test_batch_size_and_threads_do_not_matter(family):
    one, three = (
        run(family, edges=6, batch_size=count, threads=count, save_edges=True) for count in (1, 3)
    )
    for table in ("heads", "layers", "samples", "edges"):
        assert_same(getattr(one, table), getattr(three, table))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("family", tiny.TEXT_FAMILIES)
def test_padding_does_not_matter_and_is_no_node(family, side):
    alone = [tiny.batch(family, [text]) for text in tiny.TEXTS]
    padded = tiny.batch(family, padding_side=side)
    reports = [run(family, data=data, save_edges=True) for data in (alone, padded)]
    assert_same(*(report.edges.query("stack != 'vision'") for report in reports))
    assert "[PAD]" not in set(reports[1].edges.target_token)


def test_a_tokenizer_may_pad_on_the_left_or_have_no_pad_token():
    model = tiny.model("gpt2", transformers.AutoModelForSequenceClassification)
    tokenizer = tiny.tokenizer("left", pad_token=None)
    assert_same(
        run("gpt2", model, processor=tokenizer).samples, run("gpt2", model, batch_size=1).samples
    )
    assert (tokenizer.pad_token, tokenizer.padding_side) == (None, "left")


def test_a_model_in_training_with_sdpa_is_profiled_as_eager_and_handed_back():
    model = tiny.model("bert", attention="sdpa").train()
    model.embeddings.eval()
    modes = [module.training for module in model.modules()]
    threads = torch.get_num_threads()
    report = run("bert", model, threads=1)
    assert_same(report.heads, run("bert", tiny.model("bert", attention="eager")).heads)
    assert [module.training for module in model.modules()] == modes
    assert model.config._attn_implementation == "sdpa"
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize(
    ("family", "positions"),
    [("bert", 32), ("gpt2", 32), ("bart", 32), ("roberta", 30), ("mpnet", 30)],
)
def test_a_long_text_is_truncated_and_counted(family, positions):
    texts = ["cat " * 200, "cat " * (positions - 2), "cat " * (positions - 1)]
    report = run(family, data=texts, edges=2)
    assert report.samples.n_tokens.eq(positions).all()
    assert report.inputs.truncated.tolist() == [True, False, True]
    assert report.run["inputs"] == {"profiled": 3, "truncated": 2, "skipped": 0}


def test_dinov2_with_registers():
    sizes = tiny.CONFIGS["dinov2"] | {"image_size": 224, "patch_size": 14}
    model = tiny.model("dinov2_with_registers", num_register_tokens=4, **sizes)
    options = {"data": tiny.images(1), "processor": tiny.image_processor(224), "edges": 2}
    report = cg.profile(model, **options)
    assert report.run["stacks"]["encoder"] == {
        "kernel": "sdpa",
        "tokens": 261,
        "special": 5,
        "grid": [16, 16],
        "windows": 1,
        "heads": [2, 2],
        "layers": [0, 1],
        "depth": 2,
    }
    assert report.samples.n_tokens.eq(261).all()
    assert cg.profile(model, spec=DROP, **options).samples.n_tokens.eq(256).all()


def test_a_model_whose_base_model_is_only_its_layers():
    report = run("vit", tiny.model("dinov3_vit", **tiny.CONFIGS["vit"]))
    assert report.samples.n_tokens.eq(17).all()


def test_swin_has_twelve_layers_whose_windows_count_as_one_input():
    model = tiny.model(
        "swin", depths=[2, 2, 6, 2], num_heads=[1, 2, 2, 4], window_size=2, patch_size=2
    )
    report = run("swin", model, edges="all", save_edges=True, spec=DROP)
    assert report.layers.layer.tolist() == list(range(12))
    assert report.heads.n_inputs.eq(3).all()
    maps = []
    with torch.no_grad(), cg.capture(model, maps.append):
        model(**tiny.batch("swin"))
    window_means = cg.ollivier_ricci(maps[1].probabilities[64:128, 0]).nanmean((1, 2))
    actual = report.samples.query("input == 1 and layer == 1")["mean"].item()
    assert actual == pytest.approx(window_means.nanmean().item(), abs=1e-5)
    assert report.edges.query("layer == 0").window.nunique() == 64


@pytest.mark.parametrize(("family", "nodes"), [("vit", 16), ("deit", 16), ("bert", 3), ("t5", 3)])
def test_drop_special_leaves_words_and_patches(family, nodes):
    data = {} if family in tiny.IMAGE_FAMILIES else {"data": ["cat unknown [MASK]"]}
    assert run(family, spec=DROP, **data).samples.n_tokens.eq(nodes).all()


def test_drop_special_takes_the_first_position_of_a_causal_model():
    report = run(
        "gpt2", data={"input_ids": torch.tensor([[5, 6, 7, 8]])}, spec=DROP, save_edges=True
    )
    assert set(report.edges.source_token) | set(report.edges.target_token) == {"a", "cat", "dog"}
    assert report.edges.source.min() == 1


def test_drop_special_does_not_guess():
    batch = tiny.batch("bert")
    with pytest.raises(cg.CurvgraphError, match="special_tokens_mask"):
        run("bert", data=batch, processor=None, spec=DROP)
    batch["special_tokens_mask"] = batch["input_ids"] < 3
    assert_same(
        run("bert", data=batch, processor=None, spec=DROP).heads, run("bert", spec=DROP).heads
    )


def test_clip_runs_the_tower_that_the_data_is_for():
    both = run("clip", data=tiny.batch("clip")).heads.set_index("stack")
    assert_same(run("clip").heads.set_index("stack"), both.loc["text"])
    assert_same(run("clip", **tiny.data("vit")).heads.set_index("stack"), both.loc["vision"])


def test_other_modalities_come_as_ready_batches():
    sound = {"input_features": tiny.batch("whisper")["input_features"]}
    report = run("whisper", data=iter([sound, sound, sound]), limit=4)
    assert report.inputs.input.tolist() == [0, 1, 2, 3]
    assert set(report.heads["stack"]) == {"encoder"}
    assert "The decoder was not run" in report.run["notes"][-1]
    with pytest.raises(cg.CurvgraphError, match="ready batches"):
        run("whisper", data=tiny.TEXTS)


def test_a_decoder_reads_its_labels_without_their_padding():
    batch = tiny.batch("bert") | {"labels": torch.tensor([[5, 6, 7], [5, 6, -100], [7, 8, 9]])}
    report = run("t5", data=batch, heads=0, layers=0)
    assert report.samples.query("stack == 'decoder'").n_tokens.tolist() == [3, 2, 3]
    assert any("Cross-attention is left out" in note for note in report.run["notes"])


def test_attention_sinks_are_pointed_out():
    def is_noted(model, **options):
        return any("--drop-special" in note for note in run("bert", model, **options).run["notes"])

    model = tiny.model("bert")
    for bias, expected in ((0.0, False), (1e3, True)):
        for layer in model.encoder.layer:  # All queries are alike.
            torch.nn.init.zeros_(layer.attention.self.query.weight)
            torch.nn.init.constant_(layer.attention.self.query.bias, bias)
        assert is_noted(model) == expected
    assert not is_noted(model, spec=DROP)


def test_choosing_layers_heads_or_inputs_changes_none_of_their_numbers():
    everything = run("bert", edges=5).samples.set_index(["input", "layer", "head"])
    some = run("bert", edges=5, layers=[1], heads=[1], limit=2).samples.set_index(
        ["input", "layer", "head"]
    )
    assert len(some) == 2
    assert_same(some, everything.loc[some.index])


def test_a_single_token_has_empty_statistics():
    report = run("bert", data={"input_ids": torch.tensor([[5]])})
    for table in (report.heads, report.layers, report.samples):
        assert table.n_edges.eq(0).all()
        assert table[["mean", "std", "min", "max", "frac_negative"]].isna().all(axis=None)
    assert run("bert", data=["[CLS]"], spec=DROP).heads.n_edges.eq(0).all()


@pytest.mark.parametrize("family", ["bert", "gpt2", "modernbert"])
def test_uniform_attention_has_no_variance_under_any_mask(family):
    model = tiny.model(family)
    for parameter in model.parameters():
        parameter.data.zero_()
    heads = run(family, model).heads
    assert_allclose(heads[["variance_total", "variance_queries"]], 0, atol=1e-12)


def test_unusable_inputs_are_skipped_and_named():
    report = run("bert", data=["a cat", " ", None, "a dog"])
    assert report.inputs.input.tolist() == [0, 3]
    assert [(skipped["input"], skipped["reason"]) for skipped in report.run["skipped"]] == [
        (k, "the text is empty") for k in (1, 2)
    ]
    with pytest.raises(cg.CurvgraphError, match="None of the inputs"):
        run("bert", data=[""])


def test_attention_that_is_not_a_number_stops_the_run():
    model = tiny.model("bert")
    model.encoder.layer[1].attention.self.query.bias.data.fill_(torch.nan)
    with pytest.raises(cg.CurvgraphError, match=r"layer\.1.* is NaN on input 0"):
        run("bert", model)
