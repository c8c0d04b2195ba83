"""The time and peak memory of a training step with each regularizer, beside a plain eager step.

    python benchmarks/training_cost.py TEXTS.txt [--model NAME] [--batch-size 8] [--tokens 128]

The kinds take turns on one model, so that a drift in the machine's speed affects all alike. Memory
is measured apart, in a new process for each.
"""

import argparse
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from multiprocessing import get_context
from pathlib import Path

import torch
import transformers

import curvgraph as cg

KINDS = {
    "plain eager": None,
    "variance": {"kind": "variance"},
    "curvature": {"kind": "curvature"},
    "variance, with a target": {"kind": "variance", "target": 0.5},
}


def time_steps(
    arguments: argparse.Namespace, names: list[str], steps: int
) -> dict[str, list[float]]:
    transformers.logging.set_verbosity_error()
    torch.manual_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        arguments.model, attn_implementation="eager"
    ).train()
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    lines = arguments.texts.read_text("utf-8").splitlines()
    texts = [line for line in lines if len(line.split()) >= arguments.tokens]
    # At a rate of 0 every kind meets the pretrained maps, and the optimizer still does its work.
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.0, fused=True)
    regularizers = {name: KINDS[name] and cg.Regularizer(model, **KINDS[name]) for name in names}
    seconds = {name: [] for name in names}
    for step in range(steps + 1):
        chosen = [
            texts[(step * arguments.batch_size + k) % len(texts)]
            for k in range(arguments.batch_size)
        ]
        batch = tokenizer(chosen, truncation=True, max_length=arguments.tokens, return_tensors="pt")
        for name, regularizer in regularizers.items():
            start = time.perf_counter()
            with regularizer or nullcontext():
                loss = model(**batch, labels=torch.arange(len(chosen)) % 2).loss
                (loss + regularizer.loss() if regularizer else loss).backward()
            optimizer.step()
            optimizer.zero_grad()
            if step:  # The first one compiles.
                seconds[name].append(time.perf_counter() - start)
    return seconds


def peak_megabytes(arguments: argparse.Namespace, name: str) -> float:
    time_steps(arguments, [name], 3)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("texts", type=Path, help="one text a line; the long ones are used")
    parser.add_argument("--model", default="distilbert/distilbert-base-uncased")
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--steps", type=int, default=15)
    arguments = parser.parse_args()

    memory = {}
    for name in KINDS:  # First, since a process inherits its parent's peak.
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            memory[name] = pool.submit(peak_megabytes, arguments, name).result()
    seconds = time_steps(arguments, list(KINDS), arguments.steps)
    print("| Step | Seconds | Ratio | Peak memory, MB | Ratio |\n|---|---|---|---|---|")
    for name in KINDS:
        ratios = [a / b for a, b in zip(seconds[name], seconds["plain eager"], strict=True)]
        print(
            f"| {name} | {statistics.median(seconds[name]):.2f} | {statistics.median(ratios):.2f} "
            f"| {memory[name]:,.0f} | {memory[name] / memory['plain eager']:.2f} |"
        )


if __name__ == "__main__":
    main()
