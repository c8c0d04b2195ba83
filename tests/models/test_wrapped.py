"""Models that are compiled, offloaded or sharded give what the plain ones do."""

import sys

import pytest
import torch
import transformers
from pandas.testing import assert_frame_equal
from torch.testing import assert_close

import curvgraph as cg
import tiny


@pytest.mark.parametrize("in_place", [False, True])
def test_a_compiled_model_that_has_run_is_reached(in_place):
    if not in_place and torch.__version__ < "2.8":
        pytest.skip("This torch cannot compile the plain model as one graph.")
    torch.compiler.reset()
    plain, model = (tiny.model("vit", attention="eager") for _ in range(2))
    batch = tiny.batch("vit")
    runs = []
    maps = []

    def backend(graph, _):
        def counted(*inputs):
            runs.append(1)
            return graph(*inputs)

        return counted

    if in_place:
        layers = next(part for part in model.modules() if isinstance(part, torch.nn.ModuleList))
        for layer in layers:
            layer.compile(backend=backend, fullgraph=True)
    else:
        model = torch.compile(model, backend=backend, fullgraph=True)
    before = model(**batch)[0]
    per_pass = len(runs)
    with cg.capture(model, maps.append):
        model(**batch)
    assert [attention.layer for attention in maps] == [0, 1]
    for changed in (
        lambda vit: cg.vary_attention(vit, "twicing"),
        lambda vit: cg.ablate_heads(vit, "0.1", batch),
    ):
        with changed(model), changed(plain):
            assert_close(model(**batch)[0], plain(**batch)[0])
    assert_close(model(**batch)[0], before)
    assert len(runs) == 2 * per_pass > 0


def test_blocks_that_overlap_leave_compiling_on():
    torch.compiler.reset()
    first, second = (cg.capture(tiny.model("vit"), print) for _ in range(2))
    is_compiled = torch.compile(lambda x: x + torch.compiler.is_compiling(), backend="eager")
    first.__enter__()
    with second:
        first.__exit__(None, None, None)
        assert not is_compiled(torch.zeros(()))
    assert is_compiled(torch.zeros(()))


def offloaded(folder, auto):
    places = {"model": "disk", "lm_head": "cpu"}
    if auto is transformers.AutoModelForImageClassification:
        places = {"vit": "disk", "classifier": "cpu"}
    model = auto.from_pretrained(folder, device_map=places, offload_folder=folder / "offload")
    assert model.device.type == "meta"
    return model


@pytest.mark.parametrize("options", [{}, {"attention": "featscale"}, {"generate": 2}])
def test_a_model_offloaded_to_disk_is_profiled(options, tmp_path):
    auto = transformers.AutoModelForCausalLM
    folder = tiny.save_fixed(tmp_path, "llama", auto)
    actual, expected = (
        cg.profile(model, tiny.TEXTS, device="cpu", **options)
        for model in (offloaded(folder, auto), folder)
    )
    assert_frame_equal(actual.samples, expected.samples)
    assert actual.run["model"] == expected.run["model"]  # The checksum covers every weight.


def test_a_model_offloaded_to_disk_is_probed_and_ablated(tmp_path):
    auto = transformers.AutoModelForImageClassification
    folder = tiny.save_fixed(tmp_path, "vit", auto)
    models = (offloaded(folder, auto), folder)
    options = {"data": tiny.images(4), "device": "cpu"}
    assert_frame_equal(*(cg.probe(model, probes="fgsm", **options).summary for model in models))
    assert_frame_equal(*(cg.ablate(model, **options).heads for model in models))


def test_a_model_without_weights_is_refused():
    with pytest.raises(cg.CurvgraphError, match="meta device, where it has no weights"):
        cg.profile(tiny.model("bert").to("meta"), **tiny.data("bert"))


_SHARDED = """
import sys
sys.path[:0] = {path!r}
import pytest, torch, tiny, curvgraph as cg
from pandas.testing import assert_frame_equal
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

torch.distributed.init_process_group("gloo")
mesh, model, plain = init_device_mesh("cpu", (2,)), tiny.language_model(), tiny.language_model()
for module in (*model.model.layers, model):
    fully_shard(module, mesh=mesh)
for options in ({{}}, {{"generate": 2}}, {{"attention": "twicing"}}):
    actual = cg.profile(model, **tiny.data("llama"), **options)
    expected = cg.profile(plain, **tiny.data("llama"), **options)
    assert_frame_equal(actual.samples, expected.samples)
    assert actual.run["model"]["checksum"] == expected.run["model"]["checksum"]
    assert all(hasattr(weight, "full_tensor") for weight in model.parameters())
with pytest.raises(cg.CurvgraphError, match="same batches in every process"):
    cg.profile(model, **tiny.data("llama"), distributed=True, out={out!r})
batch = tiny.batch("llama")
model(**batch, labels=batch["input_ids"]).loss.backward()
assert all(weight.grad is not None for weight in model.parameters())
torch.distributed.destroy_process_group()
print("done")
"""


def test_a_model_sharded_by_fsdp2_is_profiled_and_can_go_on_training(torchrun, tmp_path):
    script = tmp_path / "sharded.py"
    script.write_text(_SHARDED.format(path=sys.path, out=str(tmp_path / "run")))
    assert torchrun(script).count("done") == 2
