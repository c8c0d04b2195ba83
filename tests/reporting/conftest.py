import os
import shutil

import pytest
from playwright.sync_api import sync_playwright

import curvgraph as cg
import tiny
from browsing import drawn

BROWSERS = ("chromium", "chromium-browser", "google-chrome")
HOSTILE = "</script><img src=x onerror=alert(1)> $\\frac{$ _"


@pytest.fixture(scope="package")
def report():
    model = tiny.model("bert")
    model.name_or_path = HOSTILE
    texts = ["= - ' <script> $ NA 007", f"the cat {HOSTILE}"]
    return cg.profile(model, texts, processor=tiny.tokenizer(), save_edges=True, save_tokens=True)


@pytest.fixture(scope="package")
def image_report():
    return cg.profile(tiny.model("vit"), **tiny.data("vit"))


@pytest.fixture(scope="module")
def browser():
    path = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, BROWSERS)), None)
    if not path:
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def show(browser):
    """Open a run's page offline. An error, a dialog, a log message or a request fails the test."""
    problems = []

    def open_page(folder, address="", **options):
        page = browser.new_page(offline=True, **options)
        url = (folder / "report.html").as_uri()

        def record_other_request(request):
            if request.url != url:
                problems.append(request.url)

        page.set_default_timeout(20_000)
        for event in ("pageerror", "dialog", "console"):
            page.on(event, lambda problem: problems.append(problem))
        page.on("request", record_other_request)
        page.goto(f"{url}#{address}" if address else url)
        return drawn(page)

    yield open_page
    for context in browser.contexts:
        context.close()
    assert not problems
