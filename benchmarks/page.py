"""The size of report pages, and how long Chromium takes to draw them.

    python benchmarks/page.py RUN... [--large]

The peer is the same file with scripts turned off. --large adds a random model of 80 layers with 64
heads, on three texts of 32 tokens.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path
from statistics import median

import torch
import transformers
from playwright.sync_api import Browser, sync_playwright

import curvgraph as cg

REPEATS = 5
READY = "document.getElementById('explorer').ariaBusy === 'false'"
# From a key to the frame in which every view shows the next head.
STEP = """async (key) => {
  const [explorer, started] = [document.getElementById("explorer"), performance.now()];
  document.querySelector("#grid .chart").dispatchEvent(new KeyboardEvent("keydown", { key }));
  do await new Promise(requestAnimationFrame);
  while (explorer.ariaBusy === "true");
  return performance.now() - started;
}"""


def large_run(folder: Path) -> Path:
    torch.manual_seed(0)
    sizes = {"num_hidden_layers": 80, "num_attention_heads": 64, "hidden_size": 256}
    config = transformers.LlamaConfig(
        **sizes, vocab_size=100, intermediate_size=32, initializer_range=0.1
    )
    cg.profile(
        transformers.LlamaModel(config), [{"input_ids": torch.randint(100, (3, 32))}], out=folder
    )
    return folder


def opening(browser: Browser, file: Path, has_scripts: bool) -> tuple[float, float]:
    """Seconds until the page is drawn, and milliseconds for a step to another head."""
    page = browser.new_page(java_script_enabled=has_scripts, offline=True)
    started = time.perf_counter()
    page.goto(file.resolve().as_uri())
    if has_scripts:
        page.wait_for_function(f"() => {READY}")
    seconds = time.perf_counter() - started
    steps = [page.evaluate(STEP, key) for key in ["ArrowDown", "ArrowUp"] * 3 * has_scripts]
    page.close()
    return seconds, median(steps or [0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", type=Path)
    parser.add_argument("--large", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        runs = arguments.runs + ([large_run(Path(scratch, "80x64"))] if arguments.large else [])
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        print("| Run | MB | Ready, s | Without scripts, s | Ratio | Next head, ms |")
        print("|---|---|---|---|---|---|")
        for file in (run / "report.html" for run in runs):
            rounds = [
                (*opening(browser, file, True), opening(browser, file, False)[0])
                for _ in range(REPEATS)
            ]
            ready, step, plain = map(median, zip(*rounds, strict=True))
            cells = f"{ready:.2f} | {plain:.2f} | {ready / plain:.1f} | {step:.0f}"
            print(f"| {file.parent.name} | {file.stat().st_size / 1e6:.1f} | {cells} |")


if __name__ == "__main__":
    main()
