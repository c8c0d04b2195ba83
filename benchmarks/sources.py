"""How well `curvgraph sources` finds what an answer drew on, beside its baselines.

    python benchmarks/sources.py SQUAD.jsonl ECSSD_FOLDER --out build/sources [--runs NAME ...]

SQUAD.jsonl has the columns `title`, `context`, `question` and `answers`. The method was developed
on every other article, and these runs use the rest. A run that was interrupted goes on.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import sentencex
import transformers
from PIL import Image

import curvgraph as cg

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LARGE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
VISION = "HuggingFaceTB/SmolVLM-256M-Instruct"
FEWEST_SENTENCES = 20
GIVEN = {"template": "{context}\nQ: {question}\nA:", "answer_column": "reply"}
OWN = {"template": "{context}\n\nQuestion: {question}", "chat": True, "generate": 32}
SUMMARY = {"template": "{context}\n\nSummarize this text in one sentence.", "chat": True}
# Each run's model and options, and how many inputs it takes: 8 choose the heads unless said.
RUNS: dict[str, tuple[str, dict[str, Any], int]] = {
    "given": (SMALL, GIVEN, 24),
    "own": (SMALL, OWN, 24),
    "summaries": (SMALL, SUMMARY | {"generate": 48}, 24),
    "distilgpt2": ("distilbert/distilgpt2", GIVEN, 24),
    "large": (LARGE, OWN | {"calibration": 4}, 16),
    "photos": (VISION, {"generate": 12}, 40),
}


def questions_with_added_paragraphs(path: Path) -> list[dict[str, Any]]:
    """Join paragraphs until they have 20 sentences, and ask about one of them. None is reused.

    The shortest contexts come first.
    """
    rows = pd.DataFrame(map(json.loads, path.read_text("utf-8").splitlines()))
    rows = rows[rows.title.isin(rows.title.unique()[1::2])]
    generator = np.random.default_rng(0)
    inputs: list[dict[str, Any]] = []
    paragraphs: list[str] = []
    for paragraph in rows.context.unique():
        paragraphs.append(paragraph)
        if sum(len(sentencex.segment("en", text)) for text in paragraphs) >= FEWEST_SENTENCES:
            questions = rows[rows.context == paragraphs[generator.integers(len(paragraphs))]]
            asked = questions.iloc[generator.integers(len(questions))]
            inputs.append(
                {"context": "\n\n".join(paragraphs), "question": asked.question}
                | {"answers": asked.answers, "reply": f" {asked.answers[0]}"}
            )
            paragraphs = []
    return sorted(inputs, key=lambda row: len(row["context"]))


def copied_share(traced: cg.Attribution) -> float:
    """The share of the answers' runs of four words that stand in their contexts."""
    contexts = traced.sources.groupby("input").text.agg(" ".join).str.lower()
    is_copied = []
    for position, answer in zip(traced.inputs.input, traced.inputs.answer, strict=True):
        words = answer.lower().rstrip(".").split()
        runs = [" ".join(words[k : k + 4]) for k in range(max(len(words) - 3, 1))]
        is_copied += [run in contexts.get(position, "") for run in runs]
    return float(np.mean(is_copied))


def table_row(name: str, traced: cg.Attribution) -> dict[str, str]:
    checks = traced.checks.set_index("by")
    shares, chosen = checks.share_of_best, checks.loc["chosen heads"]
    rival = checks.loc["centre" if "centre" in shares else "matching words"]
    groups = traced.sources.groupby("input")["region" if "centre" in shares else "span"].nunique()
    return {
        "Run": name,
        "Checked": f"{chosen.n_inputs:.0f}",
        "Copied": "" if "centre" in shares else f"{copied_share(traced):.0%}",
        "Passes": f"{1 + ('centre' in shares)} of {groups.mean() + 1:.0f}",
        "Best drop": f"{checks['drop']['best']:.1f}",
        "Chosen heads": f"{chosen.share_of_best:.2f} ({chosen.ci_low:.2f} to {chosen.ci_high:.2f})",
        "Without a model": f"{rival.share_of_best:.2f}",
        "Gain": f"{rival.gain:+.2f} ({rival.gain_ci_low:+.2f} to {rival.gain_ci_high:+.2f})",
        "All heads": f"{shares['all heads']:z.2f}",
        "Curvature": f"{shares['highest curvature']:z.2f}; {shares['lowest curvature']:z.2f}",
        "Random": f"{shares['random']:z.2f}",
    }


def pointing(traced: cg.Attribution, masks: list[Path]) -> str:
    """How much of the first patch lies on the photo's main object, beside two controls."""
    shares = []
    for patch in traced.sources.query("rank == 1").itertuples():
        mask = np.asarray(Image.open(masks[patch.input]).convert("L")) > 127
        first = mask[patch.top : patch.bottom, patch.left : patch.right]
        middle = slice(3 * len(mask) // 8, 5 * len(mask) // 8)
        shares.append((first.mean(), mask.mean(), mask[middle, middle].mean()))
    text = "On the object: {:.0%} of the first patch, {:.0%} of any, {:.0%} of the central ones."
    return text.format(*np.mean(shares, axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("squad", type=Path)
    parser.add_argument("ecssd", type=Path, help="a folder with the subfolders images and masks")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=list(RUNS))
    parser.add_argument("--threads", type=int)
    arguments = parser.parse_args()
    rows = []
    for name in arguments.runs:
        model, options, count = RUNS[name]
        if name == "photos":
            question = "What is the main subject of this photo? Answer briefly."
            photos = sorted(arguments.ecssd.resolve().glob("images/*"))
            data = [{"image": str(photo), "question": question} for photo in photos]
            # One tile, where the default would enlarge these small photos to seventeen.
            processor = transformers.AutoProcessor.from_pretrained(model, do_image_splitting=False)
            options = options | {"processor": processor}
        else:
            data = questions_with_added_paragraphs(arguments.squad)
        running = {"out": arguments.out / name, "resume": True, "threads": arguments.threads}
        traced = cg.sources(model, data[:count], **options, **running, progress=True)
        rows.append(table_row(name, traced))
        if name == "photos":
            print(pointing(traced, sorted(arguments.ecssd.glob("masks/*"))))
    for cells in (rows[0], ["---"] * len(rows[0]), *(row.values() for row in rows)):
        print(f"| {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
