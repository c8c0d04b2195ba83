"""Results are shown in a real JupyterLab, which runs on loopback."""

import json
import os
import secrets
import subprocess
import sys
import time

import pytest

import curvgraph as cg
from browsing import drawn, marks

pytestmark = pytest.mark.processes


@pytest.fixture
def lab(tmp_path):
    """Start a server for `tmp_path`, with separate settings, and yield its URL and token."""
    homes = ("JUPYTER_RUNTIME_DIR", "JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR")
    environment = os.environ | dict.fromkeys(homes, str(tmp_path / ".jupyter"))
    flags = "--no-browser --allow-root --ip 127.0.0.1 --port 0 --LabApp.news_url=None"
    flags += " --LabApp.extension_manager=readonly"
    flags += " --LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"
    flags += f" --IdentityProvider.token=t{secrets.token_hex()}"
    command = [sys.executable, "-m", "jupyterlab", *flags.split()]
    with subprocess.Popen(command, cwd=tmp_path, env=environment) as server:
        try:
            deadline = time.monotonic() + 120
            while not any((tmp_path / ".jupyter").glob("jpserver-*.html")):
                assert server.poll() is None
                assert time.monotonic() < deadline
                time.sleep(0.2)
            [file] = (tmp_path / ".jupyter").glob("jpserver-*.json")
            yield json.loads(file.read_text())
        finally:
            server.terminate()


def test_two_results_in_one_notebook_do_not_disturb_each_other(
    report, image_report, browser, lab, tmp_path
):
    for name, result in (("text", report), ("change", cg.compare(image_report, image_report))):
        result.save(tmp_path / name, figures="none")
    sources = ["import curvgraph as cg; cg.Report.load('text')", "cg.Comparison.load('change')"]
    empty = {"cell_type": "code", "metadata": {}, "outputs": [], "execution_count": None}
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = {"cells": [empty | {"source": source} for source in sources], "metadata": kernel}
    (tmp_path / "two.ipynb").write_text(json.dumps(notebook | {"nbformat": 4, "nbformat_minor": 4}))

    page = browser.new_page(viewport={"width": 1300, "height": 900})
    page.set_default_timeout(60_000)
    page.goto(f"{lab['url']}lab/tree/two.ipynb?token={lab['token']}")
    page.get_by_text("| Idle").wait_for()
    for cell in range(2):
        page.locator(".jp-Cell .cm-content").nth(cell).click()
        page.keyboard.press("Shift+Enter")
    first, second = (
        drawn(page.locator(".jp-OutputArea iframe").nth(k).content_frame) for k in (0, 1)
    )
    address = page.url
    headings = []
    for frame, cell, key in ((first, 0, "ArrowDown"), (second, 3, "ArrowUp")):
        frame.locator(".cells_drawn > *").nth(cell).click()
        page.keyboard.press(key)
        headings.append(drawn(frame).locator("#head-name"))
    assert [heading.inner_text() for heading in headings] == ["Layer 1, head 0", "Layer 0, head 1"]
    assert marks(first, ".labels_drawn")[1]["text"] == "="
    assert second.locator(".graph .picture image").count() == 2
    assert page.url == address
    with page.expect_download() as download:
        first.get_by_label("Save the graph as SVG").click()
    assert download.value.suggested_filename == "graph-head-1.0-input-0.svg"
