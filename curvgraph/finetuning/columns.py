"""The tables of a fine-tuning run."""

from dataclasses import replace

from curvgraph.columns import SOURCE_COLUMN, Column, TableSchema

# The held-out scores in words, by the endings of their columns. Of those that a task has, the last
# is the one that it is judged by.
SCORE_NAMES = {
    "loss": "loss",
    "accuracy": "accuracy",
    "perplexity": "perplexity",
    "spearman": "Spearman's correlation",
    "f1": "F1",
}

# The numbers that show how a mean curvature came about, in words.
GEOMETRY_NAMES = {
    "sink_mass": "sink mass",
    "entropy": "entropy",
    "curvature_std": "the standard deviation of curvature",
}
CURVATURE_STD = Column(
    "curvature_std",
    "The standard deviation of curvature among a head's edges, as a mean over heads.",
)

TRAINING = TableSchema(
    "training",
    "The log, with a row for every few steps.",
    (
        Column("step", "How many updates the training had made.", int),
        Column("epoch", "How many passes over the data that is."),
        Column("learning_rate", "The learning rate of that step."),
        Column("task_loss", "The task's part of the training loss."),
        Column(
            "penalty",
            "What the regularizer added to the task's loss.",
            details="It includes the strength.",
        ),
        Column(
            "strength",
            "The penalty's weight: positive lowers what is regularized, negative raises it.",
            details="With a target for each layer, it is the mean of the layers' weights.",
        ),
        Column(
            "variance",
            "How uneven the attention of the regularized heads is: 0 if uniform.",
            details="This σ² has one `--axis` for a run and its control. Under `auto` that is "
            "the total "
            "if `variance` is lowered without a target, and else across queries.",
        ),
        Column("curvature", "The mean curvature of the regularized heads on the training batches."),
        Column(
            "eval_loss",
            "The task's loss on examples that were not trained on. Lower is better.",
            details="The held-out scores are taken about five times a run. In language modelling "
            "every token weighs the same.",
        ),
        Column(
            "eval_accuracy",
            "The share of those examples, or of their tokens, predicted right.",
            details="With several labels, an example counts if all of them are right.",
        ),
        Column(
            "eval_perplexity",
            "Among how many equally likely tokens the model is torn. Lower is better.",
        ),
        Column(
            "eval_spearman",
            "The rank correlation of predictions and labels: 1 is the same order.",
            details="It is taken in regression.",
        ),
        Column(
            "eval_f1",
            "The harmonic mean of precision and recall, over all labels: 1 is perfect.",
            details="It is micro-averaged, and taken with several labels.",
        ),
        Column(
            "eval_curvature",
            "The mean curvature on the profiled held-out inputs.",
            details="With a target it is taken five times a run. Such a step has a row even if "
            "it is not logged otherwise.",
        ),
        Column(
            "followed_loss",
            "With `--follow`, the first task's loss.",
            details="These steps have rows too, and step 0 is among them.",
        ),
        Column("followed_score", "The first task's main score."),
    ),
    details="The first step, the last one and every `--log-steps` have a row. The columns of "
    "training "
    "are means since the row before, with dropout. A quantity that the regularizer does not need "
    "is "
    "measured on the row's step alone.",
)
HELD_OUT = TableSchema(
    "held_out",
    "Each held-out example's final scores.",
    (
        Column("input", "The held-out example, counted from 0.", int),
        Column("loss", "The sum of its losses."),
        Column("n_correct", "How many of its labels or tokens were predicted right.", int),
        Column("n_targets", "How many it has.", int),
        SOURCE_COLUMN,
        Column("predicted", "In regression, the predicted value."),
        Column("actual", "In regression, the label."),
        Column("n_true_positives", "With several labels, how many of them were rightly predicted."),
        Column("n_positives", "The number of predicted labels plus the number of actual ones."),
    ),
)
FOLLOWED = replace(
    HELD_OUT, name="followed", description="The same for the task of `follow`.", option="--follow"
)

TABLES = (TRAINING, HELD_OUT, FOLLOWED)
