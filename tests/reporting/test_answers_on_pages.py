"""The opening sentences of each kind of page agree with its tables, and its terms are explained."""

import copy
import re
from pathlib import Path

import networkx as nx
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
from curvgraph.reporting.phrases import number_text
from curvgraph.runs.result import open_result
from curvgraph_cli.main import main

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
    return text_of(result._page().answer)


def text_of(answer):
    assert 1 <= len(answer.findings) <= 3
    return " ".join([*answer.findings, *answer.cautions, *answer.details])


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
    assert f"mean curvature of {plain.record.model.name} is {heads['mean'].mean():.3f}." in text
    low, high = (
        f"{row.mean:.3f} (layer {row.layer}, head {row.head})" for row in heads[::3].itertuples()
    )
    assert f"from {low} to {high}" in text
    assert f"entropy is {heads.entropy.mean():.3f}" in text
    assert f"{plain.inputs.truncated.sum()} inputs were truncated to 12 tokens" in text
    assert "1 input was skipped" in text
    assert "too few" not in text
    reason = plain.run["skipped"][0]["reason"]
    assert reason in text
    assert "truncated" not in " ".join(plain._page().answer.notes)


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
    assert (
        "entropy follows curvature most closely (rank correlation -1.00 over 16 heads), so" in text
    )


@pytest.mark.parametrize(
    ("rows", "change", "expected"),
    [
        (many_heads(mean=np.nan), {}, "has an edge, so there is no curvature"),
        (many_heads(mean=0.5), {}, "alike in every head"),
        (
            many_heads(mean=[0.1] * 3 + [0.2] * 13),
            {},
            "0.100 (encoder layer 0, head 0, and 2 other",
        ),
        (many_heads(mean=np.linspace(0.5, 0.51, 16)), {}, OVERLAP),
        (many_heads().assign(ci_low=np.nan), {}, "no interval to tell them apart"),
        (many_heads(), {"graph": "grc"}, "averages 0.250"),
        (many_heads(), {"spec": {"length": "values"}}, "mean curvature in value space of"),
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
    assert f"One token draws {report.heads.sink_mass.mean():.0%}" in answer_on_page(report)
    assert "One independent input cannot show" in answer_on_page(report)
    assert "raise curvature. --drop-special shows" in answer_on_page(report)


def test_a_comparison_counts_its_significant_heads_by_measure(changed):
    heads = changed.heads
    text = answer_on_page(changed)
    assert f"{heads.mean_a.mean():.3f} in A (" in text
    assert f") and {heads.mean_b.mean():.3f} in B (" in text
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


def history_answer(steps, *curves, reach=0.01):
    """The answer of a made-up history, with one curve over the steps for each layer."""
    run = stored("history").record
    run = run.changed(steps=[run.steps[0].changed(step=step) for step in steps])
    rows = pd.DataFrame(
        {"step": step, "stack": "encoder", "layer": layer, "mean": mean, "entropy": 1.0 + k}
        for layer, curve in enumerate(curves)
        for k, (step, mean) in enumerate(zip(steps, curve, strict=True))
    )
    return history.answer(run, rows, with_intervals(rows, "mean", reach), ["entropy"])


def test_a_history_finds_a_change_in_its_middle():
    steps, drifting = [0, 20, 50, 70, 100], [0.36, 0.365, 0.37, 0.374, 0.378]
    answer = history_answer(steps, drifting, [0.118, 0.119, 0.12, 0.33, 0.116])
    assert answer.findings[:2] == [
        "The curvature changed most in layer 1, where it rose from 0.120 at step 50 to 0.330 at "
        "step 70, and then fell to 0.116 at step 100.",
        "From step 0 to 100, over all heads, mean curvature went from 0.239 to 0.247 and entropy "
        "from 1.000 to 5.000.",
    ]
    assert "no checkpoint" not in text_of(answer)


@pytest.mark.parametrize(
    ("steps", "curves", "reach", "expected"),
    [
        ([0, 1], [[0.5, 0.6], [0.7, 0.4]], 0.1, "layer 1, where it fell from 0.700 at step 0 to "),
        ([0, 1], [[0.5, 0.6], [0.7, 0.4]], 0.2, OVERLAP),
        ([0, 1], [[0.5, 0.6], [0.7, 0.6]], 0.01, "(and as much in 1 other layer)"),
        ([0, 1], [[0.5, 0.6]], 0.01, "The curvature rose from 0.500"),
        ([1], [[0.5], [0.7]], 0.1, "curvature is 0.600 and entropy is 1.000"),
        ([0, 1], [[np.nan] * 2], 0.1, "No head has an edge"),
        ([0, 90, 100], [[0.4, 0.7, 0.7]], 0.1, "no checkpoint of steps 1 to 89 (finetune keeps"),
        ([10, 20, 25], [[0.4, 0.7, 0.7]], 0.1, "no checkpoint of the starting model, so"),
    ],
)
def test_odd_histories_get_true_answers(steps, curves, reach, expected):
    assert expected in text_of(history_answer(steps, *curves, reach=reach))


def test_groups_are_separated_only_where_an_interval_says_so(grouped):
    rows = grouped.separation.set_index("measure")
    text = answer_on_page(grouped)
    assert "side: a (8), b (8)" in text
    assert f"an AUROC of {rows.auroc.max():.2f}" in text
    assert ("No measure separates" in text) == (rows.ci_low.max() <= 0.5)

    ranked = pd.DataFrame({"measure": ["sink_mass", "entropy", "curvature", "length"]})
    ranked = ranked.assign(auroc=[0.8, 0.7, 0.6, 0.5], ci_low=[0.4, 0.6, 0.4, 0.3], ci_high=0.9)
    ranked = ranked.assign(curvature_adds=0.1, curvature_adds_ci_high=0.2, heads_that_differ=3)
    text = ". ".join(groups.findings(ranked.assign(curvature_adds_ci_low=-0.01), grouped.heads))
    assert text.startswith("entropy separates the groups with an AUROC of 0.70 (95% interval 0.60")
    assert "sink mass scores 0.80, curvature scores 0.60 and length scores 0.50" in text
    assert "adds nothing clear to sink mass" in text
    assert "in 3 of 4 heads" in text
    text = ". ".join(groups.findings(ranked.assign(curvature_adds_ci_low=0.01), grouped.heads))
    assert "adds 0.10 (95% interval 0.01 to 0.20) to sink mass" in text


def test_an_ablation_sets_its_best_order_beside_chance_and_curvature(ablated):
    def text_with(curves):
        return text_of(ablation.answer(ablated.record, curves, ablated.heads))

    # The rows are the intact model, curvature and sink mass in both orders, and random heads.
    curves = ablated.curves.assign(kl=[0, 0.4, 0.3, 0.2, 0.00001, 0.5])
    text = text_with(with_intervals(curves, "kl", 0))
    order = curves.order[4]
    assert (
        f"Removing 2 of 4 heads, the {order} sink mass first (the best of 4 orders), gives a KL "
        "divergence of 0.00001, against 0.5 for as many random heads. The best order by curvature"
    ) in text
    assert "first, gives 0.3." in text
    head = ablated.heads.loc[ablated.heads.kl.idxmax()]
    assert f"layer {head.layer}, head {head['head']} has the highest KL" in text
    assert "rest on only 3 independent inputs" in text
    assert OVERLAP in text_with(with_intervals(curves, "kl", 9))
    assert "(2 of the 4 orders tie)" in text_with(curves.assign(kl=[0, 0.4, 0.2, 0.2, 0.3, 0.5]))
    alone = text_with(curves.query("order == ''"))
    assert alone.startswith("Removing 2 of 4 heads at random gives a KL divergence of 0.5")


def test_the_winning_set_of_an_ablation_costs_the_same_when_it_is_named(ablated):
    [heads] = re.findall(r"--heads (\S+) removes", answer_on_page(ablated))
    best = ablated.curves.query("order != ''").kl.min()
    named = cg.ablate(tiny.model("bert"), TEXTS[:6], processor=tiny.tokenizer(), heads=heads)
    assert named.curves.query("by == 'named'").kl.item() == pytest.approx(best, rel=1e-4)
    assert f"Removing the 2 heads {heads} gives" in answer_on_page(named)
    sets = ablated._page().tables["The heads in each set"]
    assert heads in set(sets.heads)
    assert not sets.duplicated().any()


def test_a_fine_tuning_gives_its_score_and_warns_without_a_control():
    tuned = stored("finetuning")
    assert "accuracy is 0.000, not clearly above chance" in answer_on_page(tuned)
    assert answer_on_page(tuned).startswith("The target 0.5 was missed: held-out curvature went")
    assert "Without --control" in answer_on_page(tuned)
    assert "significantly" not in answer_on_page(tuned)  # One input cannot be tested.

    job = tuned.record.job.changed(regularizer="none")
    results = tuned.record.results
    run = tuned.record.changed(job=job, targets=[], results=results.changed(curvature_after=0.7))
    rows = pd.DataFrame({"p_adjusted": 0.0, "significant": [True, False, True], "mean_b": 0.7})
    text = text_of(
        finetuning.answer(run, tuned.change.record, {"curvature": rows, "entropy": rows[1:]})
    )
    assert "from 0.859 to 0.700." in text
    assert "significantly in 2 of 3 heads (entropy in 1)" in text
    assert "control" not in text
    assert "One token draws" not in text
    heads = {"curvature": rows, "sink_mass": rows.assign(significant=False)}
    text = text_of(finetuning.answer(run, tuned.change.record, heads))
    assert "3 heads (the other measures in none)" in text
    assert "One token draws 70%" in text


@pytest.mark.parametrize(
    ("accuracy", "loss_interval", "ended_at", "present", "absent"),
    [
        (0.9, (-0.1, 0.1), 0.51, ["0.5 was reached", "which could be chance"], ["above chance"]),
        (
            0.9,
            (0.1, 0.3),
            0.55,
            ["was missed", "fell short", "significantly higher, by +0.200"],
            [],
        ),
        (0.9, (-0.1, 0.1), 0.4, ["was missed", "overshot"], ["reached", "significantly higher"]),
        (0.71, (-0.1, 0.1), 0.5, ["not clearly above chance (0.700)", "learned the task"], []),
    ],
)
def test_a_miss_a_model_at_chance_and_a_cost_in_loss_are_plain(
    accuracy, loss_interval, ended_at, present, absent
):
    tuned = stored("finetuning")
    run = tuned.record
    scores = {"eval_accuracy": accuracy, "curvature_after": ended_at}
    differences = {
        name: {"ci_low": low, "ci_high": high}
        for name, (low, high) in {"accuracy": (-0.03, 0.03), "loss": loss_interval}.items()
    }
    run = run.changed(
        targets=[run.targets[0].changed(after=ended_at)],
        results=run.results.changed(**scores, eval_loss=0.5),
        control={**scores, "eval_loss": 0.3, "differences": differences},
        data=run.data.changed(held_out=400, largest_class_share=0.7),
    )
    text = text_of(finetuning.answer(run, tuned.change.record, tuned.change._rows_by_measure()))
    assert [phrase for phrase in present if phrase not in text] == []
    assert [phrase for phrase in absent if phrase in text] == []


@pytest.mark.parametrize(("ended_at", "is_repeated"), [(0.51, False), (0.6, True)])
def test_a_forecast_of_a_miss_is_repeated_only_if_it_came_true(ended_at, is_repeated):
    tuned = stored("finetuning")
    forecast = "At step 9 the target 0.5 looks out of reach."
    run = tuned.record.changed(
        targets=[tuned.record.targets[0].changed(after=ended_at)],
        results=tuned.record.results.changed(curvature_after=ended_at, warning=forecast),
    )
    answer = finetuning.answer(run, tuned.change.record, tuned.change._rows_by_measure())
    assert (forecast in answer.notes) == is_repeated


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
    assert "By chance alone" in text
    table = both._page().tables["B minus A"]
    assert table.significant.dropna().tolist() == [True] * 2 + [False] * 7
    assert table.significant.isna().equals(table.ci_low.isna())
    assert [part.title for part in both._listings()] == [
        "Significant differences",
        "No significant difference",
        "Not tested, since there is no interval",
    ]


@pytest.mark.parametrize(
    ("value", "style", "text"),
    [
        (1234.5, "z.2g", "1,234"),
        (-953.2, "#.3g", "-953"),
        (0.0, "+#.3g", "0"),
        (0.099996, "+#.3g", "+0.100"),
        (0.00002, ".3g", "0.00002"),
        (120.0, ".3g", "120"),
        (3e-12, ".3g", "3e-12"),
        (0.25, ".1%", "25.0%"),
    ],
)
def test_numbers_are_readable(value, style, text):
    assert number_text(value, style) == text


def test_the_table_of_groups_holds_numbers(grouped):
    table = grouped._page().tables["Each measure, with 95% intervals"]
    assert list(table.select_dtypes(exclude="number")) == ["measure"]


def test_a_graph_names_its_lowest_edge_and_its_communities_members(tmp_path):
    graph = nx.relabel_nodes(nx.barbell_graph(4, 0), dict(enumerate("abcdwxyz")))
    nx.write_edgelist(graph, tmp_path / "pair.edges", data=False)
    assert main(["graph", str(tmp_path / "pair.edges"), "--out", str(tmp_path / "run")]) == 0
    result = open_result(tmp_path / "run")
    assert "The edge between d and w has the lowest" in answer_on_page(result)
    assert "among them d, a and b" in answer_on_page(result)
    members = result._page().tables["The largest communities"].members
    assert members.tolist() == ["d, a, b, c", "w, x, y, z"]
    assert "20 steps of Ricci flow" in result.methods()
    assert "torch" not in result.methods()


@pytest.mark.parametrize("kind", [*KINDS, "plain", "changed", "grouped", "ablated"])
def test_the_terminal_opens_as_the_page_does_in_80_columns(kind, request, capsys, monkeypatch):
    result = stored(kind) if kind in KINDS else request.getfixturevalue(kind)
    monkeypatch.setenv("COLUMNS", "80")
    capsys.readouterr()
    result._summary().print(Path("run"))
    printed, answer = capsys.readouterr().out, result._page().answer
    assert max(map(len, printed.splitlines())) <= 80
    cautions = ["Keep in mind:", *(f"- {text}" for text in answer.cautions)]
    opening = " ".join([*answer.findings, *(cautions if answer.cautions else [])])
    assert " ".join(printed.split()).startswith(opening)


@pytest.mark.parametrize(
    ("kind", "phrases"),
    [
        ("plain", ["on 16 inputs", "to 12 tokens", "length was 1/W", "Ollivier, Y. (2009)"]),
        ("changed", ["twicing", "sign-flip permutation test", "9,999", "Westfall, P. H."]),
        ("grouped", ["side: a (8), b (8)", "wild cluster bootstrap", "DeLong, E. R."]),
        ("ablated", ["removed 50% of them", "2 random orders", "3 other inputs"]),
        ("history", ["at the training steps"]),
        ("finetuning", ["AdamW", "held-out mean curvature of 0.5"]),
        ("probes", ["oversmoothing", "Wilson"]),
        ("probe-comparison", ["paired by input", "without a correction"]),
    ],
)
def test_a_methods_paragraph_has_the_runs_settings_tests_and_references(kind, phrases, request):
    paragraph = (stored(kind) if kind in KINDS else request.getfixturevalue(kind)).methods()
    assert [phrase for phrase in phrases if phrase not in paragraph] == []
    assert "None" not in paragraph


def test_the_command_prints_the_methods_of_another_graph(tmp_path, capsys):
    spec = cg.GraphSpec(length="log", drop_special=True, top_k=3, laziness=0.25)
    run_on(ROWS[8:], spec=spec, edges=7, out=tmp_path, figures="none")
    assert main(["methods", str(tmp_path)]) == 0
    printed = capsys.readouterr().out
    for phrase in ("1 − ln W", "other than the special", "3 heaviest", "0.25 kept", "up to 7 "):
        assert phrase in printed


@pytest.mark.parametrize("kind", [*KINDS, "plain", "changed", "grouped", "ablated"])
def test_every_page_answers_and_explains_its_columns_and_figures(kind, request):
    page = (stored(kind) if kind in KINDS else request.getfixturevalue(kind))._page()
    assert "nan" not in text_of(page.answer)
    named = [column for table in page.tables.values() for column in table]
    named = [name for name in named if not name.startswith("step ")]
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
