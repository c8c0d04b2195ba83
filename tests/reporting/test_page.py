import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

import curvgraph as cg

NAMES = ("chromium", "chromium-browser", "google-chrome")
CHROMIUM = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, NAMES)), None)

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="Chromium is not on the PATH")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page offline, and fails if it errs, runs a dialog or asks for anything."""
    page, problems = browser.new_page(offline=True), []
    for event in ("pageerror", "dialog", "console"):
        page.on(event, lambda problem: problems.append(problem))
    path = tmp_path / "alone.html"
    page.on("request", lambda asked: asked.url == path.as_uri() or problems.append(asked.url))

    def open_page(html):
        path.write_text(html, "utf-8")
        page.goto(path.as_uri())
        return page

    yield open_page
    page.close()
    assert not problems


def saved_page(result, tmp_path):
    return (result.save(tmp_path / "run") / "report.html").read_text("utf-8")


def test_a_click_on_a_head_shows_its_distribution_and_its_tokens(report, show, tmp_path):
    page = show(saved_page(report, tmp_path))
    cells = page.locator(".heatmap button")
    assert cells.all_inner_texts() == [f"{mean:.2f}" for mean in report.heads["mean"]]
    colours = set()
    for k, head in report.heads.iterrows():
        cells.nth(k).click()
        assert page.inner_text("#head h3") == f"encoder layer {head.layer}, head {head['head']}"
        assert f"{head['mean']:.3f}" in page.inner_text("#head dl")
        assert page.locator("#head rect").count() == 32
        edges = report.edges.query(
            f"input == 0 and layer == {head.layer} and head == {head['head']}"
        )
        lowest = edges.loc[edges.curvature.idxmin()]
        assert page.locator(".example td").all_inner_texts()[:3] == [
            lowest.source_token,
            lowest.target_token,
            f"{lowest.curvature:.3f}",
        ]
        colours.add(
            tuple(page.locator(".words span").evaluate_all("s => s.map(x => x.style.background)"))
        )
    assert len(colours) == 4
    page.keyboard.press("ArrowUp")
    assert page.inner_text("#head h3") == "encoder layer 0, head 1"
    page.locator(".example tr").nth(1).hover()
    assert page.locator(".marked").count() == 2
    assert page.locator("img").evaluate_all("all => all.map(i => i.naturalWidth > 0)") == [True] * 3


def test_users_text_stays_text(report, show, tmp_path):
    page = show(saved_page(report, tmp_path))
    assert page.inner_text("h1").endswith(report.run["model"]["name"])
    words = page.locator(".example").first.locator(".words span").all_inner_texts()
    assert words == ["[CLS]", "=", "-", "'", "<script>", "$", "NA", "007", "[SEP]"]
    assert page.locator(".example h3").last.text_content() == f"Input 1: {report.inputs.name[1]}"
    assert page.locator("img[src=x]").count() == 0


def test_patches_lie_over_their_image(image_report, show, tmp_path):
    card = show(saved_page(image_report, tmp_path)).locator(".example").first
    assert card.locator(".words span").all_inner_texts() == ["[CLS]"]
    picture, patch = (
        card.locator(part).bounding_box() for part in ("image", "rect:has-text('r1c3')")
    )
    assert (patch["x"] - picture["x"]) / picture["width"] == pytest.approx(3 / 4, abs=0.01)
    assert (patch["y"] - picture["y"]) / picture["height"] == pytest.approx(1 / 4, abs=0.01)


def test_a_report_shows_itself_in_a_notebook(report, show):
    frame = show(report._repr_html_()).frame_locator("iframe")
    frame.locator(".heatmap button").nth(2).click()
    assert frame.locator("#head h3").inner_text() == "encoder layer 1, head 0"


def test_a_comparisons_page(report, show, tmp_path):
    page = show(saved_page(cg.compare(report, report), tmp_path))
    assert "0 of 4 heads" in page.inner_text("body")
    assert page.locator("img").count() == 3
