"""`heads` takes single heads as LAYER.HEAD, in a profile and in a regularizer."""

import pytest
from pandas.testing import assert_frame_equal

import curvgraph as cg
import tiny


def profile(family="bert", **options):
    return cg.profile(tiny.model(family), tiny.TEXTS, processor=tiny.tokenizer(), **options)


@pytest.mark.parametrize("heads", ["1.0,0.1", [(0, 1), (1, 0)], ["0.1", "encoder.1.0"]])
def test_single_heads_get_what_they_get_among_all(heads):
    expected = profile().heads.query("layer != head").reset_index(drop=True)
    assert_frame_equal(profile(heads=heads).heads, expected)


def test_such_a_profile_is_drawn_and_resumed(tmp_path):
    heads = profile(heads="1.0,0.1", out=tmp_path).heads
    assert (tmp_path / "report.html").exists()
    assert_frame_equal(profile(out=tmp_path, resume=True).heads, heads)


def test_a_head_of_one_stack():
    [head] = profile("t5", heads="decoder.1.0").heads.itertuples()
    assert (head.stack, head.layer, head.head) == ("decoder", 1, 0)


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("bert", {"heads": "1.7"}, "no head 1.7"),
        ("bert", {"heads": "5.0"}, "no layer 5"),
        ("bert", {"heads": "0.1,1"}, "give each as LAYER.HEAD"),
        ("bert", {"heads": "0.1", "layers": 1}, "leave out --layers"),
        ("t5", {"heads": "0.1"}, "as in decoder.0.1"),
    ],
)
def test_mistakes(family, options, message):
    with pytest.raises(cg.CurvgraphError, match=message):
        profile(family, **options)


def test_a_regularizer_moves_only_the_named_head():
    model = tiny.model("bert")
    with cg.Regularizer(model.train(), "curvature", heads="0.1") as regularizer:
        model(**tiny.batch("bert"))
        regularizer.loss().backward()
    first, second = (layer.attention.self.query.weight.grad for layer in model.encoder.layer)
    other_head, named_head = first.chunk(2)
    assert (bool(other_head.any()), bool(named_head.any()), second) == (False, True, None)
