"""Probes are checked on models with known answers, and against other libraries."""

import math
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from scipy.stats import ortho_group
from torch.testing import assert_close

from curvgraph.probes import topology
from curvgraph.probes.attacks import Spsa, ascend, uphill
from curvgraph.probes.clean import token_similarity
from curvgraph.probes.edge_removal import EdgeDropout, without
from curvgraph.probes.estimates import summarise
from curvgraph.probes.gradient_paths import Boundary, Trajectory
from curvgraph.probes.image_corruptions import CORRUPTIONS, corrupt
from curvgraph.probes.words import replaced, swapped

SEEDS = st.integers(0, 10**6)


def random(seed, *shape):
    return torch.tensor(np.random.default_rng(seed).random(shape))


class Linear:
    """A classifier of two classes. Class 0 wins at the centre of the pixel range, by `margin`."""

    def __init__(self, margin, seed=0):
        self.weights = random(seed, 3, 4, 4) - 0.5
        self.margin = margin

    def __call__(self, pixels):
        score = ((pixels - 0.5) * self.weights).sum((1, 2, 3)) - self.margin
        return torch.stack([torch.zeros_like(score), score], 1)


CENTRE = torch.full((1, 3, 4, 4), 0.5, dtype=torch.float64)
ZERO = torch.tensor([0])


def network():
    torch.manual_seed(0)
    layers = [torch.nn.Flatten(), torch.nn.Linear(48, 9), torch.nn.Tanh(), torch.nn.Linear(9, 4)]
    return torch.nn.Sequential(*layers).double().eval()


@pytest.mark.parametrize("margin", [0.1, 1e4])
@pytest.mark.parametrize(("step", "steps"), [(0.03, 1), (0.0045, 20)])
def test_the_attack_on_a_linear_classifier_is_its_corner_however_sure_it_is(margin, step, steps):
    model = Linear(margin)
    attacked = ascend(model, CENTRE, ZERO, 0.03, step, steps)
    assert_close(attacked, CENTRE + 0.03 * model.weights.sign())


def test_attacks_are_those_of_foolbox():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import foolbox

    model = network()
    pixels = random(1, 6, 3, 4, 4)
    labels = torch.arange(6) % 4
    wrapped = foolbox.PyTorchModel(model, (0, 1), device="cpu")
    fgsm = foolbox.attacks.FGSM()
    pgd = foolbox.attacks.LinfPGD(rel_stepsize=0.15, steps=20, random_start=False)
    for attack, step, steps in ((fgsm, 0.2, 1), (pgd, 0.03, 20)):
        _, expected, _ = attack(wrapped, pixels, labels, epsilons=0.2)
        assert_close(ascend(model, pixels, labels, 0.2, step, steps), expected)


@given(SEEDS, st.floats(0, 0.6))
@torch.no_grad()
def test_attacks_stay_inside_their_budget_and_the_pixel_range(seed, epsilon):
    model = network()
    pixels = (1.4 * random(seed, 1, 3, 4, 4) - 0.2).clamp(0, 1)
    label = model(pixels).argmax(-1)
    candidates = []

    def classify(candidate):
        candidates.append(candidate.detach().clone())
        return model(candidate)

    spsa = Spsa(epsilon=epsilon, iterations=3, pairs=2, step_size=2)
    for attacked in (
        ascend(classify, pixels, label, epsilon, 0.1, 4, pixels + 1),
        spsa.attack(classify, pixels, label, np.random.default_rng(seed)),
    ):
        assert (attacked - pixels).abs().max() <= epsilon + 1e-15
        assert all(0 <= image.min() <= image.max() <= 1 for image in (attacked, *candidates))


@pytest.mark.parametrize(("share", "is_fooled"), [(0.8, True), (1.01, False)])
@torch.no_grad()
def test_spsa_comes_close_to_the_best_attack_without_a_gradient(share, is_fooled):
    model = Linear(share * 0.01 * Linear(0).weights.abs().sum())
    attacked = Spsa(epsilon=0.01).attack(
        lambda pixels: model(pixels).detach(), CENTRE, ZERO, np.random.default_rng(0)
    )
    assert model(attacked).argmax().item() == is_fooled


@given(SEEDS)
def test_the_boundary_of_a_linear_classifier(seed):
    model = Linear(0.3, seed)
    pixels = 0.3 + 0.4 * random(seed + 1, 5, 3, 4, 4)
    expected = (model(pixels)[:, 1].abs() / model.weights.abs().sum()).numpy()
    distances, is_crossed = Boundary(reach=0.03, bisections=20).distances(model, pixels)
    assert is_crossed.tolist() == (expected < 0.03).tolist()
    assert_allclose(distances, expected.clip(0, 0.03), atol=1e-8)


def test_affine_features_go_straight_even_at_the_edge_of_the_range():
    pixels = (1.2 * random(0, 2, 3, 4, 4) - 0.1).clamp(0, 1)
    direction = uphill(network(), pixels, torch.tensor([0, 1]))
    angles = Trajectory(epsilon=0.2).angles(network()[:2], pixels, direction)
    assert angles.shape == (49, 2)
    assert angles.max() < 1e-10


def test_features_on_a_circle_turn_by_its_angle_and_still_ones_have_none():
    def circle(pixels):
        return torch.view_as_real(torch.exp(100j * pixels.mean((1, 2, 3))))

    assert_allclose(Trajectory().angles(circle, CENTRE, CENTRE.sign()), 100 * 0.02 / 50)
    assert Trajectory().angles(circle, CENTRE, 0 * CENTRE).isnan().all()


@given(SEEDS, st.integers(2, 7))
def test_token_similarity_is_the_mean_over_distinct_pairs(seed, n):
    tokens = random(seed, n, 5) - 0.5
    cosines = 1 - cdist(tokens, tokens, "cosine")
    assert token_similarity(tokens) == pytest.approx(
        cosines[np.triu_indices(n, 1)].mean(), abs=1e-12
    )
    assert math.isnan(token_similarity(tokens[:1]))


def summary_of(probe, **metrics):
    """Summarise a probe's metrics, each given as one score for each input."""
    rows = [
        (k, probe, "", np.nan, name, score)
        for name, scores in metrics.items()
        for k, score in enumerate(scores)
    ]
    samples = pd.DataFrame(
        rows, columns=["input", "probe", "condition", "level", "metric", "value"]
    )
    table = pd.DataFrame(summarise(samples, samples.input.unique(), samples.input.unique()))
    return table[table.condition == ""].set_index("metric")


def test_calibration_is_that_of_torchmetrics_and_its_sign_tells_underconfidence():
    from torchmetrics.functional.classification import multiclass_calibration_error

    probabilities = (4 * random(0, 300, 3)).softmax(-1)
    generator = torch.Generator().manual_seed(0)
    labels = torch.multinomial(probabilities**3, 1, generator=generator)[:, 0]
    confidence, predicted = probabilities.max(-1)
    summary = summary_of(
        "calibration",
        confidence=confidence.tolist(),
        accuracy=(predicted == labels).double().tolist(),
    )
    assert summary.value["ece"] == pytest.approx(
        multiclass_calibration_error(probabilities, labels, 3, n_bins=10).item(), abs=1e-6
    )
    signed_ece = summary.value["signed_ece"]
    assert 0 < summary.ci_low["signed_ece"] < signed_ece <= summary.value["ece"] + 1e-12


def test_perplexity_weighs_tokens_and_a_perfect_score_still_has_an_interval():
    assert summary_of("clean", loss=[1, 3], tokens=[3, 1]).value["perplexity"] == pytest.approx(
        math.exp(1.5)
    )
    assert summary_of("clean", accuracy=[1.0] * 10).ci_low["accuracy"] == pytest.approx(
        0.7225, abs=1e-4
    )


def test_the_persistence_of_a_circle():
    turns = np.linspace(0, 2 * np.pi, 60, endpoint=False)
    points = np.c_[np.cos(turns), np.sin(turns)]
    components, loops = topology.diagram(cdist(points, points))
    gap = 2 * math.sin(math.pi / 60)
    assert_allclose(components, [[0, gap]] * 59, rtol=1e-6)
    assert_allclose(loops, [[gap, math.sqrt(3)]], rtol=1e-6)


@given(SEEDS, st.integers(3, 25))
def test_diagrams_and_their_distance_are_those_of_gudhi(seed, n):
    import gudhi
    import gudhi.hera

    clouds = np.random.default_rng(seed).normal(size=(2, n, 3))
    trees = [gudhi.RipsComplex(points=cloud).create_simplex_tree(2) for cloud in clouds]
    expected = 0
    for dimension in (0, 1):
        for tree in trees:
            tree.compute_persistence()
        bars = [tree.persistence_intervals_in_dimension(dimension).reshape(-1, 2) for tree in trees]
        expected += gudhi.hera.wasserstein_distance(
            *(intervals[np.isfinite(intervals[:, 1])] for intervals in bars), delta=1e-5
        )
    actual = topology.wasserstein(*(topology.diagram(cdist(cloud, cloud)) for cloud in clouds))
    assert actual == pytest.approx(expected, rel=1e-4, abs=1e-5)


def test_topolip_ignores_isometries_a_common_scale_and_idle_layers():
    layers = list(np.random.default_rng(0).normal(size=(4, 20, 3)) * [[[1]], [[2]], [[2.5]], [[6]]])

    def topolip(layers):
        points = (list(torch.tensor(layer, dtype=torch.float32)) for layer in layers)
        return topology.topolip(list(map(topology._distances, points)))

    changes, score = topolip(layers)
    assert score == max(
        abs(changes[1] - changes[0]) / changes[0], abs(changes[2] - changes[1]) / changes[1]
    )
    moved = [7 * (layer @ ortho_group.rvs(3, random_state=k) + k) for k, layer in enumerate(layers)]
    _, moved_score = topolip(moved)
    assert moved_score == pytest.approx(score, rel=1e-4)
    _, score_with_idle_layer = topolip([7 * layers[0], *moved])
    assert score_with_idle_layer == pytest.approx(score, rel=1e-4)
    _, all_idle_score = topolip([layers[0]] * 4)
    assert math.isnan(all_idle_score)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("kind", CORRUPTIONS)
def test_a_corruption_grows_with_its_severity_and_stays_in_range(kind, channels):
    from curvgraph.inputs.images import open_image
    from curvgraph.inputs.paths import sample_table

    [row] = sample_table("image").rows_at([0])
    photo = np.array(open_image(row["image"]).resize((96, 64))).transpose(2, 0, 1)
    pixels = torch.tensor(photo[None, :channels] / 255)
    changes = [0]
    _, strengths = CORRUPTIONS[kind]
    for severity in range(1, len(strengths) + 1):
        corrupted = corrupt(pixels, kind, severity, [np.random.default_rng(0)])
        assert 0 <= corrupted.min() <= corrupted.max() <= 1
        changes.append((corrupted - pixels).abs().mean().item())
    assert (np.diff(changes) > 0).all()


@pytest.mark.parametrize(("words", "share"), [(10, 0.04), (3, 0.4), (50, 0.4), (2, 1)])
def test_words_change_at_their_share_and_nothing_else_does(words, share):
    text = " \n".join(f"w{k}" for k in range(words)) + " "
    generator = np.random.default_rng(0)
    for change in (replaced, swapped):
        changed_texts = [change(text, share, generator) for _ in range(3000)]
        moved = [np.mean(np.array(changed.split()) != text.split()) for changed in changed_texts]
        assert np.mean(moved) == pytest.approx(share, rel=0.1)
        assert all(
            changed.count(" \n") == words - 1 and changed[-1] == " " for changed in changed_texts
        )
    assert all(sorted(changed.split()) == sorted(text.split()) for changed in changed_texts)


def test_the_bridge_between_two_cliques_goes_first_or_last():
    weights = torch.block_diag(torch.ones(4, 4), torch.ones(4, 4))
    weights[3, 4] = weights[4, 3] = 1
    plan = EdgeDropout(share=1, steps=13, edges_per_token=0).plan(weights, np.random.default_rng(0))
    at_random, least_first, most_first = plan
    assert (least_first[3, 4], least_first[4, 3], most_first[3, 4]) == (0, 0, 12)
    assert sorted(at_random[weights.triu(1) > 0].tolist()) == list(range(13))
    cut = without(weights, least_first <= 0)
    assert cut[3].tolist() == [1.25] * 4 + [0] * 4
    assert without(torch.ones(2, 2) - torch.eye(2), ~torch.eye(2, dtype=bool)).equal(torch.eye(2))
