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
IS_READY_SCRIPT = "document.getElementById('explorer').ariaBusy === 'false'"
# This script times a key press, up to the frame in which every view shows the next head.
TIME_STEP_SCRIPT = """async (key) => {
  const explorer = document.getElementById("explorer");
  const started = performance.now();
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


def time_page(browser: Browser, file: Path, has_scripts: bool) -> tuple[float, float]:
    """Return the seconds until the page is drawn, and the milliseconds to go to another head."""
    page = browser.new_page(java_script_enabled=has_scripts, offline=True)
    started = time.perf_counter()
    page.goto(file.resolve().as_uri())
    if has_scripts:
        page.wait_for_function(f"() => {IS_READY_SCRIPT}")
    seconds = time.perf_counter() - started
    step_milliseconds = 0.0
    if has_scripts:
        keys = ["ArrowDown", "ArrowUp"] * 3
        step_milliseconds = median(page.evaluate(TIME_STEP_SCRIPT, key) for key in keys)
    page.close()
    return seconds, step_milliseconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="*", type=Path)
    parser.add_argument("--large", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        runs = list(arguments.runs)
        if arguments.large:
            runs.append(large_run(Path(scratch, "80x64")))
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        print("| Run | MB | Ready, s | Without scripts, s | Ratio | Next head, ms |")
        print("|---|---|---|---|---|---|")
        for file in (run / "report.html" for run in runs):
            rounds = []
            for _ in range(REPEATS):
                ready_seconds, step_milliseconds = time_page(browser, file, has_scripts=True)
                plain_seconds, _ = time_page(browser, file, has_scripts=False)
                rounds.append((ready_seconds, step_milliseconds, plain_seconds))
            ready, step, plain = map(median, zip(*rounds, strict=True))
            cells = f"{ready:.2f} | {plain:.2f} | {ready / plain:.1f} | {step:.0f}"
            print(f"| {file.parent.name} | {file.stat().st_size / 1e6:.1f} | {cells} |")


if __name__ == "__main__":
    main()
