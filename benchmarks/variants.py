"""The time of a forward pass with each attention variant on all layers, beside eager attention.

    python benchmarks/variants.py PHOTOS [--model NAME] [--batch-size 4] [--rounds 7]

The variants take turns on one model, and each is set against the eager pass of its own round.
"""

import argparse
import statistics
import time
from contextlib import nullcontext
from pathlib import Path

import torch
import transformers

import curvgraph as cg
from curvgraph.inputs.folders import visible_files
from curvgraph.inputs.images import looks_like_image, open_image

VARIANTS = "twicing neutreno featscale temperature rkde-huber rkde-hampel mom spkde".split()


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("photos", type=Path, help="a folder of images")
    parser.add_argument("--model", default="google/vit-base-patch16-224")
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=7)
    arguments = parser.parse_args()

    model = transformers.AutoModelForImageClassification.from_pretrained(
        arguments.model, attn_implementation="eager"
    )
    processor = transformers.AutoImageProcessor.from_pretrained(arguments.model, backend="pil")
    photos = list(filter(looks_like_image, visible_files(arguments.photos)))
    images = [open_image(path) for path in photos[: arguments.batch_size]]
    batch = processor(images, return_tensors="pt")
    model(**batch)
    seconds = {name: [] for name in ("eager", *VARIANTS)}
    for _ in range(arguments.rounds):
        for name, times in seconds.items():
            with nullcontext() if name == "eager" else cg.vary_attention(model, name):
                start = time.perf_counter()
                model(**batch)
                times.append(time.perf_counter() - start)
    print("| Attention | Seconds | Ratio |\n|---|---|---|")
    for name, times in seconds.items():
        rounds = zip(times, seconds["eager"], strict=True)
        ratio = statistics.median(variant / eager for variant, eager in rounds)
        print(f"| `{name}` | {statistics.median(times):.2f} | {ratio:.2f} |")


if __name__ == "__main__":
    main()
