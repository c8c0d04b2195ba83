"""Models run on a pretend device with the rules of MPS, or split between it and the CPU."""

import threading

import pytest
import torch
from pandas.testing import assert_frame_equal

import curvgraph as cg
import pretend_device
import short_probes
import tiny


@pytest.fixture(autouse=True)
def copies():
    pretend_device.COPIES.clear()
    with pretend_device.Present():
        yield pretend_device.COPIES


def bert(**changes):
    return tiny.model("bert", attention="eager", **changes)


def split_bert():
    model = bert()
    return pretend_device.split(model, model.encoder.layer[1])


def test_the_pretend_device_keeps_its_rules():
    tensor = torch.ones(2, device=pretend_device.DEVICE)
    for forbidden in (tensor.double, tensor.numpy, lambda: tensor + torch.ones(2)):
        with pytest.raises((TypeError, RuntimeError), match="device"):
            forbidden()


@pytest.mark.parametrize("attention", [None, "spkde", "rkde-huber", "mom", "neutreno"])
def test_maps_are_copied_once_by_the_calling_thread(attention, copies):
    options = tiny.data("bert") | {"data": tiny.TEXTS[:2], "attention": attention, "threads": 2}
    report = cg.profile(pretend_device.move(bert()), **options)
    assert report.run["model"]["device"] == "mps"
    assert {thread for thread, _ in copies} == {threading.get_ident()}
    map_shapes = [
        shape for _, shape in copies if shape[:2] == (2, 1) and shape[2:] == (shape[-1],) * 2
    ]
    assert sorted(shape[-1] for shape in map_shapes) == [5, 5, 11, 11]
    assert_frame_equal(report.samples, cg.profile(bert(), **options).samples)


@pytest.mark.parametrize("attention", [None, "neutreno"])
def test_a_profile_of_layers_on_two_devices(attention, copies):
    actual, expected = (
        cg.profile(model, **tiny.data("bert"), attention=attention)
        for model in (split_bert(), bert())
    )
    assert copies
    assert_frame_equal(actual.samples, expected.samples)


@pytest.mark.parametrize("family", short_probes.BY_FAMILY)
def test_probes_keep_the_rules(family):
    auto, names, options = short_probes.BY_FAMILY[family]
    actual, expected = (
        cg.probe(model, probes=names, options=options, **tiny.data(family)).summary
        for model in (pretend_device.move(tiny.model(family, auto)), tiny.model(family, auto))
    )
    assert_frame_equal(actual, expected)


def test_an_ablation_keeps_the_rules():
    options = {"data": tiny.TEXTS * 2, "processor": tiny.tokenizer()}
    actual, expected = (
        cg.ablate(model, **options).heads
        for model in (pretend_device.move(tiny.language_model()), tiny.language_model())
    )
    assert_frame_equal(actual, expected)
