"""One plain sentence for each term, column and colour scale that a page shows."""

from collections.abc import Mapping

from curvgraph.reporting.phrases import graph_kind
from curvgraph.storage.records import Record

_CURVATURE = {
    "attention": "The Ollivier-Ricci curvature κ of an edge is 1 if its two tokens attend alike, 0 "
    "if what they attend to is as far apart as they are, and negative if it is further apart.",
    "values": "The Ollivier-Ricci curvature κ of an edge, with distances between the head's value "
    "vectors, is 1 if its two tokens draw on the same values, 0 if those values are as far apart "
    "as their own, and negative if they are further apart.",
    "grc": "The Ollivier-Ricci curvature κ of an edge, from GraphRicciCurvature, takes attention "
    "as a length, so tokens that attend strongly are far apart: it is positive if its ends' "
    "neighbours are closer than the ends, and can be hugely negative on a faint edge.",
}
_MEANINGS = {
    "entropy": "How widely a token spreads its attention: 0 on a single token, ln n evenly on n.",
    "variance_total": "How uneven the attention is: 0 if uniform, near 1 if each token attends to "
    "one other.",
    "variance_queries": "How differently the tokens attend: the variance of attention without the "
    "part that all of them share, so that a pure sink has 0.",
    "sink_mass": "The share of a head's attention that goes to its most attended token, its sink.",
    "log_self_attention": "The mean logarithm of a token's attention to itself: 0 if that is all "
    "of it, and far below if it is little.",
    "lookback_ratio": "How far an answer's tokens attend to the prompt (1) rather than to the "
    "answer so far (0). A sink in the prompt counts too.",
    "prompt_mass": "The share of the answer's attention that goes to the prompt's content. The "
    "first token and a template's markers, which are the usual sinks, do not count.",
    "contraction": "How much closer together a head's outputs are than its values: 0 if no closer, "
    "1 if every token gets the same output.",
    "forman": "A simpler curvature that needs no transport: 4 less the weighted degrees of an "
    "edge's ends, so it is lower where tokens have many strong edges.",
    "curvature": _CURVATURE["attention"],
    "value_curvature": _CURVATURE["values"],
    "influence": "An estimate, from forward passes, of the KL of removing the head alone.",
    "gradient": "How steeply the loss changes as the head's output is turned towards its "
    "replacement.",
}

CURVATURE_SCALE = "Curvature is red at −1 and below, white at 0 and blue at 1."
LAYER_SCALE = "Later layers are darker."
NO_VALUE = "A grey cell with a cross has no value."

_PERPLEXITY = "Among how many equally likely tokens the model is torn. Lower is better."
_PLACE = {
    "stack": "The part of the model, such as its encoder or its decoder.",
    "layer": "Counted from 0 within the stack.",
    "head": "Counted from 0 within the layer.",
}


def _interval(of: str, prefix: str = "") -> dict[str, str]:
    return {
        f"{prefix}ci_low": f"The lower end of a 95% interval for {of}.",
        f"{prefix}ci_high": "Its upper end.",
    }


# The columns of each kind's tables. Those of the measures are added by `terms`.
PROFILE_COLUMNS = {
    "mean": "The mean curvature of the edges. Every input weighs the same.",
    **_interval("the mean, over the independent inputs"),
    "median": "Half of the edges have a lower curvature. Unlike the mean, it ignores far edges.",
    "min": "The lowest curvature among the computed edges. A sample can miss the true lowest.",
    "std": "The standard deviation of curvature over the edges, not the error of the mean.",
    "frac_negative": "The share of edges whose curvature is negative.",
}
HISTORY_COLUMNS = PROFILE_COLUMNS | {"step": "How many updates the training had made."}
COMPARISON_COLUMNS = {
    "measure": "Curvature, or another number that is taken of the same attention maps.",
    "depth": "Where the layer's middle lies, from 0 at the input to 1 at the output.",
    "layer_a": "The layer of A, counted from 0.",
    "layer_b": "The layer of B at the same depth.",
    "mean_a": "The mean in A: of curvature, unless the row names another measure.",
    "mean_b": "The same in B.",
    "difference": "B minus A.",
    **_interval("the difference, for this row alone"),
    "p_value": "How often chance alone would give so large a difference in this row.",
    "p_adjusted": "How often chance alone would give so clear a difference in any row.",
    "significant": "Whether the adjusted p is at most 0.05; for a measure, in how many it is.",
    **dict.fromkeys(
        ("wasserstein", "Wasserstein distance"),
        "How far the two distributions of edge curvature lie apart. It sees a change of shape too, "
        "and is above 0 by chance alone.",
    ),
}
FINETUNING_COLUMNS = {
    "measure": "Curvature, another number taken of the same attention maps, or a held-out score.",
    "target": "The mean curvature that the regularizer steered towards.",
    "before": "On held-out inputs, before training.",
    "after": "On the same inputs, after training.",
    "control": "After the same training without the regularizer.",
    "held-out loss": "The task's loss on examples that were not trained on. Lower is better.",
    "held-out accuracy": "The share of those examples, or of their tokens, predicted right.",
    "held-out perplexity": _PERPLEXITY,
    "held-out spearman": "The rank correlation of predictions and labels: 1 is the same order.",
    "held-out f1": "The harmonic mean of precision and recall, over all labels: 1 is perfect.",
    "Attention variance": "How uneven the attention of the regularized heads is: 0 if uniform.",
    "Penalty": "What the regularizer added to the task's loss.",
    "Strength": "The penalty's weight: positive lowers what is regularized, negative raises it.",
}
GROUP_COLUMNS = {
    "measure": "Curvature, another number taken of the same maps, or a control that needs no map.",
    "length": "The input's number of tokens, on which every measure depends.",
    "confidence": "The probability that the model gave to its own prediction.",
    "AUROC": "How often a classifier that reads this measure ranks an unseen member of a group "
    "above another input: 0.5 is chance, and 1 is perfect.",
    "adds to length": "The gain in AUROC when this measure joins length.",
    "curvature adds": "The gain in AUROC when curvature joins this measure.",
    "heads that differ": "In how many heads some group differs significantly, at equal length.",
    "group": "The inputs that share this value of the column.",
    "inputs": "How many inputs the group has.",
    "n_tokens": "Their median number of tokens.",
    "rest": "The measure's mean over all other inputs.",
    "in the group": "Its mean over the group's inputs.",
    "at equal length": "The group minus the rest, less what their lengths explain.",
    **_interval("that difference, for this row alone"),
    "p_adjusted": "How often chance alone would give so clear a difference in any group, head or "
    "measure.",
}
ABLATION_COLUMNS = {
    "by": "What chose the heads: a criterion, chance, or their names. The intact model has all.",
    "order": "Whether the heads that are highest or lowest by the criterion went first.",
    "share": "The share of all heads that was removed.",
    "n_heads": "How many heads that is.",
    "kl": "The KL divergence, in nats: how far the predictions move from the intact model's. "
    "0 is not at all.",
    **_interval("the KL, from resampling the inputs"),
    "loss": "The task's loss without those heads. Lower is better.",
    **_interval("the loss", "loss_"),
    "accuracy": "The share of predictions that are right without those heads.",
    **_interval("the accuracy", "accuracy_"),
}
PROBE_COLUMNS = {
    "probe": "What was tried. Clean stands for the unchanged inputs.",
    "condition": "The kind of change, where a probe has several.",
    "level": "Its budget, severity or share; or the hidden state, from the embeddings (0) on.",
    "metric": "What was measured.",
    "value": "Its value over all inputs.",
    **_interval("the value"),
    "n_inputs": "How many inputs have a value.",
}
PROBE_COMPARISON_COLUMNS = PROBE_COLUMNS | {
    "value_a": "The value in A.",
    "value_b": "The value in B.",
    "difference": "B minus A.",
    **_interval("the difference, for this row alone"),
}
PROBE_METRICS = {
    "accuracy": "The share of predictions that match the labels.",
    "agreement": "The share of predictions that are the same as on the clean inputs.",
    "perplexity": _PERPLEXITY,
    "drop": "The clean score minus the changed one.",
    "attention_removed": "The share of all attention that the removed edges carried.",
    "similarity": "The mean cosine similarity of an input's tokens: 1 if all have become the same.",
    "confidence": "The probability that the model gives to its prediction.",
    "ece": "The expected calibration error: the mean gap between confidence and accuracy, over ten "
    "bins. With few inputs it is too high.",
    "signed_ece": "Accuracy minus confidence: positive if the model is underconfident.",
    "angle": "The turn between successive moves of the features, in radians: 0 is straight.",
    "first_angle": "The features' first turn, in radians: 0 is straight.",
    "mean_angle": "The features' mean turn, in radians: 0 is straight.",
    "distance": "The least change of the pixels, each from 0 to 1, that altered the prediction.",
    "crossed": "The share of inputs whose prediction changed within reach.",
    "wasserstein": "How much the shape of the data, its persistence diagram, changes from one "
    "hidden state to the next.",
    "topolip": "How abruptly the shape of the data changes over depth: the largest relative jump "
    "in its change between hidden states. Smaller is smoother.",
}


def curvature_meaning(run: Record) -> str:
    """What curvature is on the graph of this profile."""
    return _CURVATURE[graph_kind(run)]


def meaning(name: str) -> str:
    """What a built-in measure or criterion is. A user's own has no sentence."""
    return _MEANINGS.get(name, "")


def measure_terms(described: Mapping[str, Record]) -> dict[str, str]:
    """The sentence of each of a run's measures or criteria, under each name that it is shown by."""
    return {
        shown: meaning(name)
        for name, own in described.items()
        for shown in (name, name.replace("_", "-"), own["label"])
        if meaning(name)
    }


def terms(
    run: Record, measures: Mapping[str, Record], columns: Mapping[str, str]
) -> dict[str, str]:
    """The terms of a page on the curvature that `run` profiled."""
    curvature = dict.fromkeys(("Curvature", "curvature"), curvature_meaning(run))
    return curvature | _PLACE | measure_terms(measures) | dict(columns)


def ablation_terms(run: Record) -> dict[str, str]:
    return _PLACE | measure_terms(run["criteria"]) | ABLATION_COLUMNS


def explained(labels: Mapping[str, str]) -> list[str]:
    """Of the labels of some measures, which are given by name, those that are terms."""
    return [label for name, label in labels.items() if meaning(name)]
