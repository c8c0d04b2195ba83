import io
import shutil
from pathlib import Path

import pytest
from axe_playwright_python.sync_playwright import Axe
from numpy.testing import assert_allclose
from PIL import Image

import curvgraph as cg
import tiny
from browsing import saved, saved_table
from curvgraph_cli.main import main


@pytest.fixture(scope="module")
def folder(report, tmp_path_factory):
    return report.save(tmp_path_factory.mktemp("run"), figures="svg")


def test_users_text_stays_text(report, folder, show):
    page = show(folder)
    assert page.inner_text("h1").endswith(report.run["model"]["name"])
    words = page.locator(".words span").all_inner_texts()
    assert words == ["[CLS]", "=", "-", "'", "<script>", "$", "NA", "007", "[SEP]"]
    assert report.inputs.name[1] in page.inner_text("#choose-input")
    assert page.locator("img[src=x]").count() == 0


def test_figures_and_tables_are_saved_from_the_page(report, folder, show):
    page = show(folder)
    name, svg = saved(page, "Save Curvature over depth as SVG")
    assert svg == (folder / "figures" / name).read_bytes()
    _, png = saved(page, "Save Curvature over depth as PNG")
    picture = Image.open(io.BytesIO(png))
    assert picture.width / report.plot("depth").get_figwidth() > 280
    darkest, lightest = picture.convert("L").getextrema()
    assert darkest < 60
    assert lightest == 255
    table = saved_table(page, "Layers")
    assert table["stack"].tolist() == ["encoder"] * 2
    assert_allclose(table.iloc[:, 1:], report.layers[table.columns[1:]], rtol=1e-14)


def test_without_scripts_the_answer_the_figures_and_the_tables_are_there(browser, report, folder):
    page = browser.new_page(java_script_enabled=False)
    page.goto((folder / "report.html").as_uri())
    assert "2 inputs" in page.inner_text("#answer")
    heights = [image.bounding_box()["height"] for image in page.locator("img").all()]
    assert [height > 100 for height in heights] == [True] * 4
    assert f"{report.layers['mean'][0]:.3f}" in page.inner_text("[data-table=Layers]")
    assert not page.locator("#explorer").is_visible()


@pytest.mark.parametrize("kind", ["profile", "comparison", "finetuning", "probes"])
@pytest.mark.quick_cases("profile")
def test_a_page_fits_a_phone_and_passes_axe_in_light_and_dark(kind, report, folder, show, tmp_path):
    if kind == "comparison":
        other = cg.profile(tiny.model("bert"), report.inputs.name, processor=tiny.tokenizer())
        folder = cg.compare(report, other).save(tmp_path)
    elif kind != "profile":
        folder = shutil.copytree(Path(__file__).with_name("format-1") / kind, tmp_path / kind)
        assert main(["plot", str(folder)]) == 0
    page = show(folder, viewport={"width": 360, "height": 740})
    backgrounds = set()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    for scheme in ("light", "dark"):
        page.emulate_media(color_scheme=scheme)
        backgrounds.add(page.evaluate("getComputedStyle(document.body).backgroundColor"))
        violations = Axe().run(page).response["violations"]
        serious = [
            violation for violation in violations if violation["impact"] in ("serious", "critical")
        ]
        assert [(violation["id"], violation["nodes"][0]["html"]) for violation in serious] == []
    assert len(backgrounds) == 2
