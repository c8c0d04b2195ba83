"""The page of an attribution, in a browser."""

import numpy as np
import pytest

import curvgraph as cg
import tiny
from curvgraph.attribution.examples import attention_by_word

HOSTILE = "</script><img src=x onerror=alert(1)> $\\frac{$"
PASSAGES = ["the cat sat", f"a dog {HOSTILE}", "on the mat"]


def lights(page):
    script = "all => all.map(node => Number(node.style.getPropertyValue('--light')))"
    return page.locator(".source").evaluate_all(script)


def test_a_word_lights_up_its_sources_and_heads(show, tmp_path):
    rows = [
        {"passages": PASSAGES, "question": HOSTILE, "reply": reply} for reply in ("a", "dog ran")
    ]
    options = {"processor": tiny.tokenizer(), "answer_column": "reply", "checks": 2}
    traced = cg.sources(tiny.language_model(), rows, heads="0.1,1.0", out=tmp_path, **options)
    page = show(tmp_path)
    page.get_by_label("Input").select_option("1")
    assert page.locator(".source").all_text_contents() == PASSAGES
    scores = traced.sources.query("input == 1").score
    np.testing.assert_allclose(lights(page), scores / scores.max(), atol=1e-3)

    attention = attention_by_word(traced._examples[1])
    np.testing.assert_allclose(attention.mean((0, 1)), scores, atol=1e-4)
    page.get_by_role("button", name="ran").click()
    by_head = attention[:, 1]
    np.testing.assert_allclose(lights(page), by_head.mean(0) / by_head.mean(0).max(), atol=1e-5)
    shown = page.locator("#sources-heads button > :last-child").all_text_contents()
    first = by_head.mean(0).argmax()
    assert [float(text[:-1]) for text in shown] == pytest.approx(100 * by_head[:, first], abs=0.5)
    page.locator("#sources-heads button").last.click()
    np.testing.assert_allclose(lights(page), by_head[1] / by_head[1].max(), atol=1e-5)

    [bars] = traced.plot_answer(1, word="ran").axes[0].containers
    np.testing.assert_allclose(bars.datavalues, by_head.mean(0))
    with pytest.raises(cg.CurvgraphError, match=r"choose from \['dog', 'ran'\]"):
        traced.plot_answer(1, word="cat")


def test_the_first_patch_shows_through_on_the_photo(show, tmp_path):
    model, processor = tiny.vision_language_model()
    row = {"image": tiny.images(1)[0], "question": "the cat", "reply": "a dog"}
    options = {"processor": processor, "chat": True, "answer_column": "reply"}
    spans = cg.sources(model, row, out=tmp_path, **options).sources
    veil = (
        show(tmp_path)
        .locator(".photo canvas")
        .evaluate(
            "canvas => { const { data } = canvas.getContext('2d').getImageData(0, 0, 1000, 1000);"
            "return [250250, 250750, 750250, 750750].map(pixel => data[4 * pixel + 3]); }"
        )
    )
    expected = 255 * 0.8 * (1 - np.sqrt(spans.score / spans.score.max()))
    np.testing.assert_allclose(veil, expected, atol=2)
