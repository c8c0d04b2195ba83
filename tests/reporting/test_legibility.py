"""Figures of base-size and very large models, drawn from made-up tables, are legible in print."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_rgb
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Text

from curvgraph.ablation import plots as ablation
from curvgraph.comparing import plots as comparison
from curvgraph.finetuning import plots as finetuning
from curvgraph.groups import plots as groups
from curvgraph.history import plots as history
from curvgraph.probes import plots as probes
from curvgraph.profiling.plots import heads as profile
from curvgraph.reporting import canvas

# A shape gives each stack's numbers of layers and heads.
BERT = {"encoder": (12, 12)}
SMOL = {"decoder": (30, 9)}
HUGE = {"decoder": (80, 64)}
T5 = {"encoder": (12, 12), "decoder": (12, 12)}
LABELS = {
    "entropy": "Entropy (nats)",
    "sink_mass": "Sink mass",
    "contraction": "Contraction",
    "influence": "Log self-attention",
    "own": "A measure of a user's own, with a long name",
}
NAMES = ["HuggingFaceTB/SmolLM2-135M-Instruct with twicing", "runs/2026/second-attempt"]
GROUPS = ["card_payment_wrong_exchange_rate", "account", "billing", "delivery", "1", "product"]
NUMBERS = [
    *LABELS,
    "mean",
    "mean_a",
    "mean_b",
    "median",
    "wasserstein",
    "target",
    "before",
    "after",
]


def table(**keys):
    """A table of random numbers, with a row for each combination of the keys' values."""
    return filled(pd.DataFrame(product(*keys.values()), columns=list(keys)))


def filled(rows):
    """Add random numbers in every column that the figures read."""
    draw = np.random.default_rng(0).uniform
    rows = rows.assign(**{name: draw(-0.1, 1, len(rows)) for name in NUMBERS})
    difference = draw(-0.05, 0.05, len(rows))
    kl = 10 ** draw(-6, 0, len(rows))
    bounds = {"ci_low": -0.02, "ci_high": 0.02, "q05": -0.5, "q25": -0.1, "q75": 0.1}
    rows = rows.assign(**{name: rows["mean"] + offset for name, offset in bounds.items()})
    return rows.assign(difference=difference, significant=difference > 0.02, kl=kl, influence=kl)


def layers(shape, **keys):
    parts = (
        table(**keys, stack=[stack], layer=range(n_layers))
        for stack, (n_layers, _) in shape.items()
    )
    return pd.concat(parts, ignore_index=True).eval("layer_a = layer\nlayer_b = layer")


def heads(shape, **keys):
    return layers(shape, **keys, head=range(max(n_heads for _, n_heads in shape.values())))


def slices(shape):
    rows = layers(shape)[["stack", "layer"]].merge(pd.Series(range(2000), name="k"), "cross")
    return rows.assign(curvature=1 - np.random.default_rng(0).gamma(2, 0.2, len(rows)))


def compared(shape):
    return layers(shape).eval("ci_low = difference - 0.01\nci_high = difference + 0.01")


def curves(_):
    by = [name.replace("_", "-") for name in LABELS]
    rows = table(by=[*by, "random"], order=["lowest", "highest"], share=[0.1, 0.2, 0.4])
    rows = rows[(rows.by != "random") | (rows.order == "lowest")].assign(n_heads=1)
    rows = rows.eval("ci_low = kl / 2\nci_high = kl * 2\naccuracy = own")
    return ablation.curves(rows.eval("accuracy_ci_low = own\naccuracy_ci_high = own"), LABELS)


def separation(_):
    rows = table(measure=list(LABELS)).eval("auroc = mean")
    for name in ("over_length", "curvature_adds"):
        gain = rows.difference / 10
        rows = rows.assign(**{name: gain, f"{name}_ci_low": gain - 0.01, f"{name}_ci_high": gain})
    return groups.separation(rows, LABELS, ["entropy"])


def training(_):
    log = table(step=range(0, 200_001, 5000))
    names = "task_loss penalty strength variance curvature eval_loss eval_accuracy eval_curvature"
    log = log.assign(**dict.fromkeys(names.split(), log.own))
    log = log.assign(**dict.fromkeys(("eval_perplexity", "eval_spearman", "eval_f1"), np.nan))
    return finetuning.training(log, 0.5, log)


def corruptions(_):
    kinds = ["noise", "blur", "contrast", "jpeg", "rotation", "flip-horizontal", "flip-vertical"]
    rows = table(run=NAMES, condition=kinds, level=range(1, 6)).eval("value = mean")
    return probes.section("corruptions", rows.assign(probe="corruptions", metric="drop"))


def attacks(_):
    rows = table(run=NAMES, probe=["clean", "fgsm", "pgd", "spsa"]).eval("value = mean")
    return probes.section("attacks", rows.assign(level=0.03, metric="accuracy", condition=""))


def by_group(shape, count):
    rows = heads(shape, group=GROUPS[:count])
    tables_by_measure = dict.fromkeys(list(LABELS.values())[-3:], rows)
    return groups.heads(tables_by_measure, "category", GROUPS[:count])


STEPS = {"step": range(0, 100_001, 20_000)}
FIGURES = {
    "heads": lambda shape: profile.heads(heads(shape)),
    "distributions": lambda shape: profile.distributions(slices(shape), layers(shape)),
    "depth": lambda shape: profile.depth(layers(shape), heads(shape)),
    "concentration": lambda shape: profile.concentration(heads(shape), LABELS),
    "compared depth": lambda shape: comparison.depth(
        {canvas.MEAN_CURVATURE: compared(shape)}, NAMES
    ),
    "compared heads": lambda shape: comparison.heads(heads(shape), NAMES),
    "compared measures": lambda shape: comparison.depth(
        dict.fromkeys(list(LABELS.values())[-2:], compared(shape).drop(columns="wasserstein")),
        NAMES,
    ),
    "layers over steps": lambda shape: history.layers(
        layers(shape, **STEPS), {"mean": "Mean curvature"}
    ),
    "measures over steps": lambda shape: history.layers(layers(shape, **STEPS), LABELS),
    "heads over steps": lambda shape: history.heads(heads(shape, **STEPS)),
    "targets": lambda shape: finetuning.targets(layers(shape).eval("control = own")),
    "two groups": lambda shape: by_group(shape, 1),
    "six groups": lambda shape: by_group(shape, 6),
    "criteria": lambda shape: ablation.criteria(heads(shape), LABELS),
    "each": lambda shape: ablation.each(heads(shape), LABELS),
} | {draw.__name__: draw for draw in (curves, separation, training, corruptions, attacks)}
# Each figure is drawn at the shapes that are hardest for it, since all of them take a minute.
SHAPES = {
    "heads": [BERT, SMOL, T5, HUGE],
    "distributions": [SMOL],
    "depth": [T5, HUGE],
    "concentration": [HUGE],
    "compared depth": [BERT, SMOL],
    "compared heads": [SMOL],
    "heads over steps": [SMOL],
    "targets": [SMOL],
}

# Machado, Oliveira and Fernandes (2009): protanopia, deuteranopia and tritanopia, on linear RGB.
VISIONS = [
    [[0.1523, 1.0526, -0.2049], [0.1145, 0.7863, 0.0992], [-0.0039, -0.0481, 1.0520]],
    [[0.3673, 0.8606, -0.2280], [0.2801, 0.6725, 0.0474], [-0.0118, 0.0429, 0.9689]],
    [[1.2555, -0.0767, -0.1788], [-0.0784, 0.9308, 0.1476], [0.0047, 0.6914, 0.3039]],
]
TO_XYZ = np.array([[0.4124, 0.3576, 0.1805], [0.2126, 0.7152, 0.0722], [0.0193, 0.1192, 0.9505]])
FAR = 20  # in CIELAB, where about 2 can just be noticed


def as_seen(colour):
    """The colour in CIELAB, as it is seen with each kind of colour blindness in `VISIONS`."""
    rgb = np.array(to_rgb(colour))
    linear = np.where(rgb > 0.04045, ((rgb + 0.055) / 1.055) ** 2.4, rgb / 12.92)
    xyz = (np.array(VISIONS) @ linear).clip(0, 1) @ TO_XYZ.T / TO_XYZ.sum(1)
    x, y, z = np.where(xyz > 0.008856, np.cbrt(xyz), 7.787 * xyz + 16 / 116).T
    return np.stack([116 * y - 16, 500 * (x - y), 200 * (y - z)], 1)


def distance(first, second):
    """How far apart two colours look with the colour blindness that brings them closest."""
    return np.linalg.norm(as_seen(first) - as_seen(second), axis=1).min()


def drawn_texts(figure):
    """The string, size and box of each text that is drawn. Ticks beyond their axis are not."""
    texts = []

    def record(text, renderer):
        if text.get_visible() and text.get_text().strip():
            texts.append((text.get_text(), text.get_fontsize(), text.get_window_extent(renderer)))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", record)
        patch.setattr(figure, "get_layout_engine", lambda: None)
        figure.draw_without_rendering()
    return texts


def faults(figure):
    """List the texts that are too small, cut off or overlapping, and the lines that look alike."""
    texts = drawn_texts(figure)
    width = figure.get_figwidth()
    strings = [text for text, _, _ in texts]
    problems = [f"small: {text}" for text, size, _ in texts if size * 5.5 / width < 6.5]
    boxes = np.array([box.padded(-1).extents for *_, box in texts])
    low, high = boxes[:, :2], boxes[:, 2:]
    is_cut = ((low < 0) | (high > figure.bbox.size)).any(1)
    problems += [f"cut off: {strings[k]}" for k in np.flatnonzero(is_cut)]
    overlaps = ((low[:, None] < high) & (low < high[:, None])).all(-1)
    problems += [
        f"overlap: {strings[i]}, {strings[j]}" for i, j in np.argwhere(np.triu(overlaps, 1))
    ]
    for legend in figure.legends:
        lines = [handle for handle in legend.legend_handles if hasattr(handle, "get_marker")]
        for a, b in combinations(lines, 2):
            is_alike = (a.get_marker(), a.get_linestyle()) == (b.get_marker(), b.get_linestyle())
            if is_alike and distance(a.get_color(), b.get_color()) < FAR:
                problems.append(f"alike: {a.get_label()}, {b.get_label()}")
    return problems


@pytest.mark.parametrize(
    ("name", "shape"), [(name, shape) for name in FIGURES for shape in SHAPES.get(name, [BERT])]
)
@pytest.mark.filterwarnings("error")
def test_a_figure_is_legible_in_a_paper(name, shape):
    figure = FIGURES[name](shape)
    assert faults(figure) == []
    if shape is HUGE:
        svg = figure.encoded("svg")
        assert len(svg) < 350_000
        assert b">Layer</text>" in svg
    elif figure.axes[0].get_gridspec().ncols == 1:
        assert min(size for _, size, _ in drawn_texts(figure)) * 3.25 / figure.get_figwidth() >= 6


def test_the_check_finds_each_kind_of_fault():
    with canvas.new_figure(1, 1, (canvas.WIDE, 2)) as (figure, [[axis]]):
        axis.plot([0, 1], color="#d62728", label="red")
        axis.plot([0, 1], color="#2ca02c", label="green")
        canvas.legend_below(figure)
    axis.text(0.5, 0.5, "tiny", size=7)
    axis.text(0.5, 0.5, "over")
    figure.text(0.99, 0.9, "outside")
    expected = ["small: tiny", "cut off: outside", "overlap: tiny, over", "alike: red, green"]
    assert faults(figure) == expected


def test_colour_scales_can_be_read_without_hues():
    for scale in (canvas.COLOURS, canvas.LINE_COLOURS, canvas.DIFFERENCES):
        assert (
            min(distance(scale(0.5 - offset), scale(0.5 + offset)) for offset in (0.2, 0.35, 0.5))
            > FAR
        )
    for scale, sign in ((canvas.AMOUNTS, 1), (canvas.layer_colours(pd.Series([1]))[0], -1)):
        lightness = np.array([as_seen(colour)[:, 0] for colour in scale(np.linspace(0, 1, 8))])
        assert (sign * np.diff(lightness, axis=0) > 3).all()
    assert (
        min(distance(*pair) for pair in combinations([canvas.BLUE, canvas.ORANGE, "0.45"], 2)) > FAR
    )


def test_cells_show_their_numbers_and_what_is_missing_or_significant():
    rows = heads({"encoder": (1, 4)}).assign(difference=[0.664, -0.05, np.nan, -12.3])
    figure = comparison.heads(rows.assign(significant=[False, True, False, False]), NAMES)
    axis = figure.axes[2]
    assert [text.get_text() for text in axis.texts] == [".66", "-.05", "-12"]
    crosses, dots = (marks.get_offsets().astype(int).tolist() for marks in axis.collections[-2:])
    assert (crosses, dots) == ([[2, 0]], [[1, 0]])


def test_formats_share_one_layout_but_a_users_change_gets_its_own(monkeypatch):
    figure = FIGURES["depth"](BERT)
    layouts = []
    monkeypatch.setattr(ConstrainedLayoutEngine, "execute", lambda *_: layouts.append(1))
    assert figure.encoded("svg") == figure.encoded("svg")
    assert not layouts
    figure._repr_png_()
    assert len(layouts) == 1
