"""Capture, ablation and variants share one interceptor, in whatever order they are entered."""

import copy
from contextlib import ExitStack
from itertools import permutations

import pytest
import torch
from torch.testing import assert_close

import curvgraph as cg
import tiny
from curvgraph.attention.sites import find_sites


class Squared(cg.Variant, name="squared-for-the-interceptor"):
    def weights(self, call):
        return torch.nn.functional.normalize(call.probabilities**2, p=1, dim=-1)


@pytest.fixture
def model():
    return tiny.model("bert").eval()


@pytest.fixture(scope="module")
def batch():
    return tiny.tokenizer()(tiny.TEXTS, padding=True, return_tensors="pt")


def hook_count(model):
    return sum(len(site.module._forward_pre_hooks) for site in find_sites(model))


@pytest.mark.parametrize(
    "order", list(permutations(["capture", "ablation", "variant"])), ids="-".join
)
def test_the_order_of_the_blocks_does_not_matter(model, batch, order):
    maps, plain_maps = [], []
    with cg.capture(model, plain_maps.append):
        model(**batch)
    # Without its values, a head gives zero, whatever its map is.
    without_head = copy.deepcopy(model)
    values = without_head.encoder.layer[0].attention.self.value
    size = values.out_features // model.config.num_attention_heads
    values.weight.data[:size] = values.bias.data[:size] = 0
    with cg.vary_attention(without_head, Squared()):
        expected = without_head(**batch).last_hidden_state

    blocks = {
        "capture": cg.capture(model, maps.append, values=True),
        "ablation": cg.ablate_heads(model, [(0, 0)], replacement="zero"),
        "variant": cg.vary_attention(model, Squared()),
    }
    with ExitStack() as stack:
        for name in order:
            stack.enter_context(blocks[name])
        assert hook_count(model) == len(find_sites(model))
        assert_close(model(**batch).last_hidden_state, expected)
    assert hook_count(model) == 0
    assert [attention.layer for attention in maps] == [0, 1]
    squared = torch.nn.functional.normalize(plain_maps[0].probabilities ** 2, p=1, dim=-1)
    assert_close(maps[0].probabilities, squared)
    assert maps[0].values is not None


def test_a_block_may_end_before_one_that_began_after_it(model, batch):
    first, second = [], []
    with ExitStack() as outer:
        outer.enter_context(cg.capture(model, first.append))
        with cg.capture(model, second.append):
            outer.close()
            model(**batch)
    assert (len(first), len(second), hook_count(model)) == (0, 2, 0)
    assert model.config._attn_implementation == "sdpa"


def test_each_participant_names_a_module_in_the_model_that_it_was_given(model, batch):
    of_model, of_wrapper = [], []
    wrapper = torch.nn.ModuleDict({"inner": model})
    with cg.capture(model, of_model.append), cg.capture(wrapper, of_wrapper.append):
        model(**batch)
    assert [f"inner.{attention.module}" for attention in of_model] == [
        attention.module for attention in of_wrapper
    ]


def test_no_observer_sees_what_another_one_computes(model, batch):
    maps = []

    def compute_attention(attention):
        attention.probabilities.softmax(-1) @ attention.probabilities

    with cg.capture(model, maps.append, values=True), cg.capture(model, compute_attention):
        model(**batch)
    head_size = model.config.hidden_size // model.config.num_attention_heads
    assert [attention.values.shape[-1] for attention in maps] == [head_size] * 2
