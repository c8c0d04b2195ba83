import math
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from pandas.testing import assert_frame_equal

import curvgraph as cg
import tiny
from curvgraph.probes.catalogue import PROBES
from curvgraph.probes.topology import topolip
from curvgraph_cli.main import main

CLASSES = {
    "id2label": {0: "tabby, tabby cat", 1: "Sea lion", 2: "crane, bird", 3: "crane, machine"}
}
IMAGES = tiny.images(9)
SHORT = {
    "pgd": {"steps": 2},
    "spsa": {"iterations": 2, "pairs": 2},
    "trajectory": {"steps": 3},
    "boundary": {"stride": 0.05, "bisections": 2},
    "corruptions": {"kinds": "noise,jpeg,flip-vertical"},
}
FOR_IMAGES = [name for name in PROBES if name != "word-swap"]


def classifier(family):
    if family == "resnet":
        sizes = {"hidden_sizes": [4, 6, 8], "depths": [1, 1, 1], "embedding_size": 4}
        return tiny.model(family, transformers.AutoModelForImageClassification, **sizes | CLASSES)
    if family == "deit":
        torch.manual_seed(0)
        return transformers.DeiTForImageClassificationWithTeacher(
            tiny.config(family, **CLASSES)
        ).eval()
    is_image = family in tiny.IMAGE_FAMILIES
    auto_class = (
        "AutoModelForImageClassification" if is_image else "AutoModelForSequenceClassification"
    )
    return tiny.model(family, getattr(transformers, auto_class), **CLASSES)


def predictions(model):
    batch = tiny.image_processor()(IMAGES, return_tensors="pt")
    return model(**batch).logits.argmax(-1).tolist()


def on_images(model, labels=None, probes=None, **options):
    """Probe the model on `IMAGES`."""
    data = pd.DataFrame({"image": IMAGES, "label": labels}) if labels else IMAGES
    return cg.probe(model, data, probes, processor=tiny.image_processor(), **options)


def value(report, probe, metric):
    """Return the summary's values of one metric, without the rows of the calibration bins."""
    return report.summary.query(
        "probe == @probe and metric == @metric and condition != 'bin'"
    ).value


@pytest.fixture(scope="module")
def everything():
    model = classifier("vit")
    return on_images(model, predictions(model), FOR_IMAGES, options=SHORT)


def test_batches_change_nothing_and_the_model_is_handed_back(everything):
    model = classifier("vit").train()
    alone = on_images(
        model, predictions(classifier("vit")), FOR_IMAGES, options=SHORT, batch_size=1
    )
    assert_frame_equal(alone.samples, everything.samples, atol=2e-3)
    assert set(alone.summary.probe) == {"clean", *FOR_IMAGES}
    assert model.training
    assert all(parameter.grad is None for parameter in model.parameters())
    assert not hasattr(model.config, "curvgraph_attention")


@pytest.mark.parametrize("family", ["resnet", "swin", "deit", "dinov2"])
def test_other_image_models(family):
    model = classifier(family)
    names = [name for name in FOR_IMAGES if (name, family) != ("edge-dropout", "resnet")]
    report = on_images(model, predictions(model), names, options=SHORT, limit=4)
    assert set(report.summary.probe) == {"clean", *names}
    assert value(report, "clean", "accuracy").item() == 1
    assert report.summary.value.notna().all()


def test_a_budget_is_in_pixels_before_normalisation():
    model = classifier("vit")
    seen_pixels = []
    processor = tiny.image_processor()
    processor.image_mean = [0.4, 0.5, 0.6]
    processor.image_std = [0.1, 0.2, 0.4]
    model.register_forward_pre_hook(
        lambda module, args, kwargs: seen_pixels.append(kwargs["pixel_values"]), with_kwargs=True
    )
    cg.probes.fgsm(model, IMAGES[:1], processor=processor, epsilon="8/255")
    torch.testing.assert_close(
        seen_pixels[0], processor(IMAGES[:1], return_tensors="pt").pixel_values
    )
    moved = (seen_pixels[-1] - seen_pixels[0]).abs().amax((0, 2, 3))
    assert moved.tolist() == pytest.approx(8 / 255 / np.array(processor.image_std), rel=1e-4)


def test_attacks_lower_accuracy_and_no_budget_leaves_it():
    model = classifier("vit")
    reports = [
        on_images(model, predictions(model), "pgd", options={"pgd": {"epsilon": epsilon}})
        for epsilon in (0, 0.3)
    ]
    assert [value(report, "pgd", "accuracy").item() for report in reports] == [1, 0]
    assert value(reports[1], "pgd", "drop").item() == 1


@pytest.mark.parametrize(
    ("model", "quick"),
    [
        (lambda: classifier("resnet"), ["clean", "fgsm", "oversmoothing", "topolip"]),
        (lambda: tiny.model("dinov2"), ["oversmoothing", "topolip"]),
        (lambda: tiny.model("clip"), ["oversmoothing", "topolip"]),
        (lambda: classifier("gpt2"), ["clean", "word-swap", "oversmoothing", "topolip"]),
        (lambda: tiny.model("t5"), ["oversmoothing", "topolip"]),
        (
            lambda: tiny.model("bert", transformers.AutoModelForMaskedLM),
            ["oversmoothing", "topolip"],
        ),
    ],
)
def test_without_names_the_quick_ones_that_suit_are_run(model, quick):
    model = model()
    family = "vit" if model.config.model_type in ("resnet", "dinov2", "clip") else "bert"
    assert list(cg.probe(model, **tiny.data(family)).run["probes"]) == quick


@pytest.mark.parametrize("family", ["bert", "gpt2", "llama"])
def test_padding_changes_no_probe_of_a_text_classifier(family):
    data = pd.DataFrame({"text": tiny.TEXTS, "label": ["Tabby", "sea_lion", "crane, bird"]})
    names = "word-swap,edge-dropout,oversmoothing,calibration,topolip"
    one, three = (
        cg.probe(classifier(family), data, names, processor=tiny.tokenizer(), batch_size=size)
        for size in (1, 3)
    )
    assert_frame_equal(one.summary, three.summary, atol=1e-4)
    assert one.inputs.label.tolist() == list(CLASSES["id2label"].values())[:3]


def test_perplexity_is_the_models_own_and_a_swap_stays_inside_what_is_read():
    model = tiny.model("gpt2", transformers.AutoModelForCausalLM)
    seen_ids = []
    batch = tiny.batch("gpt2")
    loss = model(**batch, labels=batch["input_ids"].where(batch["attention_mask"] > 0, -100)).loss
    report = cg.probes.word_swap(model, **tiny.data("gpt2"), replace=0)
    assert value(report, "clean", "perplexity").item() == pytest.approx(
        math.exp(loss.item()), rel=1e-5
    )
    assert (
        value(report, "word-swap", "perplexity").iloc[0]
        == value(report, "clean", "perplexity").item()
    )
    model.register_forward_pre_hook(
        lambda module, args, kwargs: seen_ids.append(kwargs["input_ids"]), with_kwargs=True
    )
    cg.probes.word_swap(
        model, ["a cat " * 4 + "dog " * 50], processor=tiny.tokenizer(), max_length=8, swap=1
    )
    assert not any((ids == tiny.VOCABULARY.index("dog")).any() for ids in seen_ids)


def test_edge_dropout_removes_its_share_and_combines_with_a_variant():
    options = {"data": IMAGES[:3], "processor": tiny.image_processor(), "edges_per_token": 0}
    none, plain, varied = (
        cg.probes.edge_dropout(
            classifier("vit"), share=share, steps=1, attention=attention, **options
        )
        for share, attention in (
            (0, None),
            (1, None),
            (1, cg.Variant.named("temperature", tau=1000)),
        )
    )
    assert value(none, "edge-dropout", "agreement").tolist() == [1, 1, 1]
    assert value(plain, "edge-dropout", "attention_removed").min() > 0.8
    assert value(varied, "edge-dropout", "attention_removed").tolist() == pytest.approx(
        [16 / 17] * 3, abs=1e-3
    )


def test_rows_join_with_a_profile():
    model = classifier("vit")
    options = {"processor": tiny.image_processor(), "limit": 4}
    probed = cg.probes.fgsm(model, IMAGES, **options)
    profiled = cg.profile(model, IMAGES, **options)
    assert_frame_equal(probed.inputs[profiled.inputs.columns], profiled.inputs)
    assert len(probed.samples.query("metric == 'drop'").merge(profiled.samples, on="input")) == 16


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (lambda predicted: ["tabby"] * 8 + ["forest"], "'forest' is none of the model's classes"),
        (lambda predicted: ["crane"] * 9, "'crane' is several"),
        (lambda predicted: [1] * 8 + [4], "ids from 0 to 3"),
        (lambda predicted: [(k + 2) % 4 for k in predicted], "No prediction equals its label"),
    ],
)
def test_labels_that_are_not_the_models_are_an_error(labels, message):
    model = classifier("vit")
    with pytest.raises(cg.CurvgraphError, match=message):
        on_images(model, labels(predictions(model)))


def test_a_variant_that_ruins_the_model_is_no_fault_of_the_labels():
    class Ruin(cg.Variant):
        def output(self, call, weights):
            return torch.zeros_like(call.values)

    model = classifier("vit")
    pixels = tiny.image_processor()(IMAGES, return_tensors="pt")
    model.classifier.bias.data -= model(**pixels).logits.mean(0).detach()  # Predictions then vary.
    ruined = on_images(model, None, "oversmoothing", attention=Ruin()).inputs.prediction[0]
    data = pd.DataFrame({"image": IMAGES, "label": predictions(model)})
    data = pd.concat([data[data.label.map(CLASSES["id2label"]) != ruined]] * 8)
    report = cg.probes.calibration(model, data, processor=tiny.image_processor(), attention=Ruin())
    assert value(report, "clean", "accuracy").item() == 0


def test_ids_counted_from_one_are_noticed():
    model = classifier("vit")
    model.classifier.bias.data[3] = -100
    with pytest.raises(cg.CurvgraphError, match="ids plus one"):
        on_images(model, [k + 1 for k in predictions(model)])


@pytest.mark.parametrize(
    ("family", "probes", "options", "message"),
    [
        ("resnet", "edge-dropout", {}, "needs a model with attention: .* choose from fgsm"),
        ("vit", "word-swap", {}, "needs a text classifier"),
        ("vit", "calibration", {}, "needs data with labels"),
        ("vit", "pdg", {}, "no probe 'pdg'"),
        ("vit", "fgsm", {"pgd": {"steps": 2}}, "which is not run"),
        ("vit", "fgsm", {"fgsm": {"epsilon": 4}}, "from 0 to 1"),
        ("vit", "corruptions", {"corruptions": {"kinds": "fog"}}, "choose from noise"),
    ],
)
def test_what_does_not_suit_is_refused(family, probes, options, message):
    with pytest.raises(cg.CurvgraphError, match=message):
        on_images(classifier(family), None, probes, options=options)


def test_a_head_with_random_weights_is_refused(vit_folder, tmp_path):
    folder = shutil.copytree(vit_folder, tmp_path / "vit")
    config = (folder / "config.json").read_text()
    (folder / "config.json").write_text(config.replace("ViTModel", "ViTForImageClassification"))
    with pytest.raises(cg.CurvgraphError, match=r"classifier\.bias, which would be random"):
        cg.probe(folder, IMAGES)


@pytest.mark.filterwarnings("error")
def test_a_run_is_saved_drawn_and_compared_with_itself(everything, tmp_path):
    loaded = cg.ProbeReport.load(everything.save(tmp_path / "run"))
    for name in ("summary", "samples", "inputs"):
        assert_frame_equal(getattr(loaded, name), getattr(everything, name), check_exact=True)
    assert (tmp_path / "run/report.html").read_text("utf-8").count("<img") == 8
    same = cg.compare(everything, tmp_path / "run")
    assert len(same.summary) == len(everything.summary)
    assert same.summary.difference.fillna(0).eq(0).all()
    # Equal predictions on a few inputs do not show that two models always agree.
    is_share = same.summary.metric.isin(["accuracy", "agreement", "crossed", "drop"])
    assert same.summary.ci_high[is_share].dropna().gt(0).all()
    assert same.summary.ci_high[~is_share].fillna(0).eq(0).all()
    assert len(list(same.save(tmp_path / "same").glob("figures/*"))) == 8


def test_the_commands(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for part in (classifier("bert"), tiny.tokenizer()):
        part.save_pretrained("model")
    pd.DataFrame({"text": [*tiny.TEXTS, ""], "label": [0, 1, 2, 3]}).to_csv("a.csv", index=False)
    command = "probe model --data a.csv --probe-option word-swap.swap={} --out {}"
    assert main(command.format(0.5, "a").split()) == 0
    assert "1 input was skipped" in capsys.readouterr().out
    assert main(command.format(0.5, "b --attention twicing --figures none").split()) == 0
    assert main("compare a b --out change --figures none".split()) == 0
    assert main("export change".split()) == 0
    similarity = pd.read_csv("change-summary.csv").query("metric == 'similarity'")
    assert (similarity.difference != 0).tolist() == [False, True, True]
    assert (similarity.ci_low <= similarity.difference).all()
    assert main(command.format(1, "c --figures none").split()) == 0
    with pytest.raises(cg.CurvgraphError, match=r"word-swap\.swap 0\.5 against 1"):
        cg.compare("a", "c")
    with pytest.raises(cg.CurvgraphError, match="two of a kind"):
        cg.compare("a", cg.profile("model", tiny.TEXTS))


def test_topolip_can_read_one_hidden_state_in_so_many():
    model = tiny.model("vit", num_hidden_layers=4)
    report = cg.probes.topolip(model, IMAGES, processor=tiny.image_processor(), every=2)
    pixels = tiny.image_processor()(IMAGES, return_tensors="pt")
    states = model(**pixels, output_hidden_states=True).hidden_states
    points = [states[k].detach().flatten(1).double() for k in (0, 2, 4)]
    changes, expected = topolip(
        [torch.cdist(cloud, cloud).fill_diagonal_(0).numpy() for cloud in points]
    )
    assert value(report, "topolip", "topolip").item() == pytest.approx(expected, rel=1e-3)
    assert value(report, "topolip", "wasserstein").tolist() == pytest.approx(changes, rel=1e-3)
    assert report.summary.level.dropna().tolist() == [0, 2]


def test_the_clean_inputs_are_classified_once():
    model = classifier("vit")
    passes = []
    labels = predictions(model)
    model.register_forward_hook(lambda _, __, output: passes.append(len(output.logits)))
    on_images(model, labels, "calibration")
    assert sum(passes) == len(IMAGES)
