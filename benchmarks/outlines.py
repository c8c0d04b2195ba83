"""Does curvature alone show which edges bridge two groups? A test on the outlines of objects.

    python benchmarks/outlines.py ECSSD_FOLDER --out build/outlines

The folder has `images` and `masks`, of 224 by 224 pixels and with the same names. The plan:

- An edge joins two patches that touch along a side, in the mean map of a layer's heads. It counts
  if each patch lies on one side of the outline by at least 75%. It *bridges* if the sides differ.
- A measure's score is its AUROC for the bridges within a photo, as a mean over the photos. Every
  other photo chooses the measure's layer and its sign, or fits a model. The rest are scored.
- **Alone**: curvature alone shows the bridges if no cheap measure's interval lies above 0.6.
- **Best**: it is the best single number if its gain over each cheap measure lies above 0.
- **Adds**: a logistic regression on the cheap measures of all layers gains at least 0.01 from the
  curvatures of all layers.
- Intervals are 99% by Student's t over photos, which allows for two models and three questions.
  The control scores curvature against the next photo's mask.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image
from scipy import stats
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import curvgraph as cg
from curvgraph.geometry.curvature import curvatures_of
from curvgraph.geometry.graph import TokenGraph

MODELS = ("facebook/dinov2-small", "google/vit-base-patch16-224")
CHEAP = ("Total variation", "Hellinger distance", "Cosine of the rows", "Log weight")
MEASURES = ("Curvature", *CHEAP)
PURITY = 0.75
SIDE = 224


def neighbours(side: int) -> np.ndarray:
    cells = np.arange(side * side).reshape(side, side)
    across = np.stack([cells[:, :-1], cells[:, 1:]], -1).reshape(-1, 2)
    return np.concatenate([across, np.stack([cells[:-1], cells[1:]], -1).reshape(-1, 2)])


def edge_measures(attention: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return the `MEASURES` (measures, pairs) of one map."""
    graph = TokenGraph(attention, cg.GraphSpec())
    first, second = graph.normalised_rows(np.arange(graph.n))[pairs.T]
    norms = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return np.array(
        [
            curvatures_of(graph, pairs),
            graph.total_variations(pairs),
            np.linalg.norm(np.sqrt(first) - np.sqrt(second), axis=1) / np.sqrt(2),
            (first * second).sum(1) / norms,
            np.log(graph.weights(*pairs.T)),
        ]
    )


@torch.no_grad()
def measure(name: str, photos: list[Path], folder: Path) -> tuple[np.ndarray, int]:
    """Return the measures (photos, layers, measures, pairs), and the patches along a side."""
    model = transformers.AutoModel.from_pretrained(name).eval()
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    side = SIDE // model.config.patch_size
    pairs = neighbours(side) + 1  # The class token comes first.
    folder.mkdir(parents=True, exist_ok=True)
    for photo in photos:
        if not (folder / f"{photo.stem}.npy").exists():
            image = Image.open(photo).convert("RGB")
            maps: list[cg.AttentionMap] = []
            with cg.capture(model, maps.append):
                model(
                    **processor(image, do_resize=False, do_center_crop=False, return_tensors="pt")
                )
            by_layer = [
                edge_measures(each.probabilities[0].mean(0).numpy(), pairs) for each in maps
            ]
            np.save(folder / f"{photo.stem}.npy", by_layer)
    return np.array([np.load(folder / f"{photo.stem}.npy") for photo in photos]), side


def bridges(mask: Path, side: int) -> np.ndarray:
    """For each pair of neighbours: 1 if it bridges the outline, 0 if not, and NaN if unclear."""
    pixels = np.asarray(Image.open(mask).convert("L")) > 127
    inside = pixels.reshape(side, SIDE // side, side, SIDE // side).mean((1, 3)).ravel()
    sides = np.select([inside >= PURITY, inside <= 1 - PURITY], [1.0, 0.0], np.nan)
    return np.abs(np.diff(sides[neighbours(side)]))[:, 0]


def aurocs(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each photo's AUROC."""
    return np.array(
        [
            roc_auc_score(of_photo[~np.isnan(of_photo)], values[~np.isnan(of_photo)])
            for values, of_photo in zip(scores, labels, strict=True)
        ]
    )


def with_interval(by_photo: np.ndarray, style: str = ".3f") -> str:
    low, high = stats.t.interval(0.99, len(by_photo) - 1, by_photo.mean(), stats.sem(by_photo))
    return f"{by_photo.mean():{style}} ({low:{style}} to {high:{style}})"


def regression(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Fit on the even photos, and return the AUROC of each odd one."""
    features = values.reshape(len(values), -1, values.shape[-1]).swapaxes(1, 2)
    is_clear = ~np.isnan(labels[::2])
    fitted = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    fitted.fit(features[::2][is_clear], labels[::2][is_clear])
    return aurocs(np.array(list(map(fitted.decision_function, features[1::2]))), labels[1::2])


def report(values: np.ndarray, labels: np.ndarray) -> None:
    print("| Measure | Layer | AUROC | Curvature's gain |\n|---|---|---|---|")
    for number, name in enumerate(MEASURES):
        by_layer = values[:, :, number].swapaxes(0, 1)
        leads = np.array([aurocs(scores[::2], labels[::2]).mean() - 0.5 for scores in by_layer])
        layer = np.abs(leads).argmax()
        scores = np.sign(leads[layer]) * by_layer[layer, 1::2]
        scored = aurocs(scores, labels[1::2])
        if name == "Curvature":
            of_curvature, control = scored, aurocs(scores, np.roll(labels[1::2], -1, axis=0))
        gain = "" if name == "Curvature" else with_interval(of_curvature - scored, "+.3f")
        direction = "high" if leads[layer] > 0 else "low"
        print(f"| {name} | {layer}, {direction} | {with_interval(scored)} | {gain} |")
    cheap, with_curvature = regression(values[:, :, 1:], labels), regression(values, labels)
    gain = with_interval(with_curvature - cheap, "+.3f")
    print(f"| The cheap ones together | All | {with_interval(cheap)} | {gain} |")
    print(f"| Curvature, on another photo's mask | | {with_interval(control)} | |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("ecssd", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    photos, masks = (sorted(arguments.ecssd.glob(f"{part}/*")) for part in ("images", "masks"))
    for name in MODELS:
        values, side = measure(name, photos, arguments.out / Path(name).name)
        labels = np.array([bridges(mask, side) for mask in masks])
        has_both = (labels == 0).any(1) & (labels == 1).any(1)
        scored = labels[has_both][1::2]
        print(f"\n{name}: {len(scored)} scored photos, {np.nansum(scored):,.0f} bridges\n")
        report(values[has_both], labels[has_both])


if __name__ == "__main__":
    main()
