"""Checkpoints that do not fit in float32, or on one device."""

import pytest
import torch
from pandas.testing import assert_frame_equal

import curvgraph as cg
import tiny
from curvgraph.models import placement


@pytest.fixture
def half_folder(tmp_path):
    tiny.model("llama").bfloat16().save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    return tmp_path


def test_a_checkpoint_loads_in_its_own_dtype_only_if_float32_does_not_fit(
    half_folder, monkeypatch, caplog
):
    def dtype_with(memory, **options):
        (half_folder / "limit").write_text(str(memory))
        return cg.profile(half_folder, tiny.TEXTS, **options).run["model"]["weights_dtype"]

    monkeypatch.setattr(placement, "_CONTAINER_LIMIT", half_folder / "limit")
    float32_bytes = 4 * tiny.model("llama").num_parameters()
    assert dtype_with("max") == dtype_with(2 * float32_bytes) == "float32"
    assert "bfloat16" not in caplog.text
    assert dtype_with(float32_bytes) == "bfloat16"
    assert "loaded in their own bfloat16" in caplog.text
    assert dtype_with(float32_bytes, dtype="float32") == "float32"


@pytest.mark.parametrize("layers", [None, 0])
@pytest.mark.parametrize(
    "device_map",
    [
        "auto",
        {
            "embed_tokens": "cpu",
            "layers.0": "disk",
            "layers.1": "cpu",
            "norm": "cpu",
            "rotary_emb": "cpu",
        },
    ],
)
def test_a_device_map_changes_no_number(device_map, layers, half_folder):
    spread = cg.profile(half_folder, tiny.TEXTS, device_map=device_map, layers=layers)
    expected = cg.profile(half_folder, tiny.TEXTS, layers=layers)
    assert_frame_equal(spread.samples, expected.samples)
    assert spread.run["model"]["checksum"] == expected.run["model"]["checksum"]


def test_a_device_map_is_refused_where_it_cannot_apply(half_folder):
    with pytest.raises(cg.CurvgraphError, match="leave it out with --device"):
        cg.profile(half_folder, tiny.TEXTS, device_map="auto", device=torch.device("cpu"))
    with pytest.raises(cg.CurvgraphError, match="for a live model"):
        cg.profile(tiny.model("llama"), **tiny.data("llama"), device_map="auto")
