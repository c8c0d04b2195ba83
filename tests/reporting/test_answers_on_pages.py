"""The opening sentences of each kind of page agree with its tables, and its terms are explained."""

import copy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import spearmanr

import curvgraph as cg
import tiny
from curvgraph.ablation import answer as ablation
from curvgraph.ablation.criteria import ABLATION_CRITERIA, criterion_meaning
from curvgraph.finetuning import answer as finetuning
from curvgraph.groups import answer as groups
from curvgraph.history import answer as history
from curvgraph.measures.registry import MEASURES
from curvgraph.probes import answer as probes
from curvgraph.profiling import answer as profile

STORED = Path(__file__).with_name("format-1")
KINDS = {
    "profile": cg.Report,
    "comparison": cg.Comparison,
    "history": cg.History,
    "finetuning": cg.FineTuning,
    "probes": cg.ProbeReport,
    "probe-comparison": cg.ProbeComparison,
}
TEXTS = [" ".join((tiny.TEXTS[k % 3].split() * 4)[k // 3 : k + 2]) for k in range(16)]
ROWS = [{"text": text, "side": "ab"[k % 2]} for k, text in enumerate(TEXTS)]
OVERLAP = "intervals overlap"


def stored(kind):
    return KINDS[kind].load(STORED / kind)


def answer_on_page(result):
    return " ".join(result._page().answer.paragraphs)


def text_of(answer):
    return " ".join(answer.paragraphs)


def with_intervals(rows, column, reach):
    return rows.assign(ci_low=rows[column] - reach, ci_high=rows[column] + reach)


def run_on(rows, **options):
    return cg.profile(tiny.model("bert"), rows, processor=tiny.tokenizer(), examples=0, **options)


@pytest.fixture(scope="module")
def plain():
    return run_on([*ROWS, {"text": " ", "side": "a"}], keep="side", max_length=12)


@pytest.fixture(scope="module")
def changed(plain):
    return cg.compare(plain, run_on(ROWS, attention="twicing", max_length=12))


@pytest.fixture(scope="module")
def grouped(plain):
    return cg.compare(plain, by="side")


@pytest.fixture(scope="module")
def ablated():
    options = {"by": "curvature,sink-mass", "shares": 0.5, "each": True, "draws": 2}
    return cg.ablate(tiny.model("bert"), TEXTS[:6], processor=tiny.tokenizer(), **options)


def test_a_profile_names_its_extremes_and_what_was_cut_or_skipped(plain):
    heads = plain.heads.sort_values("mean")
    text = answer_on_page(plain)
    assert "4 heads in 2 layers" in text
    assert "on 16 inputs" in text
    assert f"mean curvature is {heads['mean'].mean():.3f};" in text
    low, high = (
        f"{row.mean:.3f} (layer {row.layer}, head {row.head})" for row in heads[::3].itertuples()
    )
    assert f"from {low} to {high}" in text
    assert f"entropy is {heads.entropy.mean():#.3g}" in text
    assert f"{plain.inputs.truncated.sum()} inputs were truncated to 12 tokens" in text
    assert "1 input was skipped" in text
    assert "too few" not in text
    reason = plain.run["skipped"][0]["reason"]
    notes = " ".join(plain._page().answer.notes)
    assert reason in notes
    assert "truncated" not in notes


def many_heads(**columns):
    """A made-up table of 16 heads in two stacks, with these columns added or replaced."""
    rows = pd.DataFrame({"stack": ["encoder", "decoder"] * 8, "layer": 0, "head": range(16)})
    rows = rows.assign(mean=np.linspace(0, 0.9, 16), median=0.25, sink_mass=0.6, entropy=np.nan)
    return with_intervals(rows.assign(**columns), "mean", 0.01)


def test_a_profile_says_when_another_measure_ranks_the_heads_alike():
    run = stored("profile").record
    noise = np.random.default_rng(0).random(16)
    rows = many_heads(own=noise)
    text = text_of(profile.answer(run, rows, ["own", "sink_mass"]))
    assert f"correlation {spearmanr(noise, rows['mean'])[0]:+.2f} over 16 heads)." in text
    assert "0.420 in the encoder stack and 0.480 in the decoder stack" in text
    assert "to 0.900 (decoder layer 0, head 15)." in text
    text = text_of(profile.answer(run, rows.assign(entropy=-rows["mean"]), ["own", "entropy"]))
    assert "entropy follows it most closely (rank correlation -1.00 over 16 heads), so" in text


@pytest.mark.parametrize(
    ("rows", "change", "expected"),
    [
        (many_heads(mean=np.nan), {}, "No head has an edge"),
        (many_heads(mean=0.5), {}, "alike in every head"),
        (many_heads(mean=np.linspace(0.5, 0.51, 16)), {}, OVERLAP),
        (many_heads().assign(ci_low=np.nan), {}, "no interval to tell them apart"),
        (many_heads(), {"graph": "grc"}, "median curvature by GraphRicciCurvature averages 0.250"),
        (many_heads(), {"spec": {"length": "values"}}, "mean curvature in value space is"),
    ],
)
def test_odd_profiles_get_true_answers(rows, change, expected):
    text = text_of(
        profile.answer(stored("profile").record.changed(**change), rows, ["entropy", "sink_mass"])
    )
    assert expected in text
    assert "nan" not in text


def test_a_sink_is_told_once_and_its_remedy_stays():
    sharp = {"attention": "temperature", "attention_option": {"tau": 0.01}, "examples": 0}
    report = cg.profile(tiny.model("gpt2"), TEXTS[-1:], processor=tiny.tokenizer(), **sharp)
    assert any("one token draws" in note for note in report.run["notes"])
    assert f"one token draws {report.heads.sink_mass.mean():.0%}" in answer_on_page(report)
    assert "one independent input cannot show" in answer_on_page(report)
    assert report._page().answer.notes[-1].startswith("--drop-special")


def test_a_comparison_counts_its_significant_heads_by_measure(changed):
    heads = changed.heads
    text = answer_on_page(changed)
    assert f"{heads.mean_a.mean():.3f} in A and {heads.mean_b.mean():.3f} in B" in text
    count = ((heads.entropy_p_adjusted <= 0.05) & (heads.entropy_difference.abs() > 1e-5)).sum()
    assert f"in {heads.significant.sum()} of 4 heads (entropy in {count}," in text
    assert "1 input was skipped in A" in text

    # The largest difference is no finding unless it is significant.
    other = copy.deepcopy(changed)
    other.heads["difference"] = [9, 0.1, -0.2, 0]
    other.heads["significant"] = [False, *[True] * 3]
    assert "is -0.200 (95% interval" in answer_on_page(other)
    assert "in layer 1, head 0." in answer_on_page(other)
    other.heads["significant"] = False
    assert "largest" not in answer_on_page(other)
    other.heads["difference"] = np.nan
    assert "No head has edges in both runs" in answer_on_page(other)


def test_models_of_two_shapes_are_compared_by_layer(plain):
    deeper = tiny.model("bert", num_hidden_layers=4)
    comparison = cg.compare(
        plain, cg.profile(deeper, TEXTS[:9], processor=tiny.tokenizer(), examples=0)
    )
    assert f"in {comparison.layers.significant.sum()} of 4 layers" in answer_on_page(comparison)
    assert "they are not paired" in answer_on_page(comparison)
    assert comparison._page().answer.notes == []


def test_a_history_tells_its_ends_and_the_layer_that_moved_most():
    run = stored("history").record
    rows = pd.DataFrame({"step": [1, 1, 2, 2], "stack": "encoder", "layer": [0, 1] * 2})
    rows = rows.assign(mean=[0.5, 0.7, 0.6, 0.4], entropy=[1, 1, 2, 2])

    def text(reach, run=run):
        return text_of(history.answer(run, rows, with_intervals(rows, "mean", reach), ["entropy"]))

    assert "curvature went from 0.600 to 0.500 and entropy from 1.000 to 2.000" in text(0.1)
    assert "most in layer 1, from 0.700 to 0.400." in text(0.1)
    assert OVERLAP in text(0.2)
    assert "curvature is 0.600 and entropy is 1.000" in text(0.1, run.changed(steps=run.steps[:1]))
    rows["mean"] = np.nan
    assert "No head has an edge" in text(0.1)


def test_groups_are_separated_only_where_an_interval_says_so(grouped):
    rows = grouped.separation.set_index("measure")
    text = answer_on_page(grouped)
    assert "side: a (8), b (8)" in text
    assert f"an AUROC of {rows.auroc.max():.2f}" in text
    assert ("No measure separates" in text) == (rows.ci_low.max() <= 0.5)

    ranked = pd.DataFrame({"measure": ["sink_mass", "entropy", "curvature", "length"]})
    ranked = ranked.assign(auroc=[0.8, 0.7, 0.6, 0.5], ci_low=[0.4, 0.6, 0.4, 0.3], ci_high=0.9)
    ranked = ranked.assign(curvature_adds=0.1, curvature_adds_ci_high=0.2, heads_that_differ=3)
    text = groups.verdict(ranked.assign(curvature_adds_ci_low=-0.01), grouped.heads)
    assert text.startswith("Entropy separates the groups with an AUROC of 0.70 (95% interval 0.60")
    assert "sink mass scores 0.80, curvature scores 0.60 and length scores 0.50" in text
    assert "adds nothing clear to sink mass" in text
    assert "in 3 of 4 heads" in text
    text = groups.verdict(ranked.assign(curvature_adds_ci_low=0.01), grouped.heads)
    assert "adds 0.10 (95% interval 0.01 to 0.20) to sink mass" in text


def test_an_ablation_sets_its_best_order_beside_chance_and_curvature(ablated):
    curves = ablated.curves
    text = answer_on_page(ablated)
    best = curves.query("order != ''").groupby("by").kl.min().sort_values()
    random = curves.query("by == 'random'").kl.item()
    assert f"KL of {best.iloc[0]:.3g} (the least of 4 orders), against {random:.3g} at ran" in text
    assert f"first, gives {best.iloc[1]:.3g}." in text
    head = ablated.heads.loc[ablated.heads.kl.idxmax()]
    assert f"layer {head.layer}, head {head['head']} has the highest KL, {head.kl:.3g}" in text
    assert "rest on only 3 independent inputs" in text
    assert OVERLAP in ablation.verdict(with_intervals(curves, "kl", 9), ablated.heads)
    assert OVERLAP not in ablation.verdict(with_intervals(curves, "kl", 0), ablated.heads)
    alone = ablation.verdict(curves.query("order == ''"), ablated.heads)
    assert alone.startswith(f"Removing 2 of 4 heads at random gives a KL of {random:.3g}")


def test_a_fine_tuning_gives_its_score_and_warns_without_a_control():
    tuned = stored("finetuning")
    assert "accuracy ended at 0.000" in answer_on_page(tuned)
    assert "target 0.5 was not reached: held-out curvature ended at 0.859" in answer_on_page(tuned)
    assert "without --control" in answer_on_page(tuned)
    assert "significantly" not in answer_on_page(tuned)  # One input cannot be tested.

    job = tuned.record.job.changed(regularizer="none")
    results = tuned.record.results
    run = tuned.record.changed(job=job, targets=[], results=results.changed(curvature_after=0.7))
    rows = pd.DataFrame({"p_adjusted": 0.0, "significant": [True, False, True], "mean_b": 0.7})
    text = text_of(
        finetuning.answer(run, tuned.change.record, {"curvature": rows, "entropy": rows[1:]})
    )
    assert "from 0.859 to 0.700; it changed significantly in 2 of 3 heads (entropy in 1)" in text
    assert "control" not in text
    assert "one token draws" not in text
    heads = {"curvature": rows, "sink_mass": rows.assign(significant=False)}
    text = text_of(finetuning.answer(run, tuned.change.record, heads))
    assert "3 heads (the other measures in none)" in text
    assert "one token draws 70%" in text


@pytest.mark.parametrize(
    ("metric", "reach", "expected"),
    [
        ("accuracy", 0.01, "is 0.6, and at worst 0.2, under PGD at ε = 2/255."),
        ("accuracy", 0.3, "under PGD at ε = 2/255, but their 95% intervals overlap."),
        ("perplexity", 0.01, "is 0.6, and at worst 0.9, with 40% of the words swapped."),
        ("agreement", 0.1, "Agreement is at worst 0.2 (95% interval 0.1 to 0.3), under PGD"),
        (
            "accuracy",
            0.01,
            "0.5 at random, 0.1 from the least curved on and 0.4 from the most curved on.",
        ),
        ("accuracy", 0.3, "neither order's 95% interval is clear of the random one"),
    ],
)
def test_probes_name_the_worst_change_and_set_edges_beside_chance(metric, reach, expected):
    rows = [("clean", "", np.nan, 0.6), ("pgd", "", 2 / 255, 0.2), ("word-swap", "swap", 0.4, 0.9)]
    orders = {"random": 0.5, "least-curved": 0.1, "most-curved": 0.4}
    rows += [
        ("edge-dropout", order, level, score * level / 0.6)
        for order, score in orders.items()
        for level in (0.3, 0.6)
    ]
    rows = pd.DataFrame(rows, columns=["probe", "condition", "level", "value"])
    summary = with_intervals(rows.assign(metric=metric), "value", reach)
    assert expected in text_of(probes.answer(stored("probes").record, summary))


def test_stored_probes_and_their_comparison():
    text = answer_on_page(stored("probes"))
    assert "is 0.667, and no change to the inputs made it worse" in text
    assert "from 0.212 to 0.556 over the depth, the calibration error is 0.44" in text
    both = stored("probe-comparison")
    assert "0 of 9 measurements differ significantly." in answer_on_page(both)
    is_similarity = both.summary.metric == "similarity"
    moved = [[0.5, 0.1, 0.9], [-0.2, -0.21, -0.19], [0.9, -0.1, 1.9]]
    both.summary.loc[is_similarity, ["difference", "ci_low", "ci_high"]] = moved
    text = answer_on_page(both)
    assert "2 of 9 measurements differ significantly, most clearly for token" in text
    assert "token similarity in hidden state 1" in text
    assert "by chance alone" in text


@pytest.mark.parametrize("kind", [*KINDS, "plain", "changed", "grouped", "ablated"])
def test_every_page_answers_and_explains_its_columns_and_figures(kind, request):
    page = (stored(kind) if kind in KINDS else request.getfixturevalue(kind))._page()
    assert 2 <= len(page.answer.paragraphs) <= 4
    assert "nan" not in " ".join(page.answer.paragraphs)
    named = [column for table in page.tables.values() for column in table]
    named += [term for plot in page.plots.values() for term in plot.terms]
    assert [name for name in named if not page.glossary.get(name)] == []


def test_each_built_in_measure_and_graph_has_its_own_sentence():
    sentences = [criterion_meaning(name) for name in (*MEASURES, *ABLATION_CRITERIA)]
    assert len(set(filter(None, sentences))) == len(sentences)
    assert criterion_meaning("my_own") == ""
    record = stored("profile").record
    assert "attend alike" in record.curvature.meaning
    assert "value vectors" in record.changed(spec={"length": "values"}).curvature.meaning
    assert "GraphRicciCurvature" in record.changed(graph="grc").curvature.meaning
