"""Which ranking of heads costs least when they are removed, in six pretrained models.

    python benchmarks/ablation.py --texts wikitext-2/test.txt --photos PHOTOS --out FOLDER

Each model is one `ablate` run in the folder, so a second call does only what is left. Differences
from gradient importance are paired by input.
"""

import argparse
from pathlib import Path

import curvgraph as cg
from curvgraph.stats import interval

MODELS = {
    "gpt2": "openai-community/gpt2",
    "SmolLM2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "ViT-B/16": "google/vit-base-patch16-224",
    "bert-base": "google-bert/bert-base-uncased",
    "distilgpt2": "distilbert/distilgpt2",
    "DINOv2": "facebook/dinov2-small",
}
CRITERIA = "influence:lowest gradient:lowest value-curvature:highest contraction:highest".split()
CRITERIA += ["sink-mass:highest", "entropy:highest"]
DIFFERENCES = [("influence", "gradient"), ("value-curvature", "contraction")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--texts", type=Path, required=True, help="the long lines are used")
    parser.add_argument("--photos", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--inputs", type=int, default=20, help="of which 6 calibrate")
    arguments = parser.parse_args()
    lines = arguments.texts.read_text("utf-8").splitlines()
    texts = [line.strip() for line in lines if len(line.split()) > 100]
    columns: dict[str, dict[str, str]] = {}
    for title in arguments.models:
        result = cg.ablate(
            MODELS[title],
            arguments.photos if title in ("ViT-B/16", "DINOv2") else texts,
            by=CRITERIA,
            shares=[0.2, 0.4],
            limit=arguments.inputs,
            calibration=6,
            max_length=80,
            draws=3,
            out=arguments.out / title.replace("/", "-"),
            resume=True,
        )
        curves = result.curves.query("share > 0").groupby("by", sort=False).kl
        columns[title] = {by: ", ".join(f"{kl:.3f}" for kl in own) for by, own in curves}
        scores = result.samples.pivot_table("kl", "input", ["by", "share"])
        for first, second in DIFFERENCES:
            gaps = (scores[first] - scores[second]).to_numpy().T
            signs = (interval(gap, 0) for gap in gaps)
            words = [
                "less" if s["ci_high"] < 0 else "more" if s["ci_low"] > 0 else "level"
                for s in signs
            ]
            columns[title][f"{first} against {second}"] = ", ".join(words)
    print(f"| Removed first | {' | '.join(columns)} |\n|{'---|' * (len(columns) + 1)}")
    for row in next(iter(columns.values())):
        print(f"| {row} | {' | '.join(own[row] for own in columns.values())} |")


if __name__ == "__main__":
    main()
