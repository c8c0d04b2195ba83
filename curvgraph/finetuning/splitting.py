"""Keeping the held-out examples apart from those that are trained on."""

from dataclasses import replace

from curvgraph.errors import CurvgraphError
from curvgraph.finetuning.examples import Examples
from curvgraph.finetuning.options import FinetuneOptions
from curvgraph.finetuning.record import SPLIT_OVERLAPS
from curvgraph.inputs.related import Relations, draw_sources
from curvgraph.notes import Note, warning

_HELD_OUT_DRAW = 1  # Keeps this draw apart from that of --limit.


def split(examples: Examples, options: FinetuneOptions) -> tuple[Examples, Examples]:
    """The examples to train on, and whole sources to hold out."""
    name, sources = examples.loader.source.table.name, examples.sources
    if len(sources) < 2:
        raise CurvgraphError(f"{name} has one usable input: give more data.")
    if sources.nunique() < 2:
        raise CurvgraphError(
            f"The inputs of {name} are all copies or share passages, so none can be held out: give "
            "other inputs with --eval-data, or pass --related none."
        )
    wanted = max(round(options.eval_share * len(sources)), 1)
    held_out = set(draw_sources(sources, wanted, (options.seed, _HELD_OUT_DRAW)).tolist())
    train = examples.without(held_out)
    return train, replace(examples.without(set(sources.index) - held_out), skipped=[])


def without_copies(
    train: Examples, held_out: Examples, related: str
) -> tuple[Examples, list[Note]]:
    """The training examples without copies of those that the user holds out, and notes on that."""
    both, offset = Relations(), train.sources.index.max() + 1
    both.extend(train.loader.relations)
    both.extend(held_out.loader.relations, offset)
    table = both.table(related)
    of_train, of_held_out = table[table.index < offset], table[table.index >= offset]
    is_copy = of_train.copy_of.isin(of_held_out.copy_of)
    if is_copy.all():
        # Then the user has asked for the score on the training data.
        text = (
            "In the given split, every training input is also scored, so the score does not show "
            "how the model does on new ones."
        )
        return train, [warning(SPLIT_OVERLAPS, text)]
    notes = []
    if is_copy.any():
        text = f"Training leaves out {is_copy.sum():,} inputs that are copies of held-out ones."
        notes.append(warning("copies-left-out", text))
    if sharing := of_held_out.source_input.isin(of_train.source_input[~is_copy]).sum():
        text = (
            f"In the given split, {sharing:,} of the held-out inputs share a passage with a "
            "training input, so the score may be too high."
        )
        notes.append(warning(SPLIT_OVERLAPS, text))
    return train.without(set(of_train.index[is_copy])), notes
